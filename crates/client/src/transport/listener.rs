//! The daemon's address: its socket and its message queue.

use std::{
    fs::File,
    io::{self, ErrorKind as IoKind},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::UnixStream,
    },
    path::Path,
    sync::Arc,
};

use atmiq_proto::model::{Error, Principal, Result};
use nix::{
    errno::Errno,
    sys::socket::{
        UnixCredentials, getsockopt, setsockopt,
        sockopt::{PeerCredentials, SndBuf},
    },
    unistd::Uid,
};

use super::{
    Address, LocalPeer,
    greeting::{self, Offer},
    memory::Memory,
    notice::NoticeQueue,
    socket_file::SocketFile,
    unmapped_ids::overflow_gid,
};

const RING_CAPACITY: u32 = 128 << 10;

/// No group has it.
const NO_GROUP: u32 = u32::MAX;

pub struct Listener {
    pub file: SocketFile,
    notices: Option<NoticeQueue>,
    overflow_gid: Option<u32>,
}

impl Listener {
    pub fn bind(address: &Address, claim: impl Fn(&Path) -> io::Result<File>) -> io::Result<Self> {
        let file = SocketFile::bind(address, claim)?;
        if let Err(cause) = address.remember_use() {
            tracing::warn!(
                "cannot note that this user has a daemon, so set ATMIQ_ADDR for its clients if \
                 the machine also has the system's: {cause}"
            );
        }
        let unique = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?;
        let notices = NoticeQueue::create(unique).inspect_err(|cause| {
            tracing::warn!("cannot make a POSIX message queue, so clients use sockets: {cause}");
        });
        Ok(Self {
            file,
            notices: notices.ok(),
            overflow_gid: overflow_gid(),
        })
    }

    /// Readable when there is a notice.
    pub fn notice_queue(&self) -> Option<BorrowedFd<'_>> {
        self.notices.as_ref().map(|queue| queue.reader.as_fd())
    }

    /// The token of a connection that may have work. Any client can send any token.
    pub fn next_notice(&self) -> Option<u64> {
        self.notices.as_ref()?.receive()
    }

    /// Attaches the next client under `token`, or tells it why not: what `admit` says, or
    /// another reason. Gives `None` if no client is waiting.
    pub fn accept(
        &self,
        token: u64,
        admit: impl FnOnce(&Principal) -> Result<()>,
    ) -> io::Result<Option<Result<LocalPeer>>> {
        let socket = match self.file.listener().accept() {
            Ok((socket, _)) => socket,
            Err(cause) if cause.kind() == IoKind::WouldBlock => return Ok(None),
            Err(cause) => return Err(cause),
        };
        Ok(Some(match self.offer(&socket, token, admit) {
            Ok((memory, principal, process)) => {
                Ok(LocalPeer::new(socket, memory, principal, process))
            }
            Err(refusal) => {
                let _ = greeting::send(socket.as_raw_fd(), &Err(refusal.clone()), &[]);
                Err(refusal)
            }
        }))
    }

    fn offer(
        &self,
        socket: &UnixStream,
        token: u64,
        admit: impl FnOnce(&Principal) -> Result<()>,
    ) -> Result<(Arc<Memory>, Principal, UnixCredentials)> {
        let failed = |cause| Error::os("set up a connection in the daemon", cause);
        let client = getsockopt(socket, PeerCredentials).map_err(failed)?;
        let is_mapped = |gid: &u32| Some(*gid) != self.overflow_gid;
        let mut groups = groups_of(socket).map_err(failed)?;
        groups.retain(is_mapped);
        let principal = Principal::Local {
            uid: client.uid(),
            gid: Some(client.gid()).filter(is_mapped).unwrap_or(NO_GROUP),
            groups,
        };
        admit(&principal)?;
        // The least that the kernel allows. Descriptors that a client leaves unread count against us.
        setsockopt(socket, SndBuf, &0).map_err(failed)?;
        let (memory, file) = Memory::create(RING_CAPACITY as usize).map_err(failed)?;
        let mut files = vec![file.as_raw_fd()];
        // A writer can crowd out the notices of others, so other users ring on their sockets.
        if [0, Uid::effective().as_raw()].contains(&client.uid()) {
            files.extend(self.notices.as_ref().map(|queue| queue.writer.as_raw_fd()));
        }
        let offer = Offer {
            token,
            ring_capacity: RING_CAPACITY,
        };
        greeting::send(socket.as_raw_fd(), &Ok(offer), &files).map_err(failed)?;
        Ok((memory, principal, client))
    }
}

/// The supplementary groups that the client had when it connected.
fn groups_of(socket: &UnixStream) -> nix::Result<Vec<u32>> {
    let mut groups = vec![0_u32; 32];
    loop {
        let mut len = size_of_val(&groups[..]) as libc::socklen_t;
        let (socket, buffer) = (socket.as_raw_fd(), groups.as_mut_ptr().cast());
        // SAFETY: the buffer has `len` bytes.
        let result = Errno::result(unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                buffer,
                &mut len,
            )
        });
        groups.resize(len as usize / size_of::<u32>(), 0);
        if result != Err(Errno::ERANGE) {
            return result.map(|_| groups);
        }
    }
}
