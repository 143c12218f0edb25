//! Fills a stream's outbox from its subscriptions, when its client asks.

use atmiq_proto::{
    model::{Ack, Acks, Event, Name, Result},
    wire::{Reply, StreamReply},
};

use super::{Context, Stream};
use crate::core::{Core, ReplyTo};

/// A fetch takes no further page once it has this much.
pub(super) const FETCH_BYTES: usize = 1 << 20;

impl Stream {
    pub(super) fn fetch(
        &mut self,
        cx: &mut Context,
        to: ReplyTo,
        wait: bool,
    ) -> Result<Option<StreamReply>> {
        let has_more = self.gather(cx);
        if !wait || !self.outbox.events.is_empty() {
            return Ok(Some(self.take_events(cx.core)));
        }
        cx.wakeups.due.extend(has_more.then_some(to.session));
        let queues = self.consumers.values().map(|consumer| consumer.queue);
        (cx.wakeups.queues).extend(queues.map(|queue| (queue, to.session)));
        self.fetch = Some(to);
        cx.core.parked.add(to).map(|()| None)
    }

    pub(super) fn step_fetch(&mut self, cx: &mut Context) {
        self.fetch.take_if(|to| !cx.core.parked.contains(*to));
        let has_more = self.fetch.is_some() && self.gather(cx);
        match self.fetch.take_if(|_| !self.outbox.events.is_empty()) {
            Some(to) => self.answer(cx.core, to),
            None => (cx.wakeups.due).extend(has_more.then_some(self.caller.session)),
        }
    }

    pub(super) fn answer(&mut self, core: &mut Core, to: ReplyTo) {
        let events = self.take_events(core);
        core.answer_parked(Some(to), Reply::Stream(Box::new(events)));
    }

    /// Puts a page of each subscription in the outbox. Says whether any has more to read.
    fn gather(&mut self, cx: &mut Context) -> bool {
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
        let mut has_more = false;
        for id in ids {
            if self.outbox.size() >= FETCH_BYTES {
                return true;
            }
            let Some(open) = self.subscriptions.get_mut(&id) else {
                continue;
            };
            cx.log.note_damage(cx.core, cx.source);
            let start = self.outbox.events.len();
            match open.step(cx, &mut self.outbox.events) {
                Ok(_) if open.is_over() => has_more |= self.subscriptions.remove(&id).is_some(),
                Ok(more) => has_more |= more,
                Err(cause) => self.end_subscription(cx.core, cx.log, id.clone(), cause),
            }
            let damage = cx.log.note_damage(cx.core, cx.source);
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
        has_more
    }
}
