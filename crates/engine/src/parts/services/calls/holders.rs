//! Calls in one transaction share a server's branches.
//!
//! A server that has worked in a resource holds its branch, unprepared. The transaction's later
//! calls go to it, and it is asked to prepare when the transaction commits.
//!
//! A server has one thread, so another caller's statement that waited for the branch's locks would
//! keep it from ever being prepared. So a transaction has its servers to itself, unless it leaves
//! them idle for long or is itself waiting for the other call.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, TransactionId},
    wire::{Doom, Fault, Reply, Response},
    xa::Participant,
};

use super::{Call, Origin, turn};
use crate::{
    core::{Cause, Core, ReplyTo, Role, SessionId},
    parts::{
        services::{forward::Setback, servers::Server},
        unmoved::Timer,
    },
};

/// How long a server waits for a transaction's next call before it takes others' too.
const RESERVED_FOR: Duration = Duration::from_secs(2);

/// Each costs the server a connection to its database.
const MAX_HELD_PER_SERVER: usize = 16;

/// What is to be done once every holder has prepared.
pub(crate) enum Conclusion {
    /// With the branches that the client has prepared itself.
    Commit(ReplyTo, Vec<Participant>),
    /// With the service's reply, and its server's label.
    Forward(Response, Arc<str>),
}

#[derive(Default)]
pub(crate) struct Holders {
    servers: Vec<SessionId>,
    /// Which servers with resources have run which services, first call first.
    runs: Vec<(SessionId, Name)>,
    conclusion: Option<Box<Conclusion>>,
    /// The services of servers that prepared early in order to stop.
    sealed: Vec<Name>,
}

impl Holders {
    pub fn any(&self) -> bool {
        !self.servers.is_empty()
    }

    pub fn has(&self, server: SessionId) -> bool {
        self.servers.contains(&server)
    }

    pub fn note_run(&mut self, server: SessionId, service: &Name) {
        if !self
            .runs
            .iter()
            .any(|run| (run.0, &run.1) == (server, service))
        {
            self.runs.push((server, service.clone()));
        }
    }

    pub fn is_voting(&self) -> bool {
        self.conclusion.is_some()
    }
}

impl Core {
    /// Gives the servers that a new call of `session`'s is made on behalf of.
    pub(super) fn check_sharing(
        &self,
        session: SessionId,
        transaction: Option<Serial>,
        service: &Name,
    ) -> Result<Vec<SessionId>> {
        self.check_not_sealed(transaction, service)?;
        let job = transaction.and_then(|_| self.calls.all.get(&self.servers.get(session)?.job?));
        Ok(job.map_or(Vec::new(), |job| [&job.callers[..], &[session]].concat()))
    }

    pub(super) fn check_not_sealed(
        &self,
        transaction: Option<Serial>,
        service: &Name,
    ) -> Result<()> {
        match transaction.is_some_and(|t| self.transactions[&t].holders.sealed.contains(service)) {
            true => Err(ErrorKind::TransactionEnded.because(format!(
                "the server that did this transaction's earlier work has stopped, \
                 so {service} would not see that work"
            ))),
            false => Ok(()),
        }
    }

    /// The one server that may take `call`, if its transaction is at work in one that offers it.
    fn bound_server(&self, call: &Call) -> Option<SessionId> {
        let serial = call.transaction.filter(|_| call.shares_transaction)?;
        let transaction = self.transactions.get(&serial)?;
        let holders = &transaction.holders;
        let runs = holders.runs.iter();
        let same_service = runs.clone().filter(|(_, service)| *service == call.service);
        let candidates = same_service.chain(runs).map(|&(session, _)| session);
        // One that only uses other daemons is not known to have branches until it holds them.
        candidates
            .chain(holders.servers.iter().copied())
            .find(|&session| {
                (holders.has(session) || transaction.role_of(session) == Some(Role::Guest))
                    && (self.servers.get(session))
                        .is_some_and(|server| server.offers(&call.service))
                    && !self.waits_for_callers(session, call, serial)
            })
    }

