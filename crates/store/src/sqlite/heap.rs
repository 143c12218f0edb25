//! Hints to the C library's allocator. A large body is copied several times on its way into
//! SQLite, and by default each copy gets fresh pages from the kernel, at a fault for each.

#![allow(unsafe_code, reason = "calls to the C library")]

use rusqlite::ffi;

impl super::SqliteStore {
    /// Spares each of SQLite's allocations a lock that all threads share. Call it before SQLite's
    /// first use, and before starting any thread.
    pub fn skip_memory_statistics() {
        // SAFETY: this option takes one int. If it comes too late, SQLite refuses it.
        unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0) };
    }
}

/// Keeps freed memory for use again, within a bound.
pub(super) fn keep_warm() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no memory is passed.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
}

pub(super) fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no memory is passed.
    unsafe {
        libc::malloc_trim(0);
    }
}
