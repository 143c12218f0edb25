//! Requests to one daemon, over a connection that is made anew when it has ended.

mod attach;
mod connection;
mod exchange;
mod heartbeat;
mod loans;
mod receipt;
mod watch;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{Content, Error, ErrorKind, Name, Result},
    wire::{self, Call, FromReply, Reply, Request},
};
use nix::poll::poll;

pub(crate) use self::{
    connection::Connection,
    exchange::{VERDICT_WAIT, nothing_done, still_running},
};
use self::{connection::Failure, receipt::Receipt};
use crate::{
    CallOptions, Timeout,
    transport::{Address, Credentials, fork::Generation},
};

/// How often a call attaches anew because the daemon left before taking its request.
const MAX_ATTACHES: usize = 3;

/// Between tries to reach a daemon that can say how a call ended.
const ASK_PAUSE_MS: u8 = 20;

/// How long a request that may not block waits for the daemon to take it up.
const NO_BLOCK_WAIT: Duration = Duration::from_millis(100);

/// What ends a call that has no answer yet.
#[derive(Clone, Copy)]
pub(crate) struct CallLimits {
    pub deadline: Option<Instant>,
    pub no_block: bool,
    pub interruptible: bool,
}

impl CallLimits {
    /// It rides out signals.
    pub fn until(deadline: Option<Instant>) -> Self {
        Self {
            deadline,
            no_block: false,
            interruptible: false,
        }
    }

    pub fn within(span: Duration) -> Self {
        Self::until(Instant::now().checked_add(span))
    }

    /// When to stop waiting for the daemon to take up a request, and the error to give then.
    fn to_be_taken(self) -> (Option<Instant>, ErrorKind) {
        match self.no_block {
            true => (Some(Instant::now() + NO_BLOCK_WAIT), ErrorKind::WouldBlock),
            false => (self.deadline, ErrorKind::TimedOut),
        }
    }
}

/// Set once the program has been told to stop. The signal that says so must not fail its calls.
#[derive(Clone, Copy, Default)]
struct StopFlag(Option<&'static AtomicBool>);

impl StopFlag {
    fn is_set(self) -> bool {
        self.0.is_some_and(|flag| flag.load(Relaxed))
    }
}

/// What a client's sessions with several daemons have in common.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub name: Option<String>,
    pub credentials: Credentials,
    pub timeout: Timeout,
    stop: StopFlag,
}

impl Settings {
    fn hello(&self) -> Request {
        Request::Hello {
            version: wire::VERSION,
            name: self.name.clone().unwrap_or_else(program_name),
        }
    }
}

/// One of the connections that a session has made or tried to make.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct ConnectionId(u64);

/// A client's dealings with one daemon and its successors.
#[derive(Default)]
pub struct Session {
    /// `None` stands for whatever `ATMIQ_ADDR` says when it attaches.
    pub(crate) addresses: Option<Vec<Address>>,
    pub(crate) settings: Settings,
    generation: Generation,
    connection: Option<Connection>,
    last_connection: ConnectionId,
    last_dequeue: Option<Receipt>,
    numbers_given: u32,
}

impl Session {
    /// It attaches at its first call.
    pub(crate) fn new(address: Option<&str>) -> Self {
        let mut session = Self::default();
        session.addresses = address.map(Address::parse_list);
        session
    }

    /// Once `flag` is set, a signal ends only the wait for a job, and no call waits for a failover.
    pub(crate) fn heeding(mut self, flag: &'static AtomicBool) -> Self {
        self.settings.stop = StopFlag(Some(flag));
        self
    }

    /// A session with another daemon, and with this one's settings.
    pub(crate) fn sibling(&self, address: &str) -> Self {
        let mut sibling = Self::new(Some(address));
        sibling.settings = self.settings.clone();
        sibling
    }

    /// Makes sure that a daemon is there.
    pub fn attach(&mut self) -> Result<()> {
        if !self.is_connected() {
            self.disconnect();
        }
        self.connect(self.default_limits()).map(drop)
    }

    /// Whether the connection of the last call still stands, as far as is known without a call.
    pub fn is_connected(&self) -> bool {
        self.connection().is_some_and(|open| !open.is_closed())
    }

    /// That of the last call, unless a call has found that it ended.
    pub(crate) fn connection(&self) -> Option<&Connection> {
        (self.connection.as_ref()).filter(|_| self.generation.is_current())
    }

    pub(crate) fn last_connection(&self) -> ConnectionId {
        self.last_connection
    }

    /// Whether the next call goes by that connection, so that the daemon still has what rests on it.
    pub(crate) fn holds(&self, id: ConnectionId) -> bool {
        id == self.last_connection && self.connection().is_some()
    }

    /// The daemon rolls back the transaction of a connection that ends.
    pub(crate) fn disconnect(&mut self) {
        self.connection = None;
        self.last_dequeue.iter_mut().for_each(Receipt::make_due);
    }

    /// Attaches, unless it has a connection.
    pub(crate) fn connect(&mut self, limits: CallLimits) -> Result<&mut Connection> {
        if !self.generation.is_current() {
            (self.connection, self.last_dequeue) = (None, None);
            self.generation = Generation::current();
        }
        match &mut self.connection {
            Some(connection) => Ok(connection),
            none => {
                self.last_connection.0 += 1;
                let addresses = self.addresses.clone();
                let addresses = addresses.map_or_else(Address::from_environment, Ok)?;
                Ok(none.insert(Connection::open(&addresses, &self.settings, limits)?))
            }
        }
    }

