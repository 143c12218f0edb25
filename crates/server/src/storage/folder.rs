//! The data folder of a SQLite store.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::{fs::DirBuilderExt, net::UnixListener},
    path::{Path, PathBuf},
};

use atmiq_client::transport::WatchedFile;
use atmiq_store::StoreError;

use super::network_fs;
use crate::lock;

const STORE_FILE: &str = "atmiq.db";
const SEAL_FILE: &str = "sealed";
const LOCK_FILE: &str = "lock";

/// No other process can claim it until this is dropped.
pub struct Folder {
    path: PathBuf,
    /// On the folder itself, and on its lock file.
    locks: [(File, WatchedFile); 2],
    _claim: Option<UnixListener>,
}

impl Folder {
    /// Makes it if need be.
    pub fn claim(path: &Path) -> io::Result<Self> {
        let whole = std::path::absolute(path)?;
        for path in [&whole, &Self::database_in(&whole)] {
            network_fs::check_is_local(path)?;
        }
        let claim = lock::claim_path(&whole)?;
        let missing = whole
            .ancestors()
            .take_while(|folder| !folder.exists())
            .count();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&whole)?;
        // A new folder survives a power cut only once its parent is synced.
        for parent in whole.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        let lock_path = whole.join(LOCK_FILE);
        let (file, folder) = (lock::claim(&lock_path)?, lock::claim_folder(&whole)?);
        let placed = |file: File, path: &Path| {
            (file.metadata()).map(|found| (file, WatchedFile::new(path, &found)))
        };
        Ok(Self {
            path: path.into(),
            locks: [placed(folder, &whole)?, placed(file, &lock_path)?],
            _claim: claim,
        })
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
        let store =
            ["-wal", "-shm", "-journal", "-made", ""].map(|end| STORE_FILE.to_owned() + end);
        for name in store
            .iter()
            .map(String::as_str)
            .chain([SEAL_FILE, LOCK_FILE])
        {
            match fs::remove_file(self.path.join(name)) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn check_seal(&self) -> Result<(), StoreError> {
        let seal = self.path.join(SEAL_FILE);
        match fs::read(&seal) {
            Ok(reason) => Err(StoreError::Sealed {
                reason: String::from_utf8_lossy(&reason).trim().to_owned(),
                remedy: format!("remove {}", seal.display()),
            }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// While it has a seal, which says why, no daemon serves it.
    pub fn set_seal(&self, seal: Option<&str>) -> io::Result<()> {
        let path = self.path.join(SEAL_FILE);
        match seal {
            Some(reason) => {
                let mut file = File::create(path)?;
                writeln!(file, "{reason}")?;
                file.sync_all()?;
            }
            None => fs::remove_file(path)?,
        }
        File::open(&self.path)?.sync_all()
    }
}
