//! Services: the servers that offer them, the calls that reach them, and the automatic queues
//! that call them with each message.
//!
//! Calls pass through memory. Only one that wants no reply and has to wait for a server is stored.

mod calls;
mod forwarding;
mod holders;
mod listing;
mod mailbox;
mod one_way;
mod outages;
mod servers;
mod serving;
mod shares;
mod voting;

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, TransactionStatus},
    wire::{ClientEntry, Reply, ServiceRequest, Summary, Wait},
};

pub use self::one_way::CallRecord;
pub(crate) use self::one_way::{Notice, Notification, Ticket};
use self::{
    calls::Call, forwarding::Forwarders, holders::Involvement, mailbox::Mailbox, one_way::OneWay,
    servers::Servers, shares::Shares,
};
use super::{Part, coordinator::Coordinator};
use crate::{
    BodySource,
    core::{Answer, Caller, Cause, Core, Event, ReplyTo, SessionId, Tick, Timers},
    hash::HashMap,
};

/// So that a backlog that fails at once cannot keep one step to itself.
const MAX_FORWARDS_PER_STEP: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A service may have waited long enough for a server.
    Outage,
    /// A server has waited long enough for the next call of a transaction.
    Reservation(SessionId),
    /// Nobody has said whether a server that left had read this call.
    InDoubt(Serial),
}

#[derive(Default)]
pub(crate) struct Services {
    servers: Servers,
    calls: HashMap<Serial, Call>,
    /// Calls whose caller waits for them.
    awaited: BTreeMap<ReplyTo, Serial>,
    mailboxes: HashMap<SessionId, Mailbox>,
    shares: Shares,
    /// Callers that wait for room, and how much each needs.
    crowded_out: BTreeMap<ReplyTo, usize>,
    /// The open transactions in which a service was called.
    transactions: HashMap<Serial, Involvement>,
    one_way: OneWay,
    forwarders: Forwarders,
    timers: Timers<Timer>,
}

impl Services {
    pub fn handle(
        &mut self,
        core: &mut Core,
        coordinator: &mut Coordinator,
        caller: &Caller,
        to: ReplyTo,
        request: ServiceRequest,
    ) -> Result<Option<Answer>> {
        use ServiceRequest::*;
        match request {
            CallService(call) => return self.call(core, caller, to, call),
            Collect(r) => return self.collect(core, to, r.descriptor, r.wait),
            Discard(r) => self.discard_reply(to.session, r.0),
            Advertise(r) => self.advertise(core, caller, r.0)?,
            NextJob(r) => {
                coordinator.note_user(to.session, r.has_resources);
                return self.next_job(core, to, r);
            }
            Finish(r) => self.finish_job(core, coordinator, caller, r)?,
            Vote(r) => self.take_vote(core, coordinator, to.session, r)?,
            ListServices(r) => {
                let page = listing::page(core, &self.servers, &caller.rights, r.after);
                return Ok(Some(Reply::Services(page).into()));
            }
        }
        Ok(Some(Reply::Done.into()))
    }

    /// Starts the forwards that can start, and hands out the room that this step has made.
    pub fn settle(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        let mut starts = 0;
        while self.forwarders.has_work() && starts < MAX_FORWARDS_PER_STEP && !core.batch.is_full()
        {
            // One from each queue in turn.
            for queue in self.forwarders.take_pending() {
                starts += 1;
                if let Some(call) = self.forwarders.start(core, &self.servers, queue, source) {
                    let serial = core.new_serial();
                    self.place_call(core, serial, call);
                }
            }
        }
        self.wake_callers(core);
        self.store_some_calls(core);
    }

    /// Counts against their queues' workers the forwards that a start found committing.
    pub fn restore_forwards(&mut self, coordinator: &Coordinator) {
        for (transaction, queue) in coordinator.withheld_sources() {
            self.forwarders.await_release(queue, transaction);
        }
    }

    /// Starts no forward for a while.
    pub fn hold_forwarding(&mut self, core: &Core, span: Duration) {
        self.forwarders.hold(core, span);
    }

