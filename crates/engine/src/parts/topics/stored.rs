//! The records that topics keep in a store, beside the log.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{
    Account, Authorship, BookmarkKey, Feed, Name, Outcomes, Principal, Publication, Serial,
    Timestamp,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Entry, Interest, TopicId, log::ORIGIN};
use crate::{core::cost_of_row, record::form};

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
    #[serde(with = "form")]
    pub outcomes: Outcomes,
    #[serde(default, skip_serializing_if = "is_default", with = "form")]
    pub history: Authorship,
    #[serde(default, skip_serializing_if = "Account::is_daemon", with = "form")]
    pub account: Account,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeedRecord {
    pub handle: Serial,
    /// Set for one from the configuration.
    pub name: Option<Name>,
    #[serde(with = "form")]
    pub feed: Feed,
    /// Set while it has not delivered all that came after this position.
    pub behind: Option<Serial>,
    /// Whose rights it runs with, unless they are the daemon's own.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "form")]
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
    #[serde(default, skip_serializing_if = "Account::is_daemon", with = "form")]
    pub account: Account,
}

/// A transaction's work on topics. It reaches the log only at commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicWork {
    /// Each with its key worked out, and whether it was posted as an event.
    #[serde(with = "form")]
    pub publications: Vec<(Publication, bool)>,
    pub bookmarks: Vec<BookmarksRecord>,
    /// From then on it is stored.
    #[serde(skip)]
    pub is_stored: bool,
}

impl TopicWork {
    pub fn key(transaction: Serial) -> String {
        format!("topic work {}", transaction.0)
    }

    /// JSON takes up to four characters for a byte.
    pub fn disk_cost(&self) -> u64 {
        let publications = self.publications.iter();
        publications.fold(cost_of_row(0), |sum, (one, _)| {
            sum + 4 * cost_of_publication(one)
        })
    }
}

/// A keyed one is stored as an entry and as a record, and again when it is replaced.
pub fn cost_of_publication(publication: &Publication) -> u64 {
    match &publication.key {
        Some(key) => 3 * cost_of_row(publication.data.len() + 2 * key.len()),
        None => cost_of_row(publication.data.len()),
    }
}

/// A run of the log that a transaction published, and that waits for its other branches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldRecord {
    pub transaction: Serial,
    /// The position before its first entry, and that of its last.
    pub after: Serial,
    pub last: Serial,
    pub count: u64,
    pub topics: BTreeSet<Name>,
    /// By entry, what it takes to put back the record that it replaced. The entry has the body.
    pub replaced: BTreeMap<Serial, Stamp>,
    /// Set once an operator has rolled it back.
    pub is_discarded: bool,
}

/// A record's position, time and expiry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp(Serial, Timestamp, Option<Timestamp>);

impl From<&Entry> for Stamp {
    fn from(record: &Entry) -> Self {
        Self(record.serial, record.at, record.expires_at)
    }
}

impl HoldRecord {
    pub fn key(transaction: Serial) -> String {
        format!("hold {}", transaction.0)
    }

    pub fn disk_cost(&self) -> u64 {
        let names = self.topics.iter().map(|name| name.as_str().len() + 3);
        cost_of_row(names.sum::<usize>() + 80 * self.replaced.len())
    }

    pub(super) fn stops(&self, reader: &Interest) -> bool {
        self.topics.iter().any(|topic| reader.covers(topic))
    }

    /// The record that was there before one of its entries.
    pub(super) fn replaced_by(&self, mut entry: Entry) -> Option<Entry> {
        (entry.buffer_type, entry.data) = entry.previous.take()?;
        Stamp(entry.serial, entry.at, entry.expires_at) = *self.replaced.get(&entry.serial)?;
        Some(entry)
    }
}
