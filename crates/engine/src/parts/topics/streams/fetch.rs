//! Fills a stream's outbox from its subscriptions, when its client asks.

use atmiq_proto::{
    model::{Ack, Acks, Event, Name},
    wire::{Reply, StreamReply},
};

use super::{AT_ONCE, Context, Stream};
use crate::core::ReplyTo;

/// A fetch takes no further page once it has this much.
pub(super) const FETCH_BYTES: usize = 1 << 20;

impl Stream {
    pub fn fetch(&mut self, cx: &mut Context, to: ReplyTo, wait: bool) -> Option<StreamReply> {
        self.gather(cx);
        if !wait || !self.outbox.events.is_empty() {
            return Some(self.take_events(cx));
        }
        self.fetch = Some(to);
        None
    }

    pub fn step_fetch(&mut self, cx: &mut Context) {
        self.fetch.take_if(|to| !cx.core.parked.contains(*to));
        if self.fetch.is_some() {
            self.gather(cx);
        }
        if let Some(to) = self.fetch.take_if(|_| !self.outbox.events.is_empty()) {
            self.answer(cx, to);
        }
    }

    pub fn answer(&mut self, cx: &mut Context, to: ReplyTo) {
        let events = self.take_events(cx);
        (cx.core).answer_parked(Some(to), Reply::Stream(Box::new(events)));
    }

    /// Puts a page of each subscription in the outbox.
    fn gather(&mut self, cx: &mut Context) {
        let mut ids: Vec<_> = self.subscriptions.keys().cloned().collect();
        let is_querying = |id: &&Name| {
            let open = self.subscriptions.get(*id);
            open.is_some_and(|open| open.selection.is_some() && !open.awaits_release(cx.log))
        };
        // A query's result comes whole, with nothing in between.
        if let Some(querying) = self.last_served.iter().chain(&ids).find(is_querying) {
            ids = vec![querying.clone()];
        } else {
            let turn = ids.partition_point(|id| Some(id) <= self.last_served.as_ref());
            ids.rotate_left(turn);
            self.lease_messages(cx);
        }
        for id in ids {
            if self.outbox.size() >= FETCH_BYTES {
                return self.wake_at = Some(AT_ONCE);
            }
            let Some(open) = self.subscriptions.get_mut(&id) else {
                continue;
            };
            cx.note_damage();
            let start = self.outbox.events.len();
            match open.step(cx, &mut self.outbox.events) {
                Ok(_) if open.is_over() => drop(self.subscriptions.remove(&id)),
                Ok(tick) => self.wake_by(tick),
                Err(cause) => self.end_subscription(cx.core, cx.log, id.clone(), cause),
            }
            let damage = cx.note_damage();
            let gaps = damage.into_iter().map(|damage| {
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
}
