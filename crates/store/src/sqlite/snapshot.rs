//! Reading every row for a backup, on a connection of its own.

use std::sync::Arc;

use atmiq_proto::model::Serial;

use super::{
    PAGE_SIZE,
    backlog::Backlog,
    connection::{Connection, Role},
    files::Files,
    journal::Step,
    large::{self, Shelf, Stored},
    links::Extents,
    open::BUSY_TIMEOUT,
};
use crate::{
    Result,
    backup::Sink,
    disk::DurableFile,
    rows::{FORMAT_VERSION, Row, Table, Value},
};

/// All that was committed at one moment.
pub(super) struct Snapshot {
    db: Connection,
    used: u64,
    /// What the database may lack.
    steps: Vec<Step<'static>>,
    large: (Arc<DurableFile>, Extents),
}

impl Snapshot {
    /// No extent may be used again until it is dropped.
    pub fn take(files: &Arc<Files>, steps: Vec<Step<'static>>, shelf: &Shelf) -> Result<Self> {
        let db = Connection::open(files, Role::Reader)?;
        db.busy_timeout(BUSY_TIMEOUT)?;
        db.execute_batch("BEGIN")?;
        // The first read fixes the snapshot.
        let count = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        let pages = count("page_count")?.saturating_sub(count("freelist_count")?);
        Ok(Self {
            used: u64::from(pages) * PAGE_SIZE,
            db,
            steps,
            large: (Arc::clone(&shelf.file), shelf.extents.read().clone()),
        })
    }

    pub fn read(self, sink: &mut Sink) -> Result<()> {
        let (mut backlog, (file, extents)) = (Backlog::default(), &self.large);
        backlog.add_again(&self.steps, 0, 0);
        let layer = &backlog.layer;
        let large: u64 = extents
            .values()
            .map(|it| it.range.end - it.range.start)
            .sum();
        sink.begin(FORMAT_VERSION, Some(self.used + large))?;
        for table in Table::ALL {
            let mut statement = self.db.prepare(&format!("SELECT * FROM {table}"))?;
            let columns = statement.column_count();
            let mut found = statement.query([])?;
            while let Some(row) = found.next()? {
                if !layer.hides(table, row) && !large::replaces(extents, table, row) {
                    sink.row(table, row, columns)?;
                }
            }
            layer.visit_rows(table, |row| sink.row(table, &row, columns))?;
            for (&Serial(serial), extent) in extents.iter().filter(|_| table == Table::Body) {
                match Stored::read(file, extent)?.row() {
                    Ok(row) if row.number(0).ok() == Some(serial) => sink.row(table, &row, columns),
                    // It fails its checksum, under the right name.
                    _ => sink.row(table, &[Value::Integer(serial)], columns),
                }?;
            }
        }
        Ok(())
    }
}