    /// Whether a server made `call`, or has made another that only the makers of `call` can take.
    fn waits_for_callers(&self, session: SessionId, call: &Call, transaction: Serial) -> bool {
        let offers = |caller: &SessionId, service| {
            (self.servers.get(*caller)).is_some_and(|server| server.offers(service))
        };
        call.callers.contains(&session)
            || (!call.callers.is_empty()
                && self.queued_calls_of(transaction).any(|(_, other)| {
                    other.callers.contains(&session)
                        && call
                            .callers
                            .iter()
                            .any(|caller| offers(caller, &other.service))
                }))
    }

    /// Says which calls a server may take now.
    pub(super) fn may_take(&self, session: SessionId) -> impl Fn(&Call) -> bool {
        let server = self.servers.get(session).filter(|s| !s.holds.is_empty());
        let held = server.map(|server| {
            let is_reserved = server.holds.values().any(|&until| until > self.now.tick);
            (server.holds.len(), is_reserved, self.awaited_by(server))
        });
        move |call| match (self.bound_server(call), &held) {
            (Some(bound), _) => bound == session,
            (None, None) => true,
            (None, Some((count, ..)))
                if *count >= MAX_HELD_PER_SERVER && call.transaction.is_some() =>
            {
                false
            }
            // A forward loses nothing by waiting, and would lose a try to a lock.
            (None, Some((_, false, _))) if !matches!(call.origin, Origin::Forward(_)) => true,
            (None, Some((.., awaited))) => awaited.iter().any(|serial| {
                let is_member = |caller| self.transactions[serial].role_of(caller).is_some();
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
                    let job = server.job.and_then(|job| self.calls.all.get(&job));
                    unvisited.extend(server.holds.keys());
                    unvisited.extend(job.and_then(|job| job.transaction));
                }
            }
        }
        found
    }

    fn queued_calls_of(&self, transaction: Serial) -> impl Iterator<Item = (Serial, &Call)> {
        let calls = self.transactions[&transaction].calls.iter();
        (calls.filter_map(|&serial| Some((serial, self.calls.all.get(&serial)?))))
            .filter(|(_, call)| call.request.is_some())
    }

    /// These go first, since their transactions hold locks that others may need.
    pub(super) fn next_call_of_held(&self, session: SessionId) -> Option<Serial> {
        let held = self.servers.get(session)?.holds.keys();
        let calls = held.flat_map(|&serial| self.queued_calls_of(serial));
        let bound = calls.filter(|(_, call)| self.bound_server(call) == Some(session));
        let first = bound.min_by_key(|&(serial, call)| turn(serial, call));
        first.map(|(serial, _)| serial)
    }

    pub(super) fn set_holder(
        &mut self,
        serial: Serial,
        session: SessionId,
        holds: bool,
    ) -> Result<()> {
        if holds {
            self.require_ours(serial)?;
        }
        let holders = &mut self.transaction_mut(serial).holders;
        match (holders.has(session), holds) {
            (false, false) => return Ok(()),
            (false, true) => holders.servers.push(session),
            (true, false) => holders.servers.retain(|&other| other != session),
            (true, true) => {}
        }
        let Some(server) = self.servers.server(session) else {
            return Ok(());
        };
        if let Some(until) = server.holds.remove(&serial) {
            self.old_timers.remove(&(until, Timer::Server(session)));
        }
        server
            .holds
            .extend(holds.then(|| (serial, self.now.tick.after(RESERVED_FOR))));
        let last = server.holds.values().max();
        self.old_timers
            .extend(last.map(|&until| (until, Timer::Server(session))));
        Ok(())
    }

    /// What a server must do before its next job, given the transactions that it says it holds.
    pub(super) fn word_for_holder(
        &mut self,
        session: SessionId,
        holding: &[TransactionId],
    ) -> Option<Reply> {
        let known = self.servers.get(session)?.holds.keys().copied();
        let lost = known.filter(|&serial| !holding.contains(&self.transaction_id(serial)));
        for serial in lost.collect::<Vec<_>>() {
            self.lose_branches(serial);
        }
        holding.iter().find_map(|&id| {
            let holders = self
                .live(id)
                .map(|serial| &self.transactions[&serial].holders);
            match holders.filter(|holders| holders.has(session)) {
                Some(holders) => holders.is_voting().then_some(Reply::Prepare(id)),
                None => Some(Reply::RollBack(id)),
            }
        })
    }

