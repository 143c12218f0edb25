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

/// A checkpoint that trickles passes its pages on to the disk in parts of this size.
const TRICKLE: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A store has one, which is opened first.
    Writer,
    Checkpointer,
    /// It reads the log from its file, since the writer may let go of the image at any time.
    Reader,
    /// It reads a file that is no store's, and takes no lock and no notice of files beside it.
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
        let files = Files::with_mode(disk, std::path::absolute(path)?, mode, 0)?;
        let role = match mode {
            Mode::Read => Role::Immutable,
            _ => Role::Writer,
        };
        Ok(Self::open(&Arc::new(files), role)?)
    }

    pub(super) fn open(files: &Arc<Files>, role: Role) -> rusqlite::Result<Self> {
        let vfs = Vfs::register(View {
            files: Arc::clone(files),
            role,
            index: Index::default(),
            trickles: Cell::new(false),
        })?;
        let access = match role {
            Role::Reader | Role::Immutable => OpenFlags::SQLITE_OPEN_READ_ONLY,
            Role::Writer | Role::Checkpointer => OpenFlags::SQLITE_OPEN_READ_WRITE,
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

    /// Whether writes to the database go on to the disk at once, in small parts.
    pub fn set_trickling(&self, trickles: bool) {
        self.vfs.view().trickles.set(trickles);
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
    trickles: Cell<bool>,
}

impl View {
    pub fn open_database(&self) -> Box<dyn SqliteFile + '_> {
        Box::new(Database {
            file: self.files.database(),
            view: self,
            unsent: 0,
        })
    }

    pub fn open_log(&self, path: &Path) -> io::Result<Box<dyn SqliteFile + '_>> {
        Ok(Box::new(wal::Buffered::open(self, path)?))
    }

    /// SQLite has a rollback journal only while it makes the database.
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
    /// Bytes written since the kernel was last told to pass them on.
    unsent: usize,
}

impl SqliteFile for Database<'_> {
    fn file(&self) -> &dyn File {
        &*self.file
    }

    /// SQLite would take the tail for pages, and then refuse to see it cut off.
    fn len(&mut self) -> io::Result<u64> {
        self.file.in_use()
    }

    fn write(&mut self, bytes: &[u8], at: u64) -> io::Result<()> {
        self.file.write_at(bytes, at)?;
        self.unsent += bytes.len();
        // On few cores, a commit or a client may be waiting for this one.
        if self.view.role != Role::Writer && self.unsent.is_multiple_of(TRICKLE / 4) {
            std::thread::yield_now();
        }
        if self.view.trickles.get() && self.unsent >= TRICKLE {
            self.unsent = 0;
            self.file.start_writeback();
        }
        Ok(())
    }

    /// The tail stays, except to roll back the database's making, which may have left half a page.
    fn truncate(&mut self, len: u64) -> io::Result<()> {
        match len {
            0 => self.file.truncate(0),
            _ => Ok(()),
        }
    }
}

impl SqliteFile for Box<dyn File> {
    fn file(&self) -> &dyn File {
        &**self
    }
}
