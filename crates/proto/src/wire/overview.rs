//! Listings of who and what is using the daemon. An empty page ends one.

use serde::{Deserialize, Serialize};

use crate::model::{Name, Timestamp};

/// Counters start again whenever the store is opened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub version: String,
    pub uptime_seconds: u64,
    pub clients: u64,
    pub queues: u64,
    pub messages: u64,
    pub open_transactions: u64,
    /// Prepared, or decided and not finished everywhere.
    pub in_doubt: u64,
    pub oldest_in_doubt_seconds: Option<u64>,
    pub commits: u64,
    pub disk_full: bool,
    /// Automatic queues whose backlog cannot move, up to a hundred.
    pub waits: Vec<Wait>,
    /// Calls and events that were accepted, wanted no reply, and did not run to their end.
    pub dropped_calls: u64,
    /// Messages that went to an error queue because nobody could say if their reader got them.
    pub possibly_delivered: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub queue: String,
    /// Words that follow "waits for".
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientEntry {
    pub id: u64,
    /// As readers of its messages see it.
    pub client: String,
    pub connected_seconds: u64,
    pub idle_seconds: u64,
    pub requests: u64,
    pub transactions: u64,
    pub waits_on: Vec<String>,
    pub services: u64,
    pub subscriptions: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceEntry {
    pub service: Name,
    pub servers: u64,
    /// Servers at work on a call, to this service or another of theirs.
    pub busy: u64,
    /// Servers that hold branches of open transactions.
    pub held: u64,
    /// Calls that wait for a server.
    pub queued: u64,
    /// The queues that forward to it.
    pub queues: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicEntry {
    pub id: u32,
    pub topic: Name,
    pub keyed: bool,
    pub bytes: u64,
    pub last_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SubscriptionKey {
    /// By its handle.
    Durable(i64),
    /// By its client's id and its own.
    Live(u64, Name),
    Consumer(u64, Name),
    Broker(Name),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionEntry {
    pub key: SubscriptionKey,
    pub name: String,
    /// Topics, event types or a queue.
    pub source: String,
    /// A client, a queue or a service.
    pub target: String,
    pub lag: Lag,
}

/// What a subscription has yet to be given, before any filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lag {
    pub messages: u64,
    /// Whether counting stopped short.
    pub is_more: bool,
    /// The age of the oldest.
    pub seconds: u64,
}
