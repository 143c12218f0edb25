//! Applies a batch, a row at a time.

use std::sync::{LazyLock, OnceLock};

use atmiq_engine::Change;
use rusqlite::{
    CachedStatement, Connection, Params, ToSql, params_from_iter,
    types::{Assign, ValueRef},
};

use crate::{
    Result,
    rows::{self, Cell, Edit, Table, Value},
};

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

fn put(table: Table, columns: usize) -> &'static str {
    static PUTS: [OnceLock<String>; Table::ALL.len()] = [const { OnceLock::new() }; _];
    let verb = match table {
        Table::Meta => return PUT_META,
        Table::Queue | Table::Outcome | Table::Body | Table::Log | Table::Record => "INSERT",
        _ => "REPLACE",
    };
    let marks = || ",?".repeat(columns - 1);
    PUTS[table as usize].get_or_init(|| format!("{verb} INTO {table} VALUES (?{})", marks()))
}

pub(super) fn apply(db: &Connection, changes: &[Change]) -> Result<()> {
    // Each is looked up once for a batch.
    let mut puts: [Option<CachedStatement>; Table::ALL.len()] = Default::default();
    let delete = |table: Table, key: Value| run(db, &DELETES[table as usize], [key]);
    rows::encode(changes, |edit| match edit {
        Edit::Put(table, row) => {
            let statement = match &mut puts[table as usize] {
                Some(statement) => statement,
                none => none.insert(db.prepare_cached(put(table, row.len()))?),
            };
            statement.execute(params_from_iter(row.iter().map(Cell::value)))?;
            Ok(())
        }
        Edit::Delete(table, key) => delete(table, key.value()),
        Edit::DeleteMessages(serials) => match serials.into_inner() {
            (first, last) if first == last => delete(Table::Message, Value::Integer(first))
                .and_then(|()| delete(Table::Body, Value::Integer(first))),
            range => run(db, DELETE_HEADERS, range).and_then(|()| run(db, DELETE_BODIES, range)),
        },
        Edit::TrimLog(values) => run(db, TRIM_LOG, values),
        Edit::EndRecord(serial, until) => run(db, END_RECORD, [until, serial]),
    })
}

fn run(db: &Connection, sql: &str, values: impl Params) -> Result<()> {
    Ok(db.prepare_cached(sql)?.execute(values).map(drop)?)
}
