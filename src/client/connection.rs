//! One request and its one answer, through timeouts, signals and the daemon's death.

use std::time::{Duration, Instant};

use super::unexpected_reply;
use crate::{
    model::{Content, Error, ErrorKind, LARGEST_MESSAGE, Result},
    transport::{Address, Link, Wake},
    wire::{self, CallId, Decoder, Reply, ReplyFrame, Request},
};

/// How long a request that may not block waits for the daemon to take it up.
const NO_BLOCK_PATIENCE: Duration = Duration::from_millis(100);

/// How long a client that has given up waits to hear whether its request took effect.
pub(super) const VERDICT_PATIENCE: Duration = Duration::from_secs(3);

const KEPT_CAPACITY: usize = 256 << 10;

/// More than a ring, so that such a reply is still partly unread when its length is known.
const LARGE_REPLY: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub deadline: Option<Instant>,
    pub no_block: bool,
    pub interruptible: bool,
}

impl Patience {
    pub fn until(deadline: Option<Instant>) -> Self {
        Self {
            deadline,
            no_block: false,
            interruptible: false,
        }
    }

    /// When to stop waiting for the daemon to take up a request, and the error to give then.
    fn to_be_taken(self) -> (Option<Instant>, ErrorKind) {
        match self.no_block {
            true => (
                Some(Instant::now() + NO_BLOCK_PATIENCE),
                ErrorKind::WouldBlock,
            ),
            false => (self.deadline, ErrorKind::TimedOut),
        }
    }
}

