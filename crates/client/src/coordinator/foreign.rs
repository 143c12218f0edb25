//! This client as one thread of another coordinator's work.

use atmiq_proto::{
    model::ErrorKind,
    wire::{BranchCall, BranchReply, request},
    xa::{Code, Xid, abi::*},
};

use super::{Coordinator, transaction::Owner};

impl Coordinator {
    pub fn branch_call(&mut self, xid: &Xid, call: BranchCall) -> Code {
        use BranchCall::*;
        let is_associated =
            (self.current()).is_some_and(|t| t.owner == Owner::Foreign(xid.clone()));
        match call {
            Start if is_associated => Code(XAER_DUPID),
            Start | Join | Resume if self.transaction.is_some() => Code(XAER_PROTO),
            End | Fail | Suspend { .. } if is_associated => self.leave_branch(xid, call),
            // A coordinator that skips xa_end must not leave the thread stuck in the branch.
            Rollback if is_associated => {
                self.leave_branch(xid, Fail);
                self.send_branch_call(xid, call)
            }
            _ => self.send_branch_call(xid, call),
        }
    }

    fn leave_branch(&mut self, xid: &Xid, mut call: BranchCall) -> Code {
        self.discard_replies(false);
        if self.is_abort_only() {
            call = BranchCall::Fail;
        }
        let code = self.send_branch_call(xid, call);
        if code.0 < XA_OK {
            self.routing.home.disconnect();
        }
        let is_lost = self.is_lost();
        self.transaction = None;
        match is_lost && !code.is_rollback() {
            true => Code(XA_RBCOMMFAIL),
            false => code,
        }
    }

    fn send_branch_call(&mut self, xid: &Xid, call: BranchCall) -> Code {
        use BranchCall::*;
        match self.routing.home.ask(request::Branch(xid.clone(), call)) {
            Ok(BranchReply::Entered(id)) => {
                self.transaction = Some(self.entered(id, Owner::Foreign(xid.clone()), None));
                Code(XA_OK)
            }
            Ok(BranchReply::Code(code)) => code,
            Err(error) => match (error.kind(), call) {
                (ErrorKind::Full, _) | (ErrorKind::PermissionDenied, Start | Join | Resume) => {
                    Code(XAER_RMERR)
                }
                // Never XAER_RMERR, which from a commit would mean a rollback.
                _ => Code(XAER_RMFAIL),
            },
        }
    }
}
