//! Folds a batch into a few statements: for each table one that deletes and one that inserts.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_engine::{Body, Change, Entry, Header, Mark};
use atmiq_proto::model::{Durability, Name, Serial, Timestamp};

use super::{Result, cell::Cell, session::Step};
use crate::checksum;

/// A statement's parameters must stay under PostgreSQL's 1 GiB.
const BYTES_PER_STEP: usize = 8 << 20;

macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(Cell::from($value)),*] };
}

/// Its first cell is its key.
type Row<'a> = Vec<Cell<'a>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Table {
    Space,
    Queue,
    Message,
    Body,
    Outcome,
    Branch,
    Decision,
    State,
    Log,
    Record,
}

impl Table {
    fn delete(self) -> &'static str {
        match self {
            Self::Space => "DELETE FROM space WHERE name = ANY($1)",
            Self::Queue => "DELETE FROM queue WHERE id = ANY($1)",
            Self::Message => "DELETE FROM message WHERE serial = ANY($1)",
            Self::Body => "DELETE FROM body WHERE serial = ANY($1)",
            Self::Outcome => "DELETE FROM outcome WHERE serial = ANY($1)",
            Self::Branch => "DELETE FROM branch WHERE serial = ANY($1)",
            Self::Decision => "DELETE FROM decision WHERE serial = ANY($1)",
            Self::State => {
                "DELETE FROM state
                 WHERE sha256(key) = ANY(ARRAY(SELECT sha256(unnest($1::bytea[]))))"
            }
            Self::Log => "DELETE FROM log WHERE serial = ANY($1)",
            Self::Record => "DELETE FROM record WHERE serial = ANY($1)",
        }
    }

    /// In a select list, the arrays are stepped through together and not copied first.
    fn insert(self) -> &'static str {
        macro_rules! insert {
            ($table:literal: $first:ident $(, $number:literal $kind:ident)* $(; $rest:literal)?) => {
                concat!(
                    "INSERT INTO ", $table, " SELECT unnest($1::", stringify!($first), "[])",
                    $(", unnest($", $number, "::", stringify!($kind), "[])",)*
                    $(" ON CONFLICT ", $rest)?
                )
            };
        }
        match self {
            Self::Space => insert!("space": text, 2 int8, 3 int8, 4 int8;
                "(name) DO UPDATE SET (name, nodeid, srvid, checksum) = ROW(excluded.*)"),
            Self::Queue => insert!("queue": int8, 2 text, 3 text, 4 int8),
            Self::Message => insert!("message": int8, 2 int8, 3 int8, 4 int8, 5 int8, 6 bytea,
                7 int8, 8 int8, 9 bytea, 10 text, 11 int8;
                "(serial) DO UPDATE SET (serial, queue, size, priority, enqueued_at, correlation,
                    not_before, expires_at, place, history, checksum) = ROW(excluded.*)"),
            Self::Body => insert!("body": int8, 2 text, 3 bytea, 4 text, 5 text, 6 int8, 7 int8,
                8 int8, 9 bytea, 10 int8, 11 bytea),
            Self::Outcome => insert!("outcome": int8, 2 int8),
            Self::Branch => insert!("branch": int8, 2 text, 3 int8;
                "(serial) DO UPDATE SET record = excluded.record, checksum = excluded.checksum"),
            Self::Decision => insert!("decision": int8, 2 text, 3 int8;
                "(serial) DO UPDATE SET record = excluded.record, checksum = excluded.checksum"),
            Self::State => insert!("state": bytea, 2 text, 3 int8;
                "(sha256(key)) DO UPDATE SET record = excluded.record, checksum = excluded.checksum"),
            Self::Log => insert!("log": int8, 2 int8, 3 int8, 4 int8, 5 bytea, 6 int8, 7 int8,
                8 int8, 9 int8, 10 text, 11 text, 12 bytea, 13 bytea),
            Self::Record => insert!("record": int8, 2 int8, 3 int8, 4 int8, 5 bytea, 6 int8,
                7 int8, 8 text, 9 bytea),
        }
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
    ended: BTreeMap<Serial, Serial>,
}

pub(super) fn plan(changes: &[Change]) -> Result<Vec<Step<'_>>> {
    let mut plan = Plan::default();
    for change in changes {
        plan.add(change)?;
    }
    plan.flush();
    Ok(plan.steps)
}

