//! The log's entries, and how a store gives them back.

use atmiq_proto::{
    format::record::Document,
    model::{BufferType, Headers, Publication, Result, Serial, Timestamp},
};
use bytes::Bytes;

use super::log::ORIGIN;
use crate::core::{PassedOver, stored_size};

pub type TopicId = u32;

/// What was published.
pub type Payload = (BufferType, Bytes, Headers);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryKind {
    Published,
    Deleted,
    Expired,
    /// What the topic's next entry merged into a record that may yet be rolled back. No reader
    /// is given it.
    Delta,
}

/// One entry of the log. A keyed topic's record is a copy of the entry that published it.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub serial: Serial,
    pub topic: TopicId,
    pub kind: EntryKind,
    /// Never less than that of the entry before, so that the log can be searched by time.
    pub at: Timestamp,
    pub key: Option<String>,
    pub expires_at: Option<Timestamp>,
    pub buffer_type: BufferType,
    pub data: Bytes,
    pub headers: Headers,
    /// The record that it replaced, so that deltas and focus need no state in a subscription.
    pub previous: Option<Payload>,
}

impl Entry {
    /// With no key, and no position yet.
    pub fn published(topic: TopicId, buffer_type: BufferType, data: Bytes, at: Timestamp) -> Self {
        Self {
            serial: ORIGIN,
            topic,
            kind: EntryKind::Published,
            at,
            key: None,
            expires_at: None,
            buffer_type,
            data,
            headers: Headers::default(),
            previous: None,
        }
    }

    pub(super) fn of(topic: TopicId, given: &Publication, at: Timestamp) -> Self {
        Self {
            headers: given.headers.clone(),
            ..Self::published(topic, given.buffer_type, given.data.clone(), at)
        }
    }

    pub fn document(&self) -> Document<'_> {
        Document::new(self.buffer_type, &self.data).with_headers(&self.headers)
    }

    pub fn body(&self) -> Payload {
        (self.buffer_type, self.data.clone(), self.headers.clone())
    }

    pub(super) fn set_body(&mut self, body: Payload) {
        (self.buffer_type, self.data, self.headers) = body;
    }

    /// What counts against its topic's `max_bytes`.
    pub fn size(&self) -> u64 {
        const OVERHEAD: usize = 32;
        let previous = self.previous.as_ref();
        let previous = previous.map_or(0, |(_, data, headers)| stored_size(data, headers));
        (OVERHEAD + stored_size(&self.data, &self.headers) + previous) as u64
    }
}

/// What retention needs to know of an entry.
pub struct Mark {
    pub serial: Serial,
    pub at: Timestamp,
    pub size: u64,
}

/// A record as the store has it.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordVersion {
    pub record: Entry,
    /// The position that ended it, if it is kept only for queries from before that.
    pub until: Option<Serial>,
}

impl RecordVersion {
    /// The record, unless it had ended by `position`.
    pub fn as_of(self, position: Serial) -> Option<Entry> {
        (self.until.is_none_or(|until| until > position)).then_some(self.record)
    }
}

/// A page ends once it has this many rows, or this many bytes. Neither is 0.
#[derive(Clone, Copy, Debug)]
pub struct PageLimit {
    pub rows: usize,
    pub bytes: u64,
}

impl PageLimit {
    pub const LARGEST: Self = Self::of_rows(512);

    pub const fn of_rows(rows: usize) -> Self {
        let bytes = 1 << 20;
        Self { rows, bytes }
    }
}

/// Reads what is durable. A page may be short of its limit, and is empty only at the end.
pub trait LogSource {
    /// Entries after `after`, of one topic or of all.
    fn entries(
        &mut self,
        topic: Option<TopicId>,
        after: Serial,
        limit: PageLimit,
    ) -> Result<Vec<Entry>>;

    fn marks(&mut self, topic: TopicId, after: Serial, rows: usize) -> Result<Vec<Mark>>;

    /// A position with no entry later than `time` at or before it.
    fn position_at(&mut self, time: Timestamp) -> Result<Serial>;

    /// A key's record as it stood at position `as_of`.
    fn record(&mut self, topic: TopicId, key: &str, as_of: Serial) -> Result<Option<Entry>>;

    /// A topic's records, ended ones too, in order of serial.
    fn records(
        &mut self,
        topic: TopicId,
        after: Serial,
        through: Serial,
        limit: PageLimit,
    ) -> Result<Vec<RecordVersion>>;

    /// The records that ended after this position and are still kept, in order of their ends.
    fn ended(&mut self, after: Serial, limit: PageLimit) -> Result<Vec<RecordVersion>>;

    fn record_by_serial(&mut self, serial: Serial) -> Result<Option<Entry>>;

    /// The present records that expire, in order of that time and then of serial.
    fn expiring(
        &mut self,
        after: Option<(Timestamp, Serial)>,
        limit: PageLimit,
    ) -> Result<Vec<Entry>>;

    /// The damaged rows that reads have left out since the last call. A page has none within
    /// it, only before it.
    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        Vec::new()
    }
}
