//! The vocabulary of topics: commands, and what comes back for them.

use std::{ops::BitOr, str::FromStr, time::Duration};

use bytes::Bytes;
use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{
    BufferType, Content, Dialect, Error, Headers, Message, Name, QueuePath, Rejection, Result,
    Serial, StoreId, Timestamp, TransactionId,
};

/// A position in the log that all topics share. Later ones compare greater. Its text form is hex.
#[derive(
    Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[display("{}", hex::encode(_0))]
pub struct Bookmark([u8; 24]);

impl Bookmark {
    #[doc(hidden)]
    pub fn new(store: StoreId, serial: Serial) -> Self {
        Self(TransactionId { store, serial }.to_bytes())
    }

    #[doc(hidden)]
    pub fn serial_in(self, store: StoreId) -> Option<Serial> {
        let parts = TransactionId::from_bytes(self.0);
        (parts.store == store).then_some(parts.serial)
    }
}

impl FromStr for Bookmark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        super::id::parse_hex(text, "a bookmark").map(Self)
    }
}

/// A message for a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    /// The topic.
    pub topic: Name,
    /// What the bytes are. Filters, keys and deltas read JSON and UBF. JSON must parse.
    pub buffer_type: BufferType,
    /// The body.
    pub data: Bytes,
    /// For a keyed topic that has no key fields, the record's key.
    pub key: Option<String>,
    /// Merge the body into the key's present record.
    pub is_delta: bool,
    /// For a keyed topic, how long the record lasts. `None` leaves that to the topic.
    pub lifetime: Option<Duration>,
    /// A record has those of its last publish, even if that was a delta.
    pub headers: Headers,
}

impl Publication {
    /// A message of this type.
    pub fn new(topic: Name, buffer_type: BufferType, data: impl Into<Bytes>) -> Self {
        Self {
            topic,
            buffer_type,
            data: data.into(),
            key: None,
            is_delta: false,
            lifetime: None,
            headers: Headers::default(),
        }
    }

    /// Its body and headers.
    #[doc(hidden)]
    pub fn content(&self) -> Content {
        Content {
            headers: self.headers.clone(),
            ..Content::new(self.buffer_type, self.data.clone())
        }
    }
}

/// Which topics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topics {
    /// This one.
    Named(Name),
    /// Those in whose name this regular expression finds a match.
    Matching(String),
}

/// Where a subscription starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// At the next message.
    #[default]
    Now,
    /// At the oldest message that is retained.
    Epoch,
    /// Just after this position. It is an error if that is unknown, or retention has passed it.
    After(Bookmark),
    /// At the first message published after this time. It is an error if retention has passed it.
    Time(Timestamp),
}

/// A condition on a message's headers and body, such as `region = 'north' AND /price > 10`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Filter {
    #[doc(hidden)]
    pub text: String,
    /// In the syntax of `tpsubscribe`: a UBF expression, or for text a regular expression.
    #[doc(hidden)]
    pub is_for_events: bool,
    /// The ids of the UBF fields that it names, from the client's field tables.
    #[doc(hidden)]
    pub fields: Vec<(String, u32)>,
    /// Whose rules a UBF expression follows. `None` is a filter that format 1 stored, which keeps
    /// the rules that it had.
    #[doc(hidden)]
    pub dialect: Option<Dialect>,
}

impl From<&str> for Filter {
    fn from(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            is_for_events: false,
            fields: Vec::new(),
            dialect: Some(Dialect::Endurox),
        }
    }
}

/// The snapshot that a query takes of keyed topics.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    /// Only these keys; all, if empty.
    pub keys: Vec<String>,
    /// Paths to sort by, such as `/price DESC, /id TEXT`.
    pub order_by: Option<String>,
    /// The most records to send. 0 only counts.
    pub top_n: Option<u64>,
    /// How many to pass over first. It needs `top_n`.
    pub skip_n: u64,
}

/// A subscription, a query, or both as one atomic step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// What its messages, acks and bookmarks go by. It is unique on its stream.
    pub id: Name,
    /// Which topics.
    pub topics: Topics,
    /// Which of their messages.
    pub filter: Option<Filter>,
    /// The snapshot to send first.
    pub query: Option<Query>,
    /// Where to follow the log from; `None` for a query alone. After a query it must be `Now`.
    pub start: Option<Start>,
    /// For keyed topics, send only the key and the fields that changed.
    pub deltas: bool,
    /// With `deltas`, leave out updates that change nothing.
    pub no_empties: bool,
    /// After a query, tell when a record that was sent no longer belongs.
    pub out_of_focus: bool,
}

impl Subscription {
    /// Follows `topics` from `start`.
    pub fn new(id: Name, topics: Topics, start: Start) -> Self {
        Self {
            id,
            topics,
            filter: None,
            query: None,
            start: Some(start),
            deltas: false,
            no_empties: false,
            out_of_focus: false,
        }
    }

    /// Only queries `topics`.
    pub fn query(id: Name, topics: Topics, query: Query) -> Self {
        Self {
            query: Some(query),
            start: None,
            ..Self::new(id, topics, Start::Now)
        }
    }
}

/// Which records of a keyed topic to delete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deletion {
    /// Those with these keys.
    Keys(Vec<String>),
    /// The one with this body's key.
    Like(BufferType, Bytes),
    /// Those that pass this filter; `1=1` for all.
    Where(Filter),
}