/// The connection is of no more use.
pub(super) enum Failure {
    /// The daemon left without reading the request.
    NotTaken,
    Broken(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

pub(super) struct Connection {
    link: Link,
    decoder: Decoder,
    outbox: Vec<u8>,
    last_call: CallId,
    max_message_size: u64,
    /// The daemon's number for this connection.
    pub session: u64,
}

pub(super) fn hello(name: Option<&str>) -> Request {
    Request::Hello {
        version: wire::VERSION,
        name: name.map_or_else(super::program_name, str::to_owned),
    }
}

impl Connection {
    /// Attaches to the first of `addresses` that has a daemon.
    pub fn open(addresses: &[Address], name: Option<&str>, patience: Patience) -> Result<Self> {
        let mut absent = Vec::new();
        for address in addresses {
            match Self::open_one(address, name, patience) {
                Err(error) if error.kind() == ErrorKind::NoDaemon => absent.push(error.to_string()),
                result => return result,
            }
        }
        Err(ErrorKind::NoDaemon.because(absent.join("; ")))
    }

        pub fn open_as(
        addresses: &[Address],
        name: Option<&str>,
        _: &crate::transport::Credentials,
        patience: Patience,
    ) -> Result<Self> {
        Self::open(addresses, name, patience)
    }

    pub fn is_on_this_machine(&self) -> bool {
        true
    }

    fn open_one(address: &Address, name: Option<&str>, patience: Patience) -> Result<Self> {
        let (deadline, too_slow) = patience.to_be_taken();
        let link = loop {
            match Link::attach(address, deadline) {
                Err(e) if e.kind() == ErrorKind::Interrupted && !patience.interruptible => {}
                Err(e) if e.kind() == ErrorKind::TimedOut => {
                    return Err(too_slow.because(e.to_string()));
                }
                link => break link?,
            }
        };
        let mut connection = Self {
            link,
            decoder: Decoder::default(),
            outbox: Vec::new(),
            last_call: 0,
            max_message_size: 0,
            session: 0,
        };
        match connection.call(&hello(name), patience) {
            Ok(Ok(Reply::Welcome { version, .. }))
                if !(wire::OLDEST_VERSION..=wire::VERSION).contains(&version) =>
            {
                return Err(wire::unsupported("daemon", version));
            }
            Ok(Ok(Reply::Welcome {
                max_message_size,
                session,
                ..
            })) => (connection.max_message_size, connection.session) = (max_message_size, session),
            Ok(Ok(_)) => return Err(unexpected_reply()),
            Err(Failure::Broken(error)) if error.kind() != ErrorKind::DaemonLost => {
                return Err(error);
            }
            Ok(Err(refusal)) => return Err(refusal),
            Err(_) => {
                return Err(ErrorKind::NoDaemon
                    .because(format!("the atmiq daemon at {address} has just gone away")));
            }
        }
        Ok(connection)
    }

    pub fn daemon_is_trusted(&self) -> bool {
        self.link.daemon_is_trusted()
    }

    pub fn check_content(&self, content: &Content) -> Result<()> {
        content.check(self.max_message_size)
    }

    pub fn max_message_size(&self) -> u64 {
        self.max_message_size
    }

    pub fn is_closed(&self) -> bool {
        self.link.is_closed()
    }

    pub fn call(
        &mut self,
        request: &Request,
        patience: Patience,
    ) -> std::result::Result<Result<Reply>, Failure> {
        if let Some(Err(refusal)) = request.content().map(|content| self.check_content(content)) {
            // The limit may be that of a daemon that has since been replaced.
            return if self.is_closed() {
                Err(Failure::NotTaken)
            } else {
                Ok(Err(refusal))
            };
        }
        self.last_call += 1;
        self.outbox.clear();
        if let Err(refusal) = wire::try_encode(&(self.last_call, request), &mut self.outbox) {
            return Ok(Err(refusal));
        }
        let (take_by, too_slow) = patience.to_be_taken();
        let exchange = Exchange {
            request,
            patience,
            request_end: self.link.sent() + self.outbox.len() as u64,
            written: 0,
            withdrawable: Some(0),
            wake_at: take_by,
            too_slow,
            given_up: None,
            room_to_decode: Vec::new(),
            connection: self,
        };
        let answer = exchange.run();
        self.outbox.clear();
        self.outbox.shrink_to(KEPT_CAPACITY);
        answer
    }
}

/// One call in progress.
struct Exchange<'a> {
    connection: &'a mut Connection,
    request: &'a Request,
    patience: Patience,
    request_end: u64,
    /// How much of the outbox has gone to the link.
    written: usize,
    /// The length written, while all of it went in one write that might still be taken back.
    withdrawable: Option<usize>,
    wake_at: Option<Instant>,
    /// What it means to reach `wake_at`.
    too_slow: ErrorKind,
    /// Why the client no longer wants the request done, once it has told the daemon so.
    given_up: Option<ErrorKind>,
    /// Memory set aside for the body of a large reply, as decoding cannot fail for want of it.
    room_to_decode: Vec<u8>,
}

impl Exchange<'_> {
    fn run(mut self) -> std::result::Result<Result<Reply>, Failure> {
        let mut closed = false;
        loop {
            if let Some(answer) = self.receive()? {
                return Ok(answer);
            }
            if closed {
                return Err(self.lost_daemon());
            }
            let has_more = self.send()?;
            let reason = match self.connection.link.wait(has_more, self.wake_at) {
                Wake::Closed => {
                    closed = true;
                    continue;
                }
                // A dead daemon is not a slow one.
                Wake::TimedOut if self.connection.is_closed() => {
                    closed = true;
                    continue;
                }
                Wake::TimedOut => self.too_slow,
                Wake::Interrupted if self.heeds_signals() => ErrorKind::Interrupted,
                Wake::Interrupted | Wake::Stirred => continue,
            };
            if let Some(answer) = self.give_up(reason)? {
                return Ok(answer);
            }
        }
    }

    fn heeds_signals(&self) -> bool {
        let is_stop = super::STOPPING.load(std::sync::atomic::Ordering::Relaxed);
        self.patience.interruptible
            && self.given_up.is_none()
            && (!is_stop || self.request.needs_advertisement())
    }

    /// Says whether some is left to send.
    fn send(&mut self) -> Result<bool> {
        let Connection { link, outbox, .. } = &mut *self.connection;
        let len = link.write(&outbox[self.written..])?;
        if len > 0 {
            self.withdrawable = (self.written == 0).then_some(len);
            self.written += len;
        }
        Ok(self.written < outbox.len())
    }

