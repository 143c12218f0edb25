//! The database and its log as plain files, on whichever file system SQLite has them.

#![allow(unsafe_code, reason = "SQLite's files are tables of C functions")]

use std::{ffi::c_int, fs::File, marker::PhantomData, ptr, sync::Arc};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, fallocate},
};
use rusqlite::{Connection, Result, ffi};

use super::vfs::{
    Database, LONGEST_WRITE, LayeredFile, Role, beneath, call, check, layered, rewrite,
};
use super::{log_image::LogImage, wal};

/// The log's index comes in regions of this size, each for a little over this many frames.
const INDEX_REGION: c_int = 32 << 10;
const FRAMES_PER_REGION: u64 = 4000;

/// Good until its connection runs a statement that changes the journal mode.
#[derive(Clone, Copy)]
pub(super) struct StoreFile<'db> {
    file: *mut LayeredFile,
    connection: PhantomData<&'db Connection>,
}

impl<'db> StoreFile<'db> {
    pub fn database(db: &'db Connection) -> Result<Self> {
        Self::find(db, ffi::SQLITE_FCNTL_FILE_POINTER)
    }

    pub fn log(db: &'db Connection) -> Result<Self> {
        Self::find(db, ffi::SQLITE_FCNTL_JOURNAL_POINTER)
    }

    fn find(db: &'db Connection, which: c_int) -> Result<Self> {
        let mut file: *mut ffi::sqlite3_file = ptr::null_mut();
        // SAFETY: both controls write one pointer to a file.
        let file = unsafe {
            check(ffi::sqlite3_file_control(
                db.handle(),
                ptr::null(),
                which,
                (&raw mut file).cast(),
            ))?;
            layered(file)
        };
        let file = file.ok_or(rusqlite::Error::InvalidQuery)?;
        Ok(Self {
            file,
            connection: PhantomData,
        })
    }

    pub fn len(self) -> Result<u64> {
        let mut len = 0;
        // SAFETY: the file is open for as long as its connection.
        check(unsafe { call!(beneath(self.file), xFileSize, &mut len) })?;
        Ok(len as u64)
    }

    /// The database without its tail, or what was written to the log since it last started over.
    pub fn in_use(self) -> Result<u64> {
        // SAFETY: as in `len`.
        if let Role::Log(log, _) = unsafe { &(*self.file).role } {
            return Ok(log.end as u64);
        }
        let mut len = 0;
        // SAFETY: as in `len`.
        check(unsafe { call!(self.file.cast(), xFileSize, &mut len) })?;
        Ok(len as u64)
    }

    /// Reads the file itself, past all that is in memory. Gives `None` beyond its end.
    pub fn read_at<const N: usize>(self, at: u64) -> Result<Option<[u8; N]>> {
        let mut bytes = [0; N];
        let out = bytes.as_mut_ptr().cast();
        // SAFETY: as in `len`, and `bytes` has that much room.
        match unsafe { call!(beneath(self.file), xRead, out, N as c_int, at as i64) } {
            ffi::SQLITE_IOERR_SHORT_READ => Ok(None),
            code => check(code).map(|()| Some(bytes)),
        }
    }

    /// Of the database: whether `log` is the one that its index describes, at full length.
    pub fn has_whole_log(self, log: StoreFile) -> Result<bool> {
        let state = || {
            let mut state = Default::default();
            self.change(|database| state = database.log_state());
            state
        };
        let (frames, salt) = state();
        let len = wal::HEADER_LEN + u64::from(frames) * wal::FRAME_LEN;
        // Another connection may start the log over at any time, and changes the index first.
        Ok(frames == 0
            || (log.len()? >= len && log.read_at(wal::SALT_AT)? == Some(salt))
            || state() != (frames, salt))
    }

