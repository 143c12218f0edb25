//! The socket that a daemon listens at, with its folder and its lock.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt},
            net::UnixListener,
        },
    },
    path::Path,
};

use nix::{
    errno::Errno,
    sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket},
    unistd::Uid,
};

use super::{Address, WatchedFile};

pub struct SocketFile {
    address: Address,
    /// Whether other users may connect.
    is_shared: bool,
    socket: (UnixListener, WatchedFile),
    lock: (File, WatchedFile),
}

impl SocketFile {
    /// `claim` takes the lock that proves any socket found at the address to be stale.
    pub fn bind(address: &Address, claim: impl Fn(&Path) -> io::Result<File>) -> io::Result<Self> {
        prepare(address)?;
        let lock = take_lock(address, claim)?;
        Ok(Self {
            address: address.clone(),
            is_shared: false,
            socket: listen(address)?,
            lock,
        })
    }

    /// Readable when a client wants to attach.
    pub fn listener(&self) -> &UnixListener {
        &self.socket.0
    }

    /// Whether the address still leads to this socket and its lock.
    pub fn is_in_place(&self) -> bool {
        self.socket.1.loss().is_none() && self.lock.1.loss().is_none()
    }

    /// Makes again what has gone. Says whether there is a new socket.
    pub fn mend(&mut self, claim: impl Fn(&Path) -> io::Result<File>) -> io::Result<bool> {
        prepare(&self.address)?;
        if self.lock.1.loss().is_some() {
            self.lock = take_lock(&self.address, claim)?;
        }
        if self.socket.1.loss().is_none() {
            return Ok(false);
        }
        self.socket = listen(&self.address)?;
        let was_shared = std::mem::take(&mut self.is_shared);
        self.set_shared(was_shared);
        Ok(true)
    }

    /// Opens the socket to other users, whom the rules then judge, or closes it to them.
    pub fn set_shared(&mut self, is_shared: bool) {
        // What has taken the socket's place is not ours to change.
        if std::mem::replace(&mut self.is_shared, is_shared) == is_shared
            || self.socket.1.loss().is_some()
        {
            return;
        }
        let (socket_mode, folder_mode) = if is_shared {
            (0o666, 0o711)
        } else {
            (0o600, 0o700)
        };
        let path = &self.address.path;
        let own_folder = path.parent().filter(|_| self.address.is_default);
        let own_folder = own_folder.map(|folder| (folder, folder_mode));
        for (path, mode) in own_folder.into_iter().chain([(&**path, socket_mode)]) {
            if let Err(cause) = fs::set_permissions(path, Permissions::from_mode(mode)) {
                tracing::warn!("cannot set the mode of {}: {cause}", path.display());
            }
        }
        let path = std::path::absolute(path).unwrap_or_default();
        let is_closed = |folder: &&Path| fs::metadata(folder).is_ok_and(|m| m.mode() & 0o011 == 0);
        if is_shared && let Some(folder) = path.ancestors().skip(1).find(is_closed) {
            let folder = folder.display();
            tracing::warn!("other users cannot reach the socket, because of {folder}");
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.socket.1.loss().is_none() {
            let _ = fs::remove_file(&self.address.path);
        }
    }
}

/// Makes the folder, and refuses an address that cannot be a daemon's.
fn prepare(address: &Address) -> io::Result<()> {
    address.socket().map_err(io::Error::other)?;
    if let Some(folder) = address.path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(if address.is_default { 0o700 } else { 0o711 })
            .create(folder)?;
        if address.is_default {
            check_private(folder)?;
        }
    }
    match fs::symlink_metadata(&address.path) {
        Ok(found) if !found.file_type().is_socket() => {
            Err(io::Error::other("something other than a socket is there"))
        }
        _ => Ok(()),
    }
}

fn take_lock(
    address: &Address,
    claim: impl Fn(&Path) -> io::Result<File>,
) -> io::Result<(File, WatchedFile)> {
    let path = address.path.with_added_extension("lock");
    let lock = claim(&path)?;
    let watched = WatchedFile::new(&path, &lock.metadata()?);
    Ok((lock, watched))
}

fn listen(address: &Address) -> io::Result<(UnixListener, WatchedFile)> {
    let path = &address.path;
    if matches!(knock(&UnixAddr::new(path)?), Ok(_) | Err(Errno::EAGAIN)) {
        return Err(io::Error::other("another program is listening there"));
    }
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
        _ => {}
    }
    let socket = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.set_nonblocking(true)?;
    Ok((socket, WatchedFile::new(path, &fs::metadata(path)?)))
}

/// Connects without waiting for a listener that is behind.
pub fn knock(address: &UnixAddr) -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(socket.as_raw_fd(), address).map(|()| socket)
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
