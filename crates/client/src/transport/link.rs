//! The client's end of a connection of either kind.

use std::{
    fmt,
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{Error, ErrorKind, Result},
    wire::Outbox,
};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
};

use super::{LocalLink, NetworkLink};

/// Why a wait ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Wake {
    /// Something may have changed.
    Changed,
    TimedOut,
    Interrupted,
    Closed,
}

pub enum Link {
    Local(LocalLink),
    Network(NetworkLink),
}

impl Link {
    /// Sends what fits, and says how much that was.
    pub fn send(&mut self, outbox: &mut Outbox) -> Result<usize> {
        match self {
            Self::Local(link) => link.send(outbox),
            Self::Network(link) if link.channel.has_ended() => Ok(0),
            Self::Network(link) => {
                outbox.send(|parts| link.channel.write_parts(parts).map_err(broken))
            }
        }
    }

    /// Whether some of what was written needs another write to go.
    pub fn has_backlog(&self) -> bool {
        matches!(self, Self::Network(link) if link.channel.has_backlog())
    }

    /// Takes back `len` bytes from the end of the last write, if the daemon surely has not seen them.
    pub fn withdraw(&mut self, len: usize) -> bool {
        match self {
            Self::Local(link) => link.requests.withdraw(len),
            Self::Network(_) => false,
        }
    }

    pub fn sent(&self) -> u64 {
        match self {
            Self::Local(link) => link.requests.position(),
            Self::Network(link) => link.channel.sent(),
        }
    }

    /// How much of what was sent a daemon that lives may yet read.
    pub fn reachable(&self) -> u64 {
        match self {
            Self::Local(link) => link.requests.position(),
            Self::Network(link) => link.channel.departed(),
        }
    }

    /// How much of what was sent the daemon may have read. A local one acts on nothing before
    /// saying so here.
    pub fn taken(&self) -> u64 {
        match self {
            Self::Local(link) => link.requests.taken(),
            Self::Network(link) => link.channel.departed(),
        }
    }

    pub fn input_len(&self) -> usize {
        match self {
            Self::Local(link) => link.replies.input_len(),
            Self::Network(link) => link.channel.input_len(),
        }
    }

    pub fn read(&mut self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Local(link) => link.read(out),
            Self::Network(link) => link.read(out).map_err(broken),
        }
    }

    /// Whether a wait would end at once.
    pub(super) fn is_ready(&self, wants_room: bool) -> bool {
        match self {
            Self::Local(link) => link.is_ready(wants_room),
            Self::Network(link) => {
                link.wait(wants_room, Some(Instant::now()), None) != Wake::TimedOut
            }
        }
    }

    /// Sleeps until there is input or, if `wants_room`, room to write. A `bell` interrupts it.
    pub fn wait(
        &mut self,
        wants_room: bool,
        deadline: Option<Instant>,
        bell: Option<BorrowedFd>,
    ) -> Wake {
        match self {
            Self::Local(link) => link.wait(wants_room, deadline, bell),
            Self::Network(link) => link.wait(wants_room, deadline, bell),
        }
    }

    /// Gives a descriptor that the next input makes readable, unless there is input already.
    pub fn prepare_to_sleep(&mut self) -> Option<RawFd> {
        match self {
            Self::Local(link) => link.prepare_to_sleep(),
            Self::Network(link) => Some(link.channel.socket().as_raw_fd()),
        }
    }

    /// Whether the daemon is on this machine, and runs as this user or as root.
    pub fn daemon_is_trusted(&self) -> bool {
        matches!(self, Self::Local(link) if link.daemon_is_trusted())
    }

    pub fn is_on_this_machine(&self) -> bool {
        !matches!(self, Self::Network(link) if !link.is_loopback)
    }

    /// Only a network connection has one.
    pub fn dead_peer_timeout(&self) -> Option<Duration> {
        match self {
            Self::Local(_) => None,
            Self::Network(link) => Some(link.dead_peer_timeout),
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    /// Whether the daemon's end has closed.
    pub fn is_closed(&self) -> bool {
        match self {
            Self::Local(link) => link.is_closed(),
            Self::Network(link) => link.channel.is_closed(),
        }
    }
}

fn broken(cause: std::io::Error) -> Error {
    ErrorKind::DaemonLost.because(format!(
        "the connection to the daemon failed ({cause}); the outcome is unknown"
    ))
}

pub(super) fn silent(address: &impl fmt::Display) -> Error {
    ErrorKind::TimedOut.because(format!("the daemon at {address} does not answer"))
}

pub(super) fn sleep_on(socket: BorrowedFd, wants_room: bool, deadline: Option<Instant>) -> Wake {
    sleep_beside(None, socket, wants_room, deadline)
}

pub(super) fn sleep_beside(
    bell: Option<BorrowedFd>,
    socket: BorrowedFd,
    wants_room: bool,
    deadline: Option<Instant>,
) -> Wake {
    let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let mut events = PollFlags::POLLIN;
    events.set(PollFlags::POLLOUT, wants_room);
    let mut both = [
        PollFd::new(socket, events),
        PollFd::new(bell.unwrap_or(socket), PollFlags::POLLIN),
    ];
    match ppoll(
        &mut both[..1 + usize::from(bell.is_some())],
        timeout.map(Into::into),
        None,
    ) {
        Ok(0) => Wake::TimedOut,
        Err(Errno::EINTR) => Wake::Interrupted,
        _ if both[1].any() == Some(true) => Wake::Interrupted,
        _ => Wake::Changed,
    }
}
