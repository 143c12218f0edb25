//! Putting the rows that a daemon sends in a file.

use std::collections::BTreeSet;

use atmiq_proto::model::Timestamp;
use rusqlite::params_from_iter;

use super::{
    MANIFEST, Result, digest,
    stream::{self, Values},
};
use crate::{
    StoreError,
    disk::{Mode, Partial},
    rows::{FORMAT_VERSION, Row, Table, Value, damaged, decode},
    sqlite::{BACKUP_ID, Connection, PAGE_SIZE, SCHEMA},
};

/// The tables whose damage a daemon sets aside. Damage to any other would stop its start.
const DISPENSABLE: [Table; 4] = [Table::Message, Table::Body, Table::Log, Table::Record];

/// It fails with `Damaged` only for damage in the daemon's store.
pub struct BackupWriter {
    db: Connection,
    /// The start of a row whose end is yet to come.
    input: Vec<u8>,
    sum: i64,
    skips_damage: bool,
    /// Each as the daemon would name it, so that a header and its body count once.
    left_out: BTreeSet<String>,
}

impl BackupWriter {
    /// `file` is empty. Nothing is synced, and after a failure the file is of no use.
    pub fn create(file: &Partial, format: i64, skips_damage: bool) -> Result<Self> {
        if format != FORMAT_VERSION {
            return Err(StoreError::Unfit(format!(
                "the daemon's store has format version {format}, and this atmiq writes \
                 {FORMAT_VERSION}; use the daemon's own release"
            )));
        }
        let db = Connection::open_file(file.disk.clone(), &file.path, Mode::Write)?;
        db.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_SIZE}; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
             PRAGMA cache_size = -16384; BEGIN; {SCHEMA} {MANIFEST};"
        ))?;
        Ok(Self {
            db,
            input: Vec::new(),
            sum: 0,
            skips_damage,
            left_out: BTreeSet::new(),
        })
    }

    pub fn add(&mut self, part: &[u8]) -> Result<()> {
        let mut input = std::mem::take(&mut self.input);
        input.extend_from_slice(part);
        let mut rest = &input[..];
        while let Some((table, row)) = stream::take_row(&mut rest)? {
            match decode::item(table, &row) {
                Ok(_) => self.insert(table, &row)?,
                Err(error) => self.leave_out(table, &row, &error.into_damage()?)?,
            }
        }
        input.drain(..input.len() - rest.len());
        self.input = input;
        Ok(())
    }

    /// Names what was left out.
    pub fn finish(mut self, taken_at: Timestamp) -> Result<BTreeSet<String>> {
        if !self.input.is_empty() {
            return Err(stream::garbled());
        }
        self.drop_unmatched(Table::Message, Table::Body, "its body is missing")?;
        self.drop_unmatched(Table::Body, Table::Message, "its header is missing")?;
        let (taken_at, left_out) = (taken_at.unix_micros(), self.left_out.len() as i64);
        self.db.execute(
            "INSERT INTO backup VALUES (?, ?, ?)",
            [taken_at, left_out, digest(self.sum, taken_at, left_out)],
        )?;
        self.db.execute_batch(&format!(
            "PRAGMA application_id = {BACKUP_ID}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
        ))?;
        Ok(self.left_out)
    }

    fn insert(&mut self, table: Table, row: &Values) -> Result<()> {
        let marks = ",?".repeat(row.0.len() - 1);
        let sql = format!("INSERT INTO {table} VALUES (?{marks})");
        (self.db.prepare_cached(&sql)?).execute(params_from_iter(&row.0))?;
        self.sum = self.sum.wrapping_add(row.fingerprint(table));
        Ok(())
    }

    fn leave_out(&mut self, table: Table, row: &impl Row, cause: &str) -> Result<()> {
        let what = match table {
            Table::Body => format!("message {}", row.key()),
            Table::Log => format!("entry {}", row.key()),
            table => format!("{table} {}", row.key()),
        };
        match (DISPENSABLE.contains(&table), self.skips_damage) {
            (false, _) => Err(damaged(format!("{what}: {cause}"))),
            (true, false) => Err(damaged(format!(
                "{what}: {cause}. Add --skip-damaged to save all that is sound"
            ))),
            (true, true) => {
                self.left_out.insert(what);
                Ok(())
            }
        }
    }

    /// A message is two rows, and is kept only with both.
    fn drop_unmatched(&mut self, table: Table, other: Table, cause: &str) -> Result<()> {
        let sql = format!(
            "SELECT serial FROM {table} WHERE NOT EXISTS
             (SELECT 1 FROM {other} WHERE {other}.serial = {table}.serial)"
        );
        let serials: Vec<i64> = (self.db.prepare(&sql)?)
            .query_map([], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?;
        for serial in serials {
            self.leave_out(table, &Values(vec![Value::Integer(serial)]), cause)?;
            let sql = format!("DELETE FROM {table} WHERE serial = ? RETURNING *");
            let fingerprint = self.db.query_row(&sql, [serial], |row| {
                Ok(Values::of(row, row.as_ref().column_count()).fingerprint(table))
            })?;
            self.sum = self.sum.wrapping_sub(fingerprint);
        }
        Ok(())
    }
}
