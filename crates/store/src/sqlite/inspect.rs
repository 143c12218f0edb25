//! Goes through all of a store's files without changing them.

use std::{os::unix::ffi::OsStrExt, path::Path};

use rusqlite::{Connection, OpenFlags, config::DbConfig};

use super::{guard, open, pages::Pages, read, wal::Wal};
use crate::{
    StoreError,
    rows::Row,
    survey::{Survey, TABLES},
};

const MAX_COMPLAINTS: usize = 20;

/// No daemon may be using the store.
pub(crate) fn inspect(path: &Path, survey: &mut Survey) -> Result<(), StoreError> {
    let wal = Wal::read(&guard::wal_path(path))?;
    if let Some(damage) = wal.as_ref().and_then(|wal| wal.damage.as_ref()) {
        survey.note("write-ahead log", format!(
            "{damage}; a salvage replays them all, but what that frame held may be lost or come back"
        ));
    }
    match guard::loss_of(path)? {
        Some(loss) => survey.note("database", loss),
        None if guard::length(path)?.is_none() => {
            return Err(std::io::Error::other("there is no store").into());
        }
        None => match ask_sqlite(path) {
            Ok(complaints) => (complaints.into_iter()).for_each(|c| survey.note("database", c)),
            Err(StoreError::Damaged(cause)) => survey.note("database", cause),
            Err(too_new @ StoreError::TooNew { .. }) => return Err(too_new),
            Err(StoreError::Sqlite(cause))
                if cause.sqlite_error_code() == Some(rusqlite::ErrorCode::CannotOpen) =>
            {
                return Err(cause.into());
            }
            Err(cause) => survey.note("database", cause.to_string()),
        },
    }
    read_rows(&mut Pages::open(path, wal)?, survey)
}

/// `options` are the query of SQLite's URI.
pub(crate) fn open_read_only(path: &Path, options: &str) -> Result<Connection, StoreError> {
    let absolute = std::path::absolute(path)?;
    let bytes = absolute.as_os_str().as_bytes().iter();
    let uri = bytes.fold("file:".to_owned(), |uri, byte| format!("{uri}%{byte:02x}"));
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Ok(Connection::open_with_flags(
        format!("{uri}?{options}"),
        flags,
    )?)
}

/// SQLite's own view of the file's structure and indexes.
fn ask_sqlite(path: &Path) -> Result<Vec<String>, StoreError> {
    // Either way SQLite makes no file: with a log it keeps the log's index in memory.
    let options = match guard::length(&guard::wal_path(path))? {
        Some(_) => "vfs=unix-none",
        None => "immutable=1",
    };
    let db = open_read_only(path, options)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    open::check_format(&db)?;
    read::verify_schema(&db)?;
    let mut statement = db.prepare(&format!("PRAGMA integrity_check({MAX_COMPLAINTS})"))?;
    let verdicts = statement.query_map([], |row| row.get(0))?;
    let verdicts: Vec<String> = verdicts.collect::<rusqlite::Result<_>>()?;
    let lines = verdicts.iter().flat_map(|verdict| verdict.lines());
    let complaints = lines.filter(|line| *line != "ok" && !line.starts_with("***"));
    Ok(complaints.map(str::to_owned).collect())
}

fn read_rows(pages: &mut Pages, survey: &mut Survey) -> Result<(), StoreError> {
    let mut roots = Vec::new();
    let mut is_whole = pages
        .walk(1, &mut |row| {
            roots.extend(
                row.text(1)
                    .map(str::to_owned)
                    .ok()
                    .zip(row.number::<u32>(3).ok()),
            );
            Ok(())
        })?
        .is_empty();
    for table in TABLES {
        let root = roots.iter().find(|(name, _)| name == table);
        let Some(&(_, root)) = root else {
            survey.note(format!("table {table}"), "its definition is lost");
            is_whole = false;
            continue;
        };
        let unreadable = pages.walk(root, &mut |row| survey.add(table, row))?;
        if let Some(first) = unreadable.first() {
            let count = unreadable.len();
            let problem = format!("{count} of its pages cannot be read, from page {first} on");
            survey.note(format!("table {table}"), problem);
            is_whole = false;
        }
    }

    if (!is_whole || survey.may_lack_rows()) && !pages.sweep(&mut |row| survey.add_stray(row))? {
        survey.note(
            "database",
            "the list of free pages is lost, so a salvage may bring back what was deleted",
        );
    }
    Ok(())
}
