//! One connection, from its first byte to its logon.

use std::{
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr, TcpStream},
    time::Instant,
};

use atmiq_client::transport::{
    NetworkPeer, Password,
    network::{Channel, Logon, MAGIC, MAX_LOGON_LEN, Terms, Verdict},
};
use atmiq_engine::config::NetworkConfig;
use atmiq_proto::{
    model::{ErrorKind, Name},
    net::tls,
    wire::{self, Decoder},
};
use nix::poll::{PollFd, PollFlags};
use rustls::ServerConnection;
use serde::Serialize;

/// Room for a long chain of certificates.
const MAX_RECEIVED: u64 = 32 << 10;

pub(super) enum Stage {
    Tls,
    Logon,
    /// Its password waits to be checked.
    Queued(Name, Password),
    Checking,
    /// It is told so when its time is up.
    WrongPassword,
}

/// What came of a handshake's input.
pub(super) enum Step {
    Pending,
    Known(Name),
    Left,
    /// With the reason, for the log.
    Refused(String),
}

pub(super) struct Handshake {
    pub from: SocketAddr,
    pub stage: Stage,
    pub deadline: Instant,
    channel: Channel<TcpStream>,
    decoder: Decoder,
}

impl Handshake {
    pub fn new(
        (socket, from): (TcpStream, SocketAddr),
        is_tls: bool,
        config: &NetworkConfig,
    ) -> io::Result<Self> {
        let tls = match (is_tls, &config.tls) {
            (false, _) => None,
            (true, Some(tls)) => {
                Some(ServerConnection::new(tls.config.clone()).map_err(io::Error::other)?)
            }
            (true, None) => return Err(io::Error::other("the daemon has no certificate")),
        };
        Ok(Self {
            from,
            stage: Stage::Tls,
            deadline: Instant::now() + config.logon_timeout,
            channel: Channel::new(socket, tls.map(Into::into))?,
            decoder: Decoder::default(),
        })
    }

    /// Who is held to account for it. One IPv6 host can have a whole /64.
    pub fn source(&self) -> IpAddr {
        match self.from.ip().to_canonical() {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        }
    }

    pub fn waits_for_daemon(&self) -> bool {
        matches!(self.stage, Stage::Queued(..) | Stage::Checking)
    }

    pub fn interest(&self) -> PollFd<'_> {
        let mut events = PollFlags::POLLIN;
        events.set(PollFlags::POLLOUT, self.channel.has_backlog());
        PollFd::new(self.channel.socket(), events)
    }

    pub fn advance(&mut self, config: &NetworkConfig) -> Step {
        self.try_to_advance(config).unwrap_or_else(|cause| {
            let why = tls::explain(&cause, "this daemon", "the client");
            Step::Refused(why.unwrap_or_else(|| cause.to_string()))
        })
    }

    fn try_to_advance(&mut self, config: &NetworkConfig) -> io::Result<Step> {
        self.channel.read_a_little(self.decoder.input())?;

        if self.channel.has_ended() {
            return Ok(Step::Left);
        }
        if self.channel.received() > MAX_RECEIVED {
            return Err(io::Error::other("it sent too much before it logged on"));
        }
        if matches!(self.stage, Stage::Tls) && !self.channel.is_handshaking() {
            self.send(&MAGIC)?;
            self.stage = Stage::Logon;
        }
        if !matches!(self.stage, Stage::Logon) {
            return Ok(Step::Pending);
        }
        let logon = self.decoder.next(MAX_LOGON_LEN);
        let name = match logon.map_err(|_| io::Error::other("what it sent is not a logon"))? {
            None => return Ok(Step::Pending),
            Some(Logon::Password(user, password)) if config.passwords.is_some() => {
                self.stage = Stage::Queued(user, password);
                return Ok(Step::Pending);
            }
            Some(Logon::Password(..)) => Err("this daemon takes certificates, not passwords"),
            Some(Logon::Certificate) => self.certified_name(),
        };
        Ok(name.map_or_else(|why| self.refuse(why), Step::Known))
    }

    fn certified_name(&self) -> Result<Name, &'static str> {
        let certificate = self.channel.certificate().ok_or(
            "a logon needs a certificate (ATMIQ_CERT_FILE, and client_ca in the daemon) \
             or a user and a password (ATMIQ_USER, ATMIQ_PASSWORD_FILE)",
        )?;
        let name = tls::common_name(certificate).and_then(|name| name.parse().ok());
        name.ok_or("the client's certificate must have one common name, of up to 127 bytes")
    }

    /// Tells the client why.
    pub fn refuse(&mut self, why: &str) -> Step {
        let verdict: Verdict = Err(ErrorKind::PermissionDenied.because(why));
        let _ = self.send(&verdict);
        Step::Refused(why.to_owned())
    }

    pub fn admit(mut self, name: Name, config: &NetworkConfig) -> io::Result<NetworkPeer> {
        let dead_peer_timeout = config.dead_peer_timeout;
        self.channel.watch_peer(dead_peer_timeout)?;
        self.send(&Verdict::Ok(Terms { dead_peer_timeout }))?;
        Ok(NetworkPeer {
            name,
            from: self.from,
            channel: self.channel,
        })
    }

    /// A socket has room for these few bytes, unless its client has read nothing.
    fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut frame = Vec::new();
        wire::encode(value, &mut frame);
        match self.channel.write(&frame)? == frame.len() {
            true => Ok(()),
            false => Err(io::Error::other("it has left, or does not read")),
        }
    }
}
