//! CRC-32 over a record's fields. It covers the serial, so a row cannot pass for another.

use atmiq_engine::{Body, Entry, Header, Mark, Meta, QueueRecord, SpaceRecord, TopicId};
use atmiq_proto::model::{BufferType, Durability, Name, Serial, Timestamp};
use crc32fast::Hasher;

/// Gathers small fields, since the CRC is many times faster over one long run of bytes.
struct Fields {
    hasher: Hasher,
    pending: [u8; 160],
    length: usize,
}

impl Fields {
    fn new() -> Self {
        Self {
            hasher: Hasher::new(),
            pending: [0; _],
            length: 0,
        }
    }

    fn add(&mut self, bytes: &[u8]) -> &mut Self {
        if let Some(room) = self.pending.get_mut(self.length..self.length + bytes.len()) {
            room.copy_from_slice(bytes);
            self.length += bytes.len();
        } else {
            self.flush();
            self.hasher.update(bytes);
        }
        self
    }

    fn flush(&mut self) {
        self.hasher
            .update(&self.pending[..std::mem::take(&mut self.length)]);
    }

    fn sum(&mut self) -> u32 {
        self.flush();
        self.hasher.clone().finalize()
    }

    fn number(&mut self, value: i64) -> &mut Self {
        self.add(&value.to_le_bytes())
    }

    fn bytes(&mut self, value: Option<&[u8]>) -> &mut Self {
        self.number(value.map_or(-1, |bytes| bytes.len() as i64))
            .add(value.unwrap_or_default())
    }

    fn text(&mut self, value: Option<&str>) -> &mut Self {
        self.bytes(value.map(str::as_bytes))
    }

    fn time(&mut self, value: Option<Timestamp>) -> &mut Self {
        let bytes = value.map(|time| time.unix_micros().to_le_bytes());
        self.bytes(bytes.as_ref().map(|bytes| &bytes[..]))
    }
}

/// `place` and `history` are the stored forms of those fields.
pub(super) fn of_header(header: &Header, place: Option<&[u8]>, history: Option<&str>) -> u32 {
    Fields::new()
        .number(header.serial.0)
        .number(header.queue.into())
        .number(header.size.into())
        .number(header.priority.into())
        .number(header.enqueued_at.unix_micros())
        .bytes(header.correlation.as_ref().map(|id| &id.0[..]))
        .time(header.not_before)
        .time(header.expires_at)
        .bytes(place)
        .text(history)
        .sum()
}

pub(super) fn of_body(serial: Serial, body: &Body) -> u32 {
    let content = &body.content;
    Fields::new()
        .number(serial.0)
        .text(Some(content.buffer_type.name()))
        .text(Some(&body.sender))
        .text(content.reply_queue.as_ref().map(Name::as_str))
        .text(content.failure_queue.as_ref().map(Name::as_str))
        .number(match content.reply_durability {
            None => -1,
            Some(Durability::Volatile) => 0,
            Some(Durability::Persistent) => 1,
        })
        .number(content.user_code)
        .number(content.app_key)
        .bytes(Some(&content.annex))
        .bytes(Some(&content.data))
        .sum()
}

pub(super) fn of_json(serial: Serial, json: &str) -> u32 {
    Fields::new().number(serial.0).text(Some(json)).sum()
}

/// A record is stored without `previous`.
pub(super) fn of_entry(entry: &Entry, previous: Option<&(BufferType, bytes::Bytes)>) -> u32 {
    Fields::new()
        .number(entry.serial.0)
        .number(entry.topic.into())
        .number(entry.kind as i64)
        .number(entry.at.unix_micros())
        .text(entry.key.as_deref())
        .time(entry.expires_at)
        .text(Some(entry.buffer_type.name()))
        .bytes(Some(&entry.data))
        .text(previous.map(|(buffer_type, _)| buffer_type.name()))
        .bytes(previous.map(|(_, data)| &data[..]))
        .sum()
}

pub(super) fn of_mark(topic: TopicId, mark: &Mark) -> u32 {
    Fields::new()
        .number(mark.serial.0)
        .number(topic.into())
        .number(mark.at.unix_micros())
        .number(mark.size as i64)
        .sum()
}

pub(super) fn of_meta(meta: &Meta) -> u32 {
    Fields::new()
        .bytes(Some(&meta.store.0))
        .number(meta.epoch.into())
        .number(meta.forgotten_through.0)
        .sum()
}

pub(super) fn of_space(space: &SpaceRecord) -> u32 {
    Fields::new()
        .text(Some(space.name.as_str()))
        .number(space.nodeid.into())
        .number(space.srvid.into())
        .sum()
}

pub(super) fn of_queue(queue: &QueueRecord) -> u32 {
    Fields::new()
        .number(queue.id.into())
        .text(Some(queue.space.as_str()))
        .text(Some(queue.name.as_str()))
        .sum()
}

pub(super) fn of_outcome(serial: Serial) -> u32 {
    Fields::new().number(serial.0).sum()
}
