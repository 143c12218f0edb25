//! Turns stored rows back into records, and checks them.

use atmiq_engine::{
    Body, BranchRecord, DecisionRecord, Entry, EntryKind, Header, Mark, Meta, PassedOver,
    QueueRecord, Record, SpaceRecord, StateRecord, TopicId,
};
use atmiq_proto::model::{Content, CorrelationId, Durability, Serial, StoreId};
use serde::de::DeserializeOwned;

use super::{Checksum, Row, Table, Value, damaged, malformed, required};
use crate::{Result, StoreError};

/// By their stored numbers.
const KINDS: [EntryKind; 4] = [
    EntryKind::Published,
    EntryKind::Deleted,
    EntryKind::Expired,
    EntryKind::Delta,
];

/// A row that has passed its checksum.
pub(crate) enum Item {
    Meta(Meta),
    Space(SpaceRecord),
    Queue(QueueRecord),
    Branch(BranchRecord),
    Decision(DecisionRecord),
    Outcome(Serial),
    Header(Header),
    Body(Serial, Body),
    Entry(Entry),
    /// With the position at which it was replaced.
    Record(Entry, Option<Serial>),
    State(StateRecord),
}

pub(crate) fn item(table: Table, row: &impl Row) -> Result<Item> {
    match table {
        Table::Meta => meta(row).map(Item::Meta),
        Table::Space => space(row).map(Item::Space),
        Table::Queue => queue(row).map(Item::Queue),
        Table::Branch => json(table, row).map(Item::Branch),
        Table::Decision => json(table, row).map(Item::Decision),
        Table::Outcome => outcome(row).map(Item::Outcome),
        Table::Message => header(row).map(Item::Header),
        Table::Body => body(row).map(|(serial, body)| Item::Body(serial, body)),
        Table::Log => entry(row).map(Item::Entry),
        Table::Record => record(row).map(|(record, until)| Item::Record(record, until)),
        Table::State => state(row).map(Item::State),
    }
}

/// For one of [`Table::LOADED`]. A damaged header is passed on as such.
pub(crate) fn loaded(table: Table, row: &impl Row) -> Result<Record> {
    match table {
        Table::Space => space(row).map(Record::Space),
        Table::Queue => queue(row).map(Record::Queue),
        Table::Branch => json(table, row).map(Record::Branch),
        Table::Decision => json(table, row).map(Record::Decision),
        Table::Outcome => outcome(row).map(Record::Outcome),
        Table::Message => (header(row).map(Record::Message))
            .or_else(|error| passed_over(row, error).map(Record::DamagedMessage)),
        Table::State => state(row).map(Record::State),
        Table::Meta | Table::Body | Table::Log | Table::Record => {
            unreachable!("{table} is not loaded")
        }
    }
}

/// For a row whose second column is its queue or topic. Fails with `error` unless it is damage.
pub(crate) fn passed_over(row: &impl Row, error: StoreError) -> Result<PassedOver> {
    Ok(PassedOver {
        cause: error.into_damage()?,
        serial: row.serial(0)?,
        owner: row.number(1).ok(),
    })
}

pub(crate) fn meta(row: &impl Row) -> Result<Meta> {
    let meta = Meta {
        store: StoreId(required(row.optional_array(0)?, 0)?),
        epoch: row.number(1)?,
        forgotten_through: row.serial(2)?,
    };
    Checksum::of(Table::Meta).verify(row).map(|()| meta)
}

fn space(row: &impl Row) -> Result<SpaceRecord> {
    let space = SpaceRecord {
        name: row.name(0)?,
        nodeid: row.number(1)?,
        srvid: row.number(2)?,
    };
    Checksum::of(Table::Space).verify(row).map(|()| space)
}

fn queue(row: &impl Row) -> Result<QueueRecord> {
    let queue = QueueRecord {
        id: row.number(0)?,
        space: row.name(1)?,
        name: row.name(2)?,
    };
    Checksum::of(Table::Queue).verify(row).map(|()| queue)
}

fn outcome(row: &impl Row) -> Result<Serial> {
    let serial = row.serial(0)?;
    Checksum::of(Table::Outcome).verify(row).map(|()| serial)
}

