//! Begin, commit and their kin: transactions that atmiq itself decides.

use std::time::Duration;

use atmiq_proto::{
    model::{Account, ErrorKind, Result, Serial, TransactionId},
    wire::{Committed, Reply, Resumed},
    xa::{Participant, abi::XA_RBROLLBACK},
};

use super::{
    Answer, Caller, Change, Engine, Receipt, ReplyTo, SessionId, Tick, Timer,
    calls::Conclusion,
    disk::RESERVED_REMOVALS,
    transaction::{Role, ended},
};

/// How long a commit is remembered for a client that may not have heard of it.
pub(super) const OUTCOME_RETENTION: Duration = Duration::from_secs(24 * 60 * 60);

/// A commit whose client may not have heard of it.
pub(super) struct UnheardCommit {
    forget_at: Tick,
    pub is_stored: bool,
    /// The store does not keep this.
    pub owner: Option<Account>,
}

impl Engine {
    pub(super) fn begin(&mut self, caller: &Caller, timeout: Option<Duration>) -> Result<Reply> {
        let serial = self.open_transaction(caller, timeout, None)?;
        Ok(Reply::Begun(self.transaction_id(serial)))
    }

    /// `prepared` are the branches that the client will go on to commit itself.
    pub(super) fn commit(
        &mut self,
        to: ReplyTo,
        id: TransactionId,
        prepared: Vec<Participant>,
    ) -> Result<Option<Answer>> {
        let serial = self.directed_by(to.session, id, ErrorKind::RolledBack)?;
        let transaction = &self.transactions[&serial];
        if transaction.holders.is_voting() {
            return Err(ErrorKind::WrongState.because("the transaction is being committed"));
        }
        if transaction.can_commit() && transaction.holders.any() {
            self.park(to)?;
            self.call_vote(serial, Conclusion::Commit(to, prepared));
            return Ok(None);
        }
        self.finish_commit(to.session, serial, prepared).map(Some)
    }

    /// Commits a transaction of which no server holds an unprepared branch.
    pub(super) fn finish_commit(
        &mut self,
        session: SessionId,
        serial: Serial,
        prepared: Vec<Participant>,
    ) -> Result<Answer> {
        if !self.transactions[&serial].can_commit() {
            self.abort(serial, XA_RBROLLBACK);
            return Err(ErrorKind::RolledBack.because(
                "the transaction was rolled back: a call in it had failed, or had not ended",
            ));
        }
        let has_participants =
            !(prepared.is_empty() && self.transactions[&serial].enlisted.is_empty());
        if self.secure_commit(serial, has_participants).is_err() {
            self.abort(serial, XA_RBROLLBACK);
            return Err(ErrorKind::RolledBack.because(format!(
                "the transaction was rolled back: the daemon's disk is full, and has no room for \
                 publishes that wait for a resource, or to remove more than {RESERVED_REMOVALS} \
                 messages in one commit"
            )));
        }
        let transaction = self.close(serial);
        let work = &transaction.work;
        // A client that asks after a crash must know whether a missing outcome proves anything.
        let is_durable = has_participants
            || !work.topics.is_empty()
            || work.messages().any(|message| self.is_persistent(message))
            || (transaction.has_indirect_work && !work.is_empty());
        let owner = transaction.account.clone();
        self.decide_to_commit(serial, transaction, Some((session, prepared)), None);
        if is_durable {
            self.batch.push(Change::InsertOutcome(serial));
        }
        self.remember_outcome(serial, is_durable, Some(owner));
        Ok(self.committed(serial))
    }

    pub(super) fn note_indirect_work(&mut self, transaction: Option<TransactionId>) {
        if let Some(serial) = transaction.and_then(|id| self.live(id)) {
            self.transaction_mut(serial).has_indirect_work = true;
        }
    }

    pub(super) fn rollback(&mut self, session: SessionId, id: TransactionId) -> Result<Reply> {
        if self.live(id).is_some() {
            let serial = self.directed_by(session, id, ErrorKind::RolledBack)?;
            self.abort(serial, XA_RBROLLBACK);
        }
        Ok(Reply::Done)
    }

