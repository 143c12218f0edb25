use std::{
    fs::{File, OpenOptions},
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig};

use crate::store::StoreError;

const APPLICATION_ID: i64 = i32::from_be_bytes(*b"atmq") as i64;
const FORMAT_VERSION: i64 = 1;

const PAGE_SIZE: u64 = 4096;
const CHECKPOINT_PAGES: u64 = 4096;

/// A little more than the log reaches between checkpoints.
const WAL_SIZE: u64 = (CHECKPOINT_PAGES + 512) * PAGE_SIZE;

pub(super) fn open(path: &Path, vfs: Option<&str>) -> Result<Connection, StoreError> {
    if vfs.is_none() && !path.exists() {
        // SQLite gives its other files the same mode.
        let mut private = OpenOptions::new();
        private
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags_and_vfs(
        std::path::absolute(path)?,
        flags,
        vfs.unwrap_or("unix"),
    )?;
    // A store that is refused, or has failed, is left exactly as it is.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.busy_timeout(Duration::from_secs(5))?;
    db.set_prepared_statement_cache_capacity(64);
    let is_new = check_format(&db)?;
    db.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_SIZE};
         PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES};
         PRAGMA journal_size_limit = {};
         PRAGMA cache_size = -8192;",
        4 * WAL_SIZE
    ))?;
    if is_new {
        create(&db)?;
    }
    // After a failed sync the page cache may show a commit that the disk lacks. Copying the
    // log into the database, which syncs both, makes all that we are about to read durable.
    if db.query_row("PRAGMA wal_checkpoint(RESTART)", [], |row| row.get(0))? {
        return Err(StoreError::Busy);
    }
    if vfs.is_none()
        && let Err(cause) = allocate_wal(path)
    {
        tracing::warn!("cannot allocate the log in advance, so commits start slower: {cause}");
    }
    if vfs.is_none() {
        File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()?;
    }
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok(db)
}

/// Says whether the database is empty.
fn check_format(db: &Connection) -> Result<bool, StoreError> {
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
        (APPLICATION_ID, FORMAT_VERSION) => Ok(false),
        (APPLICATION_ID, found) if found > FORMAT_VERSION => Err(StoreError::TooNew {
            found,
            supported: FORMAT_VERSION,
        }),
        _ => Err(StoreError::Foreign),
    }
}

fn create(db: &Connection) -> Result<(), StoreError> {
    let mut store_id = [7u8; 16];
    // A simulation replays from its seed.
    if !cfg!(test) {
        getrandom::fill(&mut store_id).map_err(|cause| std::io::Error::other(cause.to_string()))?;
    }
    let transaction = db.unchecked_transaction()?;
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.execute("INSERT INTO meta VALUES (?, 0, 0)", [store_id])?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
    Ok(transaction.commit()?)
}

/// Syncing an overwrite costs about half of syncing an append, so the log is written out once.
/// SQLite ignores what follows its last valid frame, and holds no lock on this file.
fn allocate_wal(database: &Path) -> std::io::Result<()> {
    let mut path = database.canonicalize()?.into_os_string();
    path.push("-wal");
    let mut wal = OpenOptions::new().append(true).open(path)?;
    let missing = WAL_SIZE.saturating_sub(wal.metadata()?.len());
    std::io::copy(&mut std::io::repeat(0).take(missing), &mut wal)?;
    wal.sync_all()
}
