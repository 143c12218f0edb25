//! Begin, commit and their kin: transactions that atmiq itself decides.

use std::time::Duration;

use atmiq_proto::{
    model::{ErrorKind, Result, Serial, TransactionId},
    wire::{Reply, Resumed},
};

use super::{Caller, Cause, Core, Role, SessionId, ended, outcomes};
use crate::record::Change;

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
        if will_wait && self.secure_listing(serial).is_err() {
            self.abort(serial, Cause::DiskFull);
            return Err(ErrorKind::RolledBack.because(
                "the transaction was rolled back: the daemon's disk has no room for its decision",
            ));
        }
        let transaction = &self.transactions[&serial];
        let work = &transaction.work;
        // A client that asks after a crash must know whether a missing outcome proves anything.
        let is_durable = will_wait
            || work.has_items()
            || work.has_stored_chunks()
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
        outcomes::remember_outcome(self, serial, is_durable, Some(owner));
        Ok(())
    }
}

pub(crate) fn begin(core: &mut Core, caller: &Caller, timeout: Option<Duration>) -> Result<Reply> {
    let serial = core.open_transaction(caller, timeout)?;
    Ok(Reply::Begun(core.transaction_id(serial)))
}

pub(crate) fn rollback(core: &mut Core, session: SessionId, id: TransactionId) -> Result<Reply> {
    if core.transactions.live(id).is_some() {
        let serial = core
            .transactions
            .directed_by(session, id, ErrorKind::RolledBack)?;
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
    let serial = core
        .transactions
        .directed_by(session, id, ErrorKind::TransactionEnded)?;
    core.transaction_mut(serial).abort_only |= abort_only;
    core.set_role(serial, session, Role::suspended(may_migrate));
    Ok(Reply::Done)
}

pub(crate) fn resume(core: &mut Core, session: SessionId, id: TransactionId) -> Result<Reply> {
    let serial = core
        .transactions
        .live(id)
        .ok_or_else(|| ended(ErrorKind::TransactionEnded))?;
    core.transactions.require_ours(serial)?;
    // Whoever resumes it may not have seen what was done in it.
    core.transactions.note_indirect_work(Some(id));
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
