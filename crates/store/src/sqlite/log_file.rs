//! Writes to the log, gathered until they are synced.

#![allow(unsafe_code, reason = "SQLite's files are tables of C functions")]

use std::{
    ffi::{CStr, OsStr, c_int},
    fs::{File, OpenOptions},
    ops::Range,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, OpenOptionsExt},
    },
    sync::Arc,
};

use rusqlite::ffi::{self, sqlite3_file};

use super::{
    log_image::{FRAME_HEADER, LogImage},
    vfs::{LONGEST_WRITE, Outcome, call, outcome},
};

/// All its methods need `beneath` to be open, and those that write need SQLite's write lock.
pub(super) struct LogFile {
    beneath: *mut sqlite3_file,
    image: Option<Arc<LogImage>>,
    /// The same file, opened for direct writes. SQLite holds no lock on it.
    pub direct: Option<File>,
    /// The same again, to sync it with `fdatasync`. SQLite would call `fsync`, which also writes
    /// the file's times, unless built with a flag that `cargo install` cannot pass.
    plain: Option<File>,
    /// The part of the image that is not yet written.
    unwritten: Range<usize>,
    /// Bytes that the image could not take, and where they go.
    overflow: (usize, Vec<u8>),
    is_synced: bool,
    /// The end of what was written since the log last started over.
    pub end: usize,
}

impl LogFile {
    pub fn new(
        beneath: *mut sqlite3_file,
        image: Option<Arc<LogImage>>,
        own_path: Option<&CStr>,
    ) -> Self {
        let open = |path: &CStr, flags| {
            let mut options = OpenOptions::new();
            options
                .write(true)
                .custom_flags(flags)
                .open(OsStr::from_bytes(path.to_bytes()))
                .ok()
        };
        Self {
            beneath,
            image,
            direct: own_path.and_then(|path| open(path, libc::O_DIRECT)),
            plain: own_path.and_then(|path| open(path, 0)),
            unwritten: 0..0,
            overflow: (0, Vec::new()),
            is_synced: true,
            end: 0,
        }
    }

    pub unsafe fn read(&mut self, at: usize, out: &mut [u8], salt: [u8; 8]) -> Outcome {
        // SAFETY: SQLite reads no frame that another connection is writing.
        unsafe {
            if let Some(bytes) = self
                .image
                .as_ref()
                .and_then(|image| image.get(at..at + out.len(), salt))
            {
                out.copy_from_slice(bytes);
                return Ok(());
            }
            self.flush()?;
            outcome(call!(
                self.beneath,
                xRead,
                out.as_mut_ptr().cast(),
                out.len() as c_int,
                at as i64
            ))
        }
    }

    pub unsafe fn write(&mut self, at: usize, bytes: &[u8], salt: [u8; 8]) -> Outcome {
        let end = at + bytes.len();
        let is_new_frame = at == self.end + FRAME_HEADER;
        self.end = end.max(if at == 0 { 0 } else { self.end });
        self.is_synced = false;
        // SAFETY: by the promise on the type.
        unsafe {
            if at == 0 {
                self.flush()?;
            }
            if self
                .image
                .as_ref()
                .is_some_and(|image| image.put(at, bytes, salt))
            {
                // The header goes alone: torn, its block could look like an old log with a hole in it.
                if at == 0 {
                    return self.write_through(0, bytes);
                }
                self.unwritten = match self.unwritten.is_empty() {
                    true => at..end,
                    false => self.unwritten.start.min(at)..self.unwritten.end.max(end),
                };
                return Ok(());
            }
            // The header of a new frame may follow its page, so a place is left for it.
            let from = if is_new_frame { at - FRAME_HEADER } else { at };
            let (start, held) = (self.overflow.0, self.overflow.1.len());
            if !self.unwritten.is_empty()
                || !(start..=start + held).contains(&from)
                || end - start > LONGEST_WRITE
            {
                self.flush()?;
                self.overflow.0 = from;
            }
        }
        self.image.iter().for_each(|image| image.forget());
        let (start, held) = &mut self.overflow;
        held.resize(held.len().max(end - *start), 0);
        held[at - *start..end - *start].copy_from_slice(bytes);
        Ok(())
    }

    pub unsafe fn sync(&mut self, flags: c_int) -> Outcome {
        if self.is_synced {
            return Ok(());
        }
        // SAFETY: by the promise on the type.
        unsafe {
            self.flush()?;
            match &self.plain {
                Some(file) => file.sync_data().map_err(|_| ffi::SQLITE_IOERR_FSYNC)?,
                None => outcome(call!(self.beneath, xSync, flags))?,
            }
        }
        self.is_synced = true;
        Ok(())
    }

    /// After a failure the bytes stay, so that the commit's sync fails too.
    pub unsafe fn flush(&mut self) -> Outcome {
        // SAFETY: by the promise on the type.
        unsafe {
            if let Some(image) = self.image.as_ref().filter(|_| !self.unwritten.is_empty()) {
                let (at, blocks) = image.blocks(self.unwritten.clone());
                match self
                    .direct
                    .as_ref()
                    .map(|file| file.write_all_at(blocks, at as u64))
                {
                    Some(Ok(())) => {}
                    // This file system wants another alignment.
                    Some(Err(cause)) if cause.raw_os_error() == Some(libc::EINVAL) => {
                        self.direct = None;
                        self.write_through(at, blocks)?;
                    }
                    Some(Err(cause)) if cause.raw_os_error() == Some(libc::ENOSPC) => {
                        return Err(ffi::SQLITE_FULL);
                    }
                    Some(Err(_)) => return Err(ffi::SQLITE_IOERR_WRITE),
                    None => self.write_through(at, blocks)?,
                }
                self.unwritten = 0..0;
            }
            self.write_through(self.overflow.0, &self.overflow.1)?;
        }
        self.overflow.1.clear();
        Ok(())
    }

    unsafe fn write_through(&self, at: usize, bytes: &[u8]) -> Outcome {
        let mut parts = bytes
            .chunks(LONGEST_WRITE)
            .zip((at as i64..).step_by(LONGEST_WRITE));
        parts.try_for_each(|(part, at)| {
            // SAFETY: by the promise on the type.
            outcome(unsafe {
                call!(
                    self.beneath,
                    xWrite,
                    part.as_ptr().cast(),
                    part.len() as c_int,
                    at
                )
            })
        })
    }
}
