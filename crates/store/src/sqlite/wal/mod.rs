//! SQLite's write-ahead log, as <https://sqlite.org/fileformat2.html#walformat> lays it out.

mod buffered;
mod index;
mod scan;

use std::ops::Range;

pub(crate) use self::scan::Wal;
pub(super) use self::{buffered::Buffered, index::Index};
use super::PAGE_SIZE;

pub(super) const HEADER_LEN: u64 = 32;
const FRAME_HEADER_LEN: usize = 24;
pub(super) const FRAME_LEN: u64 = FRAME_HEADER_LEN as u64 + PAGE_SIZE;

/// Where the header has its salt, which changes when the log starts over.
pub(super) const SALT: Range<usize> = 16..24;

pub(crate) fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|i| bytes[at + i]))
}
