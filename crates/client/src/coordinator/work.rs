//! Calls that belong to the current transaction, if there is one, and what their failures do to it.

use std::time::Instant;

use atmiq_proto::{
    model::{Error, ErrorKind, Result, Space, TransactionId},
    wire::{Call, FromReply, Reply, Request, Waits},
};

use super::{
    Coordinator,
    transaction::{Branch, Owner, Transaction},
};
use crate::{
    CallOptions, Session, Timeout,
    routing::{NodeLink, is_elsewhere},
    session::{CallLimits, VERDICT_WAIT, transaction_lost},
    xa::Manager,
};

/// Whether work that fails this way leaves its transaction able only to roll back.
fn dooms_transaction(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    match kind {
        TimedOut | WrongType | Full | TransactionEnded | RolledBack | DaemonLost | Storage
        | CommitUnknown | Damaged | Os | Protocol | Resource | Hazard | Heuristic
        | ServiceError | Conflict => true,
        InvalidArgument | InvalidOption | WrongState | NoDaemon | PermissionDenied
        | UnknownSpace | UnknownQueue | UnknownMessage | NoMessage | Interrupted | WouldBlock
        | NoService | BadDescriptor | Busy | Duplicate | BadBookmark => false,
    }
}

impl Coordinator {
    /// Makes a call at the home daemon.
    pub(crate) fn work<C: Call>(
        &mut self,
        request: impl FnOnce(Option<TransactionId>) -> C,
        call: CallOptions,
    ) -> Result<C::Reply> {
        let answer = self.send(None, request(self.joined(call)).into(), call);
        C::Reply::from_reply(answer.inspect_err(|error| self.note_failure(error, call))?)
    }

    /// Makes a queue call at the daemon that serves `space`.
    pub(crate) fn queue_work<C: Call>(
        &mut self,
        space: &Space,
        request: impl FnOnce(Option<TransactionId>) -> C,
        call: CallOptions,
    ) -> Result<C::Reply> {
        let answer = self.send(Some(space), request(self.joined(call)).into(), call);
        C::Reply::from_reply(answer.inspect_err(|error| self.note_failure(error, call))?)
    }

    pub fn note_failure(&mut self, error: &Error, call: CallOptions) {
        if !(call.outside_transaction || call.no_abort) && dooms_transaction(error.kind()) {
            self.doom(error);
        }
    }

    fn send(
        &mut self,
        space: Option<&Space>,
        mut request: Request,
        call: CallOptions,
    ) -> Result<Reply> {
        if request.needs_transaction() {
            self.require_connection()?;
        }
        let limits = self.limits(&request, call);
        let mut joined = self
            .transaction
            .as_mut()
            .filter(|_| !call.outside_transaction);
        let will_prepare = (joined.as_ref()).is_some_and(|t| !matches!(t.owner, Owner::Foreign(_)));
        let mut work = |home: &mut Session, node: Option<&mut NodeLink>| match (&mut joined, node) {
            (None, None) => home.call(&request, limits),
            (None, Some(node)) => node.call(&request, limits),
            (Some(transaction), None) => transaction.work_at_home(home, &request, limits),
            (Some(transaction), Some(node)) => {
                let answer = transaction.work_at_node(home, node, &mut request, limits);
                request.set_transaction(Some(transaction.id));
                answer
            }
        };
        match space {
            Some(space) => self.routing.route(space, will_prepare, limits, work),
            None => work(&mut self.routing.home, None),
        }
    }

    fn limits(&self, request: &Request, call: CallOptions) -> CallLimits {
        let home = &self.routing.home;
        let mut limits = home.limits(call);
        if let Some(transaction) = self.current().filter(|_| !call.outside_transaction) {
            let is_default = call.timeout.or(home.settings.timeout) == Timeout::Default;
            (limits.deadline)
                .take_if(|_| is_default && request.nature().waits == Waits::ForMessage);
            // The daemon ends a call at the transaction's timeout. This is for a daemon that hangs.
            let backstop = (transaction.deadline)
                .and_then(|end| end.max(Instant::now()).checked_add(VERDICT_WAIT));
            limits.deadline = limits.deadline.into_iter().chain(backstop).min();
        }
        limits
    }
}

impl Transaction {
    fn work_at_home(
        &mut self,
        home: &mut Session,
        request: &Request,
        limits: CallLimits,
    ) -> Result<Reply> {
        let answer = home.call(request, limits);
        match &answer {
            Ok(reply) => self.note_work(request, reply),
            Err(error) if error.kind() == ErrorKind::UnknownSpace => return answer,
            Err(_) => {}
        }
        self.involves_daemon = true;
        answer
    }

    fn work_at_node(
        &mut self,
        home: &mut Session,
        link: &mut NodeLink,
        request: &mut Request,
        limits: CallLimits,
    ) -> Result<Reply> {
        if let Owner::Foreign(_) = self.owner {
            // This kind lets the call go on to the thread's other resource managers.
            return Err(ErrorKind::UnknownSpace.because(format!(
                "the space is on node {}, which another coordinator must open as a resource \
                 manager of its own, with addr={}",
                link.node.name, link.node.address
            )));
        }
        if !home.holds(self.connection) {
            return Err(transaction_lost());
        }
        if self.has_timed_out() {
            return Err(ErrorKind::TransactionEnded.because("the transaction has timed out"));
        }
        if let Some(branch) = self.branches.iter().find(|b| b.resource() == link.name()) {
            return link.work(request, &branch.xid, limits);
        }

        let branch = Branch::new(self.id, link.name(), home);
        let time_left = (self.deadline).map(|end| end.saturating_duration_since(Instant::now()));
        link.start(&branch.xid, time_left, limits)?;
        let answer = link.work(request, &branch.xid, limits);
        match answer.as_ref().is_err_and(is_elsewhere) {
            true => _ = link.finish(&branch.xid, false),
            false => self.branches.push(branch),
        }
        answer
    }
}
