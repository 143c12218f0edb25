//! Reading every row for a backup, on a connection of its own.

use std::sync::Arc;

use super::{
    FORMAT_VERSION, PAGE_SIZE,
    connection::{Connection, Role},
    files::Files,
};
use crate::{Result, backup::Sink, rows::Table};

/// A commit shows to a reader only once it is synced.
pub(super) fn read(files: &Arc<Files>, sink: &mut Sink) -> Result<()> {
    let db = Connection::open(files, Role::Reader)?;
    db.execute_batch("BEGIN")?;
    // The first read fixes the snapshot.
    let count = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    let used = count("page_count")?.saturating_sub(count("freelist_count")?);
    sink.begin(FORMAT_VERSION, Some(u64::from(used) * PAGE_SIZE))?;
    for table in Table::ALL {
        let mut statement = db.prepare(&format!("SELECT * FROM {table}"))?;
        let columns = statement.column_count();
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            sink.row(table, row, columns)?;
        }
    }
    Ok(())
}
