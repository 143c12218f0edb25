//! Turns stored rows back into records, and checks them.

use std::sync::Arc;

use atmiq_engine::{
    Body, Change, Entry, EntryKind, Header, Mark, Meta, PassedOver, Payload, QueueRecord, Record,
    SpaceRecord, StateRecord, TopicId,
};
use atmiq_proto::model::{Content, CorrelationId, Durability, Serial, StoreId};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{
    Row, Table, damaged, durability_flagged, extended, kind_numbered, malformed, patch, required,
    table::MARK,
};
use crate::{Result, StoreError};

/// A row that has passed its checksum.
pub(crate) enum Item {
    /// What would store it again. For a header that is `UpdateMessage`.
    Change(Change),
    Body(Serial, Body),
    /// A keyed record that was kept for a query.
    Replaced,
}

pub(crate) fn item(table: Table, row: &impl Row) -> Result<Item> {
    Ok(Item::Change(match table {
        Table::Meta => Change::Meta(meta(row)?),
        Table::Body => return body(row).map(|(serial, body)| Item::Body(serial, body)),
        Table::Log => Change::AppendEntry(Arc::new(entry(row)?)),
        Table::Record => match record(row)? {
            (record, None) => Change::InsertRecord(Arc::new(record)),
            (_, Some(_)) => return Ok(Item::Replaced),
        },
        _ => to_change(loaded(table, row)?).map_err(|row| damaged(row.cause))?,
    }))
}

/// What would store it again. For a header that is `UpdateMessage`.
pub(crate) fn to_change(record: Record) -> Result<Change, PassedOver> {
    Ok(match record {
        Record::Space(space) => Change::PutSpace(space),
        Record::Queue(queue) => Change::InsertQueue(queue),
        Record::Branch(branch) => Change::PutBranch(Arc::new(branch)),
        Record::Message(header) => Change::UpdateMessage(header),
        Record::DamagedMessage(row) => return Err(row),
        Record::Outcome(serial) => Change::InsertOutcome(serial),
        Record::Decision(decision) => Change::PutDecision(Arc::new(decision)),
        Record::State(state) => Change::PutState(Arc::new(state)),
    })
}

/// For one of [`Table::LOADED`]. A damaged header is passed on as such.
pub(crate) fn loaded(table: Table, row: &impl Row) -> Result<Record> {
    if table == Table::Message {
        let damaged = |error| passed_over(row, error).map(Record::DamagedMessage);
        return header(row).map(Record::Message).or_else(damaged);
    }
    let row = &table.checksum().verify::<4>(row)?;
    Ok(match table {
        Table::Space => Record::Space(SpaceRecord {
            name: row.name(0)?,
            nodeid: row.number(1)?,
            srvid: row.number(2)?,
        }),
        Table::Queue => Record::Queue(QueueRecord {
            id: row.number(0)?,
            space: row.name(1)?,
            name: row.name(2)?,
        }),
        Table::Branch => Record::Branch(json(row.text(1)?)?),
        Table::Decision => Record::Decision(json(row.text(1)?)?),
        Table::Outcome => Record::Outcome(row.serial(0)?),
        Table::State => match json::<StateRecord>(row.text(1)?)? {
            state if state.key() == row.text(0)? => Record::State(state),
            _ => return Err(damaged("it is under another record's key")),
        },
        _ => unreachable!("{table} is not loaded"),
    })
}

/// For a row whose second column is its queue or topic. Fails with `error` unless it is damage.
pub(crate) fn passed_over(row: &impl Row, error: StoreError) -> Result<PassedOver> {
    Ok(PassedOver {
        cause: error.into_damage()?,
        serial: row.serial(0)?,
        owner: row.number(1).ok(),
    })
}

fn json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(damaged)
}

pub(crate) fn meta(row: &impl Row) -> Result<Meta> {
    let row = Table::Meta.checksum().verify::<4>(row)?;
    Ok(Meta {
        store: StoreId(required(row.optional_array(0)?, 0)?),
        epoch: row.number(1)?,
        forgotten_through: row.serial(2)?,
    })
}

