//! What sequencers report.

use std::fmt;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{MessageId, Name, Timestamp};

/// What a sequencer did with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Disposition {
    /// Its turn had come, and it was sent on.
    Released,
    /// It waits for lower numbers.
    Held,
    /// It went to `duplicates_to`.
    Duplicate,
    /// Its number had been given up, so it went to `out_of_sequence_to`.
    OutOfSequence,
    /// It skipped both checks, and was sent on.
    PassedThrough,
    /// It has no number, and was sent on.
    Unnumbered,
    /// It is a header with an MSH-13 of 0 or -1, so there was nothing to send on.
    LinkControl,
}

impl fmt::Display for Disposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Released => "released",
            Self::Held => "held",
            Self::Duplicate => "duplicate",
            Self::OutOfSequence => "out of sequence",
            Self::PassedThrough => "passed through",
            Self::Unnumbered => "unnumbered",
            Self::LinkControl => "link control",
        })
    }
}

/// A sequencer's answer to a message that it has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequenced {
    /// What became of the message.
    pub disposition: Disposition,
    /// For MSA-4: the message's own number. For an MSH-13 of 0 or -1 it is the number that the
    /// stream expects, or -1 if any will do.
    pub ack_number: Option<i64>,
    /// Whether it was taken although a different message had its control id or number.
    pub reused: bool,
}

/// One of the two orders that a stream keeps.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Thread {
    /// New numbers.
    Main,
    /// Old numbers that are sent again on purpose.
    Resend,
}

/// Where a stream starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FirstNumber {
    /// At this number.
    Exactly(u64),
    /// At the first number that it sees.
    Adopt,
}

/// Numbers of messages, since the sequencer was first configured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequencerCounters {
    /// All that were accepted.
    pub total: u64,
    /// Sent to `duplicates_to`.
    pub duplicated: u64,
    /// Released because a wait ran out.
    pub expired: u64,
    /// Sent to `out_of_sequence_to`.
    pub out_of_sequence: u64,
    /// Sent on without a number.
    pub unnumbered: u64,
    /// Sent on because of their type.
    pub passed_through: u64,
    /// Taken on a `resend` thread.
    pub resent: u64,
    /// Moved to the error queue.
    pub failed: u64,
    /// Taken although a different message had the same control id or number.
    pub reused: u64,
}

/// A sequencer, and what it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequencerStatus {
    /// Its name.
    pub name: Name,
    /// Its counters.
    pub counters: SequencerCounters,
    /// How many streams it knows.
    pub streams: u64,
    /// Messages that wait for a lower number, or for room.
    pub held: u64,
    /// Entries in the duplicate indexes.
    pub remembered: u64,
    /// Why it cannot go on, if it cannot.
    pub obstacle: Option<String>,
}

/// One thread of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamStatus {
    /// The stream's name.
    pub stream: String,
    /// Which of its threads this is.
    pub thread: Thread,
    /// The number that it expects; `None` if any will do.
    pub next: Option<u64>,
    /// How many messages it holds.
    pub held: u64,
    /// The first and last number of the gap that it waits on.
    pub missing: Option<(u64, u64)>,
    /// When the wait began.
    pub waiting_since: Option<Timestamp>,
    /// When the wait runs out, unless the stream holds on for good.
    pub deadline: Option<Timestamp>,
}

/// Why a message is listed as an [`Incident`].
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    /// It was a repeat.
    Duplicated,
    /// It was released because a wait ran out.
    Expired,
    /// It came after its number had been given up.
    OutOfSequence,
    /// A different message had its control id or number.
    Reused,
}

/// A recent message behind one of a sequencer's counters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// Which counter.
    pub kind: IncidentKind,
    /// When it was counted.
    pub at: Timestamp,
    /// Its stream.
    pub stream: Option<String>,
    /// Its number.
    pub number: Option<u64>,
    /// Its control id.
    pub control_id: Option<String>,
    /// The queue that it went to, as `SPACE/QUEUE`.
    pub queue: String,
    /// Its id in that queue.
    pub message: MessageId,
}
