//! A client's connection to another daemon than its home, and its XA branches there.
//!
//! A branch stays associated with the connection until it is prepared or undone. So suspending
//! costs the node nothing, and it rolls the branch back as soon as the client goes away.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Result, TransactionId},
    wire::{BranchCall, BranchReply, FromReply, Reply, Request, request},
    xa::{Code, Node, Xid, abi::*},
};

use super::{Client, connection::Patience, manager::Manager, unexpected_reply};

pub(super) struct NodeLink {
    pub node: Node,
    /// False for a daemon that only `ATMIQ_ADDR` names. Nothing may be prepared there.
    pub has_resolver: bool,
    state: RefCell<State>,
}

struct State {
    client: Client,
    /// The branches that have not been asked to prepare.
    working: BTreeMap<Xid, Working>,
    /// Why the last XA call failed, where its code does not say.
    trouble: Option<String>,
}

#[derive(Clone, Copy)]
struct Working {
    /// The node's name for the branch.
    id: TransactionId,
    /// Which of the client's connections holds it.
    connection: u64,
}

const BRANCH_LOST: &str = "the connection to it was lost, and the transaction's work there too";

impl NodeLink {
    pub fn new(node: Node, has_resolver: bool, home: &Client) -> Self {
        let state = State {
            client: home.sibling(&node.address),
            working: BTreeMap::new(),
            trouble: None,
        };
        Self {
            node,
            has_resolver,
            state: RefCell::new(state),
        }
    }

    pub fn client(&mut self) -> &mut Client {
        &mut self.state.get_mut().client
    }

    /// Starts a branch, which the node rolls back after `time_left` unless it is prepared.
    pub fn start(
        &mut self,
        xid: &Xid,
        time_left: Option<Duration>,
        patience: Patience,
    ) -> Result<()> {
        let start = time_left.map_or(BranchCall::Start, BranchCall::StartWithin);
        let id = match BranchReply::from_reply(
            self.call(&request::Branch(xid.clone(), start).into(), patience)?,
        )? {
            BranchReply::Entered(id) => id,
            BranchReply::Code(code) => return Err(self.failure("xa_start", code)),
        };
        let state = self.state.get_mut();
        let connection = state.client.connections_made;
        state
            .working
            .insert(xid.clone(), Working { id, connection });
        Ok(())
    }

    /// Makes a queue call, in a branch or by itself.
    pub fn work(
        &mut self,
        request: &mut Request,
        branch: Option<&Xid>,
        patience: Patience,
    ) -> Result<Reply> {
        let Some(xid) = branch else {
            request.set_transaction(None);
            return self.call(request, patience);
        };
        if let Some(id) = self.state.get_mut().intact(xid) {
            request.set_transaction(Some(id));
            let answer = self.call(request, patience);
            let was_taken = |error: &Error| {
                error.kind().outcome_is_unknown() || error.kind() == ErrorKind::TimedOut
            };
            if self.state.get_mut().intact(xid).is_some() || answer.as_ref().is_err_and(was_taken) {
                return answer;
            }
        }
        Err(self.blame(ErrorKind::TransactionEnded.because(BRANCH_LOST)))
    }

    fn call(&mut self, request: &Request, patience: Patience) -> Result<Reply> {
        let answer = self.client().call(request, patience);
        answer.map_err(|error| self.blame(error))
    }

    fn blame(&self, error: Error) -> Error {
        let name = &self.node.name;
        error.kind().because(format!("node {name}: {error}"))
    }

    /// Ends the association and sends `call`. Gives a rollback code wherever that is certain.
    fn conclude(&self, xid: &Xid, call: BranchCall) -> Code {
        let state = &mut *self.state.borrow_mut();
        if state.intact(xid).is_none() {
            state.trouble = Some(BRANCH_LOST.to_owned());
            return Code(XA_RBCOMMFAIL);
        }
        match state.send(xid, BranchCall::End) {
            Ok(Code(XA_OK)) => {}
            Ok(code) if code.is_rollback() => return code,
            Ok(_) => {
                state.trouble = Some("the branch timed out, or the node restarted".to_owned());
                return Code(XA_RBROLLBACK);
            }
            Err(_) => return Code(XA_RBCOMMFAIL),
        }
        state.working.remove(xid);
        state.send(xid, call).unwrap_or_else(|kind| match kind {
            ErrorKind::NoDaemon | ErrorKind::TimedOut | ErrorKind::PermissionDenied => {
                Code(XA_RBCOMMFAIL)
            }
            _ => Code(XAER_RMFAIL),
        })
    }
}

impl State {
    /// The node's name for a branch, if the connection that holds it still stands.
    fn intact(&self, xid: &Xid) -> Option<TransactionId> {
        let working = self.working.get(xid)?;
        let client = &self.client;
        (client.connection.is_some() && client.connections_made == working.connection)
            .then_some(working.id)
    }

    fn send(&mut self, xid: &Xid, call: BranchCall) -> std::result::Result<Code, ErrorKind> {
        let patience = self.client.steady_patience();
        let request = request::Branch(xid.clone(), call);
        let answer = match self.client.ask(request, patience) {
            Ok(BranchReply::Code(code)) => Ok(code),
            Ok(_) => Err(unexpected_reply()),
            Err(error) => Err(error),
        };
        self.trouble = answer.as_ref().err().map(Error::to_string);
        answer.map_err(|error| error.kind())
    }
}

impl Manager for NodeLink {
    fn name(&self) -> &Name {
        &self.node.name
    }

    fn failure(&self, call: &str, code: Code) -> Error {
        let trouble = self.state.borrow_mut().trouble.take();
        let trouble = trouble.map_or(String::new(), |trouble| format!(": {trouble}"));
        self.blame(ErrorKind::Resource.because(format!("{call} gave {code}{trouble}")))
    }

    fn prepare(&self, xid: &Xid) -> Code {
        if self.has_resolver {
            return self.conclude(xid, BranchCall::Prepare);
        }
        self.state.borrow_mut().trouble = Some(format!(
            "nothing would finish its branch after a crash; to use it with other work in one \
             transaction, give the home daemon a [node.NAME] with address = {:?} and its `spaces`",
            self.node.address
        ));
        Code(XA_RBPROTO)
    }

    fn commit_in_one_phase(&self, xid: &Xid) -> Code {
        self.conclude(xid, BranchCall::CommitInOnePhase)
    }

    fn finish(&self, xid: &Xid, commit: bool) -> (Code, bool) {
        let state = &mut *self.state.borrow_mut();
        if !commit && state.working.contains_key(xid) {
            // A node undoes by itself what a lost connection had not prepared.
            for call in [BranchCall::Fail, BranchCall::Rollback] {
                if state.intact(xid).is_some() && state.send(xid, call).is_err() {
                    state.client.drop_connection();
                }
            }
            state.working.remove(xid);
            return (Code(XA_OK), false);
        }
        let call = match commit {
            true => BranchCall::Commit,
            false => BranchCall::Rollback,
        };
        (state.send(xid, call).unwrap_or(Code(XAER_RMFAIL)), false)
    }

    fn forget(&self, xid: &Xid) -> Code {
        let answer = self.state.borrow_mut().send(xid, BranchCall::Forget);
        answer.unwrap_or(Code(XAER_RMFAIL))
    }

    fn recover(&self) -> Result<Vec<Xid>> {
        let found = self.state.borrow_mut().client.recover(None, usize::MAX);
        found.map_err(|error| self.blame(error))
    }
}
