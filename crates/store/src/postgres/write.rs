//! Folds a batch into a few statements: for each table one that deletes and one that inserts.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_engine::Change;

use super::{Result, cell, session::Step};
use crate::rows::{self, Cell, Edit, Table};

/// A statement's parameters must stay under PostgreSQL's 1 GiB.
const BYTES_PER_STEP: usize = 8 << 20;

/// Its first cell is its key.
type Row<'a> = Vec<Cell<'a>>;

fn delete(table: Table) -> &'static str {
    match table {
        Table::Meta => unreachable!("its row stays"),
        Table::Space => "DELETE FROM space WHERE name = ANY($1)",
        Table::Queue => "DELETE FROM queue WHERE id = ANY($1)",
        Table::Message => "DELETE FROM message WHERE serial = ANY($1)",
        Table::Body => "DELETE FROM body WHERE serial = ANY($1)",
        Table::Outcome => "DELETE FROM outcome WHERE serial = ANY($1)",
        Table::Branch => "DELETE FROM branch WHERE serial = ANY($1)",
        Table::Decision => "DELETE FROM decision WHERE serial = ANY($1)",
        Table::State => {
            "DELETE FROM state
             WHERE sha256(key) = ANY(ARRAY(SELECT sha256(unnest($1::bytea[]))))"
        }
        Table::Log => "DELETE FROM log WHERE serial = ANY($1)",
        Table::Record => "DELETE FROM record WHERE serial = ANY($1)",
    }
}

/// In a select list, the arrays are stepped through together and not copied first.
fn put(table: Table) -> &'static str {
    macro_rules! insert {
        ($table:literal: $first:ident $(, $number:literal $kind:ident)* $(; $rest:literal)?) => {
            concat!(
                "INSERT INTO ", $table, " SELECT unnest($1::", stringify!($first), "[])",
                $(", unnest($", $number, "::", stringify!($kind), "[])",)*
                $(" ON CONFLICT ", $rest)?
            )
        };
    }
    match table {
        Table::Meta => META,
        Table::Space => insert!("space": text, 2 int8, 3 int8, 4 int8;
            "(name) DO UPDATE SET (name, nodeid, srvid, checksum) = ROW(excluded.*)"),
        Table::Queue => insert!("queue": int8, 2 text, 3 text, 4 int8),
        Table::Message => insert!("message": int8, 2 int8, 3 int8, 4 int8, 5 int8, 6 bytea,
            7 int8, 8 int8, 9 bytea, 10 text, 11 int8;
            "(serial) DO UPDATE SET (serial, queue, size, priority, enqueued_at, correlation,
                not_before, expires_at, place, history, checksum) = ROW(excluded.*)"),
        Table::Body => insert!("body": int8, 2 text, 3 bytea, 4 text, 5 text, 6 int8, 7 int8,
            8 int8, 9 bytea, 10 int8, 11 bytea),
        Table::Outcome => insert!("outcome": int8, 2 int8),
        Table::Branch => insert!("branch": int8, 2 text, 3 int8;
            "(serial) DO UPDATE SET record = excluded.record, checksum = excluded.checksum"),
        Table::Decision => insert!("decision": int8, 2 text, 3 int8;
            "(serial) DO UPDATE SET record = excluded.record, checksum = excluded.checksum"),
        Table::State => insert!("state": bytea, 2 text, 3 int8;
            "(sha256(key)) DO UPDATE SET record = excluded.record, checksum = excluded.checksum"),
        Table::Log => insert!("log": int8, 2 int8, 3 int8, 4 int8, 5 bytea, 6 int8, 7 int8,
            8 int8, 9 int8, 10 text, 11 text, 12 bytea, 13 bytea),
        Table::Record => insert!("record": int8, 2 int8, 3 int8, 4 int8, 5 bytea, 6 int8,
            7 int8, 8 text, 9 bytea),
    }
}

const META: &str = "UPDATE meta SET store_id = ($1::bytea[])[1], epoch = ($2::int8[])[1],
    forgotten_through = ($3::int8[])[1], checksum = ($4::int8[])[1]";
const TRIM: &str = "DELETE FROM log
    WHERE topic = ($1::int8[])[1] AND serial + 0 BETWEEN ($2::int8[])[1] AND ($3::int8[])[1]";
const PURGE: &str = "DELETE FROM record WHERE until <= ($1::int8[])[1]";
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

pub(super) fn plan(changes: &[Change]) -> Result<Vec<Step<'_>>> {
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
            Edit::EndRecord { serial, until } => drop(self.ended.insert(serial, until)),
            Edit::PurgeRecords(through) => {
                self.flush();
                self.step(PURGE, [vec![through.into()]]);
            }
        }
    }

    fn delete(&mut self, table: Table, key: Cell<'a>) {
        let pending = self.tables.entry(table).or_default();
        pending.inserted.remove(&key);
        pending.deleted.insert(key);
    }

    fn flush(&mut self) {
        for (table, Pending { deleted, inserted }) in std::mem::take(&mut self.tables) {
            if !deleted.is_empty() {
                self.step(delete(table), deleted.into_iter().map(|key| vec![key]));
            }
            self.step(put(table), inserted.into_values());
        }
        let ended = std::mem::take(&mut self.ended).into_iter();
        self.step(
            END_RECORDS,
            ended.map(|(key, until)| vec![key.into(), until.into()]),
        );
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