impl<'a> Plan<'a> {
    fn add(&mut self, change: &'a Change) -> Result<()> {
        match change {
            Change::Meta(meta) => {
                let (id, sum) = (&meta.store.0[..], checksum::of_meta(meta));
                self.step(META, [row![id, meta.epoch, meta.forgotten_through.0, sum]]);
            }
            Change::PutSpace(space) => {
                let (nodeid, srvid) = (i64::from(space.nodeid), i64::from(space.srvid));
                let row = row![
                    space.name.as_str(),
                    nodeid,
                    srvid,
                    checksum::of_space(space)
                ];
                self.put(Table::Space, row);
            }
            Change::DeleteSpace(name) => self.delete(Table::Space, name.as_str()),
            Change::InsertQueue(queue) => {
                let (space, name) = (queue.space.as_str(), queue.name.as_str());
                let row = row![queue.id, space, name, checksum::of_queue(queue)];
                self.put(Table::Queue, row);
            }
            Change::DeleteQueue(id) => self.delete(Table::Queue, *id),
            Change::InsertMessage(header, body) => {
                self.put(Table::Message, header_row(header)?);
                self.put(Table::Body, body_row(header.serial, body));
            }
            Change::UpdateMessage(header) => self.put(Table::Message, header_row(header)?),
            Change::DeleteMessage(serial) => {
                self.delete(Table::Message, serial.0);
                self.delete(Table::Body, serial.0);
            }
            Change::InsertOutcome(serial) => {
                let row = row![serial.0, checksum::of_outcome(*serial)];
                self.put(Table::Outcome, row);
            }
            Change::DeleteOutcome(serial) => self.delete(Table::Outcome, serial.0),
            Change::PutBranch(branch) => {
                self.put(Table::Branch, json_row(branch.serial, &**branch)?);
            }
            Change::DeleteBranch(serial) => self.delete(Table::Branch, serial.0),
            Change::PutDecision(decision) => {
                self.put(Table::Decision, json_row(decision.serial, &**decision)?);
            }
            Change::DeleteDecision(serial) => self.delete(Table::Decision, serial.0),
            Change::PutState(record) => {
                let mut row = json_row(Serial(0), &**record)?;
                row[0] = record.key().into();
                self.put(Table::State, row);
            }
            Change::DeleteState(key) => self.delete(Table::State, key.as_str()),
            Change::AppendEntry(entry) => self.put(Table::Log, entry_row(entry)),
            Change::TrimLog {
                topic,
                from,
                through,
            } => {
                self.flush();
                self.step(TRIM, [row![*topic, from.0, through.0]]);
            }
            Change::InsertRecord(record) => self.put(Table::Record, record_row(record)),
            Change::EndRecord { serial, kept_until } => match kept_until {
                Some(until) => drop(self.ended.insert(*serial, *until)),
                None => self.delete(Table::Record, serial.0),
            },
            Change::PurgeRecords(through) => {
                self.flush();
                self.step(PURGE, [row![through.0]]);
            }
        }
        Ok(())
    }

    fn put(&mut self, table: Table, row: Row<'a>) {
        let pending = self.tables.entry(table).or_default();
        pending.inserted.insert(row[0].clone(), row);
    }

    fn delete(&mut self, table: Table, key: impl Into<Cell<'a>>) {
        let (pending, key) = (self.tables.entry(table).or_default(), key.into());
        pending.inserted.remove(&key);
        pending.deleted.insert(key);
    }

    fn flush(&mut self) {
        for (table, Pending { deleted, inserted }) in std::mem::take(&mut self.tables) {
            self.step(table.delete(), deleted.into_iter().map(|key| vec![key]));
            self.step(table.insert(), inserted.into_values());
        }
        let ended = std::mem::take(&mut self.ended).into_iter();
        self.step(END_RECORDS, ended.map(|(key, until)| row![key.0, until.0]));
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
                bytes += cell.size();
                column.push(cell);
            }
        }
    }
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value).map_err(std::io::Error::other)?)
}

fn json_row<'a>(serial: Serial, record: &impl serde::Serialize) -> Result<Row<'a>> {
    let json = json(record)?;
    let sum = checksum::of_json(serial, &json);
    Ok(row![serial.0, json, sum])
}

fn header_row(header: &Header) -> Result<Row<'_>> {
    let place = header.place.as_ref().map(postcard::to_stdvec).transpose();
    let place = place.map_err(std::io::Error::other)?;
    let history = header.history.as_ref().map(json).transpose()?;
    let sum = checksum::of_header(header, place.as_deref(), history.as_deref());
    Ok(row![
        header.serial.0,
        header.queue,
        header.size,
        i64::from(header.priority),
        header.enqueued_at.unix_micros(),
        header.correlation.as_ref().map(|id| &id.0[..]),
        header.not_before.map(Timestamp::unix_micros),
        header.expires_at.map(Timestamp::unix_micros),
        place,
        history,
        sum,
    ])
}

fn body_row(serial: Serial, body: &Body) -> Row<'_> {
    let content = &body.content;
    row![
        serial.0,
        content.buffer_type.name(),
        &*body.sender,
        content.reply_queue.as_ref().map(Name::as_str),
        content.failure_queue.as_ref().map(Name::as_str),
        (content.reply_durability).map(|d| i64::from(d == Durability::Persistent)),
        content.user_code,
        content.app_key,
        &content.annex[..],
        checksum::of_body(serial, body),
        &content.data[..],
    ]
}

fn entry_row(entry: &Entry) -> Row<'_> {
    let previous = entry.previous.as_ref();
    let mark = Mark {
        serial: entry.serial,
        at: entry.at,
        size: entry.size(),
    };
    row![
        entry.serial.0,
        entry.topic,
        entry.kind as i64,
        entry.at.unix_micros(),
        entry.key.as_deref(),
        entry.expires_at.map(Timestamp::unix_micros),
        mark.size as i64,
        checksum::of_mark(entry.topic, &mark),
        checksum::of_entry(entry, previous),
        entry.buffer_type.name(),
        previous.map(|(buffer_type, _)| buffer_type.name()),
        &entry.data[..],
        previous.map(|(_, data)| &data[..]),
    ]
}

fn record_row(record: &Entry) -> Row<'_> {
    row![
        record.serial.0,
        record.topic,
        Cell::Null,
        record.at.unix_micros(),
        record.key.as_deref(),
        record.expires_at.map(Timestamp::unix_micros),
        checksum::of_entry(record, None),
        record.buffer_type.name(),
        &record.data[..],
    ]
}
