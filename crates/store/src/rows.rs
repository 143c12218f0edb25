//! Turns stored rows back into records, and checks them. It knows no database: a store shows it
//! a row's values in the order of `sqlite/schema.sql`.

use atmiq_engine::{
    Body, BranchRecord, DecisionRecord, Entry, EntryKind, Header, Mark, Meta, QueueRecord,
    SpaceRecord, StateRecord, TopicId,
};
use atmiq_proto::model::{
    BufferType, Content, CorrelationId, Durability, Name, Serial, StoreId, Timestamp,
};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{StoreError, checksum};

type Result<T> = std::result::Result<T, StoreError>;

const KINDS: [EntryKind; 3] = [EntryKind::Published, EntryKind::Deleted, EntryKind::Expired];

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
    /// Of a type that no column has, or past the row's end.
    Invalid,
}

pub(super) fn damaged(cause: impl ToString) -> StoreError {
    StoreError::Damaged(cause.to_string())
}

fn malformed(column: usize) -> StoreError {
    damaged(format!("column {} is malformed", column + 1))
}

pub(super) trait Row {
    fn value(&self, column: usize) -> Value<'_>;

    /// What to call the row in a report, however damaged it is.
    fn key(&self) -> String {
        match self.value(0) {
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => format!(
                "{:?}",
                String::from_utf8_lossy(&text[..text.len().min(300)])
            ),
            _ => "?".to_owned(),
        }
    }

    fn number<T: TryFrom<i64>>(&self, column: usize) -> Result<T> {
        required(self.optional_number(column)?, column)
    }

    fn optional_number<T: TryFrom<i64>>(&self, column: usize) -> Result<Option<T>> {
        match self.value(column) {
            Value::Null => Ok(None),
            Value::Integer(number) => number.try_into().map(Some).map_err(|_| malformed(column)),
            _ => Err(malformed(column)),
        }
    }

    fn optional_blob(&self, column: usize) -> Result<Option<&[u8]>> {
        match self.value(column) {
            Value::Null => Ok(None),
            Value::Blob(bytes) => Ok(Some(bytes)),
            _ => Err(malformed(column)),
        }
    }

    fn optional_text(&self, column: usize) -> Result<Option<&str>> {
        match self.value(column) {
            Value::Null => Ok(None),
            Value::Text(bytes) => str::from_utf8(bytes)
                .map(Some)
                .map_err(|_| malformed(column)),
            _ => Err(malformed(column)),
        }
    }

    fn text(&self, column: usize) -> Result<&str> {
        required(self.optional_text(column)?, column)
    }

    fn bytes(&self, column: usize) -> Result<Bytes> {
        required(self.optional_blob(column)?, column).map(Bytes::copy_from_slice)
    }

    fn optional_array<const N: usize>(&self, column: usize) -> Result<Option<[u8; N]>> {
        let array = self.optional_blob(column)?.map(TryInto::try_into);
        array.transpose().map_err(|_| malformed(column))
    }

    fn optional_name(&self, column: usize) -> Result<Option<Name>> {
        let name = self.optional_text(column)?.map(str::parse);
        name.transpose().map_err(|_| malformed(column))
    }

    fn name(&self, column: usize) -> Result<Name> {
        required(self.optional_name(column)?, column)
    }

    fn buffer_type(&self, column: usize) -> Result<BufferType> {
        required(BufferType::from_name(self.text(column)?), column)
    }

    fn serial(&self, column: usize) -> Result<Serial> {
        self.number(column).map(Serial)
    }

    fn time(&self, column: usize) -> Result<Timestamp> {
        self.number(column).map(Timestamp::from_unix_micros)
    }

    fn optional_time(&self, column: usize) -> Result<Option<Timestamp>> {
        let micros = self.optional_number(column)?;
        Ok(micros.map(Timestamp::from_unix_micros))
    }

    fn verify(&self, column: usize, checksum: u32) -> Result<()> {
        match self.number::<u32>(column) {
            Ok(stored) if stored == checksum => Ok(()),
            _ => Err(damaged("it fails its checksum")),
        }
    }
}

fn required<T>(value: Option<T>, column: usize) -> Result<T> {
    value.ok_or_else(|| malformed(column))
}

pub(super) fn meta(row: &impl Row) -> Result<Meta> {
    let meta = Meta {
        store: StoreId(required(row.optional_array(0)?, 0)?),
        epoch: row.number(1)?,
        forgotten_through: row.serial(2)?,
    };
    row.verify(3, checksum::of_meta(&meta)).map(|()| meta)
}

pub(super) fn space(row: &impl Row) -> Result<SpaceRecord> {
    let space = SpaceRecord {
        name: row.name(0)?,
        nodeid: row.number(1)?,
        srvid: row.number(2)?,
    };
    row.verify(3, checksum::of_space(&space)).map(|()| space)
}

pub(super) fn queue(row: &impl Row) -> Result<QueueRecord> {
    let queue = QueueRecord {
        id: row.number(0)?,
        space: row.name(1)?,
        name: row.name(2)?,
    };
    row.verify(3, checksum::of_queue(&queue)).map(|()| queue)
}

pub(super) fn outcome(row: &impl Row) -> Result<Serial> {
    let serial = row.serial(0)?;
    row.verify(1, checksum::of_outcome(serial)).map(|()| serial)
}

fn json<T: DeserializeOwned>(row: &impl Row, serial: Serial) -> Result<T> {
    let json = row.text(1)?;
    row.verify(2, checksum::of_json(serial, json))?;
    serde_json::from_str(json).map_err(damaged)
}

pub(super) fn branch(row: &impl Row) -> Result<BranchRecord> {
    json(row, row.serial(0)?)
}

pub(super) fn decision(row: &impl Row) -> Result<DecisionRecord> {
    json(row, row.serial(0)?)
}

pub(super) fn state(row: &impl Row) -> Result<StateRecord> {
    let record: StateRecord = json(row, Serial(0))?;
    match record.key() == row.text(0)? {
        true => Ok(record),
        false => Err(damaged("it is under another record's key")),
    }
}

pub(super) fn header(row: &impl Row) -> Result<Header> {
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
    row.verify(10, checksum::of_header(&header, place, history))?;
    header.place = (place.map(postcard::from_bytes).transpose()).map_err(damaged)?;
    header.history = (history.map(serde_json::from_str).transpose()).map_err(damaged)?;
    Ok(header)
}

pub(super) fn body(row: &impl Row) -> Result<(Serial, Body)> {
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
    row.verify(9, checksum::of_body(serial, &body))?;
    Ok((serial, body))
}

/// Needs only the columns of the log that come before `checksum`.
pub(super) fn mark(row: &impl Row) -> Result<(TopicId, Mark)> {
    let topic = row.number(1)?;
    let mark = Mark {
        serial: row.serial(0)?,
        at: row.time(3)?,
        size: row.number(6)?,
    };
    row.verify(7, checksum::of_mark(topic, &mark))?;
    Ok((topic, mark))
}

pub(super) fn entry(row: &impl Row) -> Result<Entry> {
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
    row.verify(8, checksum::of_entry(&entry, entry.previous.as_ref()))?;
    Ok(entry)
}

/// A keyed record, and the position at which it was replaced.
pub(super) fn record(row: &impl Row) -> Result<(Entry, Option<Serial>)> {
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
    row.verify(6, checksum::of_entry(&record, None))?;
    match row.optional_number(2)?.map(Serial) {
        Some(until) if until <= record.serial => Err(malformed(2)),
        until => Ok((record, until)),
    }
}
