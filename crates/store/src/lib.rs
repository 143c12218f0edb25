//! Where the engine's changes are made durable: in SQLite, over a [`disk`], or in PostgreSQL.
//!
//! It owns the stored format, backups, copies and repair. It may use the engine's records and
//! configuration, and `atmiq_proto`.

mod backup;
mod copy;
pub mod disk;
mod error;
mod postgres;
mod repair;
mod rows;
mod sqlite;

use std::{rc::Rc, sync::Arc, time::Duration};

use atmiq_engine::{BodySource, Change, Mark, Meta, Record, Room};
use atmiq_proto::model::{self, Serial, Timestamp};

pub use self::{
    backup::{BackupFile, BackupWriter, Contents, Export, Wake, restore},
    copy::{Progress, copy},
    error::StoreError,
    postgres::{Candidate, LARGEST_POSTGRES_MESSAGE, Lease, PostgresStore, Purpose, Wait},
    repair::{Report, check, salvage},
    sqlite::{FolderOwner, Options, Sizes, SqliteStore},
};

type Result<T, E = StoreError> = std::result::Result<T, E>;

/// When [`Store::tidy`] wants to be called again.
pub enum Tidying {
    /// After the next change.
    Done,
    /// In a while, to see whether the space has stayed idle.
    Later,
    Underway,
}

pub trait Store: BodySource {
    fn meta(&mut self) -> Result<Meta>;

    /// Gives every record but the bodies, in the order of [`Record`]'s variants.
    fn load(&mut self, visit: &mut dyn FnMut(Record) -> model::Result<()>) -> Result<()>;

    /// Applies all of `changes` or none, and returns once they are on disk. After a failure
    /// it is unknown which, and the store must be dropped and opened again.
    fn commit(&mut self, changes: &[Change]) -> Result<()>;

    /// Proves that no other daemon has taken over, as a commit with changes does. A failure
    /// counts as a commit's.
    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    /// For a store that another daemon may take: how often it needs a commit, even of nothing,
    /// to say so.
    fn watch_interval(&self) -> Option<Duration> {
        None
    }

    /// Makes the next reads come from what is stored.
    fn forget_cached(&mut self) {}

    /// `None` if the disk is not this store's to manage.
    fn room(&self) -> Option<Rc<dyn Room>> {
        None
    }

    /// Gives back some idle disk space, but for `promised` bytes. It is called between batches,
    /// and a failure counts as a commit's.
    fn tidy(&mut self, _promised: u64) -> Result<Tidying> {
        Ok(Tidying::Done)
    }

    /// Starts to read, on another thread, all that is committed.
    fn back_up(&mut self, _wake: Wake) -> Result<Arc<Export>> {
        Err(StoreError::Unfit("its store makes none".to_owned()))
    }

    /// Tidies up at a clean stop. Nothing is lost if it fails or is never called.
    fn close(&mut self, _promised: u64) -> Result<()> {
        Ok(())
    }
}

/// A binary search over serials, which spares every publish an index on time. `last_by` gives the
/// last entry at or before a serial.
fn position_at(
    time: Timestamp,
    mut last_by: impl FnMut(i64) -> model::Result<Option<Mark>>,
) -> model::Result<Serial> {
    let (mut low, mut high, mut found) = (0, i64::MAX - 1, Serial(0));
    let mut probe = high;
    while low <= high {
        match last_by(probe)? {
            Some(mark) if mark.at > time => high = mark.serial.0 - 1,
            mark => (low, found) = (probe + 1, mark.map_or(found, |mark| mark.serial)),
        }
        probe = low + (high - low) / 2;
    }
    Ok(found)
}
