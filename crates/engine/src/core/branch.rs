//! atmiq as a participant: XA's state table, for branches of other coordinators' transactions.

use std::{ffi::c_int, ops::Bound, sync::Arc, time::Duration};

use atmiq_proto::{
    model::{Result, Serial},
    wire::{BranchCall, Reply},
    xa::{Code, Xid, abi::*},
};

use super::{Caller, Cause, Core, Event, Role, SessionId, Transaction};
use crate::record::{BranchRecord, Change, StoredState};

const MAX_SCAN_PAGE: usize = 1000;

pub(crate) struct Branch {
    pub xid: Xid,
    pub state: BranchState,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BranchState {
    /// Active or idle, as its members say.
    Working,
    /// Its work is undone. It stays, to say why, until its coordinator and its threads know.
    RolledBack {
        reason: c_int,
        coordinator_knows: bool,
    },
    Stored(StoredState),
}

impl Branch {
    /// Marks it as rolled back, and says whether it was at work until now.
    pub(super) fn doom(&mut self, cause: Cause) -> bool {
        let reason = match cause {
            Cause::Asked | Cause::Refused => XA_RBROLLBACK,
            Cause::TimedOut => XA_RBTIMEOUT,
            Cause::ClientLost => XA_RBCOMMFAIL,
            Cause::Forced | Cause::DiskFull => XA_RBOTHER,
        };
        let was_working = self.state == BranchState::Working;
        if was_working {
            self.state = BranchState::RolledBack {
                reason,
                coordinator_knows: false,
            };
        }
        was_working
    }

    pub fn is_rolled_back(&self) -> bool {
        matches!(self.state, BranchState::RolledBack { .. })
    }

    pub fn is_prepared(&self) -> bool {
        matches!(self.state, BranchState::Stored(StoredState::Prepared))
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.state, BranchState::Stored(_))
    }
}

pub(crate) fn handle(
    core: &mut Core,
    caller: &Caller,
    xid: Xid,
    call: BranchCall,
) -> Result<Reply> {
    use {BranchCall::*, BranchState::*, StoredState::*};
    let Some(&serial) = core.transactions.branches.get(&xid) else {
        return match call {
            Start => start(core, caller, xid, None),
            StartWithin(timeout) => start(core, caller, xid, Some(timeout)),
            _ => Ok(Reply::Xa(Code(XAER_NOTA))),
        };
    };
    let session = caller.session;
    // A call that failed in the branch, or has not ended, spoils it.
    if matches!(call, End | Prepare | CommitInOnePhase) && !core.transactions[&serial].can_commit()
    {
        core.abort(serial, Cause::Refused);
    }
    if call == Prepare
        && branch_mut(core, serial).state == Working
        && core.secure_preparing(serial).is_err()
    {
        core.abort(serial, Cause::DiskFull);
    }
    let transaction = &core.transactions[&serial];
    let role = transaction
        .role_of(session)
        .filter(|&role| role != Role::Ended);
    let is_idle = transaction
        .members
        .iter()
        .all(|member| member.role == Role::Ended);
    let has_work = !transaction.work.is_empty();
    let code = match (branch_mut(core, serial).state, call) {
        (_, Start | StartWithin(_)) => XAER_DUPID,

        (Working, Join) if role.is_none() => {
            core.set_role(serial, session, Role::Active);
            return Ok(Reply::Begun(core.transaction_id(serial)));
        }
        (Working, Resume) if role != Some(Role::Active) && core.take_over(serial, session) => {
            return Ok(Reply::Begun(core.transaction_id(serial)));
        }
        (Working, Suspend { may_migrate }) if role == Some(Role::Active) => {
            core.set_role(serial, session, Role::suspended(may_migrate));
            XA_OK
        }
        (Working, End) if role.is_some() => {
            core.set_role(serial, session, Role::Ended);
            XA_OK
        }
        (Working, Fail) if role.is_some() => {
            core.abort(serial, Cause::Refused);
            leave_doomed(core, serial, session, false)
        }
        (Working, Prepare) if is_idle && has_work => {
            prepare(core, serial);
            XA_OK
        }
        (Working, Prepare | CommitInOnePhase) if is_idle => {
            core.commit(serial);
            if call == Prepare { XA_RDONLY } else { XA_OK }
        }
        (Working | RolledBack { .. }, Rollback) => {
            core.abort(serial, Cause::Asked);
            tell_coordinator(core, serial);
            XA_OK
        }

        (RolledBack { reason, .. }, Join) => reason,
        (
            RolledBack {
                coordinator_knows, ..
            },
            Resume | End | Fail | Suspend { .. },
        ) => leave_doomed(core, serial, session, coordinator_knows),
        (RolledBack { reason, .. }, Prepare | CommitInOnePhase) => {
            tell_coordinator(core, serial);
            reason
        }

        (Stored(Prepared), Commit | Rollback) => {
            finish_prepared(core, serial, call == Commit);
            forget(core, serial);
            XA_OK
        }
        (Stored(ForcedCommit), Commit | CommitInOnePhase | Rollback) => XA_HEURCOM,
        (Stored(ForcedRollback), Commit | CommitInOnePhase | Rollback) => XA_HEURRB,
        (Stored(ForcedCommit | ForcedRollback), Forget) => {
            forget(core, serial);
            XA_OK
        }

        _ => XAER_PROTO,
    };
    Ok(Reply::Xa(Code(code)))
}

