//! Taking back blocks that the store shares with a copy of itself.
//!
//! On XFS, `cp` copies no data: both files use the same blocks, and a write to one needs a new
//! block. Room that the store holds is then no room at all. A copy shares no blocks that
//! were never written, so a spare file of those is room to start on, if the disk has filled since.

use std::{
    io::{self, ErrorKind},
    path::Path,
    sync::{
        Arc,
        mpsc::{RecvTimeoutError, TryRecvError},
    },
    time::Duration,
};

use bytesize::ByteSize;
use nix::errno::Errno;

use crate::{
    disk::{Background, Disk, File, Mode},
    sqlite::guard,
};

const INTERVAL: Duration = Duration::from_secs(1);

/// A commit that needs the file waits for no more than this to be copied.
const STEP: u64 = 1 << 20;

/// For the journal, the log, what a crash left in them, and the pages that draining changes.
const SPARE: u64 = 48 << 20;

/// Gives up the spare file's room, if the store has shared blocks on a disk that is all but full.
/// Call it with no connection open, since closing the database drops SQLite's locks.
pub(in crate::sqlite) fn use_spare_if_needed(disk: &dyn Disk, database: &Path) {
    let spare = guard::beside(database, "-spare");
    let is_shared = |path: &Path| {
        let shared = disk
            .open(path, Mode::Read)
            .and_then(|it| it.shared_ranges());
        shared.is_ok_and(|ranges| !ranges.is_empty())
    };
    if matches!(disk.len(&spare), Ok(Some(_)))
        && disk.free_space(&spare).is_ok_and(|free| free < SPARE)
        && guard::data_paths(database)
            .iter()
            .any(|path| is_shared(path))
    {
        _ = disk.open(&spare, Mode::Write).and_then(|it| it.truncate(0));
    }
}

/// Looks for shared blocks until it is dropped. That must be after the store's connections have
/// closed, since closing its files drops their locks.
pub(in crate::sqlite) struct Unsharer {
    _thread: Option<Background>,
    _files: Arc<[Box<dyn File>]>,
}

impl Unsharer {
    /// Returns once it has dealt with what is shared now. Gives `None` on a file system that
    /// cannot unshare.
    pub fn start(disk: Arc<dyn Disk>, database: &Path) -> Option<Self> {
        let open = |path: &Path| disk.open(path, Mode::Write).ok();
        // SQLite holds no lock on this one.
        let log = open(&guard::wal_path(database))?;
        if (log.unshare(0..1)).is_err_and(|cause| cause.kind() != ErrorKind::StorageFull) {
            return None;
        }
        // The smallest first, in case there is no room for all.
        let paths = [guard::beside(database, "-shm")].into_iter();
        let paths = paths.chain(guard::data_paths(database));
        let files: Arc<[Box<dyn File>]> = paths.filter_map(|path| open(&path)).collect();
        let spare_path = guard::beside(database, "-spare");
        let mut unfilled_spare = disk.open(&spare_path, Mode::Create(None)).ok();
        let (watched, folder, mut has_warned) =
            (Arc::clone(&files), spare_path.with_file_name(""), false);
        let mut look = move |is_stopping: &dyn Fn() -> bool| {
            let free = || disk.free_space(&folder);
            let result = (watched.iter()).try_for_each(|it| take_back(&**it, &free, is_stopping));
            if let (Err(cause), false) = (&result, has_warned) {
                tracing::warn!(
                    "the store shares disk blocks with a copy, and cannot get its own ({}). Until \
                     that copy is removed or there is more room, a full disk can fail commits",
                    Errno::from_raw(cause.raw_os_error().unwrap_or_default()).desc()
                );
            }
            has_warned = result.is_err();
            // It only adds a safeguard, so it waits until the disk has plenty.
            let has_plenty = || free().is_ok_and(|free| free > 2 * SPARE);
            unfilled_spare.take_if(|spare| has_plenty() && spare.allocate(0..SPARE).is_ok());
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

fn take_back(
    file: &dyn File,
    free: &dyn Fn() -> io::Result<u64>,
    is_stopping: &dyn Fn() -> bool,
) -> io::Result<()> {
    let shared = file.shared_ranges()?;
    let bytes: u64 = shared.iter().map(|range| range.end - range.start).sum();
    if bytes == 0 {
        return Ok(());
    }
    // An attempt that cannot finish would only fill the disk.
    if bytes > free()? {
        return Err(Errno::ENOSPC.into());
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
            file.unshare(at..range.end.min(at + STEP))?;
        }
    }
    Ok(())
}
