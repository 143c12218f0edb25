//! Commits, remembered until their clients have heard of them.

use std::time::Duration;

use atmiq_proto::{
    model::{Account, ErrorKind, Result, Serial, TransactionId},
    wire::{Committed, Reply},
};

use super::{Answer, Caller, Cause, Core, Receipt, Tick, Timer, ended};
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

/// Settles a commit whose reply was lost. One that never arrived must not arrive later.
pub(crate) fn outcome(
    core: &mut Core,
    caller: &Caller,
    id: TransactionId,
    is_complete: bool,
) -> Result<Answer> {
    if id.store == core.meta.store
        && let Some(commit) = core.outcomes.get(&id.serial)
    {
        // Were it forgotten on another's reading, its owner would be told of a rollback.
        let may_be_another = commit.owner.is_none() && !caller.rights.is_unlimited();
        let mut answer = Answer::committed(id.serial, is_complete);
        answer.receipt.take_if(|_| may_be_another);
        return Ok(answer);
    }
    if let Some(serial) = core.transactions.live(id) {
        core.transactions.require_ours(serial)?;
        core.abort(serial, Cause::Asked);
    } else if id.store != core.meta.store || id.serial <= core.meta.forgotten_through {
        return Err(ErrorKind::CommitUnknown
            .because("the outcome is unknown: this daemon has no record that far back"));
    }
    Err(ended(ErrorKind::RolledBack))
}

pub(crate) fn remember_outcome(
    core: &mut Core,
    serial: Serial,
    is_stored: bool,
    owner: Option<Account>,
) {
    let forget_at = core.now.tick.after(OUTCOME_RETENTION);
    core.outcomes.insert(
        serial,
        UnheardCommit {
            forget_at,
            is_stored,
            owner,
        },
    );
    core.timers.set(forget_at, Timer::ForgetOutcome(serial));
}

/// Stores a commit's outcome for a full term, even if its client has heard.
pub(crate) fn keep_outcome(core: &mut Core, serial: Serial) {
    forget_outcome(core, serial);
    core.write_deferred();
    core.batch.push(Change::InsertOutcome(serial));
    remember_outcome(core, serial, true, None);
}

pub(crate) fn forget_outcome(core: &mut Core, serial: Serial) {
    if let Some(commit) = core.outcomes.remove(&serial) {
        core.timers
            .cancel(commit.forget_at, Timer::ForgetOutcome(serial));
        core.deferred
            .extend(commit.is_stored.then_some(Change::DeleteOutcome(serial)));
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
