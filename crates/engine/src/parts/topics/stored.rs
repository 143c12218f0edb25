//! What topics keep in a store, and how they read it back.

use atmiq_proto::{
    model::{Account, BufferType, Name, Principal, Publication, Result, Serial, Timestamp},
    wire::{Authorship, BookmarkKey, Feed, Outcomes},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ORIGIN;
use crate::{core::PassedOver, parts::broker::PublishNumber};

pub type TopicId = u32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryKind {
    Published,
    Deleted,
    Expired,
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
    /// The record that it replaced, so that deltas and focus need no state in a subscription.
    pub previous: Option<(BufferType, Bytes)>,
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
            previous: None,
        }
    }

    /// What counts against its topic's `max_bytes`.
    pub fn size(&self) -> u64 {
        const OVERHEAD: usize = 32;
        (OVERHEAD + self.data.len() + self.previous.as_ref().map_or(0, |(_, data)| data.len()))
            as u64
    }
}

/// What retention needs to know of an entry.
pub struct Mark {
    pub serial: Serial,
    pub at: Timestamp,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicRecord {
    pub id: TopicId,
    pub name: Name,
    pub bytes: u64,
    pub head: Serial,
    pub last_at: Timestamp,
    pub trimmed_through: Serial,
    /// The time of that entry. Format 1 did not keep it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trimmed_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Role,
    /// Whether a stream was subscribed to these events, and so may come back after a restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_followed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Log,
    /// A log that an operator deleted. It stays to refuse the bookmarks that would miss something.
    Deleted,
    /// What was posted to a name that is not configured. The name may have a log too.
    Events,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl TopicRecord {
    pub fn empty(id: TopicId, name: Name, last_at: Timestamp) -> Self {
        Self {
            id,
            name,
            bytes: 0,
            head: ORIGIN,
            last_at,
            trimmed_through: ORIGIN,
            trimmed_at: None,
            role: Role::Log,
            is_followed: false,
        }
    }

    /// Whether it has nothing left but the memory of what it dropped.
    pub fn is_vacant(&self) -> bool {
        self.role != Role::Log && self.bytes == 0
    }

    /// Whether it has dropped an entry after `position` that was published after `time`.
    pub fn has_dropped_since(&self, position: Serial, time: Option<Timestamp>) -> bool {
        self.trimmed_through > position
            && time.is_none_or(|time| self.trimmed_at.unwrap_or(self.last_at) > time)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublisherRecord {
    pub name: Name,
    pub sequence: u64,
    /// Its last entry.
    pub position: Option<Serial>,
    pub outcomes: Outcomes,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Authorship,
    #[serde(default, skip_serializing_if = "Account::is_daemon")]
    pub account: Account,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeedRecord {
    pub handle: Serial,
    /// Set for one from the configuration.
    pub name: Option<Name>,
    pub feed: Feed,
    /// Set while its queue has had no room for what came after this position.
    pub behind: Option<Serial>,
    /// Whose rights it runs with, unless they are the daemon's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maker: Option<Principal>,
    /// False for one of format 1, whose pattern for topics matches bytes.
    #[serde(default)]
    pub matches_characters: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BookmarksRecord {
    pub key: BookmarkKey,
    pub version: u64,
    pub value: Bytes,
    #[serde(default, skip_serializing_if = "Account::is_daemon")]
    pub account: Account,
}

/// A transaction's work on topics. It reaches the log only at commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicWork {
    /// Each with its key worked out.
    pub publications: Vec<Publication>,
    /// The rising places of those that were posted as events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<usize>,
    /// The transaction in whose name it claims keys.
    #[serde(skip)]
    pub claimant: Option<Serial>,
    pub bookmarks: Vec<BookmarksRecord>,
    /// Of Broker clients. Only format 1 has them here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numbers: Vec<PublishNumber>,
}

impl TopicWork {
    /// Moves out all but the publications.
    pub fn take_progress(&mut self) -> Self {
        Self {
            bookmarks: std::mem::take(&mut self.bookmarks),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.publications.is_empty() && self.bookmarks.is_empty() && self.numbers.is_empty()
    }
}

/// Reads what is durable. Every page is bounded, and is empty only at the end.
pub trait LogSource {
    /// Entries after `after`, of one topic or of all.
    fn entries(&mut self, topic: Option<TopicId>, after: Serial) -> Result<Vec<Entry>>;

    fn marks(&mut self, topic: TopicId, after: Serial) -> Result<Vec<Mark>>;

    /// A position with no entry later than `time` at or before it.
    fn position_at(&mut self, time: Timestamp) -> Result<Serial>;

    /// A key's record as it stood at position `as_of`.
    fn record(&mut self, topic: TopicId, key: &str, as_of: Serial) -> Result<Option<Entry>>;

    /// A topic's records as they stood at `as_of`, in order of serial.
    fn records(&mut self, topic: TopicId, after: Serial, as_of: Serial) -> Result<Vec<Entry>>;

    fn record_by_serial(&mut self, serial: Serial) -> Result<Option<Entry>>;

    /// The present records that expire first.
    fn expiring(&mut self) -> Result<Vec<Entry>>;

    /// The damaged rows that reads have left out since the last call. A page has none within
    /// it, only before it.
    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        Vec::new()
    }
}
