//! The daemon's end of a connection of either kind.

use std::{
    fmt,
    net::{SocketAddr, TcpStream},
    os::fd::{AsFd, BorrowedFd},
};

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Result},
    net::tls,
    wire::Outbox,
};
use nix::errno::Errno;

use super::{LocalPeer, greeting, network::Channel};

/// Its client has logged on.
pub struct NetworkPeer {
    pub name: Name,
    pub from: SocketAddr,
    pub channel: Channel<TcpStream>,
}

impl NetworkPeer {
    /// Whether the connection ended with no word from the other machine.
    pub fn has_vanished(&self) -> bool {
        (self.channel.fault())
            .is_some_and(|fault| ![Errno::ECONNRESET, Errno::EPIPE].contains(&fault))
    }
}

fn broken(cause: std::io::Error) -> Error {
    match tls::explain(&cause, "this daemon", "the client") {
        Some(why) => ErrorKind::Protocol.because(why),
        None => Error::os("read from the client", cause),
    }
}

pub enum Peer {
    Local(LocalPeer),
    Network(NetworkPeer),
}

impl Peer {
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    /// Readable when the client rings, sends or leaves.
    pub fn socket(&self) -> BorrowedFd<'_> {
        match self {
            Self::Local(peer) => peer.socket.as_fd(),
            Self::Network(peer) => peer.channel.socket(),
        }
    }

    /// Also clears a local client's ring on its socket.
    pub fn has_left(&self) -> bool {
        match self {
            Self::Local(peer) => !greeting::drain(&peer.socket),
            Self::Network(peer) => peer.channel.is_closed(),
        }
    }

    pub fn input_len(&self) -> usize {
        match self {
            Self::Local(peer) => peer.requests.input_len(),
            Self::Network(peer) => peer.channel.input_len(),
        }
    }

    /// Whether the last read left input of which no notice will come.
    pub fn has_unread_input(&self) -> bool {
        matches!(self, Self::Network(peer) if peer.channel.may_have_input())
    }

    pub fn read(&mut self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Local(peer) => peer.read(out),
            Self::Network(peer) => peer.channel.read(out).map_err(broken),
        }
    }

    /// Sends what fits, and says how much that was. Notice comes of more room.
    pub fn send(&mut self, outbox: &mut Outbox) -> Result<usize> {
        match self {
            Self::Local(peer) => peer.send(outbox),
            Self::Network(peer) => {
                outbox.send(|parts| peer.channel.write_parts(parts).map_err(broken))
            }
        }
    }

    pub fn sent(&self) -> u64 {
        match self {
            Self::Local(peer) => peer.replies.position(),
            Self::Network(peer) => peer.channel.sent(),
        }
    }

    /// How much of what was sent a client that lives may yet read.
    pub fn reachable(&self) -> u64 {
        match self {
            Self::Local(peer) => peer.replies.position(),
            Self::Network(peer) => peer.channel.departed(),
        }
    }

    /// How much of what was sent the client may have read. A local one surely has.
    pub fn taken(&self) -> u64 {
        match self {
            Self::Local(peer) => peer.replies.taken().min(self.sent()),
            Self::Network(peer) => peer.channel.departed(),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(peer) => write!(f, "uid={},pid={}", peer.uid, peer.pid),
            Self::Network(NetworkPeer { name, from, .. }) => {
                write!(f, "net={name},from={}", from.ip().to_canonical())
            }
        }
    }
}
