//! The default store: one SQLite database in WAL mode, synced at each commit.

mod file;
mod log;
mod open;
mod read;
mod reserve;
mod vfs;
mod write;

use std::{path::Path, rc::Rc};

use rusqlite::Connection;

use self::reserve::Reserve;
use super::{Store, StoreError, Tidying};
use crate::{
    engine::{Body, BodySource, Change, Meta, Record, Room},
    model::{self, ErrorKind, Serial},
};

pub(crate) struct SqliteStore {
    db: Rc<Connection>,
    reserve: Rc<Reserve>,
}

impl SqliteStore {
    /// Opens or makes the database. All that it shows afterwards is on disk.
    /// `vfs` names a SQLite file system to use in place of the real one.
    pub fn open(path: &Path, vfs: Option<&str>) -> Result<Self, StoreError> {
        let (db, sizes) = open::open(path, vfs)?;
        let db = Rc::new(db);
        let reserve = Rc::new(Reserve::new(Rc::clone(&db), sizes)?);
        Ok(Self { db, reserve })
    }

    #[cfg(test)]
    pub fn database(&self) -> &Connection {
        &self.db
    }

    fn reading<T>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> model::Result<T> {
        let result = self
            .begin()
            .map_err(StoreError::from)
            .and_then(|()| read(&self.db));
        result.map_err(|error| match read::classify(error) {
            StoreError::Damaged(cause) => ErrorKind::Damaged.because(cause),
            cause => {
                ErrorKind::Storage.because(format!("the daemon cannot read its store: {cause}"))
            }
        })
    }

    /// A batch's reads and writes share one transaction, to take SQLite's locks only once.
    fn begin(&self) -> rusqlite::Result<()> {
        if self.db.is_autocommit() {
            self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        }
        Ok(())
    }

    fn end(&self) -> rusqlite::Result<()> {
        if !self.db.is_autocommit() {
            self.db.prepare_cached("COMMIT")?.execute([])?;
        }
        Ok(())
    }
}

impl Store for SqliteStore {
    fn meta(&mut self) -> Result<Meta, StoreError> {
        read::meta(&self.db)
    }

    fn load(
        &mut self,
        visit: &mut dyn FnMut(Record) -> model::Result<()>,
    ) -> Result<(), StoreError> {
        read::records(&self.db, visit)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        let cost = changes.iter().map(Change::disk_cost).sum();
        if !changes.is_empty() && self.reserve.needs_checkpoint(cost)? {
            // So far the batch has only read.
            self.end()?;
            self.reserve.checkpoint()?;
        }
        for change in changes {
            self.begin()?;
            write::apply(&self.db, change)?;
        }
        Ok(self.end()?)
    }

    fn room(&self) -> Option<Rc<dyn Room>> {
        Some(self.reserve.clone())
    }

    fn tidy(&mut self, promised: u64) -> Result<Tidying, StoreError> {
        self.end()?;
        Ok(self.reserve.tidy(promised)?)
    }

    fn close(&mut self, promised: u64) -> Result<(), StoreError> {
        self.end()?;
        Ok(self.reserve.close(promised)?)
    }
}

impl BodySource for SqliteStore {
    fn body(&mut self, message: Serial) -> model::Result<Body> {
        self.reading(|db| read::body(db, message))
    }
}
