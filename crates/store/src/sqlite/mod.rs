//! The default store: one SQLite database in WAL mode, synced at each commit.

mod checkpointer;
mod connection;
mod files;
pub(crate) mod guard;
mod heap;
mod open;
mod read;
mod reserve;
mod snapshot;
mod topics;
mod vfs;
mod wal;
mod watch;
mod write;

use std::{path::Path, rc::Rc, sync::Arc};

use atmiq_engine::{Body, BodySource, Change, Meta, PassedOver, Record, Room};
use atmiq_proto::model::{self, ErrorKind, Serial};

pub(crate) use self::{
    connection::Connection,
    open::{APPLICATION_ID, BACKUP_ID, PAGE_SIZE, SCHEMA, check_format, open_read_only},
    read::{by_serial, verify_schema, verify_structure},
    wal::{Wal, word},
};
pub use self::{open::Options, reserve::Sizes, watch::FolderOwner};
use self::{
    reserve::{Reserve, reflink},
    watch::Watch,
};
use crate::{Export, Result, Store, StoreError, Tidying, Wake, rows::FORMAT_VERSION};

pub struct SqliteStore {
    db: Rc<Connection>,
    reserve: Rc<Reserve>,
    passed_over: Vec<PassedOver>,
    /// Set once moving pages has met damage.
    is_past_tidying: bool,
    /// It rises with the first change, so a store that is only read or is refused keeps its own.
    format: i64,
    /// Last, since its files must close after the connections.
    watch: Option<Box<Watch>>,
}

fn fatal(error: impl Into<StoreError>) -> StoreError {
    error.into().classify().with_advice()
}

impl SqliteStore {
    /// Opens or makes the database. All that it shows afterwards is on disk.
    pub fn open(path: &Path) -> Result<Self> {
        heap::keep_warm();
        Self::open_with(path, &Options::default())
    }

    pub fn open_with(path: &Path, options: &Options) -> Result<Self> {
        reflink::use_spare_if_needed(&*options.disk, path);
        let db = Rc::new(open::open(path, options).map_err(fatal)?);
        let reserve = Rc::new(Reserve::new(Rc::clone(&db), options.sizes).map_err(fatal)?);
        Ok(Self {
            format: open::format_of(&db).map_err(fatal)?,
            db,
            reserve,
            passed_over: Vec::new(),
            is_past_tidying: false,
            watch: None,
        })
    }

    pub fn database(&self) -> &rusqlite::Connection {
        &self.db
    }

    fn reading<T>(
        &self,
        read: impl FnOnce(&rusqlite::Connection) -> Result<T>,
    ) -> model::Result<T> {
        let begun = self.begin().map_err(StoreError::from);
        (begun.and_then(|()| read(&self.db))).map_err(StoreError::for_client)
    }

    /// A batch's reads and writes share one transaction, to take SQLite's locks only once.
    fn begin(&self) -> rusqlite::Result<()> {
        if self.db.is_autocommit() {
            self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        }
        Ok(())
    }

    fn end_backup(&self) {
        let reason = "the daemon closed its store during the backup; see its log";
        self.reserve.end_backup(ErrorKind::Storage, reason);
    }

    fn end(&self) -> rusqlite::Result<()> {
        if !self.db.is_autocommit() {
            self.db.prepare_cached("COMMIT")?.execute([])?;
        }
        Ok(())
    }
}

impl Store for SqliteStore {
    fn meta(&mut self) -> Result<Meta> {
        read::meta(&self.db).map_err(fatal)
    }

    fn load(&mut self, visit: &mut dyn FnMut(Record) -> model::Result<()>) -> Result<()> {
        read::records(&self.db, visit).map_err(fatal)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<()> {
        self.look_at_files()?;
        if changes.is_empty() {
            return Ok(self.end()?);
        }
        let cost = changes.iter().map(Change::disk_cost).sum::<u64>();
        if !self.reserve.puts_off_checkpoint(cost)? && self.reserve.needs_checkpoint(cost)? {
            // So far the batch has only read.
            self.end()?;
            self.reserve.checkpoint()?;
        }
        self.begin()?;
        write::apply(&self.db, changes).map_err(fatal)?;
        let found = std::mem::replace(&mut self.format, FORMAT_VERSION);
        if found != FORMAT_VERSION {
            open::set_format(&self.db, FORMAT_VERSION)?;
        }
        self.end()?;
        if found != FORMAT_VERSION {
            tracing::info!("migrated the store from format {found} to {FORMAT_VERSION}");
        }
        self.stamp()
    }

    fn room(&self) -> Option<Rc<dyn Room>> {
        Some(self.reserve.clone())
    }

    fn tidy(&mut self, promised: u64) -> Result<Tidying> {
        self.end()?;
        if self.is_past_tidying {
            return Ok(Tidying::Done);
        }
        self.reserve.tidy(promised).or_else(|error| {
            let cause = error.into_damage()?;
            tracing::error!(
                "the store is damaged, so idle disk space is kept; run `atmiq check`: {cause}"
            );
            self.is_past_tidying = true;
            Ok(Tidying::Done)
        })
    }

    fn back_up(&mut self, wake: Wake) -> Result<Arc<Export>> {
        let files = Arc::clone(self.db.files());
        let read = move |sink: &mut _| snapshot::read(&files, sink).map_err(StoreError::classify);
        Export::start(wake, read).inspect(|export| self.reserve.note_backup(export))
    }

    fn close(&mut self, promised: u64) -> Result<()> {
        self.end()?;
        self.end_backup();
        self.reserve.close(promised)
    }
}

/// A backup's snapshot would keep the store from being opened again.
impl Drop for SqliteStore {
    fn drop(&mut self) {
        self.end_backup();
    }
}

impl BodySource for SqliteStore {
    fn body(&mut self, message: Serial) -> model::Result<Body> {
        self.reading(|db| read::body(db, message))
    }
}
