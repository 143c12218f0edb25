//! The client's end of a network connection.

use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{Error, ErrorKind, Result},
    net::{
        endpoint::Endpoint,
        tls::{self, Identity},
    },
    wire::{self, Decoder},
};
use nix::{
    errno::Errno,
    sys::socket::{
        AddressFamily, SockFlag, SockType, SockaddrStorage, connect, getsockopt, socket,
        sockopt::SocketError,
    },
};
use rustls::ClientConnection;
use serde::de::DeserializeOwned;

use super::{Channel, Logon, MAGIC, MAX_LOGON_LEN, Verdict};
use crate::transport::{
    Credentials, Wake,
    fork::PrivateFd,
    link::{silent, sleep_beside, sleep_on},
};

/// For each of a host's addresses but the last.
const CONNECT_WAIT: Duration = Duration::from_secs(1);

/// How long attaching may take.
#[derive(Clone, Copy)]
pub struct Limits {
    pub deadline: Option<Instant>,
    /// For the daemon's first bytes. A paused one sends none, though its kernel connects.
    pub first_sign: Duration,
    /// For each later step.
    pub silence: Duration,
    pub interruptible: bool,
}

impl Limits {
    pub fn within(self, span: Duration) -> Instant {
        let end = Instant::now() + span;
        self.deadline.map_or(end, |deadline| deadline.min(end))
    }
}

pub struct NetworkLink {
    pub channel: Channel<PrivateFd>,
    pub is_loopback: bool,
    pub dead_peer_timeout: Duration,
    /// What came along with the verdict.
    early: Vec<u8>,
}

impl NetworkLink {
    /// Fails with `TimedOut` at one of the `limits`, or `Interrupted` on a signal.
    pub fn attach(endpoint: &Endpoint, credentials: &Credentials, limits: Limits) -> Result<Self> {
        let credentials = credentials.completed_from_environment()?;
        let tls = endpoint.is_tls.then(|| begin_tls(endpoint, &credentials));
        let tls = tls.transpose()?;
        let logon = match credentials.password {
            Some((user, password)) => Logon::Password(user.parse()?, password),
            None => Logon::Certificate,
        };
        let (socket, target, first_sign_by) = connect_to(endpoint, limits)?;
        let failed = |cause| Error::os("set up a socket", cause);
        let mut opening = Opening {
            channel: Channel::new(socket, tls).map_err(failed)?,
            decoder: Decoder::default(),
            endpoint,
            limits,
            first_sign_by,
        };
        if opening.exchange::<[u8; 6]>(&[])? != MAGIC {
            return Err(opening.not_atmiq());
        }
        let mut frame = Vec::new();
        wire::encode(&logon, &mut frame);
        let terms = opening.exchange::<Verdict>(&frame)?;
        let terms = terms.map_err(|why| why.kind().because(format!("{endpoint}: {why}")))?;
        let channel = opening.channel;
        channel
            .watch_peer(terms.dead_peer_timeout)
            .map_err(failed)?;
        Ok(Self {
            channel,
            is_loopback: target.ip().to_canonical().is_loopback(),
            dead_peer_timeout: terms.dead_peer_timeout,
            early: std::mem::take(opening.decoder.input()),
        })
    }

    pub fn read(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        out.append(&mut self.early);
        self.channel.read(out)
    }

    /// Sleeps until there is input or, if `wants_room`, room to write.
    pub fn wait(
        &self,
        wants_room: bool,
        deadline: Option<Instant>,
        bell: Option<BorrowedFd>,
    ) -> Wake {
        match self.channel.has_ended() {
            // A failed write ends it while some of a reply may be left to read.
            true if self.channel.may_have_input() => Wake::Changed,
            true => Wake::Closed,
            false => sleep_beside(bell, self.channel.socket(), wants_room, deadline),
        }
    }
}

/// The steps between a connection and the first request.
struct Opening<'a> {
    channel: Channel<PrivateFd>,
    decoder: Decoder,
    endpoint: &'a Endpoint,
    limits: Limits,
    first_sign_by: Instant,
}

