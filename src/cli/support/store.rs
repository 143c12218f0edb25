//! Opening a store that no daemon is using.

use std::{fs, sync::Arc};

use atmiq_engine::config::StoreUrl;
use atmiq_server::{Folder, StoreLocation};
use atmiq_store::{Candidate, Lease, PostgresStore, Purpose, SqliteStore, Store, StoreError};

use crate::cli::prelude::*;

/// An open store that nobody else can use. The store closes first.
pub enum OpenStore {
    Sqlite(SqliteStore, Folder),
    Postgres {
        store: Box<PostgresStore>,
        _lease: Box<Lease>,
    },
}

impl OpenStore {
    pub fn open(home: &StoreLocation, purpose: Purpose) -> Result<Self, StoreError> {
        let path = match home {
            StoreLocation::Folder(path) => path,
            StoreLocation::Postgres(url) => {
                let mut candidate =
                    Candidate::new(StoreUrl::clone(url), purpose, Arc::new(|| false))?;
                let lease = Box::new(candidate.await_turn()?);
                return Ok(Self::Postgres {
                    store: Box::new(lease.open()?),
                    _lease: lease,
                });
            }
        };
        let refuse = |cause| Err(io::Error::other(cause).into());
        let folder = match purpose {
            Purpose::CopyTo(_) if !is_vacant(path)? => return refuse("its folder is not empty"),
            Purpose::CopyTo(seal) => {
                let folder = Folder::claim(path)?;
                folder.set_seal(Some(seal)).map(|()| folder)?
            }
            _ if !Folder::database_in(path).exists() => return refuse("there is no such store"),
            _ => {
                let folder = Folder::claim(path)?;
                folder.check_seal().map(|()| folder)?
            }
        };
        let store = SqliteStore::open(&folder.database())?;
        Ok(Self::Sqlite(store, folder))
    }

    pub fn store(&mut self) -> &mut dyn Store {
        match self {
            Self::Sqlite(store, _) => store,
            Self::Postgres { store, .. } => &mut **store,
        }
    }

    pub fn set_seal(&mut self, seal: Option<&str>) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(_, folder) => Ok(folder.set_seal(seal)?),
            Self::Postgres { store, .. } => store.set_seal(seal),
        }
    }
}

/// A disk of its own has `lost+found`.
pub fn is_vacant(folder: &Path) -> io::Result<bool> {
    match fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(true),
        entries => Ok(entries?.all(|entry| entry.is_ok_and(|e| e.file_name() == "lost+found"))),
    }
}

/// Not parsed by clap, whose errors would quote the password.
pub fn postgres_home(url: &str) -> Result<StoreLocation> {
    match StoreUrl::from_argument(url) {
        Ok(url) => Ok(StoreLocation::Postgres(Box::new(url))),
        Err(cause) => Err(Failure::usage(format!("the store's URL is wrong: {cause}"))),
    }
}
