//! Services: the servers that offer them, the calls that reach them, and the automatic queues
//! that call them with each message.
//!
//! Calls pass through memory. Only one that wants no reply and has to wait for a server is stored.

mod calls;
mod forwarding;
mod holders;
mod loans;
mod mailbox;
mod one_way;
mod outages;
mod servers;
mod serving;
mod shares;
mod unstored;
mod voting;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, TransactionStatus},
    wire::{ClientEntry, Reply, ServiceRequest, Summary, Wait},
};

pub(crate) use self::one_way::{Notice, Notification, Ticket};
use self::{
    calls::Call, forwarding::Forwarders, holders::Involvement, mailbox::Mailbox, one_way::OneWay,
    servers::Servers, shares::Shares,
};
pub use self::{one_way::CallRecord, unstored::UnstoredRecord};
use super::{Part, coordinator::Coordinator};
use crate::{
    BodySource,
    core::{Answer, Caller, Cause, Core, Event, ReplyTo, SessionId, Tick, Timers},
    hash::HashMap,
};

/// So that a backlog that fails at once cannot keep one step to itself.
const MAX_FORWARDS_PER_STEP: usize = 1000;

const ROLLED_BACK: &str = "its transaction was rolled back";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A service may have waited long enough for a server.
    Outage,
    /// A server has waited long enough for the next call of a transaction.
    Reservation(SessionId),
    /// Nobody has said whether a server that left had read this call.
    InDoubt(Serial),
    /// The store is to catch up with the one-way calls that wait.
    Unstored,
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
            Discard(r) => self.discard(core, to.session, r.0),
            Advertise(r) => self.advertise(core, caller, r.0)?,
            NextJob(r) => {
                coordinator.note_user(to.session, r.has_resources);
                return self.next_job(core, to, r);
            }
            Finish(r) => self.finish_job(core, coordinator, caller, r),
            Vote(r) => self.take_vote(core, coordinator, to.session, r)?,
            RejectJob(r) => self.reject_job(to.session, r.0)?,
            Borrow(r) => return Ok(Some(self.lend(core, caller, r.0, r.1)?.into())),
            EndLoan(_) => self.end_loan(core, to.session),
            ListServices(r) => {
                let page = self.servers.page(core, &caller.rights, r.after);
                return Ok(Some(Reply::Services(page).into()));
            }
        }
        Ok(Some(Reply::Done.into()))
    }

    /// Starts the forwards that can start, and hands out the room that this step has made.
    pub fn settle(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        let mut starts = 0;
        while self.forwarders.has_work()
            && starts < MAX_FORWARDS_PER_STEP
            && !core.batch.is_full()
            && let Some(queue) = self.forwarders.next_pending()
        {
            starts += 1;
            if let Some(call) = self.forwarders.start(core, &self.servers, queue, source) {
                let serial = core.new_serial();
                self.place_call(core, serial, call);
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
}

impl Part for Services {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Disconnected(session) => {
                while let Some((&to, _)) = self.awaited.range(ReplyTo::all_of(session)).next() {
                    self.cancel(core, to);
                }
                self.close_mailbox(core, session);
                self.lose_server(core, session);
            }
            Event::RolledBack {
                transaction, cause, ..
            } => {
                let (kind, reason) = match cause {
                    Cause::TimedOut => (ErrorKind::TimedOut, "the call timed out"),
                    _ => (ErrorKind::TransactionEnded, ROLLED_BACK),
                };
                self.leave_transaction_with(core, transaction, kind);
                self.forwarders.abort(core, transaction, reason);
            }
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
        self.recall_all(core);
        self.forwarders.configure(core);
    }

    fn advance(&mut self, core: &mut Core) {
        while self.forwarders.retries.pop_due(core.now.tick).is_some() {
            self.forwarders.wake_all(core);
        }
        while let Some(timer) = self.timers.pop_due(core.now.tick) {
            match timer {
                Timer::Outage => self.review_outages(core),
                Timer::Reservation(server) => self.find_job_for(core, server),
                Timer::InDoubt(call) => self.give_up_call(core, call),
                Timer::Unstored => self.review_unstored(core),
            }
        }
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        let has_work = self.forwarders.has_work() || self.one_way.has_work();
        let timers = [self.timers.next(), self.forwarders.retries.next()];
        has_work
            .then_some(now)
            .or(timers.into_iter().flatten().min())
    }

    fn cancel(&mut self, core: &mut Core, to: ReplyTo) -> bool {
        let Some(serial) = self.awaited.remove(&to) else {
            return false;
        };
        let has_begun = !self.calls.get(&serial).is_some_and(Call::is_queued);
        match has_begun {
            true => self.disown(serial),
            false => drop(self.take_call(core, serial)),
        }
        has_begun
    }

    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        self.enforce_on_server(core, caller);
    }

    fn stop(&mut self, core: &mut Core) {
        for (&serial, call) in &mut self.calls {
            call.store(core, serial, &mut self.one_way.unstored);
        }
        self.one_way.unstored.stop(core);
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
            let held = (self.transactions.iter()).filter(|(_, t)| t.holders.contains(session));
            let held: BTreeSet<_> = held.map(|(serial, _)| serial).collect();
            assert!(server.holds.keys().eq(held), "the branches of {session}");
        }
        for call in self.servers.queued() {
            assert!(self.calls[&call].is_queued(), "{call:?}");
        }
    }
}
