//! The real commit loop and store, on the simulated disk.

use std::{
    fs::File,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use atmiq_proto::model::StoreId;
use atmiq_server::CommitLoop;
use atmiq_store::{Options, Sizes, SqliteStore, Store, StoreError};
use tempfile::TempDir;

use super::{
    client::Environment,
    disk::Disk,
    flaws::Flaw,
    pick,
    workloads::{FIRST_CONFIG, next_config},
};
use crate::rig;

pub const STORE: StoreId = StoreId([7; 16]);

/// A simulated disk, and empty real files of the database's names for SQLite to lock.
pub struct Machine {
    pub disk: Disk,
    database: PathBuf,
    folder: TempDir,
}

impl Machine {
    pub fn new(disk: Disk) -> Self {
        let folder = TempDir::new().unwrap();
        let database = folder.path().join("atmiq.db");
        File::create(&database).unwrap();
        File::create(folder.path().join("atmiq.db-new")).unwrap();
        Self {
            disk,
            database,
            folder,
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn open_store(&self) -> Result<SqliteStore, StoreError> {
        let options = Options {
            disk: Arc::new(self.disk.clone()),
            sizes: Sizes {
                journal: 256 << 10,
                batch: pick(&[16 << 10, 64 << 10, 64 << 10]),
                large_body: pick(&[32, 1 << 10, 1 << 20]),
                log_reserve: 128 << 10,
                database_reserve: 64 << 10,
                log_cycle: 64 << 10,
                step: 64 << 10,
                roomy_disk: 128 << 10,
                // A small cache makes a small store read from the disk, and spill in mid-transaction.
                cached_pages: pick(&[2, 20, 2000]),
                reader_timeout: Duration::ZERO,
            },
            id: Some(STORE),
        };
        SqliteStore::open_with(&self.database, &options)
    }
}

pub fn start(
    machine: &Rc<Machine>,
    environment: &Rc<Environment>,
    flaw: Option<Flaw>,
) -> Result<CommitLoop, StoreError> {
    atmiq_engine::test_mode::turn_on();
    let (now, machine, environment) = (
        environment.now(),
        Rc::clone(machine),
        Rc::clone(environment),
    );
    let open = move || -> Result<Box<dyn Store>, StoreError> {
        machine.disk.state().is_recovering = true;
        environment.note_recovery();
        let store = machine.open_store()?;
        Ok(match flaw {
            Some(flaw) => flaw.spoil(store),
            None => Box::new(store),
        })
    };
    rig::start(&FIRST_CONFIG, |_| next_config(), open, now)
}