/// One page of the prepared and heuristically finished branches, in order of XID.
pub(crate) fn recover(core: &Core, after: Option<Xid>) -> Vec<Xid> {
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    let is_stored = |serial| core.transactions[serial].is_stored();
    let branches = core.transactions.branches.range((start, Bound::Unbounded));
    let stored = branches.filter(|(_, serial)| is_stored(*serial));
    let page = stored.take(MAX_SCAN_PAGE);
    page.map(|(xid, _)| xid.clone()).collect()
}

/// Ends a prepared branch on an operator's word. Its coordinator will be told so.
pub(crate) fn force(core: &mut Core, serial: Serial, commit: bool) {
    finish_prepared(core, serial, commit);
    let state = if commit {
        StoredState::ForcedCommit
    } else {
        StoredState::ForcedRollback
    };
    store(core, serial, state);
}

pub(crate) fn forget(core: &mut Core, serial: Serial) {
    core.close(serial);
    core.batch.push(Change::DeleteBranch(serial));
}

/// Its messages are admitted, and added to its work, as the store gives them.
pub(crate) fn restore(core: &mut Core, record: BranchRecord) {
    let branch = Branch {
        xid: record.xid.clone(),
        state: BranchState::Stored(record.state),
    };
    let mut transaction = Transaction::new(record.owner.into(), record.began_at, Some(branch));
    transaction.account = record.account;
    transaction.work.is_stored = true;
    core.transactions
        .open
        .insert(record.serial, transaction.into());
    core.transactions.branches.insert(record.xid, record.serial);
}

fn start(core: &mut Core, caller: &Caller, xid: Xid, timeout: Option<Duration>) -> Result<Reply> {
    let branch = Branch {
        xid: xid.clone(),
        state: BranchState::Working,
    };
    let serial = core.open_transaction(caller, timeout)?;
    core.transaction_mut(serial).branch = Some(branch);
    core.transactions.branches.insert(xid, serial);
    Ok(Reply::Begun(core.transaction_id(serial)))
}

fn branch_mut(core: &mut Core, serial: Serial) -> &mut Branch {
    let branch = core.transaction_mut(serial).branch.as_mut();
    branch.expect("it was found by its XID")
}

fn prepare(core: &mut Core, serial: Serial) {
    core.store_work(serial);
    store(core, serial, StoredState::Prepared);
    core.change_members(serial, Vec::clear);
    core.events.emit(Event::Prepared(serial));
}

fn finish_prepared(core: &mut Core, serial: Serial, commit: bool) {
    let work = std::mem::take(&mut core.transaction_mut(serial).work);
    if commit {
        core.apply(serial, work);
        return core.events.emit(Event::Committed(serial));
    }
    core.undo(serial, work);
    core.events.emit(Event::RolledBack {
        transaction: serial,
        cause: Cause::Asked,
        is_branch: true,
        had_guests: false,
    });
}

fn store(core: &mut Core, serial: Serial, state: StoredState) {
    let branch = branch_mut(core, serial);
    branch.state = BranchState::Stored(state);
    let xid = branch.xid.clone();
    let transaction = &core.transactions[&serial];
    let (enqueued, dequeued) = core.stored_messages(&transaction.work);
    let record = BranchRecord {
        serial,
        xid,
        state,
        owner: transaction.owner.to_string(),
        account: transaction.account.clone(),
        began_at: transaction.began_at,
        enqueued,
        dequeued,
        format_1: None,
    };
    core.batch.push(Change::PutBranch(Arc::new(record)));
}

/// Ends a thread's association with a branch that is rolled back, and gives the reason.
fn leave_doomed(
    core: &mut Core,
    serial: Serial,
    session: SessionId,
    coordinator_knows: bool,
) -> c_int {
    let BranchState::RolledBack { reason, .. } = branch_mut(core, serial).state else {
        return XAER_PROTO;
    };
    core.set_role(serial, session, Role::Ended);
    if coordinator_knows {
        tell_coordinator(core, serial);
    }
    reason
}

fn tell_coordinator(core: &mut Core, serial: Serial) {
    if let BranchState::RolledBack {
        coordinator_knows, ..
    } = &mut branch_mut(core, serial).state
    {
        *coordinator_knows = true;
    }
    if !core.transactions[&serial].has(Role::Active) {
        core.close(serial);
    }
}