    /// Takes all the memory for a large reply before reading its end. Without that memory the
    /// connection ends, and the daemon takes back the message that was not read.
    fn read(&mut self) -> Result<()> {
        let Connection { link, decoder, .. } = &mut *self.connection;
        decoder.make_room(link.input_len())?;
        link.read(decoder.input())?;
        let Some(len) = decoder.announced_len().filter(|&len| len > LARGE_REPLY) else {
            return Ok(());
        };
        if decoder.missing_len() == 0 {
            self.room_to_decode = Vec::new();
            return Ok(());
        }
        decoder.make_room(decoder.missing_len())?;
        wire::reserve(&mut self.room_to_decode, len)
    }

    fn receive(&mut self) -> Result<Option<Result<Reply>>> {
        self.read().map_err(|cause| match self.request {
            Request::Service(_) if cause.kind() == ErrorKind::Os => {
                ErrorKind::ServiceError.because(format!("the reply is lost: {cause}"))
            }
            _ => cause,
        })?;
        let decoder = &mut self.connection.decoder;
        match decoder.next::<ReplyFrame>(2 * LARGEST_MESSAGE)? {
            None => Ok(None),
            Some((call, _)) if call != self.connection.last_call => Err(unexpected_reply()),
            Some((_, Ok(Reply::Cancelled | Reply::Retry))) if self.given_up.is_some() => {
                Ok(self.given_up.map(|reason| Err(nothing_done(reason))))
            }
            Some((_, Ok(Reply::Abandoned))) => {
                let reason = self.given_up.ok_or_else(unexpected_reply)?;
                Ok(Some(Err(reason.because(
                    "the call was given up, but its service is still running",
                ))))
            }
            Some((_, answer)) => Ok(Some(answer)),
        }
    }

    /// Gives an answer if the call can end now, or sets up the wait for the daemon's verdict.
    fn give_up(&mut self, reason: ErrorKind) -> Result<Option<Result<Reply>>> {
        if let Some(first_reason) = self.given_up {
            // The reply may have come while this process was not running.
            return self
                .receive()?
                .map(Some)
                .ok_or_else(|| self.stalled(first_reason));
        }
        if let Some(len) = self.withdrawable.take()
            && (len == 0 || self.connection.link.withdraw(len))
        {
            return Ok(Some(Err(nothing_done(reason))));
        }
        // The daemon has the request. One that cannot wait will be answered soon enough.
        if reason == ErrorKind::WouldBlock {
            (self.wake_at, self.too_slow) = (self.patience.deadline, ErrorKind::TimedOut);
        } else if reason == ErrorKind::TimedOut || self.request.can_wait() {
            if self.request.can_wait() {
                let cancel = (self.connection.last_call, Request::Cancel);
                wire::try_encode(&cancel, &mut self.connection.outbox)?;
            }
            self.given_up = Some(reason);
            self.wake_at = Some(Instant::now() + VERDICT_PATIENCE);
        }
        Ok(None)
    }

    /// The error for a daemon that lives but gives no verdict. The connection is then dropped.
    fn stalled(&self, reason: ErrorKind) -> Error {
        if self.connection.link.sent() < self.request_end {
            return nothing_done(reason);
        }
        ErrorKind::DaemonLost
            .because("the daemon took the request and stopped answering; the outcome is unknown")
    }

    fn lost_daemon(&self) -> Failure {
        if self.connection.link.taken() < self.request_end {
            return Failure::NotTaken;
        }
        let cause = "the daemon died during the call; the outcome is unknown";
        ErrorKind::DaemonLost.because(cause).into()
    }
}

fn nothing_done(reason: ErrorKind) -> Error {
    reason.because(match reason {
        ErrorKind::Interrupted => "a signal interrupted the call; nothing was done",
        ErrorKind::WouldBlock => "the daemon is not taking requests just now; nothing was done",
        _ => "the call timed out; nothing was done",
    })
}
