//! Taking back blocks that the store shares with a copy of itself.
//!
//! On XFS, `cp` copies no data: both files use the same blocks, and a write to one needs a new
//! block. Room that the store holds is then no room at all. A copy shares no blocks that
//! were never written, so a spare file of those is room to start on, if the disk has filled since.

#![allow(unsafe_code, reason = "the ioctl that lists a file's extents")]

use std::{
    fs::{File, OpenOptions},
    ops::Range,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::Path,
    sync::{
        Arc,
        mpsc::{RecvTimeoutError, TryRecvError},
    },
    time::Duration,
};

use bytesize::ByteSize;
use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, fallocate},
    sys::statvfs::fstatvfs,
};

use crate::{disk::Background, sqlite::guard};

const INTERVAL: Duration = Duration::from_secs(1);

/// A commit that needs the file waits for no more than this to be copied.
const STEP: u64 = 1 << 20;

/// For the log, the pages that a crash left in it, and those that draining changes.
const SPARE: u64 = 32 << 20;

/// Gives up the spare file's room, if the store has shared blocks on a disk that is all but full.
/// Call it with no connection open, since closing the database drops SQLite's locks.
pub(in crate::sqlite) fn use_spare_if_needed(database: &Path) {
    let mut options = OpenOptions::new();
    let Ok(spare) = options.write(true).open(guard::beside(database, "-spare")) else {
        return;
    };
    let is_shared = |path: &Path| {
        File::open(path).is_ok_and(|file| shared_ranges(&file).is_ok_and(|all| !all.is_empty()))
    };
    if free_room(&spare).is_ok_and(|free| free < SPARE)
        && (is_shared(database) || is_shared(&guard::wal_path(database)))
    {
        _ = spare.set_len(0);
    }
}

/// Takes the room if the disk has plenty.
fn fill_spare(spare: &File) -> std::io::Result<()> {
    if spare.metadata()?.blocks() * 512 < SPARE && free_room(spare)? > 2 * SPARE {
        fallocate(spare, FallocateFlags::empty(), 0, SPARE as i64)?;
    }
    Ok(())
}

fn free_room(file: &File) -> nix::Result<u64> {
    fstatvfs(file).map(|disk| disk.blocks_available() * disk.fragment_size())
}

/// Looks for shared blocks until it is dropped. That must be after the store's connections have
/// closed, since closing its files drops their locks.
pub(in crate::sqlite) struct Unsharer {
    _thread: Option<Background>,
    _files: Arc<[File]>,
}

impl Unsharer {
    /// Returns once it has dealt with what is shared now. Gives `None` on a file system that
    /// cannot unshare.
    pub fn start(database: &Path) -> Option<Self> {
        let open = |path: &Path| OpenOptions::new().write(true).open(path).ok();
        // SQLite holds no lock on this one.
        let log = open(&guard::wal_path(database))?;
        if !matches!(unshare(&log, 0..1), Ok(()) | Err(Errno::ENOSPC)) {
            return None;
        }
        // The smallest first, in case there is no room for all.
        let files = [
            open(&guard::beside(database, "-shm")),
            Some(log),
            open(database),
        ];
        let files: Arc<[File]> = files.into_iter().flatten().collect();
        let mut private = OpenOptions::new();
        private.write(true).create(true).mode(0o600);
        let spare = private.open(guard::beside(database, "-spare")).ok();
        let (watched, mut has_warned) = (Arc::clone(&files), false);
        let mut look = move |is_stopping: &dyn Fn() -> bool| {
            let result = watched.iter().try_for_each(|it| take_back(it, is_stopping));
            if let (Err(cause), false) = (result, has_warned) {
                tracing::warn!(
                    "the store shares disk blocks with a copy, and cannot get its own ({}). Until \
                     that copy is removed or there is more room, a full disk can fail commits",
                    cause.desc()
                );
            }
            has_warned = result.is_err();
            // It only adds a safeguard.
            _ = spare.as_ref().map(fill_spare);
        };
        look(&|| false);
        let thread = Background::spawn("unshare", move |stop| {
            while stop.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                look(&|| stop.try_recv() == Err(TryRecvError::Disconnected));
            }
        });
        Some(Self {
            _thread: thread.ok(),
            _files: files,
        })
    }
}

fn take_back(file: &File, is_stopping: &dyn Fn() -> bool) -> nix::Result<()> {
    let shared = shared_ranges(file)?;
    let bytes: u64 = shared.iter().map(|range| range.end - range.start).sum();
    if bytes == 0 {
        return Ok(());
    }
    // An attempt that cannot finish would only fill the disk.
    if bytes > free_room(file)? {
        return Err(Errno::ENOSPC);
    }
    if bytes >= STEP {
        let size = ByteSize(bytes);
        tracing::info!("taking blocks of its own for {size} that the store shares with a copy");
    }
    for range in shared {
        for at in range.clone().step_by(STEP as usize) {
            if is_stopping() {
                return Ok(());
            }
            unshare(file, at..range.end.min(at + STEP))?;
        }
    }
    Ok(())
}

/// Never lengthens the file, which the store may have cut meanwhile.
fn unshare(file: &File, range: Range<u64>) -> nix::Result<()> {
    let mode = FallocateFlags::FALLOC_FL_UNSHARE_RANGE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    let len = range.end - range.start;
    fallocate(file, mode, range.start as i64, len as i64)
}

// These follow <linux/fiemap.h>.
const FS_IOC_FIEMAP: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 11);
const EXTENT_SHARED: u32 = 0x2000;
const EXTENTS_PER_QUERY: usize = 256;

#[derive(Default)]
#[repr(C)]
struct Query {
    start: u64,
    length: u64,
    flags: u32,
    mapped_extents: u32,
    extent_count: u32,
    reserved: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Extent {
    logical: u64,
    physical: u64,
    length: u64,
    reserved64: [u64; 2],
    flags: u32,
    reserved: [u32; 3],
}

#[repr(C)]
struct Map(Query, [Extent; EXTENTS_PER_QUERY]);

fn shared_ranges(file: &File) -> nix::Result<Vec<Range<u64>>> {
    let (mut shared, mut start) = (Vec::new(), 0);
    loop {
        let query = Query {
            start,
            length: u64::MAX,
            extent_count: EXTENTS_PER_QUERY as u32,
            ..Query::default()
        };
        let mut map = Map(query, [Extent::default(); EXTENTS_PER_QUERY]);
        // SAFETY: the query is followed by room for as many extents as it asks for.
        Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP, &raw mut map) })?;
        let extents = &map.1[..map.0.mapped_extents as usize];
        for extent in extents {
            start = extent.logical + extent.length;
            shared.extend((extent.flags & EXTENT_SHARED != 0).then_some(extent.logical..start));
        }
        if extents.len() < EXTENTS_PER_QUERY {
            return Ok(shared);
        }
    }
}
