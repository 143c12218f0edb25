//! A direct channel between a caller and a server. The daemon makes it, and keeps no part of it.
//!
//! It is a local connection in which the server takes the daemon's place.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Instant,
};

use atmiq_proto::{
    model::{Error, Result, Serial},
    wire::{CHANNEL_CAPACITY, Outbox},
};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

use super::{
    Link, LocalLink, LocalPeer, Wake,
    fork::PrivateFd,
    greeting,
    link::sleep_beside,
    memory::{Direction, Memory},
    ring::{Reader, Writer},
};

/// Makes a channel, and hands each an end. One that gets none finds the other's closed.
pub fn introduce(loan: Serial, both: [&LocalPeer; 2]) -> nix::Result<()> {
    let memory = Memory::create_file(CHANNEL_CAPACITY)?;
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let ends = socketpair(AddressFamily::Unix, SockType::Stream, None, flags)?;
    for (peer, end) in both.into_iter().zip(<[OwnedFd; 2]>::from(ends)) {
        let files = [end.as_raw_fd(), memory.as_raw_fd()];
        greeting::send_with_files(peer.socket.as_raw_fd(), &loan.0.to_le_bytes(), &files)?;
    }
    Ok(())
}

/// One end, as a client gets it.
pub struct ChannelEnd {
    pub loan: Serial,
    socket: PrivateFd,
    memory: Arc<Memory>,
}

impl ChannelEnd {
    /// From what a read of the daemon's socket gave, which ends where descriptors came.
    pub(super) fn open(bytes: &[u8], files: Vec<OwnedFd>) -> Option<Self> {
        let [socket, memory] = files.try_into().ok()?;
        Some(Self {
            loan: Serial(i64::from_le_bytes(*bytes.last_chunk()?)),
            socket: PrivateFd::open(|| Ok::<_, ()>(socket)).ok()?,
            memory: Memory::map(&memory, CHANNEL_CAPACITY).ok()?,
        })
    }

    pub fn for_caller(self) -> Link {
        Link::Local(LocalLink::to_server(self.socket, self.memory))
    }

    pub fn for_server(self) -> ServerEnd {
        let end = ServerEnd {
            calls: Reader::new(&self.memory, Direction::Requests),
            replies: Writer::new(&self.memory, Direction::Replies),
            end: self,
        };
        end.set_awake(true);
        end
    }
}

pub struct ServerEnd {
    end: ChannelEnd,
    calls: Reader,
    replies: Writer,
}

impl ServerEnd {
    /// It is not in a forked child.
    pub fn is_mapped(&self) -> bool {
        self.end.memory.is_mapped()
    }

    pub fn has_input(&self) -> bool {
        self.calls.has_input()
    }

    /// From here on the caller cannot take it back.
    pub fn read(&mut self, out: &mut Vec<u8>) -> Result<()> {
        self.calls.read(out, true).map(drop)
    }

    /// It never waits, so that no caller can hold its server up.
    pub fn send(&mut self, outbox: &mut Outbox) -> Result<()> {
        outbox.send(|parts| self.replies.write(&parts))?;
        if self.end.memory.wake_client() {
            greeting::ring(&self.end.socket);
        }
        match outbox.is_empty() {
            true => Ok(()),
            false => Err(Error::os("answer a caller", nix::Error::ENOBUFS)),
        }
    }

    /// Until there is input, or else `other` can be read, which counts as an interruption.
    pub fn sleep(&self, other: BorrowedFd, deadline: Instant) -> Wake {
        self.set_awake(false);
        let socket = &self.end.socket;
        let wake = match self.has_input() {
            true => Wake::Changed,
            false => match sleep_beside(Some(other), socket.as_fd(), false, Some(deadline)) {
                Wake::Changed if !greeting::drain(socket) => Wake::Closed,
                wake => wake,
            },
        };
        self.set_awake(true);
        wake
    }

    fn set_awake(&self, is_awake: bool) {
        (self.end.memory.control().is_expected).store(is_awake.into(), SeqCst);
    }
}
