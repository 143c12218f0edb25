//! The safe Rust client, which the C library and the command are built on.

mod admin;
mod backup;
pub mod broker;
mod bulk;
mod calls;
mod completion;
mod connection;
mod definitions;
mod deliveries;
mod liveness;
mod lost_acks;
mod manager;
mod messages;
mod node;
mod options;
mod overview;
mod participant;
mod queues;
mod resolver;
mod resources;
mod routing;
mod selection;
mod sequencer;
mod serving;
pub mod stores;
mod stream;
mod survey;
mod switch;
mod topics;
mod transaction;
pub mod transport;

use std::time::{Duration, Instant};

use atmiq_proto::{
    model::{ErrorKind, Name, Result},
    wire::{Call, FromReply, Reply, Request, unexpected_reply},
};
use nix::poll::poll;

pub use self::{calls::Invocation, serving::STOPPING, transaction::Suspension};
use self::{
    connection::{Connection, Failure, Patience},
    resources::Resources,
    transaction::{Director, Transaction},
};
pub use self::{
    options::{CallOptions, Timeout},
    stream::{FailedWrite, Stream, StreamOptions},
};
pub use self::{resolver::resolve, survey::Survey};
use crate::transport::{Address, Credentials, fork::Generation};

/// How often a call attaches anew because the daemon left before taking its request.
const MAX_ATTACHES: usize = 3;

/// Between tries to reach a daemon that can say how a call ended.
const ASK_PAUSE_MS: u8 = 20;

/// A connection to the daemon, and the transaction that its calls belong to.
///
/// Calls block, and start no thread. Give each thread its own client. If the daemon restarts,
/// the next call attaches again. In a forked child the client starts afresh, outside any
/// transaction. Dropping it rolls back its transaction.
///
/// A queue call on a space that the daemon routes to another node goes to that node.
pub struct Client {
    /// `None` stands for whatever `ATMIQ_ADDR` says when the client attaches.
    addresses: Option<Vec<Address>>,
    name: Option<String>,
    credentials: Credentials,
    timeout: Timeout,
    generation: Generation,
    connection: Option<Connection>,
    connections_made: u64,
    transaction: Option<Transaction>,
    resources: Resources,
    expected: calls::Expected,
    /// The services that this connection is known to offer.
    advertised: Option<Vec<Name>>,
    reader: deliveries::Reader,
}

impl Client {
    /// The timeout of a call, unless [`Client::set_timeout`] or [`CallOptions`] gives another.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// Attaches to the daemon at `ATMIQ_ADDR`, or else to this user's own or the system's.
    pub fn connect() -> Result<Self> {
        let mut client = Self::detached(None);
        client.attach()?;
        Ok(client)
    }

    /// Attaches to the daemon at `address`, written as in `ATMIQ_ADDR`.
    pub fn connect_to(address: &str) -> Result<Self> {
        let mut client = Self::detached(Some(address));
        client.attach()?;
        Ok(client)
    }

    /// Attaches as `credentials` say, to `address` or else to `ATMIQ_ADDR`.
    pub fn connect_as(address: Option<&str>, credentials: Credentials) -> Result<Self> {
        let mut client = Self::detached(address);
        client.credentials = credentials;
        client.attach()?;
        Ok(client)
    }

    /// Logs on anew at the next call, to every daemon, if they differ.
    pub fn set_credentials(&mut self, credentials: Credentials) -> Result<()> {
        self.forget_parent();
        if self.credentials != credentials {
            self.require_no_transaction()?;
            self.drop_connection();
            (self.credentials, self.resources.nodes) = (credentials, Default::default());
        }
        Ok(())
    }

    /// A client that attaches at its first call.
    pub fn detached(address: Option<&str>) -> Self {
        Self {
            addresses: address.map(Address::parse_list),
            name: None,
            credentials: Credentials::default(),
            timeout: Timeout::Default,
            generation: Generation::current(),
            connection: None,
            connections_made: 0,
            transaction: None,
            resources: Resources::default(),
            expected: Default::default(),
            advertised: None,
            reader: Default::default(),
        }
    }

    /// Makes sure that a daemon is there.
    pub fn attach(&mut self) -> Result<()> {
        self.forget_parent();
        if self.connection.as_ref().is_some_and(Connection::is_closed) {
            self.drop_connection();
        }
        self.connection(self.steady_patience()).map(drop)
    }

