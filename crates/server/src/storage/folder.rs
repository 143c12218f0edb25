//! The data folder of a SQLite store.

use std::{
    io::{self, ErrorKind},
    os::unix::net::UnixListener,
    path::{Path, PathBuf},
    sync::Arc,
};

use atmiq_client::transport::WatchedFile;
use atmiq_store::{
    StoreError,
    disk::{Disk, File, Lock, Mode, RealDisk},
};

use super::network_fs;
use crate::lock;

const STORE_FILE: &str = "atmiq.db";
const SEAL_FILE: &str = "sealed";
const LOCK_FILE: &str = "lock";

/// No other process can claim it until this is dropped.
pub struct Folder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// On the folder itself, and on its lock file.
    locks: [(Box<dyn File>, WatchedFile); 2],
    _claim: Option<UnixListener>,
}

impl Folder {
    /// Makes it if need be.
    pub fn claim(path: &Path) -> io::Result<Self> {
        Self::claim_on(Arc::new(RealDisk), path)
    }

    pub fn claim_on(disk: Arc<dyn Disk>, path: &Path) -> io::Result<Self> {
        let whole = std::path::absolute(path)?;
        for path in [&whole, &Self::database_in(&whole)] {
            network_fs::check_is_local(path)?;
        }
        let claim = lock::claim_path(&whole)?;
        disk.make_folder(&whole)?;
        let lock = |path: &Path, mode| {
            let file = disk.open(path, mode)?;
            lock::claim_file(&*file, lock::TIMEOUT)?;
            (file.identity()).map(|identity| (file, WatchedFile::of(path, identity)))
        };
        let file = lock(&whole.join(LOCK_FILE), Mode::Create(None))?;
        Ok(Self {
            path: path.into(),
            // A lock on the folder itself holds when the lock file has been removed.
            locks: [lock(&whole, Mode::Read)?, file],
            _claim: claim,
            disk,
        })
    }

    /// Keeps daemons out until the files are dropped, and changes nothing.
    pub fn hold_to_read(path: &Path) -> io::Result<Vec<Box<dyn File>>> {
        let mut locks = Vec::new();
        for path in [path, &path.join(LOCK_FILE)] {
            locks.extend(if_present(RealDisk.open(path, Mode::Read))?);
        }
        for lock in &locks {
            if !lock.try_lock(Lock::Shared)? {
                return Err(io::Error::other("a daemon is using it; stop that first"));
            }
        }
        Ok(locks)
    }

    /// Of the folder and its lock file.
    pub(super) fn places(&self) -> impl Iterator<Item = &WatchedFile> {
        self.locks.iter().map(|(_, place)| place)
    }

    pub fn database_in(folder: &Path) -> PathBuf {
        folder.join(STORE_FILE)
    }

    pub fn database(&self) -> PathBuf {
        Self::database_in(&self.path)
    }

    /// Of one that was never served. The seal outlasts the data.
    pub fn remove_store(self) -> io::Result<()> {
        let store = ["-redo", "-bodies", "-wal", "-shm", "-new", "-made", ""]
            .map(|end| STORE_FILE.to_owned() + end);
        for name in store
            .iter()
            .map(String::as_str)
            .chain([SEAL_FILE, LOCK_FILE])
        {
            if_present(self.disk.remove(&self.path.join(name)))?;
        }
        Ok(())
    }

    pub fn check_seal(&self) -> Result<(), StoreError> {
        let seal = self.path.join(SEAL_FILE);
        match if_present(self.disk.open(&seal, Mode::Read))? {
            Some(file) => Err(StoreError::Sealed {
                reason: file.read_text()?,
                remedy: format!("remove {}", seal.display()),
            }),
            None => Ok(()),
        }
    }

    /// While it has a seal, which says why, no daemon serves it.
    pub fn set_seal(&self, seal: Option<&str>) -> io::Result<()> {
        let path = self.path.join(SEAL_FILE);
        match seal {
            Some(reason) => {
                // Whoever can lock the folder can read why it is sealed.
                let lock = self.path.join(LOCK_FILE);
                let file = self.disk.open(&path, Mode::Create(Some(&lock)))?;
                file.write_text(reason)?;
                file.sync()?;
            }
            None => self.disk.remove(&path)?,
        }
        self.disk.sync_folder_of(&path)
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
