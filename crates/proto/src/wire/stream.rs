//! The requests of topics.

mod authorship;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::authorship::{Author, Authorship, Outcomes};
use crate::model::{
    Acks, Bookmark, Command, Error, Event, Filter, Name, NewMessage, Publication, QueuePath,
    Serial, Timestamp, Topics, TransactionId,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numbered {
    /// `None` for a command that is being sent again from a publish store.
    pub id: Option<u64>,
    /// For a publish or a delete.
    pub sequence: Option<u64>,
    pub acks: Acks,
    pub command: Command,
}

/// A durable subscription, which the daemon serves itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feed {
    pub topics: Topics,
    pub filter: Option<Filter>,
    pub target: FeedTarget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FeedTarget {
    /// With the options that each message gets.
    Queue(QueuePath, Box<NewMessage>),
    /// Unless it `persists`, the feed ends when nobody offers the service.
    Service { name: Name, persists: bool },
}

/// One subscription of one bookmark store.
pub type VaultKey = (Name, Name);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamRequest {
    /// First on a stream. Without a name, nothing is remembered of its publishes.
    Logon(Option<Name>),
    Commands(Vec<Numbered>),
    Fetch {
        wait: bool,
    },
    /// A publish that needs no stream, and may belong to a transaction.
    Post(Option<TransactionId>, Publication),
    AddFeed(Box<Feed>),
    RemoveFeed(i64),
    LoadBookmarks(VaultKey),
    SaveBookmarks {
        transaction: Option<TransactionId>,
        key: VaultKey,
        version: u64,
        value: Bytes,
    },
    ClearBookmarks(Name),
    /// A logon with a publish store that has this id.
    LogonWithStore(Name, u64),
    /// As `Post`, but a topic that is not configured keeps it only while it is needed.
    PostEvent(Option<TransactionId>, Publication),
    Topic(Name, TopicCall),
}

impl StreamRequest {
    pub fn transaction(&self) -> Option<TransactionId> {
        match *self {
            Self::Post(transaction, _)
            | Self::PostEvent(transaction, _)
            | Self::SaveBookmarks { transaction, .. } => transaction,
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Events {
    pub events: Vec<Event>,
    /// By place among the commands, whatever acks they asked for.
    pub failures: Vec<(u32, Error)>,
    /// Every open subscription, with where to resume it once it follows the log.
    pub positions: Vec<(Name, Option<Bookmark>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StreamReply {
    LoggedOn {
        sequence: u64,
        bookmark: Option<Bookmark>,
        version: String,
        outcomes: Outcomes,
        history: Authorship,
    },
    /// The daemon has reopened its store and knows this stream no more. Nothing was done.
    NotLoggedOn,
    Events(Events),
    /// Deliveries for a post, or the handle of a feed.
    Number(i64),
    Bookmarks(u64, Bytes),
    Topic(TopicStep),
}

/// One step of an operator's work on a topic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TopicCall {
    /// Counts the next page of what a purge would take.
    Count {
        after: Serial,
        before: Option<Timestamp>,
    },
    Purge {
        through: Serial,
    },
    /// Refused unless this is still the topic's last position.
    Delete {
        head: Serial,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicStep {
    /// Counted or removed.
    pub messages: u64,
    pub bytes: u64,
    /// The last that was counted.
    pub through: Serial,
    pub head: Serial,
    /// Whether the count stopped at a message that a durable subscription still needs.
    pub is_held: bool,
    pub has_records: bool,
    pub is_done: bool,
}

impl Events {
    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let size = |event: &Event| match event {
            Event::Message(delivery) => 128 + delivery.data.len(),
            _ => 128,
        };
        self.events.iter().map(size).sum()
    }
}
