//! Calls in one transaction share a server's branches.
//!
//! A server that has worked in a resource holds its branch, unprepared. The transaction's later
//! calls go to it, and it is asked to prepare when the transaction commits.
//!
//! A server has one thread, so another caller's statement that waited for the branch's locks would
//! keep it from ever being prepared. So a transaction has its servers to itself, unless it leaves
//! them idle for long or is itself waiting for the other call.

use std::{collections::BTreeSet, time::Duration};

use atmiq_proto::model::{ErrorKind, Name, Result, Serial};

use super::{
    Services, Timer,
    calls::{Call, Origin},
    servers::Server,
    voting::Conclusion,
};
use crate::core::{Core, Role, SessionId};

/// How long a server waits for a transaction's next call before it takes others' too.
const RESERVED_FOR: Duration = Duration::from_secs(2);

/// Each costs the server a connection to its database.
const MAX_HELD_PER_SERVER: usize = 16;

/// What services have to do with one transaction.
#[derive(Default)]
pub(super) struct Involvement {
    /// Those that have not ended.
    pub calls: BTreeSet<Serial>,
    /// The servers that hold unprepared branches of it.
    pub holders: Vec<SessionId>,
    /// Which servers with resources have run which services, first call first.
    pub runs: Vec<(SessionId, Name)>,
    /// Set while the holders are asked to prepare.
    pub conclusion: Option<Box<Conclusion>>,
    /// The services of servers that prepared early in order to stop.
    pub sealed: Vec<Name>,
}

impl Services {
    pub(super) fn add_holder(
        &mut self,
        core: &mut Core,
        serial: Serial,
        session: SessionId,
    ) -> Result<()> {
        core.transactions.require_ours(serial)?;
        core.transactions.work_mut(serial).is_bound = true;
        (self.transactions.entry(serial).or_default().holders).push(session);
        if let Some(server) = self.servers.get_mut(session) {
            let until = core.now.tick.after(RESERVED_FOR);
            server.holds.insert(serial, until);
            self.timers.set(until, Timer::Reservation(session));
        }
        Ok(())
    }

    pub(super) fn remove_holder(&mut self, serial: Serial, session: SessionId) {
        if let Some(involvement) = self.transactions.get_mut(&serial) {
            involvement.holders.retain(|&other| other != session);
        }
        if let Some(server) = self.servers.get_mut(session)
            && let Some(until) = server.holds.remove(&serial)
            && server.holds.values().all(|&other| other != until)
        {
            self.timers.cancel(until, Timer::Reservation(session));
        }
    }

    pub(super) fn check_not_sealed(
        &self,
        transaction: Option<Serial>,
        service: &Name,
    ) -> Result<()> {
        let involvement = transaction.and_then(|serial| self.transactions.get(&serial));
        if involvement.is_some_and(|involvement| involvement.sealed.contains(service)) {
            return Err(ErrorKind::TransactionEnded.because(format!(
                "the server that did this transaction's earlier work has stopped, \
                 so {service} would not see that work"
            )));
        }
        Ok(())
    }

    /// The one server that may take `call`, if its transaction is at work in one that offers it.
    fn bound_server(&self, core: &Core, call: &Call) -> Option<SessionId> {
        let serial = call.shared()?;
        let transaction = core.transactions.get(&serial)?;
        let involvement = self.transactions.get(&serial)?;
        let runs = involvement.runs.iter();
        let same_service = runs.clone().filter(|(_, service)| *service == call.service);
        let candidates = same_service.chain(runs).map(|&(session, _)| session);
        // One that only uses other daemons is not known to have branches until it holds them.
        candidates
            .chain(involvement.holders.iter().copied())
            .find(|&session| {
                (involvement.holders.contains(&session)
                    || transaction.role_of(session) == Some(Role::Guest))
                    && self.servers.offers(session, &call.service)
                    && !self.waits_for_callers(session, call, serial)
            })
    }

    /// Whether a server made `call`, or has made another that only the makers of `call` can take.
    fn waits_for_callers(&self, session: SessionId, call: &Call, transaction: Serial) -> bool {
        let needs_a_caller = |other: &Call| {
            (call.callers.iter()).any(|&caller| self.servers.offers(caller, &other.service))
        };
        call.callers.contains(&session)
            || (!call.callers.is_empty()
                && (self.queued_calls_of(transaction))
                    .any(|(_, other)| other.callers.contains(&session) && needs_a_caller(other)))
    }

    /// Says which calls a server may take now.
    pub(super) fn may_take(&self, core: &Core, session: SessionId) -> impl Fn(&Call) -> bool {
        let server = self.servers.get(session).filter(|s| !s.holds.is_empty());
        let held = server.map(|server| {
            let is_reserved = server.holds.values().any(|&until| until > core.now.tick);
            let is_full = server.holds.len() >= MAX_HELD_PER_SERVER;
            (is_full, is_reserved, self.awaited_by(server))
        });
        move |call| match (self.bound_server(core, call), &held) {
            (Some(bound), _) => bound == session,
            (None, None) => true,
            (None, Some((true, ..))) if call.transaction.is_some() => false,
            // A forward loses nothing by waiting, and would lose a try to a lock.
            (None, Some((_, false, _))) if !matches!(call.origin, Origin::Forward(_)) => true,
            (None, Some((.., awaited))) => awaited.iter().any(|serial| {
                let is_member = |caller| core.transactions[serial].role_of(caller).is_some();
                call.transaction == Some(*serial) || call.origin.session().is_some_and(is_member)
            }),
        }
    }

    /// The transactions that a server holds, and those that they wait for in turn. Keeping a call
    /// of one of these out would be a deadlock.
    fn awaited_by(&self, server: &Server) -> BTreeSet<Serial> {
        let mut unvisited: Vec<_> = server.holds.keys().copied().collect();
        let mut found = BTreeSet::new();
        while let Some(serial) = unvisited.pop() {
            if !found.insert(serial) {
                continue;
            }
            for (_, call) in self.queued_calls_of(serial) {
                for server in self.servers.offering(&call.service) {
                    let job = server.job.and_then(|job| self.calls.get(&job));
                    unvisited.extend(server.holds.keys());
                    unvisited.extend(job.and_then(|job| job.transaction));
                }
            }
        }
        found
    }

    pub(super) fn queued_calls_of(&self, serial: Serial) -> impl Iterator<Item = (Serial, &Call)> {
        let calls = (self.transactions.get(&serial).into_iter()).flat_map(|t| &t.calls);
        (calls.filter_map(|&serial| Some((serial, self.calls.get(&serial)?))))
            .filter(|(_, call)| call.is_queued())
    }

    /// These go first, since their transactions hold locks that others may need.
    pub(super) fn next_call_of_held(&self, core: &Core, session: SessionId) -> Option<Serial> {
        let held = self.servers.get(session)?.holds.keys();
        let calls = held.flat_map(|&serial| self.queued_calls_of(serial));
        let bound = calls.filter(|(_, call)| self.bound_server(core, call) == Some(session));
        let first = bound.map(|(serial, call)| call.turn(serial)).min();
        first.map(|(_, serial)| serial)
    }
}
