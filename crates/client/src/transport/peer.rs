//! The daemon's end of a connection of either kind.

use std::{fmt, os::fd::BorrowedFd};

use atmiq_proto::model::Result;

use super::{LocalPeer, NetworkPeer};

pub enum Peer {
    Local(LocalPeer),
    Network(NetworkPeer),
}

impl Peer {
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        match self {
            Self::Local(peer) => peer.socket(),
            Self::Network(peer) => peer.channel.socket(),
        }
    }

    /// Also clears a local client's ring on its socket.
    pub fn has_left(&self) -> bool {
        match self {
            Self::Local(peer) => !peer.answer_ring(),
            Self::Network(peer) => peer.channel.is_closed(),
        }
    }

    pub fn input_len(&self) -> usize {
        match self {
            Self::Local(peer) => peer.input_len(),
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
            Self::Network(peer) => peer.read(out),
        }
    }

    /// Sends what fits, and says how much that was. Notice comes of more room.
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        match self {
            Self::Local(_) if bytes.is_empty() => Ok(0),
            Self::Local(peer) => peer.write(bytes),
            Self::Network(peer) => peer.write(bytes),
        }
    }

    pub fn sent(&self) -> u64 {
        match self {
            Self::Local(peer) => peer.sent(),
            Self::Network(peer) => peer.channel.sent(),
        }
    }

    /// How much of what was sent a client that lives may yet read.
    pub fn reachable(&self) -> u64 {
        match self {
            Self::Local(peer) => peer.sent(),
            Self::Network(peer) => peer.channel.departed(),
        }
    }

    /// How much of what was sent the client may have read. A local one surely has.
    pub fn taken(&self) -> u64 {
        match self {
            Self::Local(peer) => peer.taken(),
            Self::Network(peer) => peer.channel.departed(),
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(peer) => write!(f, "uid={},pid={}", peer.uid, peer.pid),
            Self::Network(peer) => {
                write!(
                    f,
                    "net={},from={}",
                    peer.name,
                    peer.from.ip().to_canonical()
                )
            }
        }
    }
}