    /// Sets the name that readers see in [`Message::sender`](crate::Message::sender).
    /// The default is the program's.
    pub fn set_name(&mut self, name: &str) -> Result<()> {
        self.name = Some(name.chars().take(Name::MAX_LEN).collect());
        let hello = connection::hello(self.name.as_deref());
        self.call(&hello, self.steady_patience())?;
        for link in &mut self.resources.nodes.links {
            let node = link.client();
            node.name.clone_from(&self.name);
            // One that cannot be told now is told when it is next attached.
            if node.connection.is_some() {
                let _ = node.call(&hello, node.steady_patience());
            }
        }
        Ok(())
    }

    /// Sets how long calls may take. One that times out has had no effect.
    pub fn set_timeout(&mut self, timeout: Timeout) {
        self.timeout = timeout;
        let nodes = self.resources.nodes.links.iter_mut();
        nodes.for_each(|link| link.client().set_timeout(timeout));
    }

    /// For calls that take no options: they ride out signals.
    fn steady_patience(&self) -> Patience {
        Patience::until(self.timeout.deadline(Instant::now()))
    }

    fn forget_parent(&mut self) {
        if !self.generation.is_current() {
            self.generation = Generation::current();
            self.connection = None;
            self.transaction = None;
            self.resources.forget_parent();
            (self.expected, self.advertised, self.reader) = Default::default();
        }
    }

    fn connection(&mut self, patience: Patience) -> Result<&mut Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                self.connections_made += 1;
                let addresses = self.addresses.clone();
                let addresses = addresses.map_or_else(Address::from_environment, Ok)?;
                Connection::open_as(
                    &addresses,
                    self.name.as_deref(),
                    &self.credentials,
                    patience,
                )?
            }
        };
        Ok(self.connection.insert(connection))
    }

    /// The daemon rolls back the transaction of a connection that ends.
    fn drop_connection(&mut self) {
        (self.connection, self.advertised) = (None, None);
        self.expected.lose_all();
        self.reader.note_new_daemon();
        let callers = self
            .resources
            .suspended
            .iter_mut()
            .filter(|t| t.director == Director::Caller);
        callers
            .chain(&mut self.transaction)
            .for_each(|transaction| transaction.is_lost = true);
    }

    fn ask<C: Call>(&mut self, request: C, patience: Patience) -> Result<C::Reply> {
        C::Reply::from_reply(self.call(&request.into(), patience)?)
    }

    /// Sends `request` and gives its one answer. It is sent again only where it is certain
    /// that the daemon did nothing with it.
    fn call(&mut self, request: &Request, patience: Patience) -> Result<Reply> {
        self.forget_parent();
        let mut attaches = 0;
        loop {
            if request.needs_transaction() && self.current().is_some_and(|t| t.is_lost) {
                return Err(transaction::lost());
            }
            if request.needs_advertisement() && self.advertised.is_none() {
                return Err(ErrorKind::NoDaemon.because("the connection to the daemon was lost"));
            }
            self.connection(patience)?;
            let failure = match self.exchange(request, patience) {
                Ok(Ok(Reply::Again)) => continue,
                Ok(Ok(Reply::Retry)) => {
                    self.advertised = None;
                    continue;
                }
                Ok(answer) => return answer,
                Err(failure) => failure,
            };
            self.drop_connection();
            attaches += 1;
            match failure {
                Failure::NotTaken if attaches < MAX_ATTACHES => {}
                Failure::NotTaken => {
                    return Err(ErrorKind::Protocol
                        .because("the daemon keeps closing the connection; see its log"));
                }
                Failure::Broken(error) => return Err(error),
            }
        }
    }

    /// Repeats a question until a daemon answers it, or fails in a way that `is_answer` accepts.
    fn keep_asking<C: Call>(
        &mut self,
        question: C,
        patience: Patience,
        is_answer: impl Fn(ErrorKind) -> bool,
    ) -> Result<C::Reply> {
        let question: &Request = &question.into();
        debug_assert!(question.may_repeat());
        while patience.deadline.is_none_or(|end| Instant::now() < end) {
            let interrupted = match self.call(question, patience) {
                Err(error) if error.kind() == ErrorKind::Interrupted => true,
                // Unlike a sleep, it ends at a signal.
                Err(error) if !is_answer(error.kind()) => poll(&mut [], ASK_PAUSE_MS).is_err(),
                answer => return C::Reply::from_reply(answer?),
            };
            if interrupted && patience.interruptible {
                break;
            }
        }
        Err(ErrorKind::TimedOut.because("no daemon answered in time"))
    }
}

pub fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().unwrap_or_default().display().to_string()
}
