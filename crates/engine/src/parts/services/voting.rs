//! The end of a transaction that services have worked in: the servers that hold its branches
//! prepare them before it commits, or roll them back.

use std::sync::Arc;

use atmiq_proto::{
    model::{Content, ErrorKind, Result, Serial, TransactionId},
    wire::{Reply, Response, request},
    xa::Participant,
};

use super::{Services, calls::Origin};
use crate::{
    core::{Answer, Cause, Core, ReplyTo, SessionId},
    parts::coordinator::Coordinator,
};

/// What is to be done once every holder has prepared.
pub(super) enum Conclusion {
    /// With the branches that the client has prepared itself.
    Commit(ReplyTo, Vec<Participant>),
    /// With the service's reply, and its server's label.
    Forward(Content, Arc<str>),
}

/// Tells a client that waits for the vote that its commit has failed.
fn refuse_commit(core: &mut Core, conclusion: Option<Box<Conclusion>>, cause: &str) {
    if let Some(&Conclusion::Commit(to, _)) = conclusion.as_deref()
        && core.parked.remove(to)
    {
        let refusal = format!("the transaction was rolled back: {cause}");
        core.answer(to, Err(ErrorKind::RolledBack.because(refusal)));
    }
}

impl Services {
    /// `prepared` are the branches that the client will go on to commit itself.
    pub fn commit(
        &mut self,
        core: &mut Core,
        coordinator: &mut Coordinator,
        to: ReplyTo,
        id: TransactionId,
        prepared: Vec<Participant>,
    ) -> Result<Option<Answer>> {
        let serial = core
            .transactions
            .directed_by(to.session, id, ErrorKind::RolledBack)?;
        if (self.transactions.get(&serial)).is_some_and(|t| t.conclusion.is_some()) {
            return Err(ErrorKind::WrongState.because("the transaction is being committed"));
        }
        if !self.needs_vote(core, serial) {
            return (coordinator.commit(core, to.session, serial, prepared)).map(Some);
        }
        core.parked.add(to)?;
        self.call_vote(core, serial, Conclusion::Commit(to, prepared));
        Ok(None)
    }

    /// Ends a forward whose service has succeeded.
    pub(super) fn commit_forward(
        &mut self,
        core: &mut Core,
        coordinator: &mut Coordinator,
        serial: Serial,
        reply: Content,
        server: &Arc<str>,
    ) {
        if self.needs_vote(core, serial) {
            return self.call_vote(core, serial, Conclusion::Forward(reply, Arc::clone(server)));
        }
        let can_commit = core.transactions[&serial].can_commit();
        self.leave_transaction(core, serial);
        match can_commit {
            true => (self.forwarders).succeed(core, coordinator, serial, &reply, server),
            false => self.forwarders.fail(core, serial, Response::Success(reply)),
        }
    }

    fn needs_vote(&self, core: &Core, serial: Serial) -> bool {
        (self.transactions.get(&serial)).is_some_and(|t| !t.holders.is_empty())
            && core.transactions[&serial].can_commit()
    }

    /// Asks the holders to prepare. One that is busy hears when it next asks for a job.
    fn call_vote(&mut self, core: &mut Core, serial: Serial, conclusion: Conclusion) {
        let involvement = self.transactions.entry(serial).or_default();
        involvement.conclusion = Some(Box::new(conclusion));
        for &session in &involvement.holders {
            let word = Reply::Prepare(core.transaction_id(serial));
            core.answer_parked(self.servers.request_for_job(session), word);
        }
    }

    /// What a server must do before its next job, given the transactions that it says it holds.
    pub(super) fn word_for_holder(
        &mut self,
        core: &mut Core,
        session: SessionId,
        holding: &[TransactionId],
    ) -> Option<Reply> {
        let known = self.servers.get(session)?.holds.keys().copied();
        let lost = known.filter(|&serial| !holding.contains(&core.transaction_id(serial)));
        for serial in lost.collect::<Vec<_>>() {
            self.lose_branches(core, serial);
        }
        holding.iter().find_map(|&id| {
            let Some(serial) = self.held(core, session, id) else {
                return Some(Reply::RollBack(id));
            };
            (self.transactions[&serial].conclusion.as_ref()).map(|_| Reply::Prepare(id))
        })
    }

