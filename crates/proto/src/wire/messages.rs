//! What an operator sees of the messages in a queue, and does to them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::{
    BufferType, CorrelationId, Error, Filter, Headers, Message, MessageId, Name, Placement,
    QueuePath, Result, Timestamp, check_reason, invalid,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MessageAction {
    Remove,
    MoveTo(QueuePath),
    /// Back to the queue that gave up on it.
    Replay,
    /// Ends the wait for the next try.
    Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MessageState {
    Ready,
    Blocked,
    Delayed,
    Locked,
    Damaged,
}

/// A message must meet every condition that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageFilter {
    pub state: Option<MessageState>,
    pub correlation: Option<CorrelationId>,
    pub group: Option<String>,
    pub matching: Option<Filter>,
    pub enqueued_before: Option<Timestamp>,
    pub failed_in: Option<Name>,
    /// Part of the reason for its last failure.
    pub reason: Option<String>,
    pub skips_damaged: bool,
}

/// A band, the keys of an order by time, a sequence and an inset.
pub type RankParts = (u8, Option<[i64; 2]>, i64, Vec<i64>);

/// A part of a queue, and the last place in it that has been looked at.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Cursor {
    /// Locked and damaged messages, by serial.
    Aside(Option<i64>),
    /// By rank.
    Ready(Option<RankParts>),
    /// By serial.
    Blocked(Option<i64>),
    /// By when they are due, and then by serial.
    Delayed(Option<(u64, i64)>),
}

/// What the daemon itself notes of a message, as an export gave it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExportedHistory {
    pub sender: Option<String>,
    pub enqueued_at: Option<Timestamp>,
    pub failures: u32,
    pub failure_reason: Option<String>,
    pub failed_in: Option<Name>,
    pub holds_group: bool,
}

impl ExportedHistory {
    /// The longest that the daemon writes: a topic's name or a queue's, and a few words.
    const MAX_SENDER_LEN: usize = 300;

    pub fn check(&self) -> Result<()> {
        let sender = self.sender.as_deref().unwrap_or_default();
        if sender.len() > Self::MAX_SENDER_LEN || sender.contains(char::is_control) {
            let most = Self::MAX_SENDER_LEN;
            return Err(invalid(format!(
                "a sender has at most {most} bytes, all printable"
            )));
        }
        check_reason(self.failure_reason.as_deref().unwrap_or_default())
    }
}

/// What an operator changes in a message. What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amendment {
    pub buffer_type: Option<BufferType>,
    pub data: Option<Bytes>,
    pub headers: Option<Headers>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Browsed {
    pub message: Message,
    pub state: MessageState,
    /// Of the whole body.
    pub size: u32,
    /// What puts it where it stands, if the queue is filled again in order of arrival.
    pub placement: Placement,
    /// Whether its group waits for it in the queue that gave up on it.
    pub holds_group: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastFailure {
    pub id: MessageId,
    pub failed_in: Option<Name>,
    pub reason: String,
}

/// What became of the messages of a change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changed {
    pub done: u64,
    /// No longer in the queue.
    pub gone: u64,
    /// Held by a transaction.
    pub locked: u64,
    /// Only removal is open to these.
    pub damaged: u64,
    /// Not replayed, as they failed in no queue that can be opened.
    pub without_origin: u64,
    /// Not retried, as they were not waiting for a try.
    pub not_waiting: u64,
    /// Why the next message, and those after it, were left.
    pub obstacle: Option<Error>,
}

impl Changed {
    pub fn handled(&self) -> u64 {
        self.done + self.gone + self.locked + self.damaged + self.without_origin + self.not_waiting
    }

    pub fn add(&mut self, later: Self) {
        self.done += later.done;
        self.gone += later.gone;
        self.locked += later.locked;
        self.damaged += later.damaged;
        self.without_origin += later.without_origin;
        self.not_waiting += later.not_waiting;
        self.obstacle = later.obstacle;
    }
}
