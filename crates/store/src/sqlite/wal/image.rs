//! The log as it has been written since it last started over, in memory.
//!
//! With this to read from, a commit can go to the disk in one direct write, past the page cache.
//! That takes about a quarter less time than a buffered write, and far less processor.

#![allow(
    unsafe_code,
    reason = "two threads share the memory, each with its own part"
)]

use std::{
    ffi::c_void,
    num::NonZeroUsize,
    ops::Range,
    ptr::NonNull,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
};

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

use super::{FRAME_HEADER_LEN, SALT};
use crate::disk::BLOCK;

pub(crate) struct Image {
    base: NonNull<c_void>,
    /// In whole blocks.
    capacity: usize,
    /// How much of it is the log.
    len: AtomicUsize,
    /// The index's salt when the header was put. A new log's own gets there only at its first commit.
    first_salt: AtomicU64,
}

// SAFETY: SQLite's locks keep a reader to committed frames, which the writer does not change.
unsafe impl Send for Image {}
// SAFETY: as above.
unsafe impl Sync for Image {}

impl Image {
    pub fn new(capacity: usize) -> Option<Self> {
        let capacity = capacity.next_multiple_of(BLOCK);
        let len = NonZeroUsize::new(capacity)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping, whose pages cost nothing until they are touched.
        let base = unsafe { mmap_anonymous(None, len, access, MapFlags::MAP_PRIVATE) }.ok()?;
        // SAFETY: the range is the mapping. A direct write pins huge pages faster.
        let _ = unsafe { madvise(base, capacity, MmapAdvise::MADV_HUGEPAGE) };
        Some(Self {
            base,
            capacity,
            len: AtomicUsize::new(0),
            first_salt: AtomicU64::new(0),
        })
    }

    /// Gives the bytes if it has them. `salt` is the present log's: another program that writes
    /// to the database may have started one that this knows nothing of.
    ///
    /// # Safety
    /// Nobody writes to `range` while the result lives.
    pub unsafe fn get(&self, range: Range<usize>, salt: [u8; 8]) -> Option<&[u8]> {
        let is_held = range.end.max(SALT.end) <= self.len.load(SeqCst);
        let is_first = u64::from_ne_bytes(salt) == self.first_salt.load(SeqCst);
        // SAFETY: both ranges are within the length, and by the caller's promise.
        unsafe { (is_held && (is_first || self.bytes(SALT) == salt)).then(|| self.bytes(range)) }
    }

    /// Says whether it took the bytes. If not, the caller must [`Image::forget`] it.
    ///
    /// # Safety
    /// The caller holds SQLite's write lock.
    pub unsafe fn put(&self, at: usize, bytes: &[u8], salt: [u8; 8]) -> bool {
        let end = at + bytes.len();
        // SAFETY: by the caller's promise, and `end` is checked.
        unsafe {
            // SQLite may write a frame's page before the header that precedes it.
            let frame = at.saturating_sub(FRAME_HEADER_LEN);
            if end > self.capacity || (at > 0 && self.get(frame..frame, salt).is_none()) {
                return false;
            }
            self.base
                .cast::<u8>()
                .add(at)
                .copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len());
        }
        if at == 0 {
            self.first_salt.store(u64::from_ne_bytes(salt), SeqCst);
        }
        let kept = if at == 0 { 0 } else { self.len.load(SeqCst) };
        self.len.store(end.max(kept), SeqCst);
        true
    }

    /// The whole blocks that cover `range`, and where they start.
    ///
    /// # Safety
    /// `range` has been put, and the caller holds SQLite's write lock.
    pub unsafe fn blocks(&self, range: Range<usize>) -> (usize, &[u8]) {
        let start = range.start / BLOCK * BLOCK;
        // SAFETY: the capacity is whole blocks.
        (start, unsafe {
            self.bytes(start..range.end.next_multiple_of(BLOCK))
        })
    }

    /// Sends readers to the file until the log starts over.
    pub fn forget(&self) {
        self.len.store(0, SeqCst);
    }

    /// Forgets it, and gives its memory back.
    ///
    /// # Safety
    /// All of it is in the file, and no other thread is reading it.
    pub unsafe fn release(&self) {
        self.forget();
        // SAFETY: the range is the mapping.
        let _ = unsafe { madvise(self.base, self.capacity, MmapAdvise::MADV_DONTNEED) };
    }

    unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the callers keep within the mapping.
        unsafe {
            std::slice::from_raw_parts(
                self.base.cast::<u8>().add(range.start).as_ptr(),
                range.len(),
            )
        }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: our mapping, with no references left.
        let _ = unsafe { munmap(self.base, self.capacity) };
    }
}
