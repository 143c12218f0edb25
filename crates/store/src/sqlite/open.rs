//! Opening a database, and telling a store from other files.

use std::{os::unix::ffi::OsStrExt, path::Path, sync::Arc, time::Duration};

use atmiq_proto::model::StoreId;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{
    connection::{self, Role},
    create,
    files::Files,
    guard,
    reserve::Sizes,
};
use crate::{
    Result, StoreError,
    disk::{Disk, Mode, RealDisk},
    rows::can_read,
};

pub(crate) const APPLICATION_ID: i64 = i32::from_be_bytes(*b"atmq") as i64;
/// A backup has its own, since served as it is it would give ids out again.
pub(crate) const BACKUP_ID: i64 = i32::from_be_bytes(*b"atmb") as i64;

pub(crate) const SCHEMA: &str = include_str!("schema.sql");

pub(crate) const PAGE_SIZE: u64 = 4096;

/// How long to wait for another program that has a transaction open.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// All that a simulation replaces. The default is production's.
pub struct Options {
    /// Whichever it is, SQLite's locks are on the real file at the database's path.
    pub disk: Arc<dyn Disk>,
    pub sizes: Sizes,
    /// For a new store, in place of a random one.
    pub id: Option<StoreId>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            disk: Arc::new(RealDisk),
            sizes: Sizes::default(),
            id: None,
        }
    }
}

pub(super) fn open(path: &Path, options: &Options) -> Result<connection::Connection> {
    let (path, disk) = (std::path::absolute(path)?, &options.disk);
    guard::before_opening(&**disk, &path)?;
    create::unless_present(&path, options)?;
    let files = Files::open(Arc::clone(disk), path.clone(), Mode::Write)?;
    let db = connection::Connection::open(&Arc::new(files), Role::Applier)?;
    recover(&db)?;
    create::remove_draft(&**disk, &path)?;
    disk.sync_folder_of(&path)?;
    guard::after_opening(&**disk, &path);
    Ok(db)
}

/// `options` are its query.
pub(super) fn uri(absolute: &Path, options: &str) -> String {
    let bytes = absolute.as_os_str().as_bytes().iter();
    let uri = bytes.fold("file:".to_owned(), |uri, byte| format!("{uri}%{byte:02x}"));
    format!("{uri}?{options}")
}

pub(crate) fn open_read_only(path: &Path, options: &str) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let uri = uri(&std::path::absolute(path)?, options);
    Ok(Connection::open_with_flags(uri, flags)?)
}

fn recover(db: &Connection) -> Result<()> {
    db.busy_timeout(BUSY_TIMEOUT)?;
    db.set_prepared_statement_cache_capacity(64);
    check_format(db)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA wal_autocheckpoint = 0;",
    )?;
    // After a failed sync the page cache may show pages of the database that the disk lacks.
    // Copying the log into it again makes all that we are about to read durable.
    if db.query_row("PRAGMA wal_checkpoint(RESTART)", [], |row| row.get(0))? {
        return Err(StoreError::Busy);
    }
    Ok(())
}

pub(crate) fn check_format(db: &Connection) -> Result<()> {
    let number = |sql| match db.query_row(sql, [], |row| row.get::<_, i64>(0)) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            Err(StoreError::Foreign)
        }
        result => Ok(result?),
    };
    let id = number("PRAGMA application_id")?;
    match (id, number("PRAGMA user_version")?) {
        (APPLICATION_ID, format) if can_read(format)? => Ok(()),
        (BACKUP_ID, _) => Err(StoreError::Backup),
        _ => Err(StoreError::Foreign),
    }
}

pub(super) fn format_of(db: &Connection) -> rusqlite::Result<i64> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

pub(super) fn set_format(db: &Connection, format: i64) -> rusqlite::Result<()> {
    db.pragma_update(None, "user_version", format)
}
