//! Dequeues: those that wait, those whose reader may not have its message yet, and the queues that
//! readers make for themselves.

mod deliveries;
mod dequeue;
mod short_names;
mod temporary;
mod waiters;

use std::collections::BTreeSet;

use atmiq_proto::{model::Serial, wire::Summary};

use self::{
    deliveries::Deliveries, short_names::ShortNames, temporary::Temporaries, waiters::Waiters,
};
use super::Part;
use crate::{
    core::{Caller, Core, Event, ReplyTo, SessionId, Tick},
    record::QueueId,
};

#[derive(Default)]
pub(crate) struct Readers {
    waiters: Waiters,
    pub deliveries: Deliveries,
    pub short_names: ShortNames,
    pub temporaries: Temporaries,
    /// Messages that became available in this step and may satisfy a waiter.
    awaited: Vec<Serial>,
    /// Queues whose pause ended in this step.
    unpaused: Vec<QueueId>,
    /// Waiters that have a message, and wait for its body, or since then for a hold to end.
    fetching: BTreeSet<ReplyTo>,
    /// Waiters whose search goes on in a later turn.
    searching: BTreeSet<ReplyTo>,
    /// Those of both kinds that may get on now.
    resumed: BTreeSet<ReplyTo>,
}

impl Readers {
    /// Whether [`Readers::settle`] has anything to do.
    pub fn has_work(&self) -> bool {
        !(self.awaited.is_empty() && self.unpaused.is_empty() && self.resumed.is_empty())
    }

    /// Says whether any search is to go on at the next [`Readers::settle`].
    pub fn run_background(&mut self) -> bool {
        self.resumed.append(&mut self.searching);
        !self.resumed.is_empty()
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
                self.resumed.append(&mut self.fetching);
            }
            Event::Fetched => self.resumed.append(&mut self.fetching),
            Event::Interrupted(to) => self.waiters.remove(core, to),
            Event::Disconnected(session) => {
                self.deliveries.lose_reader(core, session);
                self.temporaries.lose_owner(core, session);
            }
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, is_start: bool) {
        if is_start {
            self.temporaries.close_stored(core);
        }
    }

    fn advance(&mut self, core: &mut Core) {
        self.deliveries.advance(core);
        self.temporaries.advance(core, &mut self.deliveries);
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        if self.has_work() || !self.searching.is_empty() {
            return Some(now);
        }
        let timers = [
            self.deliveries.next_deadline(),
            self.temporaries.next_deadline(),
        ];
        timers.into_iter().flatten().min()
    }

    fn keeps_queue(&self, core: &Core, queue: QueueId) -> Option<&'static str> {
        (core.catalog.queue(queue).owner.as_ref()).map(|_| "it goes with its connection")
    }

    fn cancel(&mut self, core: &mut Core, to: ReplyTo) -> bool {
        self.waiters.remove(core, to);
        false
    }

    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        let refused = self.waiters.of(caller.session).filter_map(|(to, waiter)| {
            let verdict = core.catalog.check_right_by_id(
                &caller.rights,
                waiter.options.permission(),
                waiter.queue,
            );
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
