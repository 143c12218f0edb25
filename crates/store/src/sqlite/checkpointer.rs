//! Copies the log into the database on a thread of its own, so that commits seldom wait for that.

use std::{
    io,
    sync::{Arc, Mutex},
};

use super::{
    connection::{Connection, Role},
    files::Files,
};
use crate::{Result, disk::Worker};

/// Says whether all of the log is now in the database. Another reader can prevent that.
pub(super) fn checkpoint(db: &Connection) -> rusqlite::Result<bool> {
    db.prepare_cached("PRAGMA wal_checkpoint(PASSIVE)")?
        .query_row([], |row| {
            let (is_busy, frames, copied): (bool, i64, i64) = row.try_into()?;
            Ok(!is_busy && frames == copied)
        })
}

/// Without `syncs` the pages stay in the page cache until the log is about to start over, when
/// SQLite syncs them. That holds up one commit, where syncing each part would hold up many.
fn copy(db: &Connection, syncs: bool) -> Result<()> {
    db.set_trickling(syncs);
    checkpoint(db)?;
    if syncs {
        db.files().database().sync()?;
    }
    Ok(())
}

pub(super) struct Checkpointer {
    /// First, so that its job has ended and the connection closes with this.
    worker: Box<dyn Worker>,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    db: Connection,
    /// After a failed sync, what was copied may be lost, so the log must never start over.
    failure: Option<String>,
}

impl Checkpointer {
    /// Gives `None` if there can be no other thread.
    pub fn new(files: &Arc<Files>) -> Result<Option<Self>> {
        let db = Connection::open(files, Role::Checkpointer)?;
        db.pragma_update(None, "synchronous", "FULL")?;
        let shared = Arc::new(Mutex::new(Shared { db, failure: None }));
        let worker = files.disk.worker("checkpoint").ok();
        Ok(worker.map(|worker| Self { worker, shared }))
    }

    /// Starts to copy what is committed. Says false if it is still at work.
    pub fn start(&self, syncs: bool) -> Result<bool> {
        if self.is_at_work()? {
            return Ok(false);
        }
        let shared = Arc::clone(&self.shared);
        self.worker.start(Box::new(move || {
            if let Ok(mut shared) = shared.lock() {
                shared.failure = copy(&shared.db, syncs).err().map(|e| e.to_string());
            }
        }));
        Ok(true)
    }

    pub fn is_at_work(&self) -> Result<bool> {
        match self.worker.is_busy() {
            true => Ok(true),
            false => self.check_health().map(|()| false),
        }
    }

    pub fn wait(&self) -> Result<()> {
        self.worker.wait();
        self.check_health()
    }

    fn check_health(&self) -> Result<()> {
        let shared = self.shared.lock();
        let failure = (shared.as_ref()).map_or(Some("it panicked"), |s| s.failure.as_deref());
        match failure {
            None => Ok(()),
            Some(cause) => Err(io::Error::other(format!("a checkpoint failed: {cause}")).into()),
        }
    }
}
