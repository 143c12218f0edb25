//! The client's side of transactions: entering and leaving them, and their branches in other
//! resources and on other daemons. The home daemon keeps the books, and this calls the participants.

mod beginning;
mod completion;
mod foreign;
mod jobs;
mod replies;
mod resolver;
mod resources;
mod transaction;
mod work;

use std::time::Duration;

use atmiq_proto::{
    model::{Durability, Error, ErrorKind, Result, TransactionId},
    wire::{Call, request},
    xa::abi::{TMSUCCESS, TMSUSPEND},
};

pub(crate) use self::replies::{Pending, Replies};
pub use self::resolver::resolve;
use self::{
    beginning::Beginnings,
    resources::Resources,
    transaction::{Owner, Transaction},
};
use crate::{
    CallOptions, Session,
    direct::{Borrowed, Lent},
    routing::Routing,
    session::transaction_lost,
    transport::{Credentials, fork::Generation},
    xa::forbids_joining,
};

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

#[derive(Default)]
pub struct Coordinator {
    pub(crate) routing: Routing,
    pub(crate) replies: Replies,
    pub(crate) borrowed: Borrowed,
    /// Set while this server is.
    pub(crate) lent: Option<Lent>,
    beginnings: Beginnings,
    resources: Resources,
    /// The one that calls belong to.
    transaction: Option<Transaction>,
    /// Those that have branches of this client's, or are a service's caller's.
    suspended: Vec<Transaction>,
    /// Callers' transactions of which this server keeps unprepared branches, between calls.
    held: Vec<Transaction>,
    last_rollback_committed: bool,
    generation: Generation,
}

impl Coordinator {
    pub(crate) fn new(home: Session) -> Self {
        let mut coordinator = Self::default();
        coordinator.routing.home = home;
        coordinator
    }

    /// In a forked child, starts afresh.
    pub(crate) fn forget_parent(&mut self) {
        if !self.generation.is_current() {
            self.generation = Generation::current();
            (self.transaction, self.suspended, self.held) = Default::default();
            (self.replies, self.last_rollback_committed) = Default::default();
            (self.borrowed, self.lent) = Default::default();
            self.resources.forget_parent();
            self.routing.reset();
        }
    }

    /// Logs on anew at the next call, to every daemon, if they differ.
    pub fn set_credentials(&mut self, credentials: Credentials) -> Result<()> {
        if self.routing.home.settings.credentials != credentials {
            self.require_no_transaction()?;
            self.routing.home.disconnect();
            self.routing.home.settings.credentials = credentials;
            self.routing.reset();
        }
        Ok(())
    }

    pub(crate) fn begin(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.make_ready()?;
        let request = request::Begin {
            timeout,
            has_resources: self.may_prepare(),
        };
        let id = self.beginnings.begin(&mut self.routing.home, request)?;
        self.transaction = Some(self.entered(id, Owner::Client, timeout));
        self.start_branches().inspect_err(|_| drop(self.rollback()))
    }

    pub fn suspend(&mut self, suspension: Suspension) -> Result<TransactionId> {
        if let Some(Transaction { id, owner, .. }) = &self.transaction {
            let (id, is_callers) = (*id, *owner == Owner::Caller);
            if self.replies.any_in(id) {
                return Err(ErrorKind::WrongState.because("the transaction has replies to collect"));
            }
            // A service stays in its caller's transaction, as far as the daemon knows.
            if is_callers {
                self.end_branches(TMSUCCESS);
                self.suspended.extend(self.transaction.take());
                return Ok(id);
            }
        }
        let id = self.own_transaction()?.id;
        match suspension {
            _ if forbids_joining() => self.enlist_branches(),
            Suspension::End => self.end_branches(TMSUCCESS),
            Suspension::Suspend => self.end_branches(TMSUSPEND),
            Suspension::Prepare => self.enlist_branches(),
        }
        let transaction = self.own_transaction()?;
        let request = request::Suspend {
            transaction: id,
            abort_only: transaction.abort_only.is_some(),
            may_migrate: transaction.branches.is_empty(),
        };
        match self.control(request) {
            // If it has ended, whoever resumes it will be told.
            Err(error) if error.kind() != ErrorKind::TransactionEnded => {
                self.enter_thread().and(Err(error))
            }
            _ => {
                let left = self.transaction.take();
                (self.suspended).extend(left.filter(|t| !t.branches.is_empty()));
                Ok(id)
            }
        }
    }

