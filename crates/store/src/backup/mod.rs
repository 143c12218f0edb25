//! Backups. A thread of the daemon reads the rows of one snapshot, and the client puts them in a
//! SQLite file. So both kinds of store give the same file, and the daemon needs no room for it.

mod export;
mod reader;
mod restore;
mod stream;
mod writer;

pub(super) use self::export::Sink;
pub use self::{
    export::{Export, Wake},
    reader::{BackupFile, Contents},
    restore::restore,
    writer::BackupWriter,
};
use crate::Result;

/// The one table that a store lacks. With it a missing row shows, which no row's checksum can.
const MANIFEST: &str = "CREATE TABLE backup (
    taken_at INTEGER NOT NULL,
    left_out INTEGER NOT NULL,
    digest   INTEGER NOT NULL
) STRICT";

/// `sum` is over the fingerprints of all other rows.
fn digest(sum: i64, taken_at: i64, left_out: i64) -> i64 {
    sum.wrapping_add(taken_at).wrapping_add(left_out)
}
