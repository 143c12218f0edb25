use std::{
    fs::{File, OpenOptions},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use nix::sys::statvfs::statvfs;
use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig};

use super::{file::StoreFile, guard, reserve::Sizes, unshare, vfs::layer_over, write};
use crate::StoreError;

pub(crate) const APPLICATION_ID: i64 = i32::from_be_bytes(*b"atmq") as i64;
/// A backup has its own, since served as it is it would give ids out again.
pub(crate) const BACKUP_ID: i64 = i32::from_be_bytes(*b"atmb") as i64;
pub(crate) const FORMAT_VERSION: i64 = 2;
/// It has the same tables, and its records lack only fields that have defaults.
pub(crate) const OLDEST_FORMAT: i64 = 1;

pub(crate) const SCHEMA: &str = include_str!("schema.sql");

pub(crate) const PAGE_SIZE: u64 = 4096;

/// On a disk with less free than this, the log takes no more room than it must.
const ROOMY_DISK: u64 = 256 << 20;

pub(super) fn open(path: &Path, vfs: Option<&str>) -> Result<(Connection, Sizes), StoreError> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    if let Some(vfs) = vfs {
        return Ok((connect(&path, vfs)?, Sizes::SIMULATED));
    }
    guard::before_opening(&path)?;
    unshare::use_spare_if_needed(&path);
    if !path.exists() {
        // SQLite gives its other files the same mode.
        let mut private = OpenOptions::new();
        private
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)?;
    }
    let db = connect(&path, "unix")?;
    File::open(folder)?.sync_all()?;
    guard::after_opening(&path);
    let disk = statvfs(folder).map_err(std::io::Error::from)?;
    // Some file systems report no size at all.
    let is_roomy =
        disk.blocks() == 0 || disk.blocks_available() * disk.fragment_size() >= ROOMY_DISK;
    Ok((
        db,
        if is_roomy {
            Sizes::REAL
        } else {
            Sizes::REAL.for_small_disk()
        },
    ))
}

fn connect(path: &Path, vfs: &str) -> Result<Connection, StoreError> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags_and_vfs(path, flags, &*layer_over(vfs)?)?;
    let plain = (vfs == "unix").then(|| OpenOptions::new().write(true).open(path));
    StoreFile::database(&db)?.become_writer(plain.transpose()?);
    // A store that is refused, or has failed, is left as it is.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.busy_timeout(Duration::from_secs(5))?;
    db.set_prepared_statement_cache_capacity(64);
    let is_new = check_format(&db)?;
    if is_new {
        db.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL;"
        ))?;
    }
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA wal_autocheckpoint = 0;
         PRAGMA cache_size = -8192;",
    )?;
    if is_new {
        create(&db)?;
    }
    // After a failed sync the page cache may show pages of the database that the disk lacks.
    // Copying the log into it again makes all that we are about to read durable.
    if db.query_row("PRAGMA wal_checkpoint(RESTART)", [], |row| row.get(0))? {
        return Err(StoreError::Busy);
    }
    Ok(db)
}

/// Says whether the database is empty.
pub(super) fn check_format(db: &Connection) -> Result<bool, StoreError> {
    let number = |sql| match db.query_row(sql, [], |row| row.get::<_, i64>(0)) {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
            Err(StoreError::Foreign)
        }
        result => Ok(result?),
    };
    match (
        number("PRAGMA application_id")?,
        number("PRAGMA user_version")?,
    ) {
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(true),
        (APPLICATION_ID, OLDEST_FORMAT..=FORMAT_VERSION) => Ok(false),
        (APPLICATION_ID, found) if found > FORMAT_VERSION => Err(StoreError::TooNew {
            found,
            supported: FORMAT_VERSION,
        }),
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

fn create(db: &Connection) -> Result<(), StoreError> {
    let mut store_id = [7u8; 16];
    // A simulation replays from its seed.
    if !cfg!(test) {
        getrandom::fill(&mut store_id).map_err(|cause| std::io::Error::other(cause.to_string()))?;
    }
    let transaction = db.unchecked_transaction()?;
    transaction.execute_batch(SCHEMA)?;
    write::insert_meta(&transaction, store_id)?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    set_format(&transaction, FORMAT_VERSION)?;
    Ok(transaction.commit()?)
}