    /// The transaction, if the server is known to hold branches of it.
    fn held(&self, core: &Core, server: SessionId, id: TransactionId) -> Option<Serial> {
        let serial = core.transactions.live(id)?;
        (self.transactions.get(&serial)?.holders.contains(&server)).then_some(serial)
    }

    pub(super) fn take_vote(
        &mut self,
        core: &mut Core,
        coordinator: &mut Coordinator,
        session: SessionId,
        vote: request::Vote,
    ) -> Result<()> {
        let serial = (self.held(core, session, vote.transaction))
            .ok_or_else(|| ErrorKind::TransactionEnded.because("the transaction has ended"))?;
        self.remove_holder(serial, session);
        let enlisted = coordinator.enlist(core, serial, vote.prepared);
        if let Some(doom) = vote.doom.or(enlisted.clone().err().map(Into::into)) {
            self.forwarders.note_doom(serial, &doom);
            let cause = format!("a server could not prepare: {}", doom.cause);
            self.abort(core, serial, &cause);
            return enlisted;
        }
        let involvement = self.transactions.entry(serial).or_default();
        if involvement.conclusion.is_none() {
            self.seal(core, serial, session);
        } else if involvement.holders.is_empty() {
            match involvement.conclusion.take().map(|conclusion| *conclusion) {
                Some(Conclusion::Commit(to, prepared)) => {
                    let result = coordinator.commit(core, to.session, serial, prepared);
                    if core.parked.remove(to) {
                        core.answer(to, result);
                    }
                }
                Some(Conclusion::Forward(reply, server)) => {
                    self.commit_forward(core, coordinator, serial, reply, &server);
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Closes to a transaction the services of a server that has prepared early.
    fn seal(&mut self, core: &mut Core, serial: Serial, session: SessionId) {
        let services = (self.servers.get(session).into_iter()).flat_map(|s| s.advertised());
        (self.transactions.entry(serial).or_default().sealed).extend(services);
        let refused = self.queued_calls_of(serial).filter_map(|(id, call)| {
            let verdict = self.check_not_sealed(Some(serial), &call.service);
            Some((id, verdict.err()?))
        });
        for (call, refusal) in refused.collect::<Vec<_>>() {
            self.fail_call(core, call, refusal);
        }
    }

    pub(super) fn lose_branches(&mut self, core: &mut Core, serial: Serial) {
        const CAUSE: &str = "a server that held its work was lost";
        if core.transactions.contains_key(&serial) {
            let id = core.transaction_id(serial);
            tracing::warn!(%id, "a transaction was rolled back: {CAUSE}");
            self.abort(core, serial, CAUSE);
        }
    }

    fn abort(&mut self, core: &mut Core, serial: Serial, cause: &str) {
        let conclusion = (self.transactions.get_mut(&serial)).and_then(|t| t.conclusion.take());
        refuse_commit(core, conclusion, cause);
        self.leave_transaction(core, serial);
        core.abort(serial, Cause::Refused);
        self.forwarders.abort(core, serial, cause);
    }

    pub(super) fn leave_transaction(&mut self, core: &mut Core, serial: Serial) {
        self.leave_transaction_with(core, serial, ErrorKind::TransactionEnded);
    }

    /// Fails the calls of a transaction that is ending, and has its holders roll back. A server
    /// that is at work in it finds out as it finishes.
    pub(super) fn leave_transaction_with(
        &mut self,
        core: &mut Core,
        serial: Serial,
        kind: ErrorKind,
    ) {
        let Some(involvement) = self.transactions.remove(&serial) else {
            return;
        };
        // A branch that is rolled back stays in the table.
        if let Some(transaction) = core.transactions.get_mut(&serial) {
            transaction.unfinished -= involvement.calls.len();
        }
        for id in involvement.calls {
            if let Some(mut call) = self.take_call(core, id) {
                if let Origin::Forward(_) = call.origin {
                    call.origin = Origin::Nobody;
                }
                let service = &call.service;
                let cause = format!("the transaction was rolled back during the call to {service}");
                self.respond(core, call, Response::Error(kind.because(cause)));
            }
        }
        let cause = "it ended before its servers had prepared";
        refuse_commit(core, involvement.conclusion, cause);
        for session in involvement.holders {
            self.remove_holder(serial, session);
            let word = Reply::RollBack(core.transaction_id(serial));
            core.answer_parked(self.servers.request_for_job(session), word);
        }
    }
}
