//! Noticing that other programs have removed, swapped or overwritten the files of an open store.

use std::{
    io,
    path::PathBuf,
    rc::Rc,
    time::{Duration, Instant},
};

use super::{SqliteStore, State, guard, reserve::reflink::Unsharer};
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

pub(super) struct Watch {
    owner: Rc<dyn FolderOwner>,
    look_at: Instant,
    /// A number for the database's header that is new with each opening. A copy over the file
    /// leaves its identity as it was, but not this.
    pub stamp: i32,
    /// Whether it has come as far as the database's own file.
    is_stamped: bool,
    _unsharer: Option<Unsharer>,
}

impl Watch {
    pub fn note_stamp(&mut self, is_in_database: bool) {
        self.is_stamped = is_in_database;
    }
}

impl SqliteStore {
    /// The database, its large bodies, its log and its journal.
    pub fn files(&self) -> [PathBuf; 4] {
        let [log, journal, database, bodies] = guard::data_paths(&self.0.borrow().files.path);
        [database, bodies, log, journal]
    }

    /// For a store that is served. Once its files are not its own, every commit fails.
    pub fn watched(self, owner: Rc<dyn FolderOwner>) -> Result<Self> {
        let mut state = self.0.borrow_mut();
        state.watch = Some(Watch {
            owner,
            look_at: Instant::now(),
            // Positive, and with room for SQLite to count on.
            stamp: (u32::from_ne_bytes(random()?) >> 2) as i32 + 1,
            is_stamped: false,
            _unsharer: Unsharer::start(state.files.disk.clone(), &state.files.path),
        });
        drop(state);
        Ok(self)
    }
}

impl State {
    /// Call it before a batch writes.
    pub(super) fn look_at_files(&mut self) -> Result<()> {
        let now = Instant::now();
        let Some(watch) = self.watch.as_mut().filter(|watch| watch.look_at <= now) else {
            return Ok(());
        };
        watch.look_at = now + LOOK_INTERVAL;
        let (owner, database) = (Rc::clone(&watch.owner), self.files.database());
        let has_stamp = database.read_array(STAMP_AT)?.map(i32::from_be_bytes) == Some(watch.stamp);
        watch.is_stamped |= has_stamp;
        let spoiled = if watch.is_stamped && !has_stamp {
            Some("database")
        } else if !self.reader.db.has_whole_log()? {
            Some("write-ahead log")
        } else {
            (!self.large.is_whole()?).then_some("file of large bodies")
        };
        match (owner.check(), spoiled) {
            (Ok(()), None) if self.journal.is_whole()? => Ok(()),
            (Ok(()), None) => {
                self.gather()?;
                Err(StoreError::Gone(
                    "another program overwrote its journal, whose commits were saved from memory"
                        .to_owned(),
                ))
            }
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
                    tracing::error!("cannot put the last commits in the database: {cause}");
                }
            }),
            (gone, Some(_)) => gone,
        }
    }

    /// Puts all that was acknowledged in the database, wherever that now is. A log that stayed
    /// full would be replayed on a database that has taken its place.
    fn gather(&mut self) -> Result<()> {
        self.end_run()?;
        match self.files.path.exists() {
            true => self.empty_log(0),
            // A salvage can still use it.
            false => self.applier.writer().checkpoint().map(drop),
        }
    }
}
