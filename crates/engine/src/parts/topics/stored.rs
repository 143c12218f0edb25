//! The records that topics keep in a store, beside the log.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::format::record::KeySpellings;
use atmiq_proto::model::{
    Account, Authorship, BookmarkKey, BufferType, Feed, Name, Outcomes, Principal, Publication,
    Serial, Timestamp,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Entry, Interest, TopicId, log::ORIGIN};
use crate::record::form;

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
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Option<KeyRecord>,
}

/// What is known of the keys of a topic's records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRecord {
    #[serde(with = "form")]
    pub spellings: KeySpellings,
    /// Every record after this position has been noted in them.
    pub since: Serial,
    /// Whether those that stood at that position have too.
    pub is_complete: bool,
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
            keys: None,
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
    /// Set for one from the configuration. Only format 1 stored those.
    pub name: Option<Name>,
    #[serde(with = "form")]
    pub feed: Feed,
    /// Where format 1 kept what is now in a [`PositionsRecord`].
    pub behind: Option<Serial>,
    /// Whose rights it runs with, unless they are the daemon's own.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "form")]
    pub maker: Option<Principal>,
    /// False for one of format 1, whose pattern for topics matches bytes.
    #[serde(default)]
    pub matches_characters: bool,
}

impl FeedRecord {
    pub(super) fn id(&self) -> FeedId {
        (self.name.clone()).map_or(FeedId::Made(self.handle), FeedId::Configured)
    }
}

/// What a feed is known by after a restart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FeedId {
    Made(Serial),
    Configured(Name),
}

/// Some of the feeds that are behind. Each has not delivered all that came after its position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PositionsRecord {
    pub page: u32,
    pub behind: Vec<(FeedId, Serial)>,
}

impl PositionsRecord {
    pub fn key(page: u32) -> String {
        format!("positions {page}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BookmarksRecord {
    pub key: BookmarkKey,
    pub version: u64,
    pub value: Bytes,
    #[serde(default, skip_serializing_if = "Account::is_daemon", with = "form")]
    pub account: Account,
}

/// A publication that reaches the log when its transaction commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StagedForm", into = "StagedForm")]
pub struct Staged {
    /// With its key worked out.
    pub publication: Publication,
    pub is_event: bool,
}

/// A body that is text is stored as such, since JSON takes up to four characters for a byte.
#[derive(Serialize, Deserialize)]
struct StagedForm {
    #[serde(with = "form")]
    publication: Publication,
    is_event: bool,
    text: Option<String>,
}

impl From<Staged> for StagedForm {
    fn from(
        Staged {
            mut publication,
            is_event,
        }: Staged,
    ) -> Self {
        let is_text = matches!(
            publication.buffer_type,
            BufferType::Json | BufferType::String
        );
        let text = is_text.then(|| str::from_utf8(&publication.data).ok().map(str::to_owned));
        let text = text.flatten().inspect(|_| publication.data.clear());
        Self {
            publication,
            is_event,
            text,
        }
    }
}

impl From<StagedForm> for Staged {
    fn from(
        StagedForm {
            mut publication,
            is_event,
            text,
        }: StagedForm,
    ) -> Self {
        publication.data = text.map_or(publication.data, Bytes::from);
        Self {
            publication,
            is_event,
        }
    }
}

/// Part of the work on topics of a transaction that is prepared, or too large for one batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicWork {
    /// Its place among the transaction's parts.
    pub part: u32,
    pub publications: Vec<Staged>,
    pub bookmarks: Vec<BookmarksRecord>,
    /// The room on disk that the transaction had been promised by then.
    pub room: u64,
}

impl TopicWork {
    pub fn key(transaction: Serial, part: u32) -> String {
        format!("topic work {} {part}", transaction.0)
    }

    pub fn of_format_1(publications: Vec<Publication>, bookmarks: Vec<BookmarksRecord>) -> Self {
        let staged = |publication| Staged {
            publication,
            is_event: false,
        };
        let publications = publications.into_iter().map(staged).collect();
        Self {
            publications,
            bookmarks,
            ..Self::default()
        }
    }
}

/// A transaction that has committed, and whose stored work is not yet all in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommitRecord {
    pub transaction: Serial,
    /// Rises with each such commit.
    pub order: Serial,
    /// The position that readers of its topics stop at.
    pub after: Serial,
    /// How many of its stored publications are in the log.
    pub done: u64,
    /// The room on disk for the rest.
    pub room: u64,
}

impl CommitRecord {
    pub fn key(transaction: Serial) -> String {
        format!("topic commit {}", transaction.0)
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
    pub fn key(&self) -> String {
        format!("hold {} {}", self.transaction.0, self.after.0)
    }

    pub(super) fn stops(&self, reader: &Interest) -> bool {
        self.topics.iter().any(|topic| reader.covers(topic))
    }

    /// The record that was there before one of its entries.
    pub(super) fn replaced_by(&self, mut entry: Entry) -> Option<Entry> {
        let previous = entry.previous.take()?;
        entry.set_body(previous);
        Stamp(entry.serial, entry.at, entry.expires_at) = *self.replaced.get(&entry.serial)?;
        Some(entry)
    }
}
