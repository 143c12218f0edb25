//! The daemon's address: its socket and its message queue.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind as IoKind},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::{
            fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    errno::Errno,
    sys::socket::{UnixCredentials, getsockopt, sockopt::PeerCredentials},
    unistd::Uid,
};

use super::{
    Address, LocalPeer,
    greeting::{self, Offer},
    memory::Memory,
    notice::NoticeQueue,
};
use crate::model::{Error, Principal, Result};

const RING_CAPACITY: u32 = 128 << 10;

pub(crate) struct Listener {
    socket: UnixListener,
    path: PathBuf,
    is_default: bool,
    /// Whether other users may connect.
    is_shared: bool,
    notices: Option<NoticeQueue>,
    _claim: File,
}

impl Listener {
    /// `claim` takes the lock that proves any socket found at the address to be stale.
    pub fn bind(address: &Address, claim: impl Fn(&Path) -> io::Result<File>) -> io::Result<Self> {
        address.socket().map_err(io::Error::other)?;
        let path = address.path.clone();
        if let Some(folder) = path.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(if address.is_default { 0o700 } else { 0o711 })
                .create(folder)?;
            if address.is_default {
                check_private(folder)?;
            }
        }
        let stale = fs::symlink_metadata(&path).ok();
        if stale.as_ref().is_some_and(|s| !s.file_type().is_socket()) {
            return Err(io::Error::other("something other than a socket is there"));
        }
        let mut lock_path = path.clone().into_os_string();
        lock_path.push(".lock");
        let claim = claim(lock_path.as_ref())?;
        if stale.is_some() && UnixStream::connect(&path).is_ok() {
            return Err(io::Error::other("another program is listening there"));
        }
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != IoKind::NotFound => return Err(cause),
            _ => {}
        }
        let socket = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        socket.set_nonblocking(true)?;
        let unique = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?;
        let notices = NoticeQueue::create(unique).inspect_err(|cause| {
            tracing::warn!("cannot make a POSIX message queue, so clients use sockets: {cause}");
        });
        Ok(Self {
            socket,
            path,
            is_default: address.is_default,
            is_shared: false,
            notices: notices.ok(),
            _claim: claim,
        })
    }

    /// Opens the socket to other users, whom the rules then judge, or closes it to them.
    pub fn set_shared(&mut self, is_shared: bool) {
        if std::mem::replace(&mut self.is_shared, is_shared) == is_shared {
            return;
        }
        let (socket_mode, folder_mode) = if is_shared {
            (0o666, 0o711)
        } else {
            (0o600, 0o700)
        };
        let own_folder = self.path.parent().filter(|_| self.is_default);
        let own_folder = own_folder.map(|folder| (folder, folder_mode));
        for (path, mode) in own_folder.into_iter().chain([(&*self.path, socket_mode)]) {
            if let Err(cause) = fs::set_permissions(path, Permissions::from_mode(mode)) {
                tracing::warn!("cannot set the mode of {}: {cause}", path.display());
            }
        }
        let path = std::path::absolute(&self.path).unwrap_or_default();
        let is_closed = |folder: &&Path| fs::metadata(folder).is_ok_and(|m| m.mode() & 0o011 == 0);
        if is_shared && let Some(folder) = path.ancestors().skip(1).find(is_closed) {
            let folder = folder.display();
            tracing::warn!("other users cannot reach the socket, because of {folder}");
        }
    }

    /// Readable when a client wants to attach.
    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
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
        let socket = match self.socket.accept() {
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
        let principal = Principal::Local {
            uid: client.uid(),
            gid: client.gid(),
            groups: groups_of(socket).map_err(failed)?,
        };
        admit(&principal)?;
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

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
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

fn check_private(folder: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(folder)?;
    if found.is_dir() && found.uid() == Uid::effective().as_raw() && found.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "{} is not this user's private folder; remove it, or set ATMIQ_ADDR",
        folder.display()
    )))
}