    /// Tells the daemon the name in the settings.
    pub(crate) fn introduce(&mut self) -> Result<()> {
        self.call(&self.settings.hello(), self.default_limits())
            .map(drop)
    }

    /// No other client of the daemon has it.
    pub(crate) fn unique_number(&mut self) -> u64 {
        self.numbers_given = self.numbers_given.wrapping_add(1);
        let session = self.connection().map_or(0, |open| open.session);
        session << 32 | u64::from(self.numbers_given)
    }

    /// For calls that take no options.
    pub(crate) fn default_limits(&self) -> CallLimits {
        self.limits(CallOptions::default())
    }

    pub(crate) fn limits(&self, call: CallOptions) -> CallLimits {
        CallLimits {
            deadline: call.timeout.or(self.settings.timeout).deadline(),
            no_block: call.no_block,
            interruptible: call.interruptible,
        }
    }

    /// By the limit of the daemon that it is attached to, if any.
    pub(crate) fn check_content(&self, content: &Content) -> Result<()> {
        (self.connection()).map_or(Ok(()), |open| content.check(open.max_message_size))
    }

    /// The daemon cuts off a client whose frame is too long, so the size is checked here.
    pub(crate) fn check_batch_size(&mut self, size: u64, call: CallOptions) -> Result<()> {
        // A limit that is in the way may be that of a daemon that has since been replaced.
        if (self.connection()).is_some_and(|old| size > old.max_message_size && old.is_closed()) {
            self.disconnect();
        }
        match self.connect(self.limits(call))?.max_message_size {
            max if size > max => Err(ErrorKind::InvalidArgument.because(format!(
                "the batch has {size} bytes of bodies; the daemon's max_message_size is {max}"
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn ask<C: Call>(&mut self, request: C) -> Result<C::Reply> {
        self.ask_within(request, self.default_limits())
    }

    pub(crate) fn ask_within<C: Call>(
        &mut self,
        request: C,
        limits: CallLimits,
    ) -> Result<C::Reply> {
        C::Reply::from_reply(self.call(&request.into(), limits)?)
    }

    /// Sends a request whose answer nothing waits for. If it fails, so must the next that rests on it.
    pub(crate) fn post(&mut self, request: impl Call<Reply = ()>) -> Result<()> {
        let request = request.into();
        let open = (self.connection.as_mut()).filter(|_| self.generation.is_current());
        match open.is_some_and(|open| open.post(&request)) {
            true => Ok(()),
            false => FromReply::from_reply(self.call(&request, self.default_limits())?),
        }
    }

    /// A whole listing. `request` asks for the page after an entry.
    pub(crate) fn list<T, C: Call<Reply = Vec<T>>>(
        &mut self,
        request: impl Fn(Option<&T>) -> C,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            match self.ask(request(all.last()))? {
                page if page.is_empty() => return Ok(all),
                page => all.extend(page),
            }
        }
    }

    /// Repeats a question until a daemon answers it, or fails in a way that `is_answer` accepts.
    pub(crate) fn keep_asking<C: Call>(
        &mut self,
        question: C,
        limits: CallLimits,
        is_answer: impl Fn(ErrorKind) -> bool,
    ) -> Result<C::Reply> {
        let question: Request = question.into();
        debug_assert!(question.may_repeat());
        while limits.deadline.is_none_or(|end| Instant::now() < end) {
            let interrupted = match self.call(&question, limits) {
                Err(error) if error.kind() == ErrorKind::Interrupted => true,
                // Unlike a sleep, it ends at a signal.
                Err(error) if !is_answer(error.kind()) => poll(&mut [], ASK_PAUSE_MS).is_err(),
                answer => return C::Reply::from_reply(answer?),
            };
            if interrupted && limits.interruptible {
                break;
            }
        }
        Err(ErrorKind::TimedOut.because("no daemon answered in time"))
    }

    /// Sends `request` and gives its one answer. It is sent again only where it is certain that
    /// the daemon did nothing with it, and never by a new connection if it rests on the old one.
    pub(crate) fn call(&mut self, request: &Request, limits: CallLimits) -> Result<Reply> {
        let mut attaches = 0;
        loop {
            let open = self.connection();
            if open.is_none() && request.needs_transaction() {
                return Err(transaction_lost());
            }
            if open.is_none_or(|open| open.advertised.is_none()) && request.needs_advertisement() {
                return Err(ErrorKind::NoDaemon.because("the connection to the daemon was lost"));
            }
            self.connect(limits)?;
            let failure = match self.exchange(request, limits) {
                Ok(Ok(Reply::Again)) => continue,
                Ok(Ok(Reply::Retry)) => {
                    self.set_advertised(None);
                    continue;
                }
                Ok(answer) => return answer,
                Err(failure) => failure,
            };
            self.disconnect();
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

    pub(crate) fn set_advertised(&mut self, services: Option<Vec<Name>>) {
        if let Some(open) = &mut self.connection {
            open.advertised = services;
        }
    }
}

pub(crate) fn transaction_lost() -> Error {
    ErrorKind::TransactionEnded
        .because("the connection to the daemon was lost, and the transaction with it")
}

pub(crate) fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().unwrap_or_default().display().to_string()
}
