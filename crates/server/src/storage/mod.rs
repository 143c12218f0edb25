//! Where a daemon's store is, and holding it against other daemons.

mod folder;
mod held_files;
mod network_fs;

use std::{fmt, os::fd::AsFd, path::PathBuf, rc::Rc, sync::Arc};

use atmiq_engine::config::StoreUrl;
use atmiq_store::{Candidate, Lease, Purpose, SqliteStore, StoreError};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::Signal,
        signalfd::{SfdFlags, SignalFd},
    },
};

pub use self::folder::Folder;
use self::held_files::HeldFiles;
use crate::{ServeError, commit_loop::OpenStore, systemd};

#[derive(Clone)]
pub enum StoreLocation {
    Folder(PathBuf),
    Postgres(Box<StoreUrl>),
}

impl StoreLocation {
    pub(super) fn failure(&self, cause: StoreError) -> ServeError {
        ServeError::Store(self.to_string(), cause)
    }
}

impl fmt::Display for StoreLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => Folder::database_in(path).display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}

/// The right to serve. It passes on when this and the stores that it opened are dropped.
#[derive(Clone)]
pub enum Ownership {
    Folder(Rc<HeldFiles>),
    Postgres(Rc<Lease>),
}

impl Ownership {
    /// Of a store that has been opened.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::Folder(files) => files.places().map(|place| place.path().into()).collect(),
            Self::Postgres(_) => Vec::new(),
        }
    }

    pub(super) fn opener(&self) -> OpenStore {
        let this = self.clone();
        Box::new(move || match &this {
            Self::Folder(files) => Ok(Box::new(files.open()?)),
            Self::Postgres(lease) => Ok(Box::new(lease.open()?)),
        })
    }
}

pub(super) enum Claimant {
    Folder(PathBuf),
    /// The same from one turn to the next, so that it knows a store that is still its own.
    Postgres(Candidate),
}

impl Claimant {
    pub fn new(location: &StoreLocation) -> Result<Self, ServeError> {
        match location {
            StoreLocation::Folder(path) => {
                SqliteStore::skip_memory_statistics();
                Ok(Self::Folder(path.clone()))
            }
            StoreLocation::Postgres(url) => {
                let candidate =
                    Candidate::new(StoreUrl::clone(url), Purpose::Serve, watch_stops()?);
                let candidate = candidate.map_err(|cause| location.failure(cause))?;
                Ok(Self::Postgres(candidate.reporting(systemd::waiting)))
            }
        }
    }

    /// Gives `None` if the daemon was told to stop first.
    pub fn acquire(&mut self, location: &StoreLocation) -> Result<Option<Ownership>, ServeError> {
        let ownership = match self {
            Self::Folder(path) => {
                let folder = Folder::claim(path).map_err(|e| ServeError::Data(path.clone(), e))?;
                folder
                    .check_seal()
                    .map(|()| Ownership::Folder(HeldFiles::new(folder)))
            }
            Self::Postgres(candidate) => {
                candidate.await_turn().map(Rc::new).map(Ownership::Postgres)
            }
        };
        match ownership.inspect(|_| systemd::opening()) {
            Err(StoreError::Stopped) => Ok(None),
            result => result.map(Some).map_err(|cause| location.failure(cause)),
        }
    }
}

/// Says whether SIGTERM or SIGINT is pending, and leaves it for the event loop.
fn watch_stops() -> nix::Result<Arc<dyn Fn() -> bool + Send + Sync>> {
    let stops = Signal::SIGTERM | Signal::SIGINT;
    let pending = SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC)?;
    Ok(Arc::new(move || {
        let mut watched = [PollFd::new(pending.as_fd(), PollFlags::POLLIN)];
        poll(&mut watched, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
    }))
}
