//! Where the engine's changes are made durable: in SQLite, over a [`disk`], or in PostgreSQL.
//!
//! It owns the stored format, backups, copies and repair. It may use the engine's records and
//! configuration, and `atmiq_proto`.

mod backup;
mod beside;
mod copy;
pub mod disk;
mod error;
mod overlay;
mod postgres;
#[cfg(test)]
mod random_changes;
mod repair;
mod rows;
mod sqlite;
mod store;

use atmiq_engine::Mark;
use atmiq_proto::model::{self, Serial, Timestamp};

pub use self::{
    backup::{BackupFile, BackupWriter, Contents, Export, Wake, restore},
    beside::Beside,
    copy::{Progress, copy},
    error::StoreError,
    postgres::{Candidate, LARGEST_POSTGRES_MESSAGE, Lease, PostgresStore, Purpose, Wait},
    repair::{Report, check, salvage},
    sqlite::{FolderOwner, Options, Sizes, SqliteStore},
    store::{BodyReader, Store, Tidying, Wakeup},
};

type Result<T, E = StoreError> = std::result::Result<T, E>;

/// A place in the order of expiry, as the numbers that rows have.
fn due_or_first(due: Option<(Timestamp, Serial)>) -> (i64, i64) {
    due.map_or((i64::MIN, 0), |(at, serial)| (at.unix_micros(), serial.0))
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
