//! Reading a backup's file, of which nothing is trusted.

use std::{path::Path, sync::Arc};

use atmiq_engine::{Change, Header, StoredState};
use atmiq_proto::{
    model::{Serial, StoreId, Timestamp},
    xa::Xid,
};
use rusqlite::ErrorCode;

use super::{Result, digest, stream::Values};
use crate::{
    StoreError,
    disk::{Disk, Mode},
    rows::{Item, Row, Table, Value, can_read, damaged, decode},
    sqlite::{self, APPLICATION_ID, BACKUP_ID, Connection},
};

const MAGIC: &[u8] = b"SQLite format 3\0";
const HEADER_LEN: usize = 100;

/// What a backup holds.
#[derive(Debug)]
pub struct Contents {
    pub store: StoreId,
    pub taken_at: Timestamp,
    /// Of the file.
    pub bytes: u64,
    pub messages: u64,
    /// Of topics' logs.
    pub entries: u64,
    pub records: u64,
    /// Branches that wait for another coordinator.
    pub prepared: Vec<Xid>,
    pub decisions: u64,
    /// Messages, entries and records that were damaged in the store.
    pub left_out: u64,
}

pub struct BackupFile {
    db: Connection,
    len: u64,
}

impl BackupFile {
    /// Looks at the header alone. Nothing is written, in the file or beside it.
    pub fn open(disk: Arc<dyn Disk>, path: &Path) -> Result<Self> {
        let (file, mut header) = (disk.open(path, Mode::Read)?, [0; HEADER_LEN]);
        let (len, header_len) = (file.len()?, file.read_at(&mut header, 0)?);
        check_header(&header[..header_len], len)?;
        let db = Connection::open_file(disk, path, Mode::Read)?;
        Ok(Self { db, len })
    }

    pub fn size(&self) -> u64 {
        self.len
    }

    /// Checks the file's structure, each row, and that no row is missing.
    /// `advance` is told of the bytes that have been read.
    pub fn verify(&self, advance: &mut dyn FnMut(u64)) -> Result<Contents> {
        let verified = self.walk(advance, &mut |_| Ok(())).and_then(|contents| {
            sqlite::verify_structure(&self.db, "PRAGMA integrity_check(1)").map(|()| contents)
        });
        verified.map_err(blame_file)
    }

    /// Gives every row. Whether they were all there is known only at the end.
    pub(super) fn walk(
        &self,
        advance: &mut dyn FnMut(u64),
        visit: &mut dyn FnMut(Item) -> Result<()>,
    ) -> Result<Contents> {
        sqlite::verify_schema(&self.db)?;
        let sql = "SELECT taken_at, left_out, digest FROM backup";
        let (taken_at, left_out, stored): (i64, i64, i64) =
            self.db.query_row(sql, [], |row| row.try_into())?;
        let mut contents = Contents {
            store: StoreId([0; 16]),
            taken_at: Timestamp::from_unix_micros(taken_at),
            bytes: self.len,
            messages: 0,
            entries: 0,
            records: 0,
            prepared: Vec::new(),
            decisions: 0,
            left_out: left_out.unsigned_abs(),
        };
        let mut sum = 0_i64;
        for table in Table::ALL {
            let mut statement = self.db.prepare(&format!("SELECT * FROM {table}"))?;
            let columns = statement.column_count();
            let mut found = statement.query([])?;
            while let Some(row) = found.next()? {
                let row = Values::of(row, columns);
                let place = || format!("the {table} table: row {}", row.key());
                let item = decode::item(table, &row).map_err(|error| error.within(place()))?;
                sum = sum.wrapping_add(row.fingerprint(table));
                advance(row.0.iter().map(stored_len).sum());
                match &item {
                    Item::Change(Change::Meta(meta)) => contents.store = meta.store,
                    Item::Change(Change::PutBranch(branch))
                        if branch.state == StoredState::Prepared =>
                    {
                        contents.prepared.push(branch.xid.clone());
                    }
                    Item::Change(Change::PutDecision(_)) => contents.decisions += 1,
                    Item::Change(Change::UpdateMessage(_)) => contents.messages += 1,
                    Item::Change(Change::AppendEntry(_)) => contents.entries += 1,
                    Item::Change(Change::InsertRecord(_)) => contents.records += 1,
                    _ => {}
                }
                visit(item)?;
            }
        }
        match digest(sum, taken_at, left_out) == stored {
            true => Ok(contents),
            false => Err(damaged("its rows are not those that it was made with")),
        }
    }

    pub(super) fn header(&self, serial: Serial) -> Result<Header> {
        let mut statement = (self.db).prepare_cached("SELECT * FROM message WHERE serial = ?")?;
        sqlite::by_serial(&mut statement, serial, |row| decode::header(row))
    }
}

/// Near enough for a progress bar.
fn stored_len(value: &Value) -> u64 {
    match value {
        Value::Text(bytes) | Value::Blob(bytes) => bytes.len() as u64,
        _ => 4,
    }
}

fn unfit(cause: impl Into<String>) -> StoreError {
    StoreError::Unfit(cause.into())
}

/// Our statements are sound, so whatever SQLite says of them but a failed read is the file's fault.
fn blame_file(error: StoreError) -> StoreError {
    let is_ours = |code| matches!(code, ErrorCode::SystemIoFailure | ErrorCode::OutOfMemory);
    match error {
        StoreError::Sqlite(e) if !e.sqlite_error_code().is_some_and(is_ours) => damaged(e),
        other => other,
    }
}

/// See "The Database Header" in SQLite's file format.
fn check_header(header: &[u8], len: u64) -> Result<()> {
    let foreign = || unfit("it is not an atmiq backup");
    if header.is_empty() {
        return Err(unfit("it is empty"));
    }
    if !MAGIC.starts_with(&header[..header.len().min(MAGIC.len())]) {
        return Err(foreign());
    }
    if header.len() < HEADER_LEN {
        return Err(unfit(format!("it is cut short: it has {len} bytes")));
    }
    let word = |at| sqlite::word(header, at);
    match (i64::from(word(68)), i64::from(word(60))) {
        (BACKUP_ID, format) if can_read(format)? => {}
        (APPLICATION_ID, _) => {
            return Err(unfit(
                "it is the database of a store, which may lack its last commits, and not a file \
                 that `atmiq backup` made",
            ));
        }
        _ => return Err(foreign()),
    }
    let whole = u64::from(word(16) >> 16) * u64::from(word(28));
    match len < whole {
        true => Err(unfit(format!(
            "it is cut short: it has {len} of {whole} bytes"
        ))),
        false => Ok(()),
    }
}