pub(crate) fn header(row: &impl Row) -> Result<Header> {
    let row = Table::Message.checksum().verify::<11>(row)?;
    let (place, labels) = extended::read_place(row.optional_blob(8)?).map_err(damaged)?;
    let correlation = row.optional_blob(5)?.map(CorrelationId::new);
    Ok(Header {
        serial: row.serial(0)?,
        queue: row.number(1)?,
        size: row.number(2)?,
        priority: row.number(3)?,
        durability: Durability::Persistent,
        enqueued_at: row.time(4)?,
        correlation: correlation.transpose().map_err(damaged)?,
        not_before: row.optional_time(6)?,
        expires_at: row.optional_time(7)?,
        place,
        labels,
        history: row.optional_text(9)?.map(json).transpose()?,
    })
}

pub(crate) fn body(row: &impl Row) -> Result<(Serial, Body)> {
    body_with(row, Bytes::copy_from_slice)
}

/// `keep` is given the data, which it may share rather than copy.
pub(crate) fn body_with(
    row: &impl Row,
    keep: impl FnOnce(&[u8]) -> Bytes,
) -> Result<(Serial, Body)> {
    let row = Table::Body.checksum().verify::<11>(row)?;
    let (buffer_type, headers) = row.type_and_headers(1)?;
    let content = Content {
        buffer_type,
        headers,
        reply_queue: row.optional_name(3)?,
        failure_queue: row.optional_name(4)?,
        reply_durability: row.optional_number::<i64>(5)?.and_then(durability_flagged),
        user_code: row.number(6)?,
        app_key: row.number(7)?,
        annex: row.bytes(8)?,
        data: keep(required(row.optional_blob(10)?, 10)?),
    };
    let sender = row.text(2)?.into();
    Ok((row.serial(0)?, Body { content, sender }))
}

/// Needs only the columns of the log that come before `checksum`.
pub(crate) fn mark(row: &impl Row) -> Result<(TopicId, Mark)> {
    let row = MARK.verify::<8>(row)?;
    let (serial, at, size) = (row.serial(0)?, row.time(3)?, row.number(6)?);
    Ok((row.number(1)?, Mark { serial, at, size }))
}

pub(crate) fn entry(row: &impl Row) -> Result<Entry> {
    let row = Table::Log.checksum().verify::<13>(row)?;
    let (topic, mark) = mark(&row)?;
    let (buffer_type, data, headers) = payload(&row, 9, 11)?;
    Ok(Entry {
        serial: mark.serial,
        topic,
        kind: required(kind_numbered(row.number::<i64>(2)?), 2)?,
        at: mark.at,
        key: row.optional_text(4)?.map(str::to_owned),
        expires_at: row.optional_time(5)?,
        buffer_type,
        previous: match row.optional_text(10)? {
            None => None,
            Some(patch::TYPE_NAME) => {
                let old = (row.optional_blob(12)?).and_then(|it| patch::apply(&data, it));
                Some((buffer_type, required(old, 12)?.into(), headers.clone()))
            }
            Some(_) => Some(payload(&row, 10, 12)?),
        },
        data,
        headers,
    })
}

fn payload(row: &impl Row, type_column: usize, data_column: usize) -> Result<Payload> {
    let (buffer_type, headers) = row.type_and_headers(type_column)?;
    Ok((buffer_type, row.bytes(data_column)?, headers))
}

/// A keyed record, and the position at which it was replaced.
pub(crate) fn record(row: &impl Row) -> Result<(Entry, Option<Serial>)> {
    let row = Table::Record.checksum().verify::<9>(row)?;
    let (buffer_type, data, headers) = payload(&row, 7, 8)?;
    let record = Entry {
        serial: row.serial(0)?,
        topic: row.number(1)?,
        kind: EntryKind::Published,
        at: row.time(3)?,
        key: Some(row.text(4)?.to_owned()),
        expires_at: row.optional_time(5)?,
        buffer_type,
        data,
        headers,
        previous: None,
    };
    match row.optional_number(2)?.map(Serial) {
        Some(until) if until <= record.serial => Err(malformed(2)),
        until => Ok((record, until)),
    }
}