    /// Takes back every forward without counting a try, and starts no more.
    pub fn stop_forwarding(&mut self, core: &mut Core) {
        for transaction in self.forwarders.stop() {
            self.leave_transaction(core, transaction);
            self.forwarders.recall(core, transaction);
        }
    }

    /// What automatic queues wait for.
    pub fn waits(&self, core: &Core, coordinator: &Coordinator) -> Vec<Wait> {
        self.forwarders.list_waits(core, &self.servers, coordinator)
    }

    /// Whether the session offered `service` until the rules took it away.
    pub fn withholds(&self, session: SessionId, service: &Name) -> bool {
        (self.servers.get(session)).is_some_and(|server| server.withheld.contains(service))
    }

    fn hear_rollback(&mut self, core: &mut Core, transaction: Serial, cause: Cause) {
        let (kind, reason) = match cause {
            Cause::TimedOut => (ErrorKind::TimedOut, "the call timed out"),
            _ => (
                ErrorKind::TransactionEnded,
                "its transaction was rolled back",
            ),
        };
        self.leave_transaction_with(core, transaction, kind);
        self.forwarders.abort(core, transaction, reason);
    }
}

impl Part for Services {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Disconnected(session) => {
                self.lose_caller(core, session);
                self.lose_server(core, session);
            }
            Event::RolledBack {
                transaction, cause, ..
            } => self.hear_rollback(core, transaction, cause),
            Event::Committed(serial)
            | Event::Withheld(serial)
            | Event::Merged { from: serial, .. } => self.leave_transaction(core, serial),
            _ => self.forwarders.on(core, event),
        }
    }

    fn configure(&mut self, core: &mut Core, is_start: bool) {
        if is_start && core.meta.epoch > 1 {
            let until = core.now.tick.after(core.config.server_grace);
            self.servers.startup_grace = Some(until);
            self.timers.set(until, Timer::Outage);
        }
        self.forwarders.wake_all(core);
    }

    fn advance(&mut self, core: &mut Core) {
        self.forwarders.advance(core);
        while let Some(timer) = self.timers.pop_due(core.now.tick) {
            match timer {
                Timer::Outage => self.review_outages(core),
                Timer::Reservation(server) => self.find_job_for(core, server),
                Timer::InDoubt(call) => self.give_up_call(core, call),
            }
        }
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        match self.forwarders.has_work() || self.one_way.has_work() {
            true => Some(now),
            false => (self
                .timers
                .next()
                .into_iter()
                .chain(self.forwarders.next_deadline()))
            .min(),
        }
    }

    fn cancel(&mut self, core: &mut Core, to: ReplyTo) -> bool {
        self.abandon_call(core, to)
    }

    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        self.enforce_on_server(core, caller);
    }

    fn stop(&mut self, core: &mut Core) {
        self.store_all_calls(core);
    }

    fn summarize(&self, _: &Core, summary: &mut Summary) {
        summary.dropped_calls = self.one_way.dropped;
    }

    fn describe_client(&self, session: SessionId, entry: &mut ClientEntry) {
        entry.services = (self.servers.get(session)).map_or(0, |server| server.offers.len() as u64);
    }

    fn describe_transaction(&self, core: &Core, status: &mut TransactionStatus) {
        self.forwarders.describe(core, status);
    }

    fn check(&self, core: &Core, locked: &mut Vec<Serial>) {
        locked.extend(self.forwarders.requests());
        for (serial, involvement) in &self.transactions {
            let unfinished = core.transactions[serial].unfinished;
            assert_eq!(unfinished, involvement.calls.len(), "{serial:?}");
        }
        for (session, server) in self.servers.iter() {
            let held = self
                .transactions
                .iter()
                .filter(|(_, t)| t.is_held_by(session));
            let mut held: Vec<_> = held.map(|(serial, _)| serial).collect();
            held.sort_unstable();
            assert!(server.holds.keys().eq(held), "the branches of {session}");
        }
        for service in self.servers.names() {
            let mut line = self.servers.queued_for(service).into_iter();
            assert!(line.all(|call| self.calls[&call].is_queued()), "{service}");
        }
    }
}