    /// Takes disk space until the file is `len` long. A failure may leave it part of the way.
    /// A file that is that long already has its holes filled.
    pub fn grow(self, len: u64) -> Result<()> {
        // SAFETY: as in `len`.
        let plain = match unsafe { &(*self.file).role } {
            Role::Database(database) => database.plain.as_deref(),
            Role::Log(log, _) => log.direct.as_ref(),
        };

        let start = if len > self.len()? { self.len()? } else { 0 };
        match plain.map(|file| {
            fallocate(
                file,
                FallocateFlags::empty(),
                start as i64,
                (len - start) as i64,
            )
        }) {
            Some(Ok(())) => return Ok(()),
            None | Some(Err(Errno::EOPNOTSUPP)) => {}
            Some(Err(_)) => return check(ffi::SQLITE_FULL),
        }
        // SQLite writes to each block instead, and only for a file that has a chunk size.
        self.control(ffi::SQLITE_FCNTL_CHUNK_SIZE, 512 as c_int)
            .ok();
        self.control(ffi::SQLITE_FCNTL_SIZE_HINT, len as i64)
    }

    pub fn truncate(self, len: u64) -> Result<()> {
        // SAFETY: as in `len`.
        check(unsafe { call!(beneath(self.file), xTruncate, len as i64) })
    }

    /// Writes all from `start` on again as it reads, and syncs it.
    pub fn rewrite(self, start: u64) -> Result<()> {
        // SAFETY: as in `len`.
        unsafe { rewrite(beneath(self.file), start as i64) }.or_else(check)
    }

    /// Writes zeros over `range`, and syncs them.
    pub fn erase(self, range: std::ops::Range<u64>) -> Result<()> {
        let zeros = vec![0u8; LONGEST_WRITE];
        for at in range.clone().step_by(LONGEST_WRITE) {
            let len = (range.end - at).min(LONGEST_WRITE as u64) as c_int;
            // SAFETY: as in `len`, and `zeros` has that many bytes.
            check(unsafe {
                call!(
                    beneath(self.file),
                    xWrite,
                    zeros.as_ptr().cast(),
                    len,
                    at as i64
                )
            })?;
        }
        self.sync()
    }

    pub fn sync(self) -> Result<()> {
        // SAFETY: as in `len`.
        check(unsafe { call!(beneath(self.file), xSync, ffi::SQLITE_SYNC_NORMAL) })
    }

    /// Of the database: takes the space that the index of a log of `frames` needs.
    pub fn grow_log_index(self, frames: u64) -> Result<()> {
        let (region, mut mapped) = ((frames / FRAMES_PER_REGION) as c_int, ptr::null_mut());
        // SAFETY: as in `len`. The mapping stays SQLite's.
        check(unsafe {
            call!(
                beneath(self.file),
                xShmMap,
                region,
                INDEX_REGION,
                1,
                &mut mapped
            )
        })
    }

    /// Of the database, before it is read: makes its log this connection's to look after, and
    /// keeps the log when the connection closes.
    pub fn become_writer(self, plain: Option<File>) {
        self.change(|database| database.plain = plain.map(Arc::new));
        self.change(|database| {
            (database.is_writer, database.image) = (true, LogImage::new().map(Arc::new))
        });
        self.control(ffi::SQLITE_FCNTL_PERSIST_WAL, 1 as c_int).ok();
    }

    /// Of the database, before it is read: reads the log from the memory of `writer`.
    pub fn share_log_of(self, writer: StoreFile) {
        writer.change(|writer| {
            self.change(|database| {
                (database.image, database.plain) = (writer.image.clone(), writer.plain.clone())
            })
        });
    }

    /// Of the database, between commits and checkpoints: frees the memory that holds the log.
    pub fn release_log_image(self) {
        self.change(|database| {
            if let Some(image) = &database.image {
                // SAFETY: every commit has been synced, and the caller knows that no checkpoint runs.
                unsafe { image.release() }
            }
        });
    }

    /// Of the database: whether writes go on to the disk at once.
    pub fn set_trickling(self, trickles: bool) {
        self.change(|database| database.trickles = trickles);
    }

    fn change(self, change: impl FnOnce(&mut Database)) {
        // SAFETY: as in `len`, and SQLite is not running on this thread.
        if let Role::Database(database) = unsafe { &mut (*self.file).role } {
            change(database);
        }
    }

    fn control<T>(self, operation: c_int, mut argument: T) -> Result<()> {
        // SAFETY: as in `len`. The callers pass the type that each operation takes.
        check(unsafe {
            call!(
                beneath(self.file),
                xFileControl,
                operation,
                (&raw mut argument).cast()
            )
        })
    }
}
