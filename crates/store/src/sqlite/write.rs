//! The connection that writes: its transactions, its checkpoints, and each change as statements.

use std::{
    ops::Deref,
    sync::{LazyLock, OnceLock},
};

use atmiq_engine::Change;
use rusqlite::{
    Connection, Params, ToSql, params_from_iter,
    types::{Assign, ValueRef},
};

use super::{PAGE_SIZE, applier::unless_full, reserve::Sizes};
use crate::{
    Result,
    rows::{self, Cell, Edit, Table, Value},
};

pub(super) struct Writer {
    db: super::Connection,
    pub sizes: Sizes,
    /// Set while a long read, such as a backup's, keeps the log from starting over.
    is_log_held: bool,
    /// How much of the database's file is known to outlast a power cut.
    pub synced_len: u64,
}

/// Of the database, in bytes.
pub(super) struct Usage {
    pub used: u64,
    pub free: u64,
}

impl Writer {
    pub fn new(db: super::Connection, sizes: Sizes) -> Result<Self> {
        db.pragma_update(None, "cache_size", sizes.cached_pages)?;
        Ok(Self {
            db,
            sizes,
            is_log_held: false,
            synced_len: 0,
        })
    }

    /// A transaction whose pages would outgrow the database's file could never be checkpointed.
    /// From now on it fails as on a full disk.
    pub fn keep_within(&mut self, len: u64) -> Result<()> {
        // Or a power cut could give away room that the log's pages need at the next start.
        if len > self.synced_len {
            self.files().database().sync()?;
            self.synced_len = len;
        }
        let pages = (len / PAGE_SIZE).max(1) as i64;
        Ok(self.pragma_update(None, "max_page_count", pages)?)
    }

    /// What `work` did is synced, or else undone.
    pub fn transact<T>(&mut self, work: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let had_log = self.files().log_in_use() > 0;
        let done = match self.attempt(&work) {
            Err(cause) if cause.is_full() && had_log && self.checkpoint()? => self.attempt(&work),
            done => done,
        }?;
        if self.files().log_in_use() >= self.sizes.log_cycle {
            self.checkpoint()?;
        }
        Ok(done)
    }

    fn attempt<T>(&self, work: &impl Fn(&Self) -> Result<T>) -> Result<T> {
        run(self, "BEGIN IMMEDIATE", [])?;
        let done = work(self).and_then(|done| run(self, "COMMIT", []).map(|()| done));
        if !self.is_autocommit() {
            run(self, "ROLLBACK", [])?;
        }
        done
    }

    /// Says whether all of the log is now in the database. A reader can prevent that.
    pub fn checkpoint(&mut self) -> Result<bool> {
        // The commit loop's reads are short, and worth waiting for.
        let sql = match self.is_log_held {
            false => "PRAGMA wal_checkpoint(RESTART)",
            true => "PRAGMA wal_checkpoint(PASSIVE)",
        };
        let is_whole = self.briefly(|db| {
            Ok(db.prepare_cached(sql)?.query_row([], |row| {
                let (_, frames, copied): (bool, i64, i64) = row.try_into()?;
                Ok(frames >= 0 && frames == copied)
            })?)
        });
        self.is_log_held = unless_full(is_whole)? != Some(true);
        Ok(!self.is_log_held)
    }

    /// Makes the log as if it had never been written. Says false if a reader prevents that.
    pub fn empty_log(&self) -> Result<bool> {
        let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
        self.briefly(|db| Ok(!db.query_row(sql, [], |row| row.get::<_, bool>(0))?))
    }

    fn briefly<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.busy_timeout(self.sizes.reader_timeout)?;
        let done = work(self);
        self.busy_timeout(super::open::BUSY_TIMEOUT)?;
        done
    }

    pub fn usage(&self) -> Result<Usage> {
        let count = |sql| -> rusqlite::Result<u32> {
            self.prepare_cached(sql)?.query_row([], |row| row.get(0))
        };
        let (pages, free) = (count("PRAGMA page_count")?, count("PRAGMA freelist_count")?);
        let [used, free] = [pages.saturating_sub(free), free.min(pages)].map(u64::from);
        Ok(Usage {
            used: used * PAGE_SIZE,
            free: free * PAGE_SIZE,
        })
    }
}

impl Deref for Writer {
    type Target = super::Connection;

