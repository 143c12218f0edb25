//! Keeping other daemons out. The kernel lets go of each claim if the process dies.

use std::{
    fs::{self, File, OpenOptions},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::{MetadataExt, OpenOptionsExt},
            net::{SocketAddr, UnixListener},
        },
    },
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use atmiq_client::transport::knock;
use atmiq_store::disk::{self, Lock, RealFile};
use nix::{
    sys::socket::{UnixAddr, getsockopt, sockopt::PeerCredentials},
    unistd::Uid,
};

/// A daemon that was just killed may hold its lock a moment longer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(10);

/// Locks `path`, beside a socket, until the file is dropped.
pub(super) fn claim(path: &Path) -> io::Result<File> {
    claim_within(path, TIMEOUT)
}

pub(super) fn claim_within(path: &Path, timeout: Duration) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    let file = RealFile(options.custom_flags(libc::O_NOFOLLOW).open(path)?);
    claim_file(&file, timeout).map(|()| file.0)
}

/// Locks a file or a folder. A file says who has it.
pub(super) fn claim_file(file: &dyn disk::File, timeout: Duration) -> io::Result<()> {
    let attempt = || {
        file.try_lock(Lock::Exclusive)
            .map(|is_ours| is_ours.then_some(()))
    };
    if persist(timeout, || attempt().transpose())
        .transpose()?
        .is_none()
    {
        return Err(taken_by(
            file.read_text().ok().and_then(|pid| pid.parse().ok()),
        ));
    }
    // The pid only improves a message, so a full disk must not stop the start here.
    _ = file.write_text(&std::process::id().to_string());
    Ok(())
}

/// Claims a path whatever becomes of the files there, among the processes that see the same
/// mounts. The claim is a socket with an abstract name, which nobody can remove. It only adds to
/// the locks, so one that cannot be had is done without.
pub(super) fn claim_path(path: &Path) -> io::Result<Option<UnixListener>> {
    let Ok(name) = name_of(path) else {
        return Ok(None);
    };
    let address = SocketAddr::from_abstract_name(&name)?;
    let claim = persist(TIMEOUT, || match UnixListener::bind_addr(&address) {
        Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => None,
        bound => Some(bound.ok()),
    });
    if let Some(claim) = claim {
        return Ok(claim);
    }
    // Any user can take any name, and must not keep a daemon from starting by that.
    let holder = knock(&UnixAddr::new_abstract(name.as_bytes())?);
    match holder.and_then(|holder| getsockopt(&holder, PeerCredentials)) {
        Ok(holder) if [0, Uid::effective().as_raw()].contains(&holder.uid()) => {
            Err(taken_by(Some(holder.pid()).filter(|&pid| pid > 0)))
        }
        _ => Ok(None),
    }
}

fn name_of(path: &Path) -> io::Result<String> {
    let mounts = fs::metadata("/proc/self/ns/mnt")?.ino();
    let mut hasher = DefaultHasher::new();
    resolve(&std::path::absolute(path)?).hash(&mut hasher);
    Ok(format!("atmiq/{mounts}/{:016x}", hasher.finish()))
}

/// Follows the links in as much of a path as exists.
fn resolve(path: &Path) -> PathBuf {
    (path.canonicalize()).unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => resolve(parent).join(name),
        None => path.into(),
    })
}

fn persist<T>(timeout: Duration, attempt: impl Fn() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + timeout;
    loop {
        match attempt() {
            None if Instant::now() < deadline => std::thread::sleep(PAUSE),
            result => return result,
        }
    }
}

fn taken_by(pid: Option<i32>) -> io::Error {
    let pid = pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    io::Error::other(format!("another atmiq daemon{pid} is using it"))
}
