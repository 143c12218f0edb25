//! Begin, commit and their kin: transactions that atmiq itself decides.

use std::time::Duration;

use atmiq_proto::{
    model::{Account, ErrorKind, Result, Serial, TransactionId},
    wire::{Committed, Reply, Resumed},
};

use super::{
    Answer, Caller, Cause, Core, RESERVED_REMOVALS, Receipt, Role, SessionId, Tick, Timer, ended,
};
use crate::record::Change;

/// How long a commit is remembered for a client that may not have heard of it.
pub(crate) const OUTCOME_RETENTION: Duration = Duration::from_secs(24 * 60 * 60);

/// A commit whose client may not have heard of it.
pub(crate) struct UnheardCommit {
    forget_at: Tick,
    pub is_stored: bool,
    /// The store does not keep this.
    pub owner: Option<Account>,
}

impl Core {
    /// Commits, or withholds if `will_wait`, and remembers that until the client has heard. A
    /// refusal rolls the transaction back.
    pub(crate) fn commit_for_client(&mut self, serial: Serial, will_wait: bool) -> Result<()> {
        if !self.transactions[&serial].can_commit() {
            self.abort(serial, Cause::Refused);
            return Err(ErrorKind::RolledBack.because(
                "the transaction was rolled back: a call in it had failed, or had not ended",
            ));
        }
        if self.secure_ending(serial, false).is_err() {
            self.abort(serial, Cause::DiskFull);
            return Err(ErrorKind::RolledBack.because(format!(
                "the transaction was rolled back: the daemon's disk is full, and has no room for \
                 publishes that wait for a resource, or to remove more than {RESERVED_REMOVALS} \
                 messages in one commit"
            )));
        }
        let transaction = &self.transactions[&serial];
        let work = &transaction.work;
        // A client that asks after a crash must know whether a missing outcome proves anything.
        let is_durable = will_wait
            || work.has_items()
            || work
                .messages()
                .any(|message| self.messages[message].is_persistent())
            || (transaction.has_indirect_work && !work.is_empty());
        let owner = transaction.account.clone();
        match will_wait {
            true => self.withhold(serial),
            false => self.commit(serial),
        }
        if is_durable {
            self.batch.push(Change::InsertOutcome(serial));
        }
        self.remember_outcome(serial, is_durable, Some(owner));
        Ok(())
    }

    pub(crate) fn note_indirect_work(&mut self, transaction: Option<TransactionId>) {
        if let Some(serial) = transaction.and_then(|id| self.live(id)) {
            self.transaction_mut(serial).has_indirect_work = true;
        }
    }

    /// Settles a commit whose reply was lost. One that never arrived must not arrive later.
    pub(crate) fn outcome(
        &mut self,
        caller: &Caller,
        id: TransactionId,
        is_complete: bool,
    ) -> Result<Answer> {
        if id.store == self.meta.store
            && let Some(commit) = self.outcomes.get(&id.serial)
        {
            // Were it forgotten on another's reading, its owner would be told of a rollback.
            let may_be_another = commit.owner.is_none() && !caller.rights.is_unlimited();
            let mut answer = Answer::committed(id.serial, is_complete);
            answer.receipt.take_if(|_| may_be_another);
            return Ok(answer);
        }
        if let Some(serial) = self.live(id) {
            self.require_ours(serial)?;
            self.abort(serial, Cause::Asked);
        } else if id.store != self.meta.store || id.serial <= self.meta.forgotten_through {
            return Err(ErrorKind::CommitUnknown
                .because("the outcome is unknown: this daemon has no record that far back"));
        }
        Err(ended(ErrorKind::RolledBack))
    }

    pub(crate) fn remember_outcome(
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
        self.timers.set(forget_at, Timer::ForgetOutcome(serial));
    }

    /// Stores a commit's outcome for a full term, even if its client has heard.
    pub(crate) fn keep_outcome(&mut self, serial: Serial) {
        self.forget_outcome(serial);
        self.write_deferred();
        self.batch.push(Change::InsertOutcome(serial));
        self.remember_outcome(serial, true, None);
    }

    pub(crate) fn forget_outcome(&mut self, serial: Serial) {
        if let Some(commit) = self.outcomes.remove(&serial) {
            self.timers
                .cancel(commit.forget_at, Timer::ForgetOutcome(serial));
            self.deferred
                .extend(commit.is_stored.then_some(Change::DeleteOutcome(serial)));
        }
    }

    /// The transaction, if `session` may end or suspend it.
    pub(crate) fn directed_by(
        &self,
        session: SessionId,
        id: TransactionId,
        gone: ErrorKind,
    ) -> Result<Serial> {
        let serial = self.attached(session, id, gone)?;
        if self.transactions[&serial].role_of(session) == Some(Role::Guest) {
            return Err(
                ErrorKind::WrongState.because("a server cannot end its caller's transaction")
            );
        }
        self.require_ours(serial).map(|()| serial)
    }

    pub(crate) fn require_ours(&self, serial: Serial) -> Result<()> {
        match self.transactions[&serial].branch {
            Some(_) => {
                Err(ErrorKind::WrongState.because("another coordinator ends that transaction"))
            }
            None => Ok(()),
        }
    }
}

impl Answer {
    /// `is_complete` says that no other resource has yet to follow.
    pub fn committed(serial: Serial, is_complete: bool) -> Self {
        Self {
            reply: Reply::Committed(Committed { is_complete }),
            receipt: Some(Receipt::Outcome(serial)),
        }
    }
}

pub(crate) fn begin(core: &mut Core, caller: &Caller, timeout: Option<Duration>) -> Result<Reply> {
    let serial = core.open_transaction(caller, timeout)?;
    Ok(Reply::Begun(core.transaction_id(serial)))
}

pub(crate) fn rollback(core: &mut Core, session: SessionId, id: TransactionId) -> Result<Reply> {
    if core.live(id).is_some() {
        let serial = core.directed_by(session, id, ErrorKind::RolledBack)?;
        core.abort(serial, Cause::Asked);
    }
    Ok(Reply::Done)
}

pub(crate) fn suspend(
    core: &mut Core,
    session: SessionId,
    id: TransactionId,
    abort_only: bool,
    may_migrate: bool,
) -> Result<Reply> {
    let serial = core.directed_by(session, id, ErrorKind::TransactionEnded)?;
    core.transaction_mut(serial).abort_only |= abort_only;
    let role = if may_migrate {
        Role::Migrating
    } else {
        Role::Suspended
    };
    core.set_role(serial, session, role);
    Ok(Reply::Done)
}

pub(crate) fn resume(core: &mut Core, session: SessionId, id: TransactionId) -> Result<Reply> {
    let serial = core
        .live(id)
        .ok_or_else(|| ended(ErrorKind::TransactionEnded))?;
    core.require_ours(serial)?;
    // Whoever resumes it may not have seen what was done in it.
    core.note_indirect_work(Some(id));
    let resumed = core.take_over(serial, session);
    let transaction = &core.transactions[&serial];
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
        time_left: transaction.deadline.map(|tick| tick.since(core.now.tick)),
    }))
}