impl Opening<'_> {
    /// Sends `bytes`, and waits for one frame.
    fn exchange<T: DeserializeOwned>(&mut self, mut bytes: &[u8]) -> Result<T> {
        let step_ends = self.limits.within(self.limits.silence);
        loop {
            let read = self.channel.read_a_little(self.decoder.input());
            let written = read.and_then(|()| self.channel.write(bytes));
            bytes = &bytes[written.map_err(|cause| self.refusal(cause))?..];
            if let Some(frame) = self
                .decoder
                .next(MAX_LOGON_LEN)
                .map_err(|_| self.not_atmiq())?
            {
                return Ok(frame);
            }
            if self.channel.has_ended() {
                // A TLS port waits for its client to speak first.
                let why = match self.endpoint.is_tls || self.channel.received() > 0 {
                    true => "it closed the connection",
                    false => "it closed the connection; if that port speaks TLS, write tls://",
                };
                return Err(no_daemon(self.endpoint, why));
            }
            let until = match self.channel.received() {
                0 => self.first_sign_by,
                _ => step_ends,
            };
            let wants_room = !bytes.is_empty() || self.channel.has_backlog();
            let socket = self.channel.socket();
            await_socket(socket, wants_room, until, self.limits, self.endpoint)?;
        }
    }

    fn refusal(&self, cause: io::Error) -> Error {
        let kind = match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_)) => {
                ErrorKind::PermissionDenied
            }
            _ => ErrorKind::Protocol,
        };
        match tls::explain(&cause, "this client", "the daemon") {
            Some(why) => kind.because(format!("{}: {why}", self.endpoint)),
            None => Error::os("attach to the daemon", cause),
        }
    }

    fn not_atmiq(&self) -> Error {
        ErrorKind::Protocol.because(format!(
            "{} is not an atmiq daemon of a version we know",
            self.endpoint
        ))
    }
}

fn begin_tls(endpoint: &Endpoint, credentials: &Credentials) -> Result<rustls::Connection> {
    let identity = credentials.certificate.as_ref();
    let identity = identity.map(|(certificate, key)| Identity { certificate, key });
    let config = tls::client(credentials.authority.as_deref(), identity);
    let config = config.map_err(|why| ErrorKind::InvalidArgument.because(why))?;
    let begun = ClientConnection::new(config, endpoint.host.clone());
    let begun = begun.map_err(|cause| Error::os("begin TLS", io::Error::other(cause)))?;
    Ok(begun.into())
}

/// The addresses of a host. Only the resolver's own settings limit how long this takes.
pub fn resolve(endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    match endpoint.ip() {
        Some(ip) => Ok(vec![(ip, endpoint.port).into()]),
        None => Ok((&*endpoint.host.to_str(), endpoint.port)
            .to_socket_addrs()?
            .collect()),
    }
}

/// Also gives the address that took the connection, and when it must have sent something.
fn connect_to(endpoint: &Endpoint, limits: Limits) -> Result<(PrivateFd, SocketAddr, Instant)> {
    let mut targets = resolve(endpoint).map_err(|cause| no_daemon(endpoint, &cause.to_string()))?;
    let last = targets.pop();
    let last = last.ok_or_else(|| no_daemon(endpoint, "the host has no address"))?;
    for target in targets {
        match connect_one(endpoint, target, limits.within(CONNECT_WAIT), limits) {
            Ok(socket) => return Ok((socket, target, limits.within(limits.first_sign))),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(_) => {}
        }
    }
    let until = limits.within(limits.first_sign);
    Ok((connect_one(endpoint, last, until, limits)?, last, until))
}

fn connect_one(
    endpoint: &Endpoint,
    target: SocketAddr,
    until: Instant,
    limits: Limits,
) -> Result<PrivateFd> {
    let family = match target {
        SocketAddr::V4(_) => AddressFamily::Inet,
        SocketAddr::V6(_) => AddressFamily::Inet6,
    };
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = PrivateFd::open(|| socket(family, SockType::Stream, flags, None))
        .map_err(|cause| Error::os("make a socket", cause))?;
    let mut outcome = connect(socket.as_raw_fd(), &SockaddrStorage::from(target));
    if outcome == Err(Errno::EINPROGRESS) {
        await_socket(socket.as_fd(), true, until, limits, endpoint)?;
        outcome = getsockopt(&socket, SocketError).and_then(|code| match code {
            0 => Ok(()),
            code => Err(Errno::from_raw(code)),
        });
    }
    outcome.map_err(|cause| no_daemon(endpoint, cause.desc()))?;
    Ok(socket)
}

fn await_socket(
    socket: BorrowedFd,
    wants_room: bool,
    until: Instant,
    limits: Limits,
    endpoint: &Endpoint,
) -> Result<()> {
    loop {
        return match sleep_on(socket, wants_room, Some(until)) {
            Wake::Interrupted if !limits.interruptible => continue,
            Wake::Interrupted => Err(ErrorKind::Interrupted.because("a signal arrived")),
            Wake::TimedOut => Err(silent(endpoint)),
            Wake::Changed | Wake::Closed => Ok(()),
        };
    }
}

fn no_daemon(endpoint: &Endpoint, why: &str) -> Error {
    ErrorKind::NoDaemon.because(format!("no atmiq daemon at {endpoint} ({why})"))
}
