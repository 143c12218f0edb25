//! Fills a stream's outbox from its subscriptions, when its client asks.

use std::ops::Bound::{Excluded, Unbounded};

use atmiq_proto::{
    model::{Ack, Acks, Event, Name},
    wire::{Reply, StreamReply},
};

use super::{Context, Stream, Wait};
use crate::core::{Core, ReplyTo};

/// A fetch takes no further page once it has this much.
const FETCH_BYTES: usize = 1 << 20;

/// The events of a stream's next reply.
#[derive(Default)]
pub(super) struct Outbox {
    pub events: Vec<Event>,
    /// Of the messages among them.
    bytes: usize,
}

impl Outbox {
    pub fn add(&mut self, event: Event) {
        if matches!(event, Event::Message(_)) {
            self.bytes += event.size();
        }
        self.events.push(event);
    }

    /// With nothing yet it overdraws, so that a fetch that does not wait finds what is there.
    pub fn has_enough(&self, core: &Core) -> bool {
        self.bytes >= FETCH_BYTES
            || core.budget.is_overdrawn()
            || (self.bytes > 0 && core.should_yield())
    }
}

impl Extend<Event> for Outbox {
    fn extend<T: IntoIterator<Item = Event>>(&mut self, events: T) {
        events.into_iter().for_each(|event| self.add(event));
    }
}

impl Stream {
    pub(super) fn fetch(
        &mut self,
        cx: &mut Context,
        to: ReplyTo,
        wait: bool,
    ) -> Option<StreamReply> {
        self.gather(cx, wait);
        if !wait || !self.outbox.events.is_empty() {
            return Some(StreamReply::Events(self.take_events(cx)));
        }
        self.fetch = Some(to);
        None
    }

    pub(super) fn step_fetch(&mut self, cx: &mut Context) {
        self.fetch.take_if(|to| !cx.core.parked.contains(*to));
        if self.fetch.is_some() {
            self.gather(cx, true);
        }
        if let Some(to) = self.fetch.take_if(|_| !self.outbox.events.is_empty()) {
            let reply = StreamReply::Events(self.take_events(cx));
            (cx.core).answer_parked(Some(to), Reply::Stream(Box::new(reply)));
        }
    }

    /// Puts a page of each subscription in the outbox, as far as the budget goes.
    fn gather(&mut self, cx: &mut Context, wait: bool) {
        let is_querying = |id: &&Name| {
            let open = self.subscriptions.get(*id);
            open.is_some_and(|open| open.selection.is_some() && !open.awaits_release(cx.log))
        };
        // A query's result comes whole, with nothing in between.
        let mut ids = self.last_served.iter().chain(self.subscriptions.keys());
        if let Some(querying) = ids.find(is_querying).cloned() {
            self.step_subscription(cx, querying);
            return;
        }
        self.lease_messages(cx, wait);
        for served in 0..self.subscriptions.len() {
            if served > 0 && self.outbox.has_enough(cx.core) {
                return self.waits.push(Wait::Until(cx.core.now.tick));
            }
            let after = self.last_served.as_ref().map_or(Unbounded, Excluded);
            let later = self.subscriptions.range::<Name, _>((after, Unbounded));
            if let Some((id, _)) = later.chain(&self.subscriptions).next() {
                self.step_subscription(cx, id.clone());
            }
        }
    }

    fn step_subscription(&mut self, cx: &mut Context, id: Name) {
        let open = self.subscriptions.get_mut(&id).expect("just found");
        cx.core.budget.step(1);
        cx.note_damage();
        let start = self.outbox.events.len();
        match open.step(cx, &mut self.outbox) {
            Ok(_) if open.is_over() => drop(self.subscriptions.remove(&id)),
            Ok(wait) => self.waits.extend(wait),
            Err(cause) => self.end_subscription(cx.core, cx.log, id.clone(), cause),
        }
        let gaps = cx.note_damage().into_iter().map(|damage| {
            Event::Ack(Box::new(Ack {
                status: Err(damage),
                subscription: Some(id.clone()),
                ..Ack::new(Acks::PROCESSED, None)
            }))
        });
        self.outbox.events.splice(start..start, gaps);
        self.last_served = Some(id);
    }
}
