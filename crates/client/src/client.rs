//! The client that programs see, and the way from it to its other roles.

use std::time::Duration;

use atmiq_proto::model::{Error, Result, TransactionId};

use crate::{
    Admin, Caller, Coordinator, Reader, Server, Session, Suspension, Timeout,
    transport::Credentials,
};

/// A connection to the daemon, and the transaction that its calls belong to.
///
/// Calls block, and start no thread. Give each thread its own client. If the daemon restarts,
/// the next call attaches again. In a forked child the client starts afresh, outside any
/// transaction. Dropping it rolls back its transaction.
///
/// A queue call on a space that the daemon routes to another node goes to that node.
pub struct Client {
    coordinator: Coordinator,
}

impl Client {
    /// The timeout of a call, unless [`Client::set_timeout`] or
    /// [`CallOptions`](crate::CallOptions) gives another.
    pub const DEFAULT_TIMEOUT: Duration = crate::options::DEFAULT_TIMEOUT;

    /// Attaches to the daemon at `ATMIQ_ADDR`, or else to this user's own or the system's.
    pub fn connect() -> Result<Self> {
        Self::connect_as(None, Credentials::default())
    }

    /// Attaches to the daemon at `address`, written as in `ATMIQ_ADDR`.
    pub fn connect_to(address: &str) -> Result<Self> {
        Self::connect_as(Some(address), Credentials::default())
    }

    /// Attaches as `credentials` say, to `address` or else to `ATMIQ_ADDR`.
    pub fn connect_as(address: Option<&str>, credentials: Credentials) -> Result<Self> {
        let mut session = Session::new(address);
        session.settings.credentials = credentials;
        session.attach()?;
        Ok(Self::over(session))
    }

    /// Sets the name that readers see in [`Message::sender`](atmiq_proto::model::Message::sender).
    /// The default is the program's.
    pub fn set_name(&mut self, name: &str) -> Result<()> {
        // Servers that it has borrowed know it by the old one.
        self.coordinator().borrowed = Default::default();
        self.coordinator().routing.set_name(name)
    }

    /// Sets how long calls may take. One that times out has had no effect.
    pub fn set_timeout(&mut self, timeout: Timeout) {
        let sessions = self.coordinator.routing.sessions();
        sessions.for_each(|session| session.settings.timeout = timeout);
    }

    /// Starts a transaction, which later calls belong to. The daemon rolls it back after
    /// `timeout`, or when this client goes away.
    pub fn begin(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.coordinator().begin(timeout)
    }

    /// Makes the transaction's work durable and visible, all at once, and leaves it.
    ///
    /// Fails with [`RolledBack`](atmiq_proto::model::ErrorKind::RolledBack) if none of it was done.
    /// If the daemon dies during the commit, this waits up to the client's timeout to ask its
    /// successor what happened, and only then fails with
    /// [`CommitUnknown`](atmiq_proto::model::ErrorKind::CommitUnknown).
    pub fn commit(&mut self) -> Result<()> {
        self.coordinator().commit(true)
    }

    /// Undoes the transaction's work and leaves it.
    ///
    /// Fails only if there is no transaction, or another resource has committed on its own.
    pub fn rollback(&mut self) -> Result<()> {
        self.coordinator().rollback()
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
        self.coordinator().suspend(Suspension::End)
    }

    /// Enters a suspended transaction, which this client may then commit.
    pub fn resume(&mut self, id: TransactionId) -> Result<()> {
        self.coordinator().resume(id)
    }

    /// Whether calls now belong to a transaction.
    pub fn in_transaction(&self) -> bool {
        self.transaction_id().is_some()
    }

    /// Whether a failed call has left the transaction able only to roll back.
    pub fn is_abort_only(&self) -> bool {
        self.coordinator.is_abort_only()
    }

    /// The id of the transaction that calls now belong to.
    pub fn transaction_id(&self) -> Option<TransactionId> {
        self.coordinator.transaction_id()
    }
}

// For atmiq's own crates. None of this is part of the API of `atmiq`.
#[doc(hidden)]
impl Client {
    /// A client that attaches at its first call.
    pub fn detached(address: Option<&str>) -> Self {
        Self::over(Session::new(address))
    }

    pub(crate) fn over(home: Session) -> Self {
        let coordinator = Coordinator::new(home);
        Self { coordinator }
    }

    /// Every call starts here, so this is where a forked child is noticed.
    pub fn coordinator(&mut self) -> &mut Coordinator {
        self.coordinator.forget_parent();
        &mut self.coordinator
    }

    /// With the home daemon.
    pub fn session(&mut self) -> &mut Session {
        &mut self.coordinator().routing.home
    }

    pub fn admin(&mut self) -> Admin<'_> {
        Admin(self.coordinator())
    }

    pub fn reader(&mut self) -> Reader<'_> {
        Reader(self.coordinator())
    }

    pub fn caller(&mut self) -> Caller<'_> {
        Caller(self.coordinator())
    }

    pub fn server(&mut self) -> Server<'_> {
        Server(self.coordinator())
    }
}
