//! Applies a batch, a row at a time.

use std::sync::LazyLock;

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

static DELETES: LazyLock<[String; Table::ALL.len()]> = LazyLock::new(|| {
    Table::ALL.map(|table| format!("DELETE FROM {table} WHERE {} = ?", table.key()))
});

fn put(table: Table) -> &'static str {
    match table {
        Table::Meta => {
            "UPDATE meta SET (store_id, epoch, forgotten_through, checksum) = (?, ?, ?, ?)"
        }
        Table::Space => "REPLACE INTO space VALUES (?, ?, ?, ?)",
        Table::Queue => "INSERT INTO queue VALUES (?, ?, ?, ?)",
        Table::Branch => "REPLACE INTO branch VALUES (?, ?, ?)",
        Table::Decision => "REPLACE INTO decision VALUES (?, ?, ?)",
        Table::Outcome => "INSERT INTO outcome VALUES (?, ?)",
        Table::Message => "REPLACE INTO message VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        Table::Body => "INSERT INTO body VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        Table::Log => "INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        Table::Record => "INSERT INTO record VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        Table::State => "REPLACE INTO state VALUES (?, ?, ?)",
    }
}

pub(super) fn apply(db: &Connection, changes: &[Change]) -> Result<()> {
    // Each is looked up once for a batch.
    let mut puts: [Option<CachedStatement>; Table::ALL.len()] = Default::default();
    let delete = |table: Table, key: Value| run(db, &DELETES[table as usize], [key]);
    rows::encode(changes, |edit| {
        Ok(match edit {
            Edit::Put(table, row) => {
                let statement = match &mut puts[table as usize] {
                    Some(statement) => statement,
                    none => none.insert(db.prepare_cached(put(table))?),
                };
                let values = params_from_iter(row.iter().map(Cell::value));
                statement.execute(values).map(drop)
            }
            Edit::Delete(table, key) => delete(table, key.value()),
            Edit::DeleteMessages(serials) => match serials.into_inner() {
                (first, last) if first == last => [Table::Message, Table::Body]
                    .into_iter()
                    .try_for_each(|table| delete(table, Value::Integer(first))),
                range => run(
                    db,
                    "DELETE FROM message WHERE serial BETWEEN ? AND ?",
                    range,
                )
                .and_then(|()| run(db, "DELETE FROM body WHERE serial BETWEEN ? AND ?", range)),
            },
            Edit::TrimLog(values) => run(
                db,
                "DELETE FROM log WHERE topic = ? AND serial BETWEEN ? AND ?",
                values,
            ),
            Edit::EndRecord { serial, until } => run(
                db,
                "UPDATE record SET until = ? WHERE serial = ?",
                [until, serial],
            ),
            Edit::PurgeRecords(through) => {
                run(db, "DELETE FROM record WHERE until <= ?", [through])
            }
        }?)
    })
}

fn run(db: &Connection, sql: &str, values: impl Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(values).map(drop)
}
