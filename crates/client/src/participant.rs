//! This client as one thread of another coordinator's work: what `atmiq_xa_switch` does.

use atmiq_proto::{
    model::{ErrorKind, Result},
    wire::{BranchCall, BranchReply, request},
    xa::{Code, Xid, abi::*},
};

use super::{
    Client,
    transaction::{Director, Transaction},
};

impl Client {
    pub fn branch_call(&mut self, xid: &Xid, call: BranchCall) -> Code {
        use BranchCall::*;
        let is_associated = self
            .current()
            .is_some_and(|t| t.director == Director::Foreign(xid.clone()));
        match call {
            Start if is_associated => Code(XAER_DUPID),
            Start | Join | Resume if self.in_transaction() => Code(XAER_PROTO),
            End | Fail | Suspend { .. } if is_associated => self.leave_branch(xid, call),
            // A coordinator that skips xa_end must not leave the thread stuck in the branch.
            Rollback if is_associated => {
                self.leave_branch(xid, Fail);
                self.send_branch_call(xid, call)
            }
            _ => self.send_branch_call(xid, call),
        }
    }

    /// Up to `count` prepared or heuristically finished branches that sort after `after`.
    pub fn recover(&mut self, mut after: Option<Xid>, count: usize) -> Result<Vec<Xid>> {
        let mut found = Vec::new();
        while found.len() < count {
            let count = (count - found.len()).try_into().unwrap_or(u32::MAX);
            match self.ask(request::Recover { after, count }, self.steady_patience())? {
                page if page.is_empty() => break,
                page => found.extend(page),
            }
            after = found.last().cloned();
        }
        found.truncate(count);
        Ok(found)
    }

    fn leave_branch(&mut self, xid: &Xid, call: BranchCall) -> Code {
        self.discard_replies(false);
        let call = if self.is_abort_only() {
            BranchCall::Fail
        } else {
            call
        };
        let code = self.send_branch_call(xid, call);
        if code.0 < XA_OK {
            self.drop_connection();
        }
        match self.transaction.take() {
            Some(left) if left.is_lost && !code.is_rollback() => Code(XA_RBCOMMFAIL),
            _ => code,
        }
    }

    fn send_branch_call(&mut self, xid: &Xid, call: BranchCall) -> Code {
        let is_entry = matches!(
            call,
            BranchCall::Start | BranchCall::Join | BranchCall::Resume
        );
        match self.ask(request::Branch(xid.clone(), call), self.steady_patience()) {
            Ok(BranchReply::Entered(id)) => {
                self.transaction = Some(Transaction::new(id, Director::Foreign(xid.clone()), None));
                Code(XA_OK)
            }
            Ok(BranchReply::Code(code)) => code,
            Err(error) if error.kind() == ErrorKind::Full => Code(XAER_RMERR),
            Err(error) if error.kind() == ErrorKind::PermissionDenied && is_entry => {
                Code(XAER_RMERR)
            }
            // Never XAER_RMERR, which from a commit would mean a rollback.
            _ => Code(XAER_RMFAIL),
        }
    }
}
