//! The header of the log's index, in memory that SQLite shares with other programs.
//! See <https://sqlite.org/walformat.html>.

#![allow(unsafe_code, reason = "the memory is SQLite's")]

use std::{cell::Cell, ffi::c_int, ptr::NonNull};

const FRAMES_AT: usize = 16;
const SALT_AT: usize = 32;

/// It reads as zeros while it is not mapped.
#[derive(Default)]
pub(crate) struct Index(Cell<Option<NonNull<u8>>>);

impl Index {
    /// It comes in regions of this size, each for a little over this many frames.
    pub const REGION_LEN: c_int = 32 << 10;
    pub const FRAMES_PER_REGION: u64 = 4000;

    /// # Safety
    /// `start` is that of the first region, which stays mapped until the next call.
    pub unsafe fn set(&self, start: Option<NonNull<u8>>) {
        self.0.set(start);
    }

    pub fn frames(&self) -> u32 {
        self.field(FRAMES_AT)
    }

    pub fn salt(&self) -> [u8; 8] {
        self.field(SALT_AT)
    }

    fn field<T: Default>(&self, at: usize) -> T {
        // SAFETY: a region is longer than the header, whose fields are aligned.
        let read = |start: NonNull<u8>| unsafe { start.add(at).cast().read_volatile() };
        self.0.get().map_or_else(T::default, read)
    }
}
