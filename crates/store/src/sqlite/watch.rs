//! Noticing that other programs have removed, swapped or overwritten the files of an open store.

use std::{
    io,
    path::PathBuf,
    rc::Rc,
    time::{Duration, Instant},
};

use super::{SqliteStore, guard, reserve::reflink::Unsharer};
use crate::{Result, StoreError, rows::random};

/// A look takes a few system calls, which a run of fast commits should not pay for each time.
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

/// Where the database's header has its schema cookie.
const STAMP_AT: u64 = 40;

/// Whoever holds the store's folder.
pub trait FolderOwner {
    /// Fails unless each path still leads to the file that is in use.
    fn check(&self) -> Result<()>;

    /// Keeps daemons from serving the folder.
    fn seal(&self, reason: &str) -> io::Result<()>;
}

/// A number in the database's header that is new with each opening. A copy over the file leaves
/// its identity as it was, but not this.
#[derive(Clone, Copy)]
enum Stamp {
    Unwritten,
    InLog(i32),
    InDatabase(i32),
}

pub(super) struct Watch {
    owner: Rc<dyn FolderOwner>,
    look_at: Instant,
    stamp: Stamp,
    _unsharer: Option<Unsharer>,
}

impl SqliteStore {
    /// The database and its log.
    pub fn files(&self) -> [PathBuf; 2] {
        let path = &self.db.files().path;
        [path.clone(), guard::wal_path(path)]
    }

    /// For a store that is served. Once its files are not its own, every commit fails.
    pub fn watched(mut self, owner: Rc<dyn FolderOwner>) -> Self {
        self.watch = Some(Box::new(Watch {
            owner,
            look_at: Instant::now(),
            stamp: Stamp::Unwritten,
            _unsharer: Unsharer::start(self.db.files().disk.clone(), &self.db.files().path),
        }));
        self
    }

    /// Call it after a commit with changes: a store that is refused must stay as it was.
    pub(super) fn stamp(&mut self) -> Result<()> {
        if let Some(watch) = &mut self.watch
            && let Stamp::Unwritten = watch.stamp
        {
            // Positive, and with room for SQLite to count on.
            let stamp = (u32::from_ne_bytes(random()?) >> 2) as i32 + 1;
            self.reserve.checkpoint_if_needed()?;
            self.db.pragma_update(None, "schema_version", stamp)?;
            watch.stamp = match self.reserve.checkpoint()? {
                true => Stamp::InDatabase(stamp),
                false => Stamp::InLog(stamp),
            };
        }
        Ok(())
    }

    /// Call it before a batch writes.
    pub(super) fn look_at_files(&mut self) -> Result<()> {
        let now = Instant::now();
        let Some(watch) = self.watch.as_mut().filter(|watch| watch.look_at <= now) else {
            return Ok(());
        };
        watch.look_at = now + LOOK_INTERVAL;
        let (owner, database) = (Rc::clone(&watch.owner), self.db.files().database());
        let found = database.read_array(STAMP_AT)?.map(i32::from_be_bytes);
        let spoiled = match watch.stamp {
            Stamp::InLog(stamp) if found == Some(stamp) => {
                watch.stamp = Stamp::InDatabase(stamp);
                None
            }
            Stamp::InDatabase(stamp) if found != Some(stamp) => Some("database"),
            _ => (!self.db.has_whole_log()?).then_some("write-ahead log"),
        };
        match (owner.check(), spoiled) {
            (Ok(()), None) => Ok(()),
            (Ok(()), Some(file)) => {
                let reason = format!(
                    "another program overwrote its {file} while a daemon was using it, so commits \
                     may be lost; restore a backup, or see what `atmiq check` finds"
                );
                owner.seal(&reason)?;
                Err(StoreError::Gone(reason))
            }
            (gone, None) => gone.inspect_err(|_| {
                if let Err(cause) = self.gather() {
                    tracing::error!("cannot copy the log into the database: {cause}");
                }
            }),
            (gone, Some(_)) => gone,
        }
    }

    /// Puts all that was acknowledged in the database, wherever that now is. A log that stayed
    /// full would be replayed on a database that has taken its place.
    fn gather(&self) -> Result<()> {
        self.end()?;
        self.end_backup();
        match matches!(self.db.files().disk.len(&self.db.files().path), Ok(Some(_))) {
            true => self.reserve.close(0),
            // A salvage can still use it.
            false => self.reserve.checkpoint().map(drop),
        }
    }
}
