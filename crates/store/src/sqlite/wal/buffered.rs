//! The log as SQLite sees it. SQLite writes each frame in two pieces, which gather here.

use std::{io, path::Path, sync::atomic::Ordering::Relaxed};

use super::FRAME_HEADER_LEN;
use crate::{
    disk::{CHUNK, File},
    sqlite::{connection::View, files::StoreFile, vfs::SqliteFile},
};

/// What is still unwritten when it is dropped belongs to no commit.
pub(in crate::sqlite) struct Buffered<'a> {
    file: StoreFile<'a>,
    view: &'a View,
    unwritten: Vec<u8>,
    /// Where that goes.
    start: usize,
    is_synced: bool,
}

impl<'a> Buffered<'a> {
    pub fn open(view: &'a View, path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: view.files.open_log(path)?,
            view,
            unwritten: Vec::new(),
            start: 0,
            is_synced: true,
        })
    }

    /// A failure fails the transaction, whose bytes are then of no use.
    fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let written = (self.view).write(&*self.file, &self.unwritten, self.start as u64);
        self.unwritten.clear();
        written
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
        if at as usize + buffer.len() > self.start {
            self.flush()?;
        }
        self.view.read(&*self.file, buffer, at)
    }

    fn write(&mut self, bytes: &[u8], at: u64) -> io::Result<()> {
        let (at, end) = (at as usize, at as usize + bytes.len());
        let written = self.view.files.log_end.load(Relaxed) as usize;
        let kept = if at == 0 { 0 } else { written };
        self.view.files.log_end.store(end.max(kept) as u64, Relaxed);
        (self.view.log_written).update(|all| all + bytes.len() as u64);
        self.is_synced = false;
        // The header goes alone: torn, its block could look like an old log with a hole in it.
        if at == 0 {
            self.unwritten.clear();
            return self.file.write_at(bytes, 0);
        }
        // The header of a new frame may follow its page, so a place is left for it.
        let is_new_frame = at == written + FRAME_HEADER_LEN;
        let from = if is_new_frame { written } else { at };
        let held = self.start..=self.start + self.unwritten.len();
        if !held.contains(&from) || end - self.start > CHUNK {
            self.flush()?;
            self.start = from;
        }
        let place = at - self.start..end - self.start;
        (self.unwritten).resize(self.unwritten.len().max(place.end), 0);
        self.unwritten[place].copy_from_slice(bytes);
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