    pub(crate) fn resume(&mut self, id: TransactionId) -> Result<()> {
        self.make_ready()?;
        let is_callers = |t: &mut Transaction| t.id == id && t.owner == Owner::Caller;
        self.transaction = self.suspended.extract_if(.., is_callers).next();
        if self.transaction.is_some() {
            return self.enter_thread();
        }
        let answer = self.routing.home.ask(request::Resume {
            transaction: id,
            has_resources: self.may_prepare(),
        });
        let resumed = answer.inspect_err(|error| {
            if error.kind() == ErrorKind::TransactionEnded {
                self.discard_suspended(|transaction| transaction.id == id);
            }
        })?;
        let own = self.suspended.extract_if(.., |t| t.id == id).next();
        let transaction = own.unwrap_or_else(|| Transaction {
            abort_only: (resumed.abort_only).then(|| "before it was suspended".to_owned()),
            involves_daemon: true,
            durability: Some(Durability::Persistent),
            ..self.entered(id, Owner::Client, resumed.time_left)
        });
        self.transaction = Some(Transaction {
            connection: self.routing.home.last_connection(),
            ..transaction
        });
        self.enter_thread()
    }

    /// A transaction that the home has just let this client into.
    fn entered(&self, id: TransactionId, owner: Owner, time_left: Option<Duration>) -> Transaction {
        Transaction::new(id, owner, time_left, self.routing.home.last_connection())
    }

    /// What comes before entering a transaction.
    fn make_ready(&mut self) -> Result<()> {
        self.require_no_transaction()?;
        if self.has_outside_work() {
            return Err(
                ErrorKind::WrongState.because("a resource has work open outside any transaction")
            );
        }
        self.resources.open_here()?;
        self.discard_suspended(Transaction::has_timed_out);
        Ok(())
    }

    fn discard_suspended(&mut self, condition: impl Fn(&Transaction) -> bool) {
        let is_over = |t: &mut Transaction| t.owner == Owner::Client && condition(t);
        for transaction in self.suspended.extract_if(.., is_over).collect::<Vec<_>>() {
            // The daemon must not go on thinking that it could commit.
            let _ = self.routing.home.ask(request::Outcome(transaction.id));
            let _ = self.roll_back_branches(transaction);
        }
    }

    /// Whether the daemon must have the resolvers look for branches when this client goes away.
    pub(crate) fn may_prepare(&self) -> bool {
        self.has_resources() || self.routing.may_prepare()
    }

    /// Makes a request about the current transaction itself.
    fn control<C: Call>(&mut self, request: C) -> Result<C::Reply> {
        self.require_connection()?;
        self.routing.home.ask(request)
    }

    /// Whether the transaction's connection has ended, and so has it.
    fn is_lost(&self) -> bool {
        (self.current()).is_some_and(|t| !self.routing.home.holds(t.connection))
    }

    fn require_connection(&self) -> Result<()> {
        match self.is_lost() {
            true => Err(transaction_lost()),
            false => Ok(()),
        }
    }

    fn current(&self) -> Option<&Transaction> {
        (self.transaction.as_ref()).filter(|_| self.generation.is_current())
    }

    pub(crate) fn transaction_id(&self) -> Option<TransactionId> {
        self.current().map(|transaction| transaction.id)
    }

    /// The transaction that a call belongs to.
    pub(crate) fn joined(&self, call: CallOptions) -> Option<TransactionId> {
        self.transaction_id().filter(|_| !call.outside_transaction)
    }

    pub(crate) fn is_abort_only(&self) -> bool {
        self.abort_cause().is_some() || self.is_lost()
    }

    /// The failure that has left the transaction able only to roll back.
    pub fn abort_cause(&self) -> Option<&str> {
        self.current()?.abort_only.as_deref()
    }

    pub fn has_timed_out(&self) -> bool {
        self.current().is_some_and(Transaction::has_timed_out)
    }

    /// Leaves the transaction, if there is one, able only to roll back.
    pub(crate) fn doom(&mut self, cause: &Error) {
        self.transaction.iter_mut().for_each(|t| t.doom(cause));
    }

    fn own_transaction(&mut self) -> Result<&mut Transaction> {
        let problem = match &mut self.transaction {
            Some(transaction) if transaction.owner == Owner::Client => return Ok(transaction),
            Some(_) => "only its initiator may do that to the transaction",
            None => "there is no transaction",
        };
        Err(ErrorKind::WrongState.because(problem))
    }

    fn require_no_transaction(&self) -> Result<()> {
        match self.transaction {
            Some(_) => Err(ErrorKind::WrongState.because("a transaction is already open")),
            None => Ok(()),
        }
    }
}
