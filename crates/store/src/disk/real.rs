//! The kernel's file systems.

use std::{
    fs::{self, DirBuilder, OpenOptions, TryLockError},
    io::{self, ErrorKind},
    ops::Range,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, fchown},
    },
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise},
    sys::statvfs::statvfs,
};

use super::{Disk, File, Lock, Mode, Overlap, Thread, Worker, aio::Aio, extents, partial};
use crate::Wakeup;

/// The disk of production.
pub struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(mode != Mode::Read);
        let file = match mode {
            Mode::Read | Mode::Write => options.open(path)?,
            Mode::New => options.create_new(true).mode(0o600).open(path)?,
            Mode::Direct => (options.custom_flags(libc::O_DIRECT | libc::O_DSYNC)).open(path)?,
            Mode::Create(like) => {
                options.create(true).mode(0o600);
                let file = options.custom_flags(libc::O_NOFOLLOW).open(path)?;
                if let Some(like) = like
                    && file.metadata()?.len() == 0
                {
                    let like = like.metadata()?;
                    // Only root may give a file away, and some file systems have no modes.
                    _ = fchown(&file, Some(like.uid()), Some(like.gid()));
                    _ = file.set_permissions(like.permissions());
                }
                file
            }
        };
        Ok(Box::new(RealFile(file)))
    }

    fn len(&self, path: &Path) -> io::Result<Option<u64>> {
        match path.metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            metadata => Ok(Some(metadata?.len())),
        }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        // Unlike a rename, a link fails if the name is taken. Folders and some file systems have none.
        match fs::hard_link(from, to) {
            Ok(()) => fs::remove_file(from),
            Err(_) if to.symlink_metadata().is_ok() => Err(partial::taken()),
            Err(_) => fs::rename(from, to),
        }
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|up| !up.exists()).collect();
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        (missing.iter()).try_for_each(|made| self.sync_folder_of(made))
    }

    fn sync_folder_of(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path.parent().unwrap_or(path))?.sync_all()
    }

    fn free_space(&self, path: &Path) -> io::Result<u64> {
        let disk = statvfs(path)?;
        Ok(match disk.blocks() {
            // Some file systems report no size at all.
            0 => u64::MAX,
            _ => disk.blocks_available() * disk.fragment_size(),
        })
    }

    fn worker(&self, name: &str) -> io::Result<Box<dyn Worker>> {
        Ok(Box::new(Thread::spawn(name)?))
    }

    fn overlap(&self, wakeup: Option<Wakeup>) -> io::Result<Box<dyn Overlap>> {
        Ok(Box::new(Aio::new(wakeup)?))
    }
}

pub struct RealFile(pub fs::File);

impl File for RealFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.0.read_at(&mut buffer[filled..], at + filled as u64) {
                Ok(0) => break,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                count => filled += count?,
            }
        }
        Ok(filled)
    }

    #[allow(unsafe_code, reason = "no crate that we use wraps this call")]
    fn read_cached_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        let whole = libc::iovec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len: buffer.len(),
        };
        // SAFETY: it writes only to `buffer`.
        let count =
            unsafe { libc::preadv2(self.0.as_raw_fd(), &whole, 1, at as i64, libc::RWF_NOWAIT) };
        match Errno::result(count) {
            Ok(count) if count as usize == buffer.len() => Ok(buffer.len()),
            Ok(_) | Err(Errno::EAGAIN) => Err(ErrorKind::WouldBlock.into()),
            // Some file systems cannot say.
            Err(_) => self.read_at(buffer, at),
        }
    }

    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, at)
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        let (start, len) = (range.start as i64, (range.end - range.start) as i64);
        Ok(fallocate(&self.0, FallocateFlags::empty(), start, len)?)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    #[allow(unsafe_code, reason = "no crate wraps this call")]
    fn start_writeback(&self) {
        // SAFETY: no memory is passed. A failure shows in the sync that follows.
        unsafe { libc::sync_file_range(self.0.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }

    fn punch(&self, range: Range<u64>) {
        let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let (start, len) = (range.start as i64, (range.end - range.start) as i64);
        _ = fallocate(&self.0, mode, start, len);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }

    fn forget_cached(&self) {
        _ = posix_fadvise(&self.0, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }

    fn try_lock(&self, lock: Lock) -> io::Result<bool> {
        let locked = match lock {
            Lock::Shared => self.0.try_lock_shared(),
            Lock::Exclusive => self.0.try_lock(),
        };
        match locked {
            Err(TryLockError::Error(cause)) => Err(cause),
            locked => Ok(locked.is_ok()),
        }
    }

    fn identity(&self) -> io::Result<(u64, u64)> {
        self.0.metadata().map(|found| (found.dev(), found.ino()))
    }

    fn shared_ranges(&self) -> io::Result<Vec<Range<u64>>> {
        Ok(extents::shared_ranges(&self.0)?)
    }

    fn unshare(&self, range: Range<u64>) -> io::Result<()> {
        let mode = FallocateFlags::FALLOC_FL_UNSHARE_RANGE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let (start, len) = (range.start as i64, (range.end - range.start) as i64);
        Ok(fallocate(&self.0, mode, start, len)?)
    }
}
