//! The log as SQLite sees it. SQLite writes each frame in two pieces, which gather here until
//! they are synced.

#![allow(unsafe_code, reason = "only SQLite's locks guard the image")]

use std::{
    io::{self, ErrorKind},
    ops::Range,
    path::Path,
    sync::atomic::Ordering::Relaxed,
};

use super::{FRAME_HEADER_LEN, Image};
use crate::{
    disk::{CHUNK, File, Mode},
    sqlite::{
        connection::{Role, View},
        files::StoreFile,
        vfs::SqliteFile,
    },
};

/// What is still unwritten when it is dropped belongs to no commit.
pub(in crate::sqlite) struct Buffered<'a> {
    file: StoreFile<'a>,
    /// The same file, opened for direct writes.
    direct: Option<Box<dyn File>>,
    image: Option<&'a Image>,
    view: &'a View,
    /// The part of the image that is not yet written.
    unwritten: Range<usize>,
    /// Bytes that the image could not take, and where they go.
    overflow: (usize, Vec<u8>),
    is_synced: bool,
}

impl<'a> Buffered<'a> {
    pub fn open(view: &'a View, path: &Path) -> io::Result<Self> {
        let (files, role) = (&*view.files, view.role);
        let open_direct = || files.disk.open(path, Mode::Direct).ok();
        Ok(Self {
            file: files.open_log(path)?,
            direct: (role == Role::Writer).then(open_direct).flatten(),
            image: files.image.as_ref().filter(|_| role != Role::Reader),
            view,
            unwritten: 0..0,
            overflow: (0, Vec::new()),
            is_synced: true,
        })
    }

    /// `from` is `at`, or the start of a frame whose header is yet to come.
    fn write_past_image(&mut self, bytes: &[u8], at: usize, from: usize) -> io::Result<()> {
        let (start, held) = (self.overflow.0, self.overflow.1.len());
        let end = at + bytes.len();
        if !self.unwritten.is_empty()
            || !(start..=start + held).contains(&from)
            || end - start > CHUNK
        {
            self.flush()?;
            self.overflow.0 = from;
        }
        self.image.inspect(|image| image.forget());
        let (start, held) = &mut self.overflow;
        held.resize(held.len().max(end - *start), 0);
        held[at - *start..end - *start].copy_from_slice(bytes);
        Ok(())
    }

    /// After a failure the bytes stay, so that the commit's sync fails too.
    fn flush(&mut self) -> io::Result<()> {
        if let Some(image) = self.image.filter(|_| !self.unwritten.is_empty()) {
            // SAFETY: this range was put, under the write lock that SQLite holds until the sync.
            let (at, blocks) = unsafe { image.blocks(self.unwritten.clone()) };
            match (self.direct.as_ref()).map(|file| file.write_at(blocks, at as u64)) {
                // This file system wants another alignment.
                Some(Err(cause)) if cause.kind() == ErrorKind::InvalidInput => self.direct = None,
                Some(result) => result?,
                None => {}
            }
            if self.direct.is_none() {
                self.file.write_at(blocks, at as u64)?;
            }
            self.unwritten = 0..0;
        }
        let (at, bytes) = &mut self.overflow;
        if !bytes.is_empty() {
            self.file.write_at(bytes, *at as u64)?;
            bytes.clear();
        }
        Ok(())
    }
}

impl SqliteFile for Buffered<'_> {
    fn file(&self) -> &dyn File {
        &*self.file
    }

    fn len(&mut self) -> io::Result<u64> {
        self.flush().and_then(|()| self.file.len())
    }

    fn read(&mut self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        let (range, salt) = (
            at as usize..at as usize + buffer.len(),
            self.view.index.salt(),
        );
        // SAFETY: SQLite reads no frame that another connection is writing.
        if let Some(bytes) = (self.image).and_then(|image| unsafe { image.get(range, salt) }) {
            buffer.copy_from_slice(bytes);
            return Ok(buffer.len());
        }
        self.flush().and_then(|()| self.file.read_at(buffer, at))
    }

    fn write(&mut self, bytes: &[u8], at: u64) -> io::Result<()> {
        let (at, end) = (at as usize, at as usize + bytes.len());
        let written = self.view.files.log_end.load(Relaxed) as usize;
        let kept = if at == 0 { 0 } else { written };
        self.view.files.log_end.store(end.max(kept) as u64, Relaxed);
        self.is_synced = false;
        if at == 0 {
            self.flush()?;
        }
        let salt = self.view.index.salt();
        // SAFETY: SQLite writes only under its write lock.
        if !(self.image).is_some_and(|image| unsafe { image.put(at, bytes, salt) }) {
            // The header of a new frame may follow its page, so a place is left for it.
            let is_new_frame = at == written + FRAME_HEADER_LEN;
            return self.write_past_image(bytes, at, if is_new_frame { written } else { at });
        }
        // The header goes alone: torn, its block could look like an old log with a hole in it.
        if at == 0 {
            return self.file.write_at(bytes, 0);
        }
        self.unwritten = match self.unwritten.is_empty() {
            true => at..end,
            false => self.unwritten.start.min(at)..self.unwritten.end.max(end),
        };
        Ok(())
    }

    /// The tail is reserved room.
    fn truncate(&mut self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        if !self.is_synced {
            self.flush()?;
            self.file.sync()?;
            self.is_synced = true;
        }
        Ok(())
    }
}
