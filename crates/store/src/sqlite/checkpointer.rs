//! Copies the log into the database on a thread of its own, so that commits seldom wait for that.

use std::{
    cell::Cell,
    sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel},
    thread::JoinHandle,
};

use rusqlite::{Connection, OpenFlags, Result, config::DbConfig, ffi};

use super::{
    file::StoreFile,
    vfs::{check, layer_over},
};

/// Says whether all of the log is now in the database. Another reader can prevent that.
pub(super) fn checkpoint(db: &Connection) -> Result<bool> {
    db.prepare_cached("PRAGMA wal_checkpoint(PASSIVE)")?
        .query_row([], |row| {
            let (is_busy, frames, copied): (bool, i64, i64) = row.try_into()?;
            Ok(!is_busy && frames == copied)
        })
}

/// Without `syncs` the pages stay in the page cache until the log is about to start over, when
/// SQLite syncs them. That holds up one commit, where syncing each part would hold up many.
fn copy(db: &Connection, syncs: bool) -> Result<()> {
    let database = StoreFile::database(db)?;
    database.set_trickling(syncs);
    checkpoint(db)?;
    if syncs { database.sync() } else { Ok(()) }
}

pub(super) struct Checkpointer {
    orders: Option<SyncSender<bool>>,
    results: Receiver<Result<()>>,
    is_busy: Cell<bool>,
    /// After a failed sync, what was copied may be lost, so the log must never start over.
    has_failed: Cell<bool>,
    thread: Option<JoinHandle<()>>,
}

impl Checkpointer {
    /// Gives `None` if there can be no other thread.
    pub fn beside(writer: &Connection) -> Result<Option<Self>> {
        let Some(path) = writer.path() else {
            return Ok(None);
        };
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags_and_vfs(path, flags, &*layer_over("unix")?)?;
        StoreFile::database(&db)?.share_log_of(StoreFile::database(writer)?);
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.pragma_update(None, "synchronous", "FULL")?;
        let (orders, awaited) = sync_channel(1);
        let (report, results) = sync_channel(1);
        let thread = std::thread::Builder::new()
            .name("checkpoint".into())
            .spawn(move || {
                for syncs in awaited {
                    let copied = copy(&db, syncs);
                    let _ = report.send(copied);
                }
            });
        Ok(thread.ok().map(|thread| Self {
            orders: Some(orders),
            results,
            is_busy: Cell::new(false),
            has_failed: Cell::new(false),
            thread: Some(thread),
        }))
    }

    /// Starts to copy what is committed. Says false if it is still at work.
    pub fn start(&self, syncs: bool) -> Result<bool> {
        if self.is_at_work()? {
            return Ok(false);
        }
        self.is_busy.set(
            self.orders
                .as_ref()
                .is_some_and(|orders| orders.send(syncs).is_ok()),
        );
        Ok(true)
    }

    pub fn is_at_work(&self) -> Result<bool> {
        self.check_health()?;
        if self.is_busy.get() {
            match self.results.try_recv() {
                Err(TryRecvError::Empty) => return Ok(true),
                result => self.conclude(result.ok())?,
            }
        }
        Ok(false)
    }

    pub fn wait(&self) -> Result<()> {
        if self.is_busy.get() {
            self.conclude(self.results.recv().ok())?;
        }
        self.check_health()
    }

    pub fn check_health(&self) -> Result<()> {
        check(match self.has_failed.get() {
            true => ffi::SQLITE_IOERR,
            false => ffi::SQLITE_OK,
        })
    }

    fn conclude(&self, result: Option<Result<()>>) -> Result<()> {
        self.is_busy.set(false);
        result
            .unwrap_or_else(|| check(ffi::SQLITE_INTERNAL))
            .inspect_err(|_| self.has_failed.set(true))
    }
}

/// Its connection must be gone before the store is opened again.
impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.orders = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
