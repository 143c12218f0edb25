//! The client's side of a transaction: entering it, leaving it, and what dooms it.

use std::time::{Duration, Instant};

use atmiq_proto::{
    model::{Durability, Error, ErrorKind, Result, TransactionId},
    wire::{Doom, Fault, Reply, Request, request},
    xa::{
        Code, Xid,
        abi::{TMSUCCESS, TMSUSPEND, XA_RBCOMMFAIL, XA_RBOTHER, XAER_RMFAIL},
    },
};

use super::{CallOptions, Client, resources::LocalBranch};

/// Who ends a transaction.
#[derive(Clone, PartialEq)]
pub(super) enum Director {
    Client,
    /// Another coordinator, which knows it by this XID.
    Foreign(Xid),
    /// Whoever called the service that this client is running.
    Caller,
}

pub(super) struct Transaction {
    pub id: TransactionId,
    pub director: Director,
    pub deadline: Option<Instant>,
    /// Its connection has ended, and so has it.
    pub is_lost: bool,
    /// Why it can only be rolled back.
    pub abort_only: Option<String>,
    pub fault: Fault,
    /// Whether it ends when this server's job returns, as a forward's does.
    pub ends_with_job: bool,
    /// The most durable of its work at the home daemon.
    pub durability: Option<Durability>,
    /// Whether the daemon may hold work of it, which rules out committing in one phase.
    pub involves_daemon: bool,
    /// This client's branches in other resources and on other nodes.
    pub branches: Vec<LocalBranch>,
}

impl Transaction {
    pub fn new(id: TransactionId, director: Director, time_left: Option<Duration>) -> Self {
        Self {
            id,
            director,
            deadline: time_left.and_then(|span| Instant::now().checked_add(span)),
            is_lost: false,
            abort_only: None,
            fault: Fault::Work,
            ends_with_job: false,
            durability: None,
            involves_daemon: false,
            branches: Vec::new(),
        }
    }

    pub fn has_timed_out(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| deadline <= Instant::now())
    }

    pub fn doom(&mut self, cause: &Error) {
        self.abort_only.get_or_insert_with(|| cause.to_string());
    }

    /// For an XA call that failed with `code`.
    pub fn doom_by_resource(&mut self, cause: &Error, code: Code) {
        let fault = match code.0 {
            XA_RBCOMMFAIL | XAER_RMFAIL => Fault::ResourceLost,
            XA_RBOTHER => Fault::ResourceDown,
            _ => Fault::Work,
        };
        if fault != Fault::Work && self.fault == Fault::Work {
            (self.abort_only, self.fault) = (None, fault);
        }
        self.doom(cause);
    }

    pub fn take_doom(&mut self) -> Option<Doom> {
        let fault = self.fault;
        self.abort_only.take().map(|cause| Doom { cause, fault })
    }

    /// Follows whether the daemon will store the outcome, as it does unless all work is volatile.
    pub fn note_work(&mut self, request: &Request, reply: &Reply) {
        let mut note = |durability| {
            if self.durability != Some(Durability::Persistent) {
                self.durability = Some(durability);
            }
        };
        match reply {
            Reply::Enqueued(one) => note(one.durability),
            Reply::EnqueuedBatch(all) => all.iter().for_each(|one| note(one.durability)),
            Reply::Message(one) => note(one.durability),
            Reply::Messages(all) => all.iter().for_each(|one| note(one.durability)),
            _ if request.indirect_work().is_some() => note(Durability::Persistent),
            _ => {}
        }
    }
}

/// What a suspension does with this client's branches in other resources.
#[derive(Clone, Copy, PartialEq)]
pub enum Suspension {
    /// Ends them, to be joined again by this client.
    End,
    /// The same, with TMSUSPEND.
    Suspend,
    /// Prepares them, so that any client can resume.
    Prepare,
}

pub(super) fn lost() -> Error {
    ErrorKind::TransactionEnded
        .because("the connection to the daemon was lost, and the transaction with it")
}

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

impl Client {
    /// Starts a transaction, which later calls belong to. The daemon rolls it back after
    /// `timeout`, or when this client goes away.
    pub fn begin(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.require_no_transaction()?;
        self.ready_resources()?;
        let request = request::Begin {
            timeout,
            has_resources: self.resources.may_prepare(),
        };
        let id = self.ask(request, self.steady_patience())?;
        self.transaction = Some(Transaction::new(id, Director::Client, timeout));
        self.start_branches().inspect_err(|_| drop(self.rollback()))
    }

    /// Runs `work` in a transaction: commits if it succeeds, and rolls back if it fails.
    pub fn transact<T, E: From<Error>>(
        &mut self,
        timeout: Option<Duration>,
        work: impl FnOnce(&mut Self) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        self.begin(timeout)?;
        let value = work(self).inspect_err(|_| drop(self.rollback()))?;
        self.commit()?;
        Ok(value)
    }

    /// Leaves the transaction open, for this client or another to [resume](Client::resume).
    ///
    /// Its timeout keeps running. If this client goes away first, it lasts only for the
    /// daemon's `handover_timeout`.
    pub fn suspend(&mut self) -> Result<TransactionId> {
        self.suspend_with(Suspension::End)
    }

