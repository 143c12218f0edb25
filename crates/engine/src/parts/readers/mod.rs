//! Dequeues: those that wait, and those whose reader may not have its message yet.

mod deliveries;
mod dequeue;
mod short_names;
mod waiters;

use atmiq_proto::{model::Serial, wire::Summary};

use self::{deliveries::Deliveries, short_names::ShortNames, waiters::Waiters};
use super::Part;
use crate::{
    config::Permission,
    core::{Caller, Core, Event, ReplyTo, SessionId, Tick},
    record::QueueId,
};

#[derive(Default)]
pub(crate) struct Readers {
    waiters: Waiters,
    pub deliveries: Deliveries,
    pub short_names: ShortNames,
    /// Messages that became available in this step and may satisfy a waiter.
    awaited: Vec<Serial>,
    /// Queues whose pause ended in this step.
    unpaused: Vec<QueueId>,
    /// Waiters that have a message, and wait for its body, or since then for a hold to end.
    fetching: Vec<ReplyTo>,
    /// Those of them that may have it now.
    fetched: Vec<ReplyTo>,
}

impl Readers {
    /// Whether [`Readers::settle`] has anything to do.
    pub fn has_work(&self) -> bool {
        !(self.awaited.is_empty() && self.unpaused.is_empty() && self.fetched.is_empty())
    }

    /// The queues that a client is waiting on.
    pub fn awaited_by(&self, session: SessionId) -> impl Iterator<Item = QueueId> {
        self.waiters.of(session).map(|(_, waiter)| waiter.queue)
    }
}

impl Part for Readers {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Awaited(message) => self.awaited.push(message),
            Event::Unpaused(queue) => {
                self.unpaused.push(queue);
                self.fetched.append(&mut self.fetching);
            }
            Event::Fetched => self.fetched.append(&mut self.fetching),
            Event::Interrupted(to) => _ = self.waiters.remove(core, to),
            Event::Disconnected(session) => self.deliveries.lose_reader(core, session),
            _ => {}
        }
    }

    fn advance(&mut self, core: &mut Core) {
        self.deliveries.advance(core);
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        match self.awaited.is_empty() {
            true => self.deliveries.next_deadline(),
            false => Some(now),
        }
    }

    fn cancel(&mut self, core: &mut Core, to: ReplyTo) -> bool {
        self.waiters.remove(core, to);
        false
    }

    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        let refused = self.waiters.of(caller.session).filter_map(|(to, waiter)| {
            let verdict =
                core.catalog
                    .check_right_by_id(&caller.rights, Permission::Dequeue, waiter.queue);
            Some((to, verdict.err()?))
        });
        for (to, refusal) in refused.collect::<Vec<_>>() {
            self.waiters.remove(core, to);
            core.note_refusal(&refusal);
            core.answer(to, Err(refusal));
        }
    }

    fn summarize(&self, _: &Core, summary: &mut Summary) {
        summary.possibly_delivered = self.deliveries.possibly_delivered;
    }

    fn check(&self, core: &Core, locked: &mut Vec<Serial>) {
        locked.extend(self.deliveries.offered());
        assert!(self.waiters.callers().all(|to| core.parked.contains(to)));
        let counted = core.catalog.queues.values().map(|queue| queue.waiting);
        assert_eq!(counted.sum::<u64>(), self.waiters.callers().count() as u64);
    }
}
