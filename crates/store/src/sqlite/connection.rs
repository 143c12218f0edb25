//! A connection to a store, and what it sees of the store's files.

use std::{cell::Cell, io, ops::Deref, path::Path, sync::Arc};

use rusqlite::{OpenFlags, config::DbConfig};

use super::{
    files::{Files, StoreFile},
    open::uri,
    vfs::{SqliteFile, Vfs},
    wal::{self, Index},
};
use crate::disk::{Disk, File, Mode};

/// The applier passes its pages on to the disk in parts of this size. Left for its sync, they would
/// all be ahead of the journal's next write.
const TRICKLE: u64 = 512 << 10;
const PAUSE_EVERY: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The one that writes to a store. It is opened first.
    Applier,
    Reader,
    /// It writes a file that is no store's.
    Filler,
    /// It reads such a file, and takes no lock and no notice of files beside it.
    Immutable,
}

pub(crate) struct Connection {
    db: rusqlite::Connection,
    /// Last, since SQLite uses it until the connection has closed.
    vfs: Vfs,
}

impl Connection {
    /// To a plain database with no log, such as a backup. The mode is `Read` or `Write`.
    pub fn open_file(disk: Arc<dyn Disk>, path: &Path, mode: Mode) -> crate::Result<Self> {
        let files = Files::open(disk, std::path::absolute(path)?, mode)?;
        let role = match mode {
            Mode::Read => Role::Immutable,
            _ => Role::Filler,
        };
        Ok(Self::open(&Arc::new(files), role)?)
    }

    pub(super) fn open(files: &Arc<Files>, role: Role) -> rusqlite::Result<Self> {
        let vfs = Vfs::register(View {
            files: Arc::clone(files),
            role,
            index: Index::default(),
            is_hurried: Cell::new(false),
            log_written: Cell::new(0),
            unsent: Cell::new(0),
        })?;
        let access = match role {
            Role::Reader | Role::Immutable => OpenFlags::SQLITE_OPEN_READ_ONLY,
            Role::Applier | Role::Filler => OpenFlags::SQLITE_OPEN_READ_WRITE,
        };
        let flags = access | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_URI;
        let uri = uri(
            &files.path,
            &format!("immutable={}", role == Role::Immutable),
        );
        let db = rusqlite::Connection::open_with_flags_and_vfs(uri, flags, vfs.name())?;
        // The log keeps its room, and a store that is refused or has failed is left as it is.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Ok(Self { db, vfs })
    }

    pub(super) fn files(&self) -> &Arc<Files> {
        &self.vfs.view().files
    }

    /// Whether a read fails rather than wait for the device.
    pub(super) fn set_hurried(&self, is_hurried: bool) {
        self.vfs.view().is_hurried.set(is_hurried);
    }

    /// All that it has written to the log, in bytes.
    pub(super) fn log_written(&self) -> u64 {
        self.vfs.view().log_written.get()
    }

    pub(super) fn pause(&self) {
        self.vfs.view().pause();
    }

    /// Takes the space that the index of a log of `frames` needs.
    pub fn grow_log_index(&self, frames: u64) -> rusqlite::Result<()> {
        (self.vfs).map_index(frames / Index::FRAMES_PER_REGION, Index::REGION_LEN)
    }

    /// Whether the log's file is the one that the index describes, at full length.
    pub fn has_whole_log(&self) -> io::Result<bool> {
        let (index, log) = (&self.vfs.view().index, self.files().log()?);
        let (frames, salt) = (index.frames(), index.salt());
        let len = wal::HEADER_LEN + u64::from(frames) * wal::FRAME_LEN;
        // Another program may start the log over at any time, and changes the index first.
        Ok(frames == 0
            || (log.len()? >= len && log.read_array(wal::SALT.start as u64)? == Some(salt))
            || (index.frames(), index.salt()) != (frames, salt))
    }
}

impl Deref for Connection {
    type Target = rusqlite::Connection;

    fn deref(&self) -> &Self::Target {
        &self.db
    }
}

pub(super) struct View {
    pub files: Arc<Files>,
    pub role: Role,
    pub index: Index,
    is_hurried: Cell<bool>,
    pub log_written: Cell<u64>,
    /// Bytes written since the kernel was last told to pass them on.
    unsent: Cell<u64>,
}

impl View {
    pub fn read(&self, file: &dyn File, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        match self.is_hurried.get() {
            true => file.read_cached_at(buffer, at),
            false => file.read_at(buffer, at),
        }
    }

    pub fn write(&self, file: &dyn File, bytes: &[u8], at: u64) -> io::Result<()> {
        file.write_at(bytes, at)?;
        if self.role == Role::Applier {
            let (before, after) = (self.unsent.get(), self.unsent.get() + bytes.len() as u64);
            self.unsent.set(after % TRICKLE);
            if after >= TRICKLE {
                file.start_writeback();
            }
            if before / PAUSE_EVERY != after / PAUSE_EVERY {
                self.pause();
            }
        }
        Ok(())
    }

    /// On few cores, the commit loop or a client may be waiting for this one.
    fn pause(&self) {
        std::thread::yield_now();
    }

    pub fn open_database(&self) -> Box<dyn SqliteFile + '_> {
        Box::new(Database {
            file: self.files.database(),
            view: self,
        })
    }

    pub fn open_log(&self, path: &Path) -> io::Result<Box<dyn SqliteFile + '_>> {
        Ok(Box::new(wal::Buffered::open(self, path)?))
    }

    /// SQLite has a rollback journal only to put a copy, as by `VACUUM INTO`, back in WAL mode.
    pub fn open_journal(&self, path: &Path, is_new: bool) -> io::Result<Box<dyn SqliteFile + '_>> {
        Ok(Box::new(match is_new {
            true => self.files.create(path)?,
            false => self.files.disk.open(path, Mode::Write)?,
        }))
    }
}

struct Database<'a> {
    file: StoreFile<'a>,
    view: &'a View,
}

impl SqliteFile for Database<'_> {
    fn file(&self) -> &dyn File {
        &*self.file
    }

    /// SQLite would take the tail for pages, and then refuse to see it cut off.
    fn len(&mut self) -> io::Result<u64> {
        self.file.in_use()
    }

    fn read(&mut self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        self.view.read(&*self.file, buffer, at)
    }

    fn write(&mut self, bytes: &[u8], at: u64) -> io::Result<()> {
        self.view.write(&*self.file, bytes, at)
    }

    /// The tail stays.
    fn truncate(&mut self, _: u64) -> io::Result<()> {
        Ok(())
    }
}

impl SqliteFile for Box<dyn File> {
    fn file(&self) -> &dyn File {
        &**self
    }
}