    fn deref(&self) -> &Self::Target {
        &self.db
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        let value = match *self {
            Self::Null | Self::Invalid => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(number),
            Self::Text(bytes) => ValueRef::Text(bytes),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(assign)
    }
}

const PUT_META: &str = "UPDATE meta SET (store_id, epoch, forgotten_through, checksum) = (?,?,?,?)";
const DELETE_HEADERS: &str = "DELETE FROM message WHERE serial BETWEEN ? AND ?";
const DELETE_BODIES: &str = "DELETE FROM body WHERE serial BETWEEN ? AND ?";
const TRIM_LOG: &str = "DELETE FROM log WHERE topic = ? AND serial BETWEEN ? AND ?";
const END_RECORD: &str = "UPDATE record SET until = ? WHERE serial = ?";

static DELETES: LazyLock<[String; Table::ALL.len()]> = LazyLock::new(|| {
    Table::ALL.map(|table| format!("DELETE FROM {table} WHERE {} = ?", table.key()))
});

/// A statement for this many rows takes much less time than one for each.
const ROWS_AT_ONCE: usize = 16;

/// For one row, and for [`ROWS_AT_ONCE`] of which it leaves out any that exist.
fn puts(table: Table, columns: usize) -> &'static [String; 2] {
    static PUTS: [OnceLock<[String; 2]>; Table::ALL.len()] = [const { OnceLock::new() }; _];
    PUTS[table as usize].get_or_init(|| {
        let row = format!("(?{})", ",?".repeat(columns - 1));
        let one = match table {
            Table::Meta => PUT_META.to_owned(),
            // One that differs has been deleted first, and replacing is slow where there are indexes.
            Table::Log | Table::Record => format!("INSERT OR IGNORE INTO {table} VALUES {row}"),
            _ => format!("REPLACE INTO {table} VALUES {row}"),
        };
        let rows = [row.as_str(); ROWS_AT_ONCE].join(",");
        [one, format!("INSERT OR IGNORE INTO {table} VALUES {rows}")]
    })
}

/// Rows for one table that have yet to be written.
#[derive(Default)]
struct Gathered<'a> {
    cells: Vec<Cell<'a>>,
    rows: usize,
}

impl Gathered<'_> {
    fn write(&mut self, db: &Connection, table: Table) -> Result<()> {
        let Some(columns) = self.cells.len().checked_div(self.rows) else {
            return Ok(());
        };
        let [one, many] = puts(table, columns);
        let insert = |sql, cells: &[Cell]| {
            (db.prepare_cached(sql)?).execute(params_from_iter(cells.iter().map(Cell::value)))
        };
        let is_likely_new = matches!(
            table,
            Table::Message | Table::Body | Table::Log | Table::Record
        );
        if !is_likely_new || self.rows < ROWS_AT_ONCE || insert(many, &self.cells)? < self.rows {
            for row in self.cells.chunks(columns) {
                insert(one, row)?;
            }
        }
        self.cells.clear();
        self.rows = 0;
        Ok(())
    }
}

/// Applying a change again does no harm.
pub(super) fn apply(db: &Connection, changes: &[Change]) -> Result<()> {
    let mut gathered: [Gathered; Table::ALL.len()] = Default::default();
    let write_all = |gathered: &mut [Gathered]| {
        (gathered.iter_mut().zip(Table::ALL)).try_for_each(|(rows, table)| rows.write(db, table))
    };
    let delete = |table: Table, key: Value| run(db, &DELETES[table as usize], [key]);
    rows::encode(changes, |edit| {
        if !matches!(edit, Edit::Put(..)) {
            write_all(&mut gathered)?;
        }
        match edit {
            Edit::Put(table, row) => {
                let gathered = &mut gathered[table as usize];
                gathered.cells.extend(row.iter_mut().map(std::mem::take));
                gathered.rows += 1;
                match gathered.rows {
                    ROWS_AT_ONCE => gathered.write(db, table),
                    _ => Ok(()),
                }
            }
            Edit::Delete(table, key) => delete(table, key.value()),
            Edit::DeleteMessages(serials) => match serials.into_inner() {
                (first, last) if first == last => delete(Table::Message, Value::Integer(first))
                    .and_then(|()| delete(Table::Body, Value::Integer(first))),
                range => {
                    run(db, DELETE_HEADERS, range).and_then(|()| run(db, DELETE_BODIES, range))
                }
            },
            Edit::TrimLog(values) => run(db, TRIM_LOG, values),
            Edit::EndRecord(serial, until) => run(db, END_RECORD, [until, serial]),
        }
    })?;
    write_all(&mut gathered)
}

fn run(db: &Connection, sql: &str, values: impl Params) -> Result<()> {
    Ok(db.prepare_cached(sql)?.execute(values).map(drop)?)
}