/// What a [`Stream`](crate::Stream) can ask of the daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Publishes a message or a delta.
    Publish(Publication),
    /// Deletes records of a keyed topic.
    Delete(Name, Deletion),
    /// Subscribes, queries, or both.
    Subscribe(Subscription),
    /// Consumes a queue under leases.
    Consume {
        /// As a subscription's.
        id: Name,
        /// The queue.
        queue: QueuePath,
        /// The most messages to hold unacknowledged. The daemon may grant less.
        max_backlog: u32,
        /// How long each may go unacknowledged; `None` for as long as the stream is attached.
        lease: Option<Duration>,
        /// Only the messages that pass it.
        filter: Option<Filter>,
    },
    /// Ends the leases of these queue messages.
    Acknowledge {
        /// Their bookmarks.
        bookmarks: Vec<Bookmark>,
        /// Returns them to the queue rather than remove them.
        cancel: bool,
    },
    /// Ends this subscription or query, or all.
    Unsubscribe(Option<Name>),
    /// Has these leases end this long from now.
    Extend(Vec<Bookmark>, Duration),
    /// Ends these leases with a failed try of each message.
    Reject(Vec<Bookmark>, Rejection),
}

/// A set of ack types, joined with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acks(#[doc(hidden)] pub u8);

impl Acks {
    /// None.
    pub const NONE: Self = Self(0);
    /// The command arrived.
    pub const RECEIVED: Self = Self(1);
    /// It was accepted or refused.
    pub const PROCESSED: Self = Self(2);
    /// It is on disk, with all before it. For a subscription: a position that is safe to resume from.
    pub const PERSISTED: Self = Self(4);
    /// The replay, query or delete is over.
    pub const COMPLETED: Self = Self(8);
    /// The counters of a query or delete.
    pub const STATS: Self = Self(16);
    /// All five.
    pub const ALL: Self = Self(31);

    /// Whether it has every type of `other`.
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Acks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The counters of a query or a delete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Records examined.
    pub topic_matches: u64,
    /// Those that passed the filter.
    pub matches: u64,
    /// Those that a query sent.
    pub records_returned: u64,
    /// Those that a delete removed.
    pub records_deleted: u64,
}

/// The daemon's word on a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    /// One type.
    pub kind: Acks,
    /// The command; `None` if the ack covers several.
    pub command: Option<u64>,
    /// Success, or the reason for failure.
    pub status: Result<()>,
    /// The subscription or query.
    pub subscription: Option<Name>,
    /// For a logon, publish or delete: the last sequence id that this covers.
    pub sequence: Option<u64>,
    /// The publisher's last message, or the position that a subscription has reached.
    pub bookmark: Option<Bookmark>,
    /// With [`Acks::STATS`].
    pub stats: Option<Stats>,
    /// For a queue, what was granted.
    pub max_backlog: Option<u32>,
    /// For a logon, the client's name.
    pub client_name: Option<Name>,
    /// For a logon, the daemon's version.
    pub version: Option<String>,
}

impl Ack {
    #[doc(hidden)]
    pub fn new(kind: Acks, command: Option<u64>) -> Self {
        Self {
            kind,
            command,
            status: Ok(()),
            subscription: None,
            sequence: None,
            bookmark: None,
            stats: None,
            max_backlog: None,
            client_name: None,
            version: None,
        }
    }
}

/// Why a message was delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// It was published. For a queue, it is under lease.
    Published,
    /// It was published, and this is only its key and what changed.
    Changed,
    /// It is a record in a query's result.
    Queried,
    /// Out of focus: the record was deleted. The body is its last.
    Deleted,
    /// Out of focus: the record expired. The body is its last.
    Expired,
    /// Out of focus: the record no longer passes the filter. The body is the new one.
    Unmatched,
}

/// A message, as a subscriber gets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// The subscription or query.
    pub subscription: Name,
    /// Why it comes.
    pub cause: Cause,
    /// Its topic, or its queue's name.
    pub topic: Name,
    /// Its position.
    pub bookmark: Bookmark,
    /// When it was published.
    pub published_at: Timestamp,
    /// Its key, in a keyed topic.
    pub key: Option<String>,
    /// What the bytes are.
    pub buffer_type: BufferType,
    /// The body.
    pub data: Bytes,
    /// The headers.
    pub headers: Headers,
    /// The rest of a message under lease: all but its body and headers.
    #[doc(hidden)]
    pub envelope: Option<Box<Message>>,
}

impl Delivery {
    /// If it is from a queue, the message as a dequeue gives it.
    pub fn message(&self) -> Option<Message> {
        let mut message = Message::clone(self.envelope.as_ref()?);
        (message.content.data, message.content.headers) = (self.data.clone(), self.headers.clone());
        Some(message)
    }
}

/// What comes back on a stream, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// An ack that a command asked for.
    Ack(Box<Ack>),
    /// A message.
    Message(Delivery),
    /// This query's records follow.
    GroupBegin(Name),
    /// This query's records are over.
    GroupEnd(Name),
    /// This subscription has ended unasked, as when retention overtakes it.
    Ended(Name, Error),
}

/// A command as a stream sends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numbered {
    /// `None` for a command that is being sent again from a publish store.
    pub id: Option<u64>,
    /// For a publish or a delete.
    pub sequence: Option<u64>,
    pub acks: Acks,
    pub command: Command,
}

/// One subscription of one bookmark store.
pub type BookmarkKey = (Name, Name);
