use std::time::Duration;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{Name, TransactionId};

/// What a queue holds at one moment. Totals count from when the daemon last opened its store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueStatus {
    /// The queue's space.
    pub space: Name,
    /// The space's `nodeid`.
    pub nodeid: i16,
    /// The space's `srvid`.
    pub srvid: i16,
    /// The queue's name.
    pub queue: Name,
    /// Committed messages: ready, blocked, delayed, locked and damaged.
    pub depth: u64,
    /// Messages that a dequeue could take now.
    pub ready: u64,
    /// Messages that wait for another of their group.
    pub blocked: u64,
    /// Messages whose delay has not ended.
    pub delayed: u64,
    /// Messages dequeued by a transaction that has not ended.
    pub locked: u64,
    /// Messages set aside because they failed their checksum.
    pub damaged: u64,
    /// Messages enqueued by a transaction that has not ended.
    pub uncommitted: u64,
    /// The size of all bodies, uncommitted ones too.
    pub bytes: u64,
    /// Dequeues that are waiting for a message.
    pub waiting: u64,
    /// Messages that another queue gave up on, which `atmiq replay` would send back.
    pub given_up: u64,
    /// The age of its oldest message.
    pub oldest_seconds: Option<u64>,
    /// Whether an operator has stopped its deliveries.
    pub paused: bool,
    /// Whether it has reached its `high_depth`, and not yet fallen to its `low_depth`.
    pub high: bool,
    /// Messages that have arrived, from senders or from other queues.
    pub enqueued: u64,
    /// Messages that have been consumed.
    pub dequeued: u64,
    /// Messages that have expired.
    pub expired: u64,
    /// Enqueues that repeated a unique id, and so stored nothing.
    pub repeats: u64,
    /// Tries that have failed.
    pub failures: u64,
    /// Over about the last ten seconds.
    pub enqueued_per_second: f64,
    /// Over about the last ten seconds.
    pub dequeued_per_second: f64,
}

/// A transaction that is open, in doubt, or not yet finished everywhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionStatus {
    /// Its id.
    pub id: TransactionId,
    /// Its coordinator's name for it, `FORMAT:GTRID:BQUAL`, if that is not atmiq.
    pub xid: Option<String>,
    /// How far it has come.
    pub state: TransactionState,
    /// The time since it began.
    pub age: Duration,
    /// The client that began it.
    pub owner: String,
    /// The messages that it holds.
    pub holds: Vec<Holding>,
    /// How many messages it has yet to add to topics.
    pub publishes: u64,
    /// Its prepared or disobedient branches in other resources.
    pub participants: Vec<ParticipantStatus>,
}

/// How far a transaction has come.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display(rename_all = "kebab-case")]
pub enum TransactionState {
    /// A client is working in it.
    Active,
    /// Suspended, or ended and not yet prepared.
    Idle,
    /// In doubt: only its coordinator or an operator can end it.
    Prepared,
    /// Rolled back, which its coordinator has yet to hear.
    RolledBack,
    /// Committed by an operator, and remembered until it is forgotten.
    ForcedCommit,
    /// Rolled back by an operator, and remembered until it is forgotten.
    ForcedRollback,
    /// Committed here; some participant has yet to follow.
    Committing,
    /// Rolled back here; some participant has yet to follow.
    RollingBack,
    /// A participant went against the decision, or may have. Remembered until it is forgotten.
    Mixed,
}

/// What a transaction holds in one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// `SPACE/QUEUE`.
    pub queue: String,
    /// Messages that its commit would add.
    pub enqueued: u64,
    /// Messages that its commit would remove.
    pub dequeued: u64,
}

/// A transaction's branch in another resource manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParticipantStatus {
    /// The resource's name in the configuration.
    pub resource: Name,
    /// The branch's XID.
    pub xid: String,
    /// Its last answer, in words.
    pub state: String,
}
