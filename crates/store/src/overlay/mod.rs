//! Changes that a store has yet to show, folded together and laid over it.
//!
//! A [`Layer`] keeps the last state of each row that was touched. Reading through it gives the
//! same answers whether the store below has applied none, some or all of it.

mod log;
mod read;
mod records;
mod rows;

use atmiq_engine::{BodySource, Change, Meta, Record};
use atmiq_proto::model::{self, Serial};

use self::{log::Log, read::Over, records::Records, rows::Rows};
use crate::{
    Result,
    rows::{Cell, Edit, Row, Table},
};

#[derive(Default)]
pub(crate) struct Layer {
    rows: Rows,
    log: Log,
    records: Records,
}

impl Layer {
    /// For a change that the store has never seen. A row that comes and goes leaves no trace.
    pub fn add(&mut self, change: &Change) {
        self.fold(change, true);
    }

    /// For a change that the store may have applied already.
    pub fn add_again(&mut self, change: &Change) {
        self.fold(change, false);
    }

    fn fold(&mut self, change: &Change, is_new: bool) {
        match *change {
            Change::AppendEntry(ref entry) => self.log.append(entry),
            Change::TrimLog {
                topic,
                from,
                through,
            } => self.log.trim(topic, from, through),
            Change::InsertRecord(ref record) => self.records.insert(record, is_new),
            Change::EndRecord { serial, kept_until } => self.records.end(serial, kept_until),
            _ => self.rows.add(change, is_new),
        }
    }

    /// `below` as it would be with these changes.
    pub fn over<'a>(&'a self, below: &'a mut dyn BodySource) -> impl BodySource + 'a {
        Over { layer: self, below }
    }

    /// The fewest changes that have the same effect, with those that free room first. Applying
    /// any of them twice does no harm.
    pub fn changes(&self) -> Vec<Change> {
        let removals = (self.rows.changes(true).cloned())
            .chain(self.log.trims())
            .chain(self.records.removals());
        (removals.chain(self.rows.changes(false).cloned()))
            .chain(self.log.appends())
            .chain(self.records.writes())
            .collect()
    }

    /// Frees a row at each step, so that nobody waits for all of them.
    pub fn crumble(self) -> impl Iterator<Item = ()> {
        (self.rows.crumble().chain(self.log.crumble())).chain(self.records.crumble())
    }

    pub fn meta(&self) -> Option<Meta> {
        self.rows.meta()
    }

    /// As [`Store::load`](crate::Store::load), given the load of the store below.
    pub fn load(
        &self,
        below: impl FnOnce(&mut dyn FnMut(Record) -> model::Result<()>) -> Result<()>,
        visit: &mut dyn FnMut(Record) -> model::Result<()>,
    ) -> Result<()> {
        self.rows.load(below, visit)
    }

    /// Gives the rows of a table that are written here, but for records that have ended.
    pub fn visit_rows(
        &self,
        table: Table,
        mut visit: impl FnMut(&[Cell]) -> Result<()>,
    ) -> Result<()> {
        let changes: Vec<_> = match table {
            Table::Log => self.log.appends().collect(),
            Table::Record => self.records.present().collect(),
            _ => self.rows.changes(false).cloned().collect(),
        };
        crate::rows::encode(&changes, |edit| match edit {
            Edit::Put(own, row) if own == table => visit(row),
            _ => Ok(()),
        })
    }

    /// Whether a row of the store is deleted or replaced here. An ended record counts as deleted.
    pub fn hides(&self, table: Table, row: &impl Row) -> bool {
        let serial = row.serial(0).unwrap_or(Serial(0));
        match table {
            Table::Log => (row.number(1)).is_ok_and(|topic| self.log.hides(topic, serial)),
            Table::Record => self.records.has(serial),
            _ => self.rows.hides(table, row),
        }
    }
}
