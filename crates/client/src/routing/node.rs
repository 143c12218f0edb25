//! A client's session with another daemon than its home, and its XA branches there.
//!
//! A branch stays associated with the connection until it is prepared or undone. So suspending
//! costs the node nothing, and it rolls the branch back as soon as the client goes away.

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Result, TransactionId},
    wire::{BranchCall, BranchReply, Reply, Request, request, unexpected_reply},
    xa::{Code, Node, Xid, abi::*},
};

use crate::{
    Session,
    session::{CallLimits, ConnectionId},
    xa::{Manager, recover},
};

const BRANCH_LOST: &str = "the connection to it was lost, and the transaction's work there too";

pub(crate) struct NodeLink {
    pub node: Node,
    /// False for a daemon that only `ATMIQ_ADDR` names. Nothing may be prepared there.
    pub has_resolver: bool,
    pub(super) session: Session,
    /// The branches that have not been asked to prepare, each with the node's name for it.
    working: BTreeMap<Xid, (TransactionId, ConnectionId)>,
    /// Why the last XA call failed, where its code does not say.
    trouble: Option<String>,
}

impl NodeLink {
    pub fn new(node: Node, has_resolver: bool, home: &Session) -> Self {
        Self {
            session: home.sibling(&node.address),
            node,
            has_resolver,
            working: BTreeMap::new(),
            trouble: None,
        }
    }

    /// Starts a branch, which the node rolls back after `time_left` unless it is prepared.
    pub fn start(
        &mut self,
        xid: &Xid,
        time_left: Option<Duration>,
        limits: CallLimits,
    ) -> Result<()> {
        self.trouble = None;
        let start = time_left.map_or(BranchCall::Start, BranchCall::StartWithin);
        let answer = (self.session).ask_within(request::Branch(xid.clone(), start), limits);
        match answer.map_err(|error| self.blame(error))? {
            BranchReply::Entered(id) => {
                (self.working).insert(xid.clone(), (id, self.session.last_connection()));
                Ok(())
            }
            BranchReply::Code(code) => Err(self.failure("xa_start", code)),
        }
    }

    /// Makes a queue call that commits by itself.
    pub fn call(&mut self, request: &Request, limits: CallLimits) -> Result<Reply> {
        let answer = self.session.call(request, limits);
        answer.map_err(|error| self.blame(error))
    }

    /// Makes a queue call in a branch.
    pub fn work(&mut self, request: &mut Request, xid: &Xid, limits: CallLimits) -> Result<Reply> {
        if let Some(id) = self.intact(xid) {
            request.set_transaction(Some(id));
            let answer = self.call(request, limits);
            let was_taken = |error: &Error| {
                error.kind().outcome_is_unknown() || error.kind() == ErrorKind::TimedOut
            };
            if self.intact(xid).is_some() || answer.as_ref().is_err_and(was_taken) {
                return answer;
            }
        }
        Err(self.blame(ErrorKind::TransactionEnded.because(BRANCH_LOST)))
    }

    fn blame(&self, error: Error) -> Error {
        let name = &self.node.name;
        error.kind().because(format!("node {name}: {error}"))
    }

    /// The node's name for a branch, if the connection that holds it still stands.
    fn intact(&self, xid: &Xid) -> Option<TransactionId> {
        let &(id, connection) = self.working.get(xid)?;
        self.session.holds(connection).then_some(id)
    }

    fn send(&mut self, xid: &Xid, call: BranchCall) -> std::result::Result<Code, ErrorKind> {
        let answer = match self.session.ask(request::Branch(xid.clone(), call)) {
            Ok(BranchReply::Code(code)) => Ok(code),
            Ok(BranchReply::Entered(_)) => Err(unexpected_reply()),
            Err(error) => Err(error),
        };
        self.trouble = answer.as_ref().err().map(Error::to_string);
        answer.map_err(|error| error.kind())
    }

    /// Ends the association and sends `call`. Gives a rollback code wherever that is certain.
    fn conclude(&mut self, xid: &Xid, call: BranchCall) -> Code {
        if self.intact(xid).is_none() {
            self.trouble = Some(BRANCH_LOST.to_owned());
            return Code(XA_RBCOMMFAIL);
        }
        match self.send(xid, BranchCall::End) {
            Ok(Code(XA_OK)) => {}
            Ok(code) if code.is_rollback() => return code,
            Ok(_) => {
                self.trouble = Some("the branch timed out, or the node restarted".to_owned());
                return Code(XA_RBROLLBACK);
            }
            Err(_) => return Code(XA_RBCOMMFAIL),
        }
        self.working.remove(xid);
        self.send(xid, call).unwrap_or_else(|kind| match kind {
            ErrorKind::NoDaemon | ErrorKind::TimedOut | ErrorKind::PermissionDenied => {
                Code(XA_RBCOMMFAIL)
            }
            _ => Code(XAER_RMFAIL),
        })
    }
}

impl Manager for NodeLink {
    fn name(&self) -> &Name {
        &self.node.name
    }

    fn failure(&self, call: &str, code: Code) -> Error {
        let trouble = (self.trouble.as_ref()).map_or(String::new(), |cause| format!(": {cause}"));
        self.blame(ErrorKind::Resource.because(format!("{call} gave {code}{trouble}")))
    }

    fn prepare(&mut self, xid: &Xid) -> Code {
        if self.has_resolver {
            return self.conclude(xid, BranchCall::Prepare);
        }
        self.trouble = Some(format!(
            "nothing would finish its branch after a crash; to use it with other work in one \
             transaction, give the home daemon a [node.NAME] with address = {:?} and its `spaces`",
            self.node.address
        ));
        Code(XA_RBPROTO)
    }

    fn commit_in_one_phase(&mut self, xid: &Xid) -> Code {
        self.conclude(xid, BranchCall::CommitInOnePhase)
    }

    fn finish(&mut self, xid: &Xid, commit: bool) -> (Code, bool) {
        if !commit && self.working.contains_key(xid) {
            // A node undoes by itself what a lost connection had not prepared.
            for call in [BranchCall::Fail, BranchCall::Rollback] {
                if self.intact(xid).is_some() && self.send(xid, call).is_err() {
                    self.session.disconnect();
                }
            }
            self.working.remove(xid);
            return (Code(XA_OK), false);
        }
        let call = match commit {
            true => BranchCall::Commit,
            false => BranchCall::Rollback,
        };
        (self.send(xid, call).unwrap_or(Code(XAER_RMFAIL)), false)
    }

    fn forget(&mut self, xid: &Xid) -> Code {
        (self.send(xid, BranchCall::Forget)).unwrap_or(Code(XAER_RMFAIL))
    }

    fn recover(&mut self) -> Result<Vec<Xid>> {
        let found = recover(&mut self.session, None, usize::MAX);
        found.map_err(|error| self.blame(error))
    }
}