    pub fn suspend_with(&mut self, suspension: Suspension) -> Result<TransactionId> {
        if self
            .transaction_id()
            .is_some_and(|id| self.expected.any_in(id))
        {
            return Err(ErrorKind::WrongState.because("the transaction has replies to collect"));
        }
        // A service stays in its caller's transaction, as far as the daemon knows.
        if let Some(id) = self
            .current()
            .filter(|t| t.director == Director::Caller)
            .map(|t| t.id)
        {
            self.end_branches(TMSUCCESS);
            self.resources.suspended.extend(self.transaction.take());
            return Ok(id);
        }
        let id = self.require_own_transaction()?.id;
        match suspension {
            _ if super::selection::forbids_joining() => self.enlist_branches(),
            Suspension::End => self.end_branches(TMSUCCESS),
            Suspension::Suspend => self.end_branches(TMSUSPEND),
            Suspension::Prepare => self.enlist_branches(),
        }
        let transaction = self.require_own_transaction()?;
        let request = request::Suspend {
            transaction: id,
            abort_only: transaction.abort_only.is_some(),
            may_migrate: transaction.branches.is_empty(),
        };
        match self.ask(request, self.steady_patience()) {
            // If it has ended, whoever resumes it will be told.
            Err(error) if error.kind() != ErrorKind::TransactionEnded => {
                self.enter_thread().and(Err(error))
            }
            _ => {
                let left = self.transaction.take();
                self.resources
                    .suspended
                    .extend(left.filter(|t| !t.branches.is_empty()));
                Ok(id)
            }
        }
    }

    /// Enters a suspended transaction, which this client may then commit.
    pub fn resume(&mut self, id: TransactionId) -> Result<()> {
        self.require_no_transaction()?;
        self.ready_resources()?;
        let is_callers = |t: &mut Transaction| t.id == id && t.director == Director::Caller;
        self.transaction = self.resources.suspended.extract_if(.., is_callers).next();
        if self.transaction.is_some() {
            return self.enter_thread();
        }
        let request = request::Resume {
            transaction: id,
            has_resources: self.resources.may_prepare(),
        };
        let answer = self.ask(request, self.steady_patience());
        let (abort_only, time_left) = match answer {
            Ok(resumed) => (resumed.abort_only, resumed.time_left),
            Err(error) => {
                if error.kind() == ErrorKind::TransactionEnded {
                    self.discard_suspended(|transaction| transaction.id == id);
                }
                return Err(error);
            }
        };
        let own = self
            .resources
            .suspended
            .extract_if(.., |t| t.id == id)
            .next();
        self.transaction = Some(own.unwrap_or_else(|| Transaction {
            abort_only: abort_only.then(|| "before it was suspended".to_owned()),
            involves_daemon: true,
            durability: Some(Durability::Persistent),
            ..Transaction::new(id, Director::Client, time_left)
        }));
        self.enter_thread()
    }

    /// Whether calls now belong to a transaction.
    pub fn in_transaction(&self) -> bool {
        self.current().is_some()
    }

    /// Whether a failed call has left the transaction able only to roll back.
    pub fn is_abort_only(&self) -> bool {
        self.current()
            .is_some_and(|t| t.abort_only.is_some() || t.is_lost)
    }

    /// The id of the transaction that calls now belong to.
    pub fn transaction_id(&self) -> Option<TransactionId> {
        self.current().map(|transaction| transaction.id)
    }

    pub fn has_timed_out(&self) -> bool {
        self.current().is_some_and(Transaction::has_timed_out)
    }

    pub fn note_failure(&mut self, error: &Error, call: CallOptions) {
        if let Some(transaction) = &mut self.transaction
            && !(call.outside_transaction || call.no_abort)
            && dooms_transaction(error.kind())
        {
            transaction.doom(error);
        }
    }

    /// Prepares this client's branches and leaves them to whoever ends the transaction.
    pub(super) fn enlist_branches(&mut self) {
        let prepared = self.prepare_branches();
        let Some(transaction) = self.transaction.as_mut().filter(|_| !prepared.is_empty()) else {
            return;
        };
        (transaction.involves_daemon, transaction.durability) =
            (true, Some(Durability::Persistent));
        let request = request::Enlist(transaction.id, prepared);
        let answer = self.ask(request, self.steady_patience());
        if let Some(transaction) = &mut self.transaction {
            match answer {
                Ok(_) => transaction.branches.clear(),
                Err(error) => transaction.doom(&error),
            }
        }
    }

    pub(super) fn current(&self) -> Option<&Transaction> {
        self.transaction
            .as_ref()
            .filter(|_| self.generation.is_current())
    }

    /// The transaction that a call belongs to.
    pub(super) fn joined(&self, call: CallOptions) -> Option<&Transaction> {
        self.current().filter(|_| !call.outside_transaction)
    }

    pub(super) fn require_own_transaction(&mut self) -> Result<&mut Transaction> {
        self.forget_parent();
        match &mut self.transaction {
            Some(transaction) if transaction.director == Director::Client => Ok(transaction),
            Some(_) => {
                Err(ErrorKind::WrongState
                    .because("only its initiator may do that to the transaction"))
            }
            None => Err(ErrorKind::WrongState.because("there is no transaction")),
        }
    }

    pub(super) fn require_no_transaction(&mut self) -> Result<()> {
        self.forget_parent();
        match self.transaction {
            Some(_) => Err(ErrorKind::WrongState.because("a transaction is already open")),
            None => Ok(()),
        }
    }
}
