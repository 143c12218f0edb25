//! atmiq as a participant: XA's state table, for branches of other coordinators' transactions.

use std::{ffi::c_int, ops::Bound, sync::Arc, time::Duration};

use atmiq_proto::{
    model::{ErrorKind, Result, Serial},
    wire::{BranchCall, Reply},
    xa::{Code, Xid, abi::*},
};

use super::{
    BranchRecord, Caller, Change, Engine, SessionId, StoredState,
    disk::cost_of_publication,
    transaction::{Role, Transaction},
};

const MAX_SCAN_PAGE: usize = 1000;

pub(super) struct Branch {
    pub xid: Xid,
    pub state: BranchState,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum BranchState {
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

impl Engine {
    pub(super) fn branch_call(
        &mut self,
        caller: &Caller,
        xid: Xid,
        call: BranchCall,
    ) -> Result<Reply> {
        use {BranchCall::*, BranchState::*, StoredState::*};
        let Some(&serial) = self.branches.get(&xid) else {
            return match call {
                Start => self.start_branch(caller, xid, None),
                StartWithin(timeout) => self.start_branch(caller, xid, Some(timeout)),
                _ => Ok(Reply::Xa(Code(XAER_NOTA))),
            };
        };
        let session = caller.session;
        // A service that failed in the branch, or is still at work in it, spoils it.
        if matches!(call, End | Prepare | CommitInOnePhase)
            && !self.transactions[&serial].can_commit()
        {
            self.doom_branch(serial, XA_RBROLLBACK);
        }
        if matches!(call, Prepare | CommitInOnePhase)
            && self.branch_mut(serial).state == Working
            && self.secure_branch(serial, call == Prepare).is_err()
        {
            self.doom_branch(serial, XA_RBOTHER);
        }
        let transaction = &self.transactions[&serial];
        let role = transaction
            .role_of(session)
            .filter(|&role| role != Role::Ended);
        let is_idle = transaction
            .members
            .iter()
            .all(|member| member.role == Role::Ended);
        let has_work = !transaction.work.is_empty();
        let code = match (self.branch_mut(serial).state, call) {
            (_, Start | StartWithin(_)) => XAER_DUPID,

            (Working, Join) if role.is_none() => {
                self.set_role(serial, session, Role::Active);
                return Ok(Reply::Begun(self.transaction_id(serial)));
            }
            (Working, Resume) if role != Some(Role::Active) && self.take_over(serial, session) => {
                return Ok(Reply::Begun(self.transaction_id(serial)));
            }
            (Working, Suspend { may_migrate }) if role == Some(Role::Active) => {
                let role = if may_migrate {
                    Role::Migrating
                } else {
                    Role::Suspended
                };
                self.set_role(serial, session, role);
                XA_OK
            }
            (Working, End) if role.is_some() => {
                self.set_role(serial, session, Role::Ended);
                XA_OK
            }
            (Working, Fail) if role.is_some() => {
                self.doom_branch(serial, XA_RBROLLBACK);
                self.leave_doomed(serial, session, false)
            }
            (Working, Prepare) if is_idle && has_work => {
                self.prepare(serial);
                XA_OK
            }
            (Working, Prepare | CommitInOnePhase) if is_idle => {
                let work = self.close(serial).work;
                self.apply(work);
                if call == Prepare { XA_RDONLY } else { XA_OK }
            }
            (Working | RolledBack { .. }, Rollback) => {
                self.doom_branch(serial, XA_RBROLLBACK);
                self.tell_coordinator(serial);
                XA_OK
            }

            (RolledBack { reason, .. }, Join) => reason,
            (
                RolledBack {
                    coordinator_knows, ..
                },
                Resume | End | Fail | Suspend { .. },
            ) => self.leave_doomed(serial, session, coordinator_knows),
            (RolledBack { reason, .. }, Prepare | CommitInOnePhase) => {
                self.tell_coordinator(serial);
                reason
            }

            (Stored(Prepared), Commit | Rollback) => {
                self.finish_prepared(serial, call == Commit);
                self.forget_branch(serial);
                XA_OK
            }
            (Stored(ForcedCommit), Commit | CommitInOnePhase | Rollback) => XA_HEURCOM,
            (Stored(ForcedRollback), Commit | CommitInOnePhase | Rollback) => XA_HEURRB,
            (Stored(ForcedCommit | ForcedRollback), Forget) => {
                self.forget_branch(serial);
                XA_OK
            }

            _ => XAER_PROTO,
        };
        Ok(Reply::Xa(Code(code)))
    }

    /// One page of the prepared and heuristically finished branches, in order of XID.
    pub(super) fn recover(&self, after: Option<Xid>, count: u32) -> Vec<Xid> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let is_stored = |serial| {
            self.transactions[serial]
                .branch
                .as_ref()
                .is_some_and(Branch::is_stored)
        };
        let branches = self.branches.range((start, Bound::Unbounded));
        let stored = branches.filter(|(_, serial)| is_stored(*serial));
        let page = stored.take(MAX_SCAN_PAGE.min(count as usize));
        page.map(|(xid, _)| xid.clone()).collect()
    }

    /// Undoes the work of a branch that is not prepared.
    pub(super) fn doom_branch(&mut self, serial: Serial, reason: c_int) {
        let branch = self.branch_mut(serial);
        if branch.state != BranchState::Working {
            return;
        }
        branch.state = BranchState::RolledBack {
            reason,
            coordinator_knows: false,
        };
        self.fail_all_waiters(serial, ErrorKind::TransactionEnded);
        let work = std::mem::take(&mut self.transaction_mut(serial).work);
        self.undo(work);
        // Starts the time for which the reason is kept.
        self.change_members(serial, |_| {});
    }

    /// Ends a prepared branch on an operator's word. Its coordinator will be told so.
    pub(super) fn force_branch(&mut self, serial: Serial, commit: bool) {
        self.finish_prepared(serial, commit);
        let state = if commit {
            StoredState::ForcedCommit
        } else {
            StoredState::ForcedRollback
        };
        self.store_branch(serial, state);
    }

    pub(super) fn forget_branch(&mut self, serial: Serial) {
        self.close(serial);
        self.batch.push(Change::DeleteBranch(serial));
    }

    /// Its messages are admitted, and added to its work, as the store gives them.
    pub(super) fn restore_branch(&mut self, record: BranchRecord) {
        let branch = Branch {
            xid: record.xid.clone(),
            state: BranchState::Stored(record.state),
        };
        let mut transaction = Transaction::new(record.owner.into(), record.began_at, Some(branch));
        transaction.account = record.account;
        transaction.work.is_stored = true;
        transaction.work.topics = self.restore_topic_work(record.serial, record.topics);
        self.transactions.insert(record.serial, transaction);
        self.branches.insert(record.xid, record.serial);
    }

    fn start_branch(
        &mut self,
        caller: &Caller,
        xid: Xid,
        timeout: Option<Duration>,
    ) -> Result<Reply> {
        let branch = Branch {
            xid: xid.clone(),
            state: BranchState::Working,
        };
        let serial = self.open_transaction(caller, timeout, Some(branch))?;
        self.branches.insert(xid, serial);
        Ok(Reply::Begun(self.transaction_id(serial)))
    }

    fn branch_mut(&mut self, serial: Serial) -> &mut Branch {
        let branch = self.transaction_mut(serial).branch.as_mut();
        branch.expect("it was found by its XID")
    }

    /// A prepared branch keeps its publications in its record, as text, until it commits.
    fn secure_branch(&mut self, serial: Serial, is_preparing: bool) -> Result<()> {
        self.secure_ending(serial, is_preparing)?;
        let publications = &self.transactions[&serial].work.topics.publications;
        let cost: u64 = publications.iter().map(cost_of_publication).sum();
        self.check_disk_room(if is_preparing { 4 * cost } else { 0 })
    }

    fn prepare(&mut self, serial: Serial) {
        let mut work = std::mem::take(&mut self.transaction_mut(serial).work);
        self.store_work(&mut work);
        self.transaction_mut(serial).work = work;
        self.store_branch(serial, StoredState::Prepared);
        self.change_members(serial, Vec::clear);
    }

    fn finish_prepared(&mut self, serial: Serial, commit: bool) {
        let work = std::mem::take(&mut self.transaction_mut(serial).work);
        if commit {
            self.apply(work)
        } else {
            self.undo(work)
        }
    }

    fn store_branch(&mut self, serial: Serial, state: StoredState) {
        let branch = self.branch_mut(serial);
        branch.state = BranchState::Stored(state);
        let xid = branch.xid.clone();
        let transaction = &self.transactions[&serial];
        let record = BranchRecord {
            serial,
            xid,
            state,
            owner: transaction.owner.to_string(),
            account: transaction.account.clone(),
            began_at: transaction.began_at,
            enqueued: self.persistent_among(&transaction.work.enqueued),
            dequeued: self.persistent_among(&transaction.work.dequeued),
            topics: transaction.work.topics.clone(),
        };
        self.batch.push(Change::PutBranch(Arc::new(record)));
    }

    /// Ends a thread's association with a branch that is rolled back, and gives the reason.
    fn leave_doomed(
        &mut self,
        serial: Serial,
        session: SessionId,
        coordinator_knows: bool,
    ) -> c_int {
        let BranchState::RolledBack { reason, .. } = self.branch_mut(serial).state else {
            return XAER_PROTO;
        };
        self.set_role(serial, session, Role::Ended);
        if coordinator_knows {
            self.tell_coordinator(serial);
        }
        reason
    }

    fn tell_coordinator(&mut self, serial: Serial) {
        if let BranchState::RolledBack {
            coordinator_knows, ..
        } = &mut self.branch_mut(serial).state
        {
            *coordinator_knows = true;
        }
        if !self.transactions[&serial].has(Role::Active) {
            self.close(serial);
        }
    }
}
