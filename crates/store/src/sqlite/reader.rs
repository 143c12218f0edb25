//! A connection that reads the database while the applier writes it.

use std::sync::Arc;

use atmiq_engine::{Body, BodySource, PassedOver};
use atmiq_proto::model::{self, ErrorKind, Serial};

use super::{
    connection::{Connection, Role},
    files::Files,
    large::Shelf,
    open::BUSY_TIMEOUT,
    read,
};
use crate::{BodyReader, Result, StoreError};

pub(super) struct Reader {
    pub db: Connection,
    pub passed_over: Vec<PassedOver>,
}

impl Reader {
    pub fn open(files: &Arc<Files>, cached_pages: u32) -> Result<Self> {
        let db = Connection::open(files, Role::Reader)?;
        db.busy_timeout(BUSY_TIMEOUT)?;
        db.set_prepared_statement_cache_capacity(32);
        db.pragma_update(None, "cache_size", cached_pages)?;
        let passed_over = Vec::new();
        Ok(Self { db, passed_over })
    }

    /// A turn's reads share one transaction, to take SQLite's locks only once.
    pub fn reading<T>(
        &self,
        read: impl FnOnce(&rusqlite::Connection) -> Result<T>,
    ) -> model::Result<T> {
        let begun = match self.db.is_autocommit() {
            true => self.run("BEGIN"),
            false => Ok(()),
        };
        (begun.and_then(|()| read(&self.db))).map_err(StoreError::for_client)
    }

    /// Lets the log start over, and the next read see what has been applied.
    pub fn end(&self) -> Result<()> {
        match self.db.is_autocommit() {
            true => Ok(()),
            // A transaction that has met damage cannot commit.
            false => self.run("ROLLBACK"),
        }
    }

    fn run(&self, sql: &str) -> Result<()> {
        Ok(self.db.prepare_cached(sql)?.execute([]).map(drop)?)
    }
}

impl BodySource for Reader {
    fn body(&mut self, message: Serial) -> model::Result<Body> {
        self.reading(|db| read::body(db, message))
    }

    fn body_at_hand(&mut self, message: Serial) -> Option<model::Result<Body>> {
        self.db.set_hurried(true);
        let read = self.body(message);
        self.db.set_hurried(false);
        let has_failed = (read.as_ref()).is_err_and(|cause| cause.kind() == ErrorKind::Storage);
        (!has_failed).then_some(read)
    }
}

/// It must be dropped before the store is opened again, since closing the database drops all locks.
pub(super) fn body_reader(files: &Arc<Files>, shelf: &Arc<Shelf>) -> BodyReader {
    let (files, shelf) = (Arc::clone(files), Arc::clone(shelf));
    let mut reader = None;
    Box::new(move |serials| {
        let mut read = |serial| match shelf.body(serial) {
            Some(body) => body.ok(),
            None if reader.is_none() => reader
                .insert(Reader::open(&files, 64).ok()?)
                .body(serial)
                .ok(),
            None => reader.as_mut()?.body(serial).ok(),
        };
        let found = serials.iter().filter_map(|&it| Some((it, read(it)?)));
        let found = found.collect();
        reader.take_if(|reader| reader.end().is_err());
        found
    })
}
