//! The database and its log as plain files, which all of a store's connections share.

use std::{
    io,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::wal::word;
use crate::disk::{Disk, File, Mode};

pub(super) struct Files {
    pub disk: Arc<dyn Disk>,
    /// Of the database.
    pub path: PathBuf,
    /// Closing any descriptor of it drops SQLite's locks, so there is one, and it closes last.
    database: Box<dyn File>,
    log: OnceLock<Box<dyn File>>,
    /// The end of what was written since the log last started over.
    pub log_end: AtomicU64,
}

impl Files {
    pub fn open(disk: Arc<dyn Disk>, path: PathBuf, mode: Mode) -> io::Result<Self> {
        Ok(Self {
            database: disk.open(&path, mode)?,
            log: OnceLock::new(),
            log_end: AtomicU64::new(0),
            disk,
            path,
        })
    }

    /// Opens a file that SQLite keeps beside the database, and makes it if it is missing.
    pub fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = self.disk.open(path, Mode::Create(Some(&self.path)))?;
        self.disk.sync_folder_of(path).map(|()| file)
    }

    /// Not before SQLite asks, so that a foreign database is given no log.
    pub fn open_log(&self, path: &Path) -> io::Result<StoreFile<'_>> {
        if self.log.get().is_none() {
            let log = self.create(path)?;
            // After a failed sync the page cache may show frames that the disk lacks, and no
            // later sync would write them.
            log.rewrite(0)?;
            _ = self.log.set(log);
        }
        self.log()
    }

    pub fn database(&self) -> StoreFile<'_> {
        StoreFile {
            file: &*self.database,
            end: None,
        }
    }

    pub fn log(&self) -> io::Result<StoreFile<'_>> {
        let log = self.log.get();
        Ok(StoreFile {
            file: &**log.ok_or_else(|| io::Error::other("SQLite has not opened its log"))?,
            end: Some(&self.log_end),
        })
    }

    pub fn log_in_use(&self) -> u64 {
        self.log_end.load(Relaxed)
    }
}

/// A file whose tail is reserved room.
#[derive(Clone, Copy)]
pub(super) struct StoreFile<'a> {
    file: &'a (dyn File + 'static),
    /// The database has its end in its header.
    end: Option<&'a AtomicU64>,
}

impl<'a> StoreFile<'a> {
    pub fn as_file(self) -> &'a (dyn File + 'static) {
        self.file
    }

    /// Its length without the tail.
    pub fn in_use(self) -> io::Result<u64> {
        if let Some(end) = self.end {
            return Ok(end.load(Relaxed));
        }
        let (len, header) = (self.len()?, self.read_array(0)?);
        Ok(len.min(header.and_then(declared_size).unwrap_or(u64::MAX)))
    }
}

impl Deref for StoreFile<'_> {
    type Target = dyn File;

    fn deref(&self) -> &Self::Target {
        self.file
    }
}

/// See "The Database Header" in SQLite's file format.
fn declared_size(header: [u8; 100]) -> Option<u64> {
    let size = u64::from(word(&header, 16) >> 16) * u64::from(word(&header, 28));
    (word(&header, 24) == word(&header, 92) && size >= 512).then_some(size)
}
