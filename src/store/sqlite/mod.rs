//! The default store: one SQLite database in WAL mode, synced at each commit.

mod log;
mod open;
mod read;
mod write;

use std::path::Path;

use rusqlite::Connection;

use super::{Store, StoreError};
use crate::{
    engine::{Body, BodySource, Change, Meta, Record},
    model::{self, ErrorKind, Serial},
};

pub(crate) struct SqliteStore {
    db: Connection,
}

impl SqliteStore {
    /// Opens or makes the database. All that it shows afterwards is on disk.
    /// `vfs` names a SQLite file system to use in place of the real one.
    pub fn open(path: &Path, vfs: Option<&str>) -> Result<Self, StoreError> {
        Ok(Self {
            db: open::open(path, vfs)?,
        })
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
        for change in changes {
            self.begin()?;
            write::apply(&self.db, change)?;
        }
        if !self.db.is_autocommit() {
            self.db.prepare_cached("COMMIT")?.execute([])?;
        }
        Ok(())
    }
}

impl BodySource for SqliteStore {
    fn body(&mut self, message: Serial) -> model::Result<Body> {
        self.reading(|db| read::body(db, message))
    }
}