    /// Asks the holders to prepare. One that is busy hears when it next asks for a job.
    pub(crate) fn call_vote(&mut self, serial: Serial, conclusion: Conclusion) {
        let id = self.transaction_id(serial);
        let holders = &mut self.transaction_mut(serial).holders;
        holders.conclusion = Some(Box::new(conclusion));
        for session in holders.servers.clone() {
            self.answer_parked(self.idle_request(session), Reply::Prepare(id));
        }
    }

    pub(crate) fn take_vote(
        &mut self,
        session: SessionId,
        id: TransactionId,
        prepared: Vec<Participant>,
        doom: Option<Doom>,
    ) -> Result<Reply> {
        let serial =
            (self.live(id)).filter(|serial| self.transactions[serial].holders.has(session));
        let serial = serial
            .ok_or_else(|| ErrorKind::TransactionEnded.because("the transaction has ended"))?;
        self.set_holder(serial, session, false)?;
        let enlisted = self.enlist(serial, prepared);
        if let Some(doom) = doom.or_else(|| enlisted.clone().err().map(Doom::from)) {
            self.note_doom(serial, &doom);
            self.abort_for(
                serial,
                &format!("a server could not prepare: {}", doom.cause),
            );
            return enlisted.map(|()| Reply::Done);
        }
        let services = self.servers.advertised_by(session).unwrap_or_default();
        let holders = &mut self.transaction_mut(serial).holders;
        if !holders.is_voting() {
            holders.sealed.extend(services.iter().cloned());
            self.fail_sealed_calls(serial);
        } else if !holders.any() {
            match holders.conclusion.take().map(|conclusion| *conclusion) {
                Some(Conclusion::Commit(to, prepared)) => {
                    let result = self.finish_commit(to.session, serial, prepared);
                    if self.unpark(to) {
                        self.answer(to, result);
                    }
                }
                Some(Conclusion::Forward(response, server)) => {
                    self.finish_forward(serial, response, &server);
                }
                None => {}
            }
        }
        Ok(Reply::Done)
    }

    fn fail_sealed_calls(&mut self, serial: Serial) {
        let refused = self.queued_calls_of(serial).filter_map(|(id, call)| {
            Some((
                id,
                self.check_not_sealed(Some(serial), &call.service).err()?,
            ))
        });
        for (call, refusal) in refused.collect::<Vec<_>>() {
            self.fail_call(call, refusal);
        }
    }

    pub(super) fn note_doom(&mut self, serial: Serial, doom: &Doom) {
        if doom.fault != Fault::Work {
            self.note_setback(serial, Setback::Resource(doom.clone()));
        }
    }

    pub(super) fn lose_branches(&mut self, serial: Serial) {
        if self.transactions.contains_key(&serial) {
            let (id, cause) = (
                self.transaction_id(serial),
                "a server that held its work was lost",
            );
            tracing::warn!(%id, "a transaction was rolled back: {cause}");
            self.abort_for(serial, cause);
        }
    }

    fn abort_for(&mut self, serial: Serial, cause: &str) {
        self.refuse_commit(serial, cause);
        match self.transactions[&serial].forward.is_some() {
            true => self.abort_forward(serial, cause),
            false => self.abort(serial, Cause::Refused),
        }
    }

    fn refuse_commit(&mut self, serial: Serial, cause: &str) {
        let conclusion = self.transaction_mut(serial).holders.conclusion.take();
        if let Some(Conclusion::Commit(to, _)) = conclusion.as_deref()
            && self.unpark(*to)
        {
            let refusal = format!("the transaction was rolled back: {cause}");
            self.answer(*to, Err(ErrorKind::RolledBack.because(refusal)));
        }
    }

    /// Has the servers that still hold branches of an ending transaction roll them back.
    pub(crate) fn release_holders(&mut self, serial: Serial) {
        self.refuse_commit(serial, "it ended before its servers had prepared");
        for session in self.transactions[&serial].holders.servers.clone() {
            let _ = self.set_holder(serial, session, false);
            let word = Reply::RollBack(self.transaction_id(serial));
            self.answer_parked(self.idle_request(session), word);
        }
    }
}
