//! Reading every row for a backup, on a connection of its own.

use std::path::Path;

use rusqlite::{Connection, OpenFlags, config::DbConfig};

use super::{
    open::{FORMAT_VERSION, PAGE_SIZE},
    vfs::layer_over,
};
use crate::{
    StoreError,
    backup::{Sink, TABLES},
};

/// A commit shows to a reader only once it is synced. The log is read from its file, since the
/// writer may let go of its image at any time.
pub(super) fn read(path: &Path, sink: &mut Sink) -> Result<(), StoreError> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags_and_vfs(path, flags, &*layer_over("unix")?)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.execute_batch("BEGIN")?;
    // The first read fixes the snapshot.
    let count = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let used = count("page_count")?.saturating_sub(count("freelist_count")?);
    sink.begin(FORMAT_VERSION, Some(u64::from(used) * PAGE_SIZE))?;
    for (table, name) in TABLES.into_iter().enumerate() {
        let mut statement = db.prepare(&format!("SELECT * FROM {name}"))?;
        let columns = statement.column_count();
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            sink.row(table, row, columns)?;
        }
    }
    Ok(())
}
