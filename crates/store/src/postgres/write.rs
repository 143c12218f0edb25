//! Folds a batch into a few statements: for each table one that deletes and one that inserts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use atmiq_engine::Change;

use super::{
    Result, cell,
    session::{ROWS_PER_SECOND, Session, Step},
};
use crate::rows::{self, Cell, Edit, Table};

/// A statement's parameters must stay under PostgreSQL's 1 GiB.
const BYTES_PER_STEP: usize = 8 << 20;

/// Its first cell is its key.
type Row<'a> = Vec<Cell<'a>>;

fn delete(table: Table) -> String {
    let condition = match table {
        Table::State => "sha256(key) = ANY(ARRAY(SELECT sha256(unnest($1::bytea[]))))".to_owned(),
        _ => format!("{} = ANY($1)", table.key()),
    };
    format!("DELETE FROM {table} WHERE {condition}")
}

/// In a select list, the arrays are stepped through together and not copied first.
fn put(table: Table) -> String {
    const JSON: &str = "record = excluded.record, checksum = excluded.checksum";
    const HEADER: &str = "(serial, queue, size, priority, enqueued_at, correlation, not_before,
        expires_at, place, history, checksum) = ROW(excluded.*)";
    let types = match table {
        Table::Meta => return META.to_owned(),
        Table::Space => "text int8 int8 int8",
        Table::Queue => "int8 text text int8",
        Table::Branch | Table::Decision => "int8 text int8",
        Table::Outcome => "int8 int8",
        Table::Message => "int8 int8 int8 int8 int8 bytea int8 int8 bytea text int8",
        Table::Body => "int8 text bytea text text int8 int8 int8 bytea int8 bytea",
        Table::Log => "int8 int8 int8 int8 bytea int8 int8 int8 int8 text text bytea bytea",
        Table::Record => "int8 int8 int8 int8 bytea int8 int8 text bytea",
        Table::State => "bytea text int8",
    };
    let arrays = (types.split(' ').zip(1..)).map(|(kind, n)| format!("unnest(${n}::{kind}[])"));
    let arrays = arrays.collect::<Vec<_>>().join(", ");
    let (key, update) = match table {
        Table::Space => ("name", "(name, nodeid, srvid, checksum) = ROW(excluded.*)"),
        Table::Message => ("serial", HEADER),
        Table::Branch | Table::Decision => ("serial", JSON),
        Table::State => ("sha256(key)", JSON),
        _ => return format!("INSERT INTO {table} SELECT {arrays}"),
    };
    format!("INSERT INTO {table} SELECT {arrays} ON CONFLICT ({key}) DO UPDATE SET {update}")
}

/// For each table, the statement that deletes and the one that inserts.
static STATEMENTS: LazyLock<[(String, String); Table::ALL.len()]> =
    LazyLock::new(|| Table::ALL.map(|table| (delete(table), put(table))));

const META: &str = "UPDATE meta SET store_id = ($1::bytea[])[1], epoch = ($2::int8[])[1],
    forgotten_through = ($3::int8[])[1], checksum = ($4::int8[])[1]";
const TRIM: &str = "DELETE FROM log
    WHERE topic = ($1::int8[])[1] AND serial + 0 BETWEEN ($2::int8[])[1] AND ($3::int8[])[1]";
const END_RECORDS: &str = "UPDATE record SET until = ended.until
    FROM unnest($1::int8[], $2::int8[]) AS ended (serial, until)
    WHERE record.serial = ended.serial AND record.serial = ANY($1)";
pub(super) const SEAL: &str = "UPDATE holder SET seal = ($1::text[])[1]";

#[derive(Default)]
struct Pending<'a> {
    deleted: BTreeSet<Cell<'a>>,
    inserted: BTreeMap<Cell<'a>, Row<'a>>,
}

#[derive(Default)]
struct Plan<'a> {
    steps: Vec<Step<'a>>,
    tables: BTreeMap<Table, Pending<'a>>,
    ended: BTreeMap<i64, i64>,
}

/// With no changes it only passes the fence.
pub(super) fn commit(session: &mut Session, epoch: i64, changes: &[Change]) -> Result<()> {
    session.transact(epoch, &plan(changes)?, changes.len() / ROWS_PER_SECOND)
}

fn plan(changes: &[Change]) -> Result<Vec<Step<'_>>> {
    let mut plan = Plan::default();
    rows::encode(changes, |edit| {
        plan.add(edit);
        Ok(())
    })?;
    plan.flush();
    Ok(plan.steps)
}

impl<'a> Plan<'a> {
    fn add(&mut self, edit: Edit<'_, 'a>) {
        match edit {
            Edit::Put(table, row) => {
                // The one row of `meta` may change its first cell.
                let key = (table != Table::Meta).then(|| row[0].clone());
                let row = row.iter_mut().map(std::mem::take).collect();
                let pending = self.tables.entry(table).or_default();
                pending.inserted.insert(key.into(), row);
            }
            Edit::Delete(table, key) => self.delete(table, key),
            Edit::DeleteMessages(serials) => {
                for serial in serials {
                    self.delete(Table::Message, serial.into());
                    self.delete(Table::Body, serial.into());
                }
            }
            Edit::TrimLog(values) => {
                self.flush();
                self.step(TRIM, [values.map(Cell::from).into()]);
            }
            Edit::EndRecord(serial, until) => drop(self.ended.insert(serial, until)),
        }
    }

    fn delete(&mut self, table: Table, key: Cell<'a>) {
        let pending = self.tables.entry(table).or_default();
        pending.inserted.remove(&key);
        pending.deleted.insert(key);
    }

    fn flush(&mut self) {
        for (table, Pending { deleted, inserted }) in std::mem::take(&mut self.tables) {
            let (delete, put) = &STATEMENTS[table as usize];
            self.step(delete, deleted.into_iter().map(|key| vec![key]));
            self.step(put, inserted.into_values());
        }
        let ended = std::mem::take(&mut self.ended).into_iter();
        let ended = ended.map(|(key, until)| vec![key.into(), until.into()]);
        self.step(END_RECORDS, ended);
    }

    fn step(&mut self, sql: &'static str, rows: impl IntoIterator<Item = Row<'a>>) {
        let mut bytes = BYTES_PER_STEP;
        for row in rows {
            if bytes >= BYTES_PER_STEP {
                let columns = vec![Vec::new(); row.len()];
                self.steps.push(Step { sql, columns });
                bytes = 0;
            }
            let last = self.steps.len() - 1;
            for (column, cell) in self.steps[last].columns.iter_mut().zip(row) {
                bytes += cell::size(&cell);
                column.push(cell);
            }
        }
    }
}
