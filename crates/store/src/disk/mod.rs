//! All that the store asks of a disk. SQLite's reads and writes come this way as ours do, so a
//! simulated disk runs the code that a real one runs.

mod aio;
mod blocks;
mod durable;
mod extents;
mod partial;
mod real;
mod worker;

use std::{io, ops::Range, os::fd::BorrowedFd, path::Path};

pub(crate) use self::worker::Background;
pub use self::{
    blocks::Blocks,
    durable::{DurableFile, Overlap, Write},
    partial::Partial,
    real::{RealDisk, RealFile},
    worker::{Job, Thread, Worker},
};

use crate::Wakeup;

/// What a direct write's address, offset and length must be multiples of.
pub const BLOCK: usize = 4096;

/// The most that is held in memory for one write.
pub(crate) const CHUNK: usize = 128 << 10;

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode<'a> {
    /// Only to read.
    Read,
    /// To read and write.
    Write,
    /// The same, and a missing file is made. It gets the owner and permissions of the file that
    /// is named here, or else is private.
    Create(Option<&'a Path>),
    /// To make a private file, where none may be yet.
    New,
    /// To read and write whole [`BLOCK`]s past the page cache. Each write is durable when it ends.
    /// A file system that cannot do that fails the opening, or a call with `InvalidInput`.
    Direct,
}

/// Who else may lock a file meanwhile.
#[derive(Clone, Copy, Debug)]
pub enum Lock {
    Shared,
    Exclusive,
}

/// Where files are.
pub trait Disk: Send + Sync {
    /// A new file outlasts a power cut only once its folder is synced.
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn File>>;

    /// `None` if there is no such file.
    fn len(&self, path: &Path) -> io::Result<Option<u64>>;

    /// A power cut may bring it back until its folder is synced.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Fails if `to` exists. A power cut may undo it until the folder is synced.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Makes a private folder, and those above it, unless they exist. They outlast a power cut.
    fn make_folder(&self, path: &Path) -> io::Result<()>;

    /// Makes durable the names in the folder that holds `path`.
    fn sync_folder_of(&self, path: &Path) -> io::Result<()>;

    /// How much a file beside `path` could grow.
    fn free_space(&self, path: &Path) -> io::Result<u64>;

    /// A thread to use the disk beside the caller's. A simulation chooses how the two interleave.
    fn worker(&self, name: &str) -> io::Result<Box<dyn Worker>>;

    /// The end of each of its writes rings `wakeup`. It fails where the kernel has no such thing.
    fn overlap(&self, wakeup: Option<Wakeup>) -> io::Result<Box<dyn Overlap>>;
}

/// Until a sync, a power cut may lose any change, and keep later ones.
#[allow(clippy::len_without_is_empty)]
pub trait File: Send + Sync {
    /// In bytes.
    fn len(&self) -> io::Result<u64>;

    /// Fills `buffer` unless the file ends first, and says how much it read.
    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize>;

    /// The same, but it may fail with `WouldBlock` rather than wait for the device.
    fn read_cached_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        self.read_at(buffer, at)
    }

    /// A failure may have written a part.
    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()>;

    /// Takes disk space for `range`, and grows the file to its end. A failure may leave it part
    /// of the way. Some file systems answer `Unsupported`.
    fn allocate(&self, range: Range<u64>) -> io::Result<()>;

    /// Cuts it to `len`.
    fn truncate(&self, len: u64) -> io::Result<()>;

    /// After a failure, reads may show what the disk lacks, and no later sync writes it.
    fn sync(&self) -> io::Result<()>;

    /// A hint that spreads the work of the next sync.
    fn start_writeback(&self) {}

    /// A hint that the bytes of `range`, and their room, are not needed.
    fn punch(&self, _range: Range<u64>) {}

    /// If it is a file of the kernel's.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// A hint that the next reads should come from the device.
    fn forget_cached(&self) {}

    /// Says false if another holds it. The lock lasts until the file is dropped.
    fn try_lock(&self, lock: Lock) -> io::Result<bool>;

    /// Its device and inode.
    fn identity(&self) -> io::Result<(u64, u64)>;

    /// Where its blocks are those of a copy too, so that a write needs new ones.
    fn shared_ranges(&self) -> io::Result<Vec<Range<u64>>> {
        Ok(Vec::new())
    }

    /// Takes blocks of its own for `range`, and never grows the file.
    fn unshare(&self, _range: Range<u64>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl dyn File + '_ {
    /// All of a small file, trimmed.
    pub fn read_text(&self) -> io::Result<String> {
        let mut bytes = vec![0; CHUNK];
        let len = self.read_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes[..len]).trim().to_owned())
    }

    /// Replaces all of it with one line.
    pub fn write_text(&self, line: &str) -> io::Result<()> {
        self.truncate(0)?;
        self.write_at(format!("{line}\n").as_bytes(), 0)
    }

    pub(crate) fn read_exact_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        match self.read_at(buffer, at)? == buffer.len() {
            true => Ok(()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// `None` beyond the end.
    pub(crate) fn read_array<const N: usize>(&self, at: u64) -> io::Result<Option<[u8; N]>> {
        let mut bytes = [0; N];
        Ok((self.read_at(&mut bytes, at)? == N).then_some(bytes))
    }

    /// Writes all from `start` on again as it reads, and syncs it.
    pub(crate) fn rewrite(&self, start: u64) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        for (at, len) in chunks(start..self.len()?) {
            self.read_exact_at(&mut buffer[..len], at)?;
            self.write_at(&buffer[..len], at)?;
        }
        self.sync()
    }

    pub(crate) fn write_zeros(&self, range: Range<u64>) -> io::Result<()> {
        let zeros = vec![0; CHUNK];
        chunks(range).try_for_each(|(at, len)| self.write_at(&zeros[..len], at))
    }
}

fn chunks(range: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    let end = range.end;
    (range.step_by(CHUNK)).map(move |at| (at, (end - at).min(CHUNK as u64) as usize))
}
