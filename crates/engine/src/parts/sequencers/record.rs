//! What a sequencer keeps in the store. Every record is small, whatever the traffic.

use std::sync::Arc;

use atmiq_proto::model::{
    FirstNumber, Incident, Name, SequencerCounters, Serial, Thread, Timestamp,
};
use serde::{Deserialize, Serialize};

use super::notice::GapCause;
use crate::{
    config::Cycle,
    record::{Change, StateRecord, form},
};

/// A number, counted on past each wrap of its stream's counter.
pub(super) type Position = u128;

/// Rises with everything that one sequencer records.
pub(super) type Order = u64;

/// Stands for a message's content. Where there is none, as with `duplicates_by = "id"` and in
/// records of format 1, the control id or number alone decides.
pub(super) type Digest = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SequencerRecord {
    pub(super) sequencer: Name,
    pub(super) item: Item,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Item {
    Counters(#[serde(with = "form")] SequencerCounters),
    Stream(StreamRecord),
    GivenUp {
        stream: String,
        first: Position,
        last: Position,
    },
    Held(Held),
    Due(Due),
    Seen(Seen),
    Incident(Order, #[serde(with = "form")] Incident),
    Outbound {
        party: String,
        next: u64,
    },
    Release(Release),
}

/// What remains to be done with a stream's held messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Release {
    pub stream: String,
    pub goal: Goal,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Goal {
    /// Let go of those whose turn has come.
    InTurn(#[serde(with = "form")] Thread),
    /// Let go of all, whatever is missing. A skip gives up only the first gap.
    GiveUp(#[serde(with = "form")] Thread, GapCause),
    /// Hold on, and give each gap its notice.
    Notify(#[serde(with = "form")] Thread, GapCause),
    /// Let go of all on both threads, and start again or forget the stream.
    Reset {
        #[serde(with = "form")]
        next: Option<FirstNumber>,
        /// A kept message that follows them.
        then: Option<Serial>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StreamRecord {
    pub name: String,
    /// New after each reset, which is how the stream forgets the numbers that it released.
    pub life: Order,
    pub cycle: Option<Cycle>,
    pub main: Cursor,
    pub resend: Cursor,
    /// After this, an old number starts a new run of resends.
    pub resend_until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// `None` adopts the next number.
    pub next: Option<Position>,
    /// The gaps below this have had their notice.
    pub noticed: Position,
}

/// A message that waits for lower numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Held {
    pub message: Serial,
    pub stream: String,
    #[serde(with = "form")]
    pub thread: Thread,
    pub position: Position,
    pub control_id: Option<String>,
    pub since: Timestamp,
    pub until: Timestamp,
    #[serde(default)]
    pub digest: Option<Digest>,
}

/// A message whose turn has come, and that only waits for room. It replaces its [`Held`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Due {
    pub order: Order,
    pub message: Serial,
    pub passage: Passage,
}

/// Why a message is sent on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Passage {
    Ordinary,
    PassedThrough,
    Expired(Label),
}

/// How people know a message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Label {
    pub stream: Option<String>,
    pub number: Option<u64>,
    pub control_id: Option<String>,
}

/// A message's entries in the duplicate indexes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub order: Order,
    pub until: Timestamp,
    /// Its sender and control id.
    pub identity: Option<String>,
    /// With its stream's `life`.
    pub number: Option<(Order, Position)>,
    #[serde(default)]
    pub digest: Option<Digest>,
}

pub(super) enum Key<'a> {
    Counters,
    Stream(&'a str),
    GivenUp(&'a str, Position),
    Message(Serial),
    Seen(Order),
    Incident(Order),
    Outbound(&'a str),
    Release,
}

impl Key<'_> {
    /// No name has a tab. Those that come and go sort by age, so writes touch few pages.
    pub fn within(&self, sequencer: &Name) -> String {
        let own = match self {
            Self::Counters => "counters".to_owned(),
            Self::Stream(name) => format!("stream {name}"),
            Self::GivenUp(stream, first) => format!("given up {stream}\t{first}"),
            Self::Message(serial) => format!("message {:016x}", serial.0),
            Self::Seen(order) => format!("seen {order:016x}"),
            Self::Incident(order) => format!("incident {order:016x}"),
            Self::Outbound(party) => format!("outbound {party}"),
            Self::Release => "release".to_owned(),
        };
        format!("sequencer {sequencer}\t{own}")
    }
}

impl SequencerRecord {
    pub fn key(&self) -> String {
        let key = match &self.item {
            Item::Counters(_) => Key::Counters,
            Item::Stream(stream) => Key::Stream(&stream.name),
            Item::GivenUp { stream, first, .. } => Key::GivenUp(stream, *first),
            Item::Held(Held { message, .. }) | Item::Due(Due { message, .. }) => {
                Key::Message(*message)
            }
            Item::Seen(seen) => Key::Seen(seen.order),
            Item::Incident(order, _) => Key::Incident(*order),
            Item::Outbound { party, .. } => Key::Outbound(party),
            Item::Release(_) => Key::Release,
        };
        key.within(&self.sequencer)
    }
}

impl Item {
    pub fn put_for(self, sequencer: &Name) -> Change {
        let (sequencer, item) = (sequencer.clone(), self);
        Change::PutState(Arc::new(StateRecord::Sequencer(SequencerRecord {
            sequencer,
            item,
        })))
    }

    /// The highest order that it mentions, which must not be given again.
    pub fn order(&self) -> Order {
        match self {
            Self::Stream(StreamRecord { life: order, .. })
            | Self::Due(Due { order, .. })
            | Self::Seen(Seen { order, .. })
            | Self::Incident(order, _) => *order,
            _ => 0,
        }
    }
}