    /// Settles a commit whose reply was lost. One that never arrived must not arrive later.
    pub(super) fn outcome(&mut self, caller: &Caller, id: TransactionId) -> Result<Answer> {
        if id.store == self.meta.store
            && let Some(commit) = self.outcomes.get(&id.serial)
        {
            // Were it forgotten on a stranger's reading, its owner would be told of a rollback.
            let may_be_stranger = commit.owner.is_none() && !caller.rights.is_unlimited();
            let mut answer = self.committed(id.serial);
            answer.receipt.take_if(|_| may_be_stranger);
            return Ok(answer);
        }
        if let Some(serial) = self.live(id) {
            self.require_ours(serial)?;
            self.abort(serial, XA_RBROLLBACK);
        } else if id.store != self.meta.store || id.serial <= self.meta.forgotten_through {
            return Err(ErrorKind::CommitUnknown
                .because("the outcome is unknown: this daemon has no record that far back"));
        }
        Err(ended(ErrorKind::RolledBack))
    }

    pub(super) fn suspend(
        &mut self,
        session: SessionId,
        id: TransactionId,
        abort_only: bool,
        may_migrate: bool,
    ) -> Result<Reply> {
        let serial = self.directed_by(session, id, ErrorKind::TransactionEnded)?;
        self.transaction_mut(serial).abort_only |= abort_only;
        let role = if may_migrate {
            Role::Migrating
        } else {
            Role::Suspended
        };
        self.set_role(serial, session, role);
        Ok(Reply::Done)
    }

    pub(super) fn resume(&mut self, session: SessionId, id: TransactionId) -> Result<Reply> {
        let serial = self
            .live(id)
            .ok_or_else(|| ended(ErrorKind::TransactionEnded))?;
        self.require_ours(serial)?;
        // Whoever resumes it may not have seen what was done in it.
        self.note_indirect_work(Some(id));
        let resumed = self.take_over(serial, session);
        let transaction = &self.transactions[&serial];
        if !resumed {
            return Err(
                ErrorKind::WrongState.because(match transaction.has(Role::Suspended) {
                    true => {
                        "the transaction has unprepared branches in the context that suspended \
                         it; suspend it with TPTXNOOPTIM to hand it over"
                    }
                    false => "the transaction is not suspended",
                }),
            );
        }
        Ok(Reply::Resumed(Resumed {
            abort_only: transaction.abort_only,
            time_left: transaction.deadline.map(|tick| tick.since(self.now.tick)),
        }))
    }

    pub(super) fn remember_outcome(
        &mut self,
        serial: Serial,
        is_stored: bool,
        owner: Option<Account>,
    ) {
        let forget_at = self.now.tick.after(OUTCOME_RETENTION);
        self.outcomes.insert(
            serial,
            UnheardCommit {
                forget_at,
                is_stored,
                owner,
            },
        );
        self.timers
            .insert((forget_at, Timer::ForgetOutcome(serial)));
    }

    /// Stores a commit's outcome for a full term, even if its client has heard.
    pub(super) fn keep_outcome(&mut self, serial: Serial) {
        self.forget_outcome(serial);
        self.write_deferred();
        self.batch.push(Change::InsertOutcome(serial));
        self.remember_outcome(serial, true, None);
    }

    pub(super) fn forget_outcome(&mut self, serial: Serial) {
        if let Some(commit) = self.outcomes.remove(&serial) {
            self.timers
                .remove(&(commit.forget_at, Timer::ForgetOutcome(serial)));
            self.deferred
                .extend(commit.is_stored.then_some(Change::DeleteOutcome(serial)));
        }
    }

    pub(super) fn forget_unheard_outcome(&mut self, serial: Serial) {
        self.meta.forgotten_through = self.meta.forgotten_through.max(serial);
        self.batch.push(Change::Meta(self.meta));
        self.forget_outcome(serial);
    }

    /// The transaction, if `session` may end or suspend it.
    fn directed_by(
        &self,
        session: SessionId,
        id: TransactionId,
        gone: ErrorKind,
    ) -> Result<Serial> {
        let serial = self.attached(session, id, gone)?;
        if self.transactions[&serial].role_of(session) == Some(Role::Serving) {
            return Err(
                ErrorKind::WrongState.because("a service cannot end its caller's transaction")
            );
        }
        self.require_ours(serial).map(|()| serial)
    }

    pub(super) fn require_ours(&self, serial: Serial) -> Result<()> {
        match self.transactions[&serial].branch {
            Some(_) => {
                Err(ErrorKind::WrongState.because("another coordinator ends that transaction"))
            }
            None => Ok(()),
        }
    }

    fn committed(&self, serial: Serial) -> Answer {
        Answer {
            reply: Reply::Committed(Committed {
                is_complete: !self.coordinator.has_resolver_work(serial),
            }),
            receipt: Some(Receipt::Outcome(serial)),
        }
    }
}
