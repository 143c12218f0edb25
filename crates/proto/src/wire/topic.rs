//! What passes between topics and their clients.

use serde::{Deserialize, Serialize};

use crate::model::{Authorship, Bookmark, Error, Event, Name, Outcomes, Serial, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Events {
    pub events: Vec<Event>,
    /// By place among the commands, whatever acks they asked for.
    pub failures: Vec<(u32, Error)>,
    /// How many of the last commands did not fit in the daemon's turn, and are to be sent again.
    pub left: u32,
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
        self.events.iter().map(Event::size).sum()
    }
}

impl Event {
    /// About how many bytes it takes.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        match self {
            Self::Message(delivery) => {
                let envelope = delivery.envelope.as_ref().map_or(0, |_| 1024);
                128 + envelope + delivery.data.len() + delivery.headers.size()
            }
            _ => 128,
        }
    }
}