fn json<T: DeserializeOwned>(table: Table, row: &impl Row) -> Result<T> {
    let json = row.text(1)?;
    Checksum::of(table).verify(row)?;
    serde_json::from_str(json).map_err(damaged)
}

fn state(row: &impl Row) -> Result<StateRecord> {
    let record: StateRecord = json(Table::State, row)?;
    match record.key() == row.text(0)? {
        true => Ok(record),
        false => Err(damaged("it is under another record's key")),
    }
}

pub(crate) fn header(row: &impl Row) -> Result<Header> {
    let row = &row.values::<11>();
    let (place, history) = (row.optional_blob(8)?, row.optional_text(9)?);
    let mut header = Header {
        serial: row.serial(0)?,
        queue: row.number(1)?,
        size: row.number(2)?,
        priority: row.number(3)?,
        durability: Durability::Persistent,
        enqueued_at: row.time(4)?,
        correlation: row.optional_array(5)?.map(CorrelationId),
        not_before: row.optional_time(6)?,
        expires_at: row.optional_time(7)?,
        place: None,
        history: None,
    };
    Checksum::of(Table::Message).verify(row)?;
    header.place = (place.map(postcard::from_bytes).transpose()).map_err(damaged)?;
    header.history = (history.map(serde_json::from_str).transpose()).map_err(damaged)?;
    Ok(header)
}

pub(crate) fn body(row: &impl Row) -> Result<(Serial, Body)> {
    let row = &row.values::<11>();
    let serial = row.serial(0)?;
    let body = Body {
        sender: row.text(2)?.into(),
        content: Content {
            buffer_type: row.buffer_type(1)?,
            reply_queue: row.optional_name(3)?,
            failure_queue: row.optional_name(4)?,
            reply_durability: row.optional_number::<u8>(5)?.map(|flag| match flag {
                0 => Durability::Volatile,
                _ => Durability::Persistent,
            }),
            user_code: row.number(6)?,
            app_key: row.number(7)?,
            annex: row.bytes(8)?,
            data: row.bytes(10)?,
        },
    };
    Checksum::of(Table::Body).verify(row)?;
    Ok((serial, body))
}

/// Needs only the columns of the log that come before `checksum`.
pub(crate) fn mark(row: &impl Row) -> Result<(TopicId, Mark)> {
    let row = &row.values::<8>();
    let topic = row.number(1)?;
    let mark = Mark {
        serial: row.serial(0)?,
        at: row.time(3)?,
        size: row.number(6)?,
    };
    Checksum::MARK.verify(row)?;
    Ok((topic, mark))
}

pub(crate) fn entry(row: &impl Row) -> Result<Entry> {
    let row = &row.values::<13>();
    let (topic, mark) = mark(row)?;
    let entry = Entry {
        serial: mark.serial,
        topic,
        kind: *required(KINDS.get(row.number::<usize>(2)?), 2)?,
        at: mark.at,
        key: row.optional_text(4)?.map(str::to_owned),
        expires_at: row.optional_time(5)?,
        buffer_type: row.buffer_type(9)?,
        data: row.bytes(11)?,
        previous: match row.value(10) {
            Value::Null => None,
            _ => Some((row.buffer_type(10)?, row.bytes(12)?)),
        },
    };
    Checksum::of(Table::Log).verify(row)?;
    Ok(entry)
}

/// A keyed record, and the position at which it was replaced.
pub(crate) fn record(row: &impl Row) -> Result<(Entry, Option<Serial>)> {
    let row = &row.values::<9>();
    let record = Entry {
        serial: row.serial(0)?,
        topic: row.number(1)?,
        kind: EntryKind::Published,
        at: row.time(3)?,
        key: Some(row.text(4)?.to_owned()),
        expires_at: row.optional_time(5)?,
        buffer_type: row.buffer_type(7)?,
        data: row.bytes(8)?,
        previous: None,
    };
    Checksum::of(Table::Record).verify(row)?;
    match row.optional_number(2)?.map(Serial) {
        Some(until) if until <= record.serial => Err(malformed(2)),
        until => Ok((record, until)),
    }
}
