//! What the engine keeps in a store.

pub(crate) mod form;
mod unique;

use std::sync::Arc;

use atmiq_proto::{
    model::{
        Account, Content, CorrelationId, DeliveryId, Durability, Name, Priority, Publication,
        Result, Serial, StoreId, Timestamp,
    },
    xa::{Compliance, Participant, Xid},
};
use serde::{Deserialize, Serialize};

pub use self::unique::UNIQUE_IDS;
pub(crate) use self::unique::UniqueRecord;
use crate::{
    core::{ChunkRecord, DefinitionRecord, Labels, ManifestRecord, PassedOver, Place},
    parts::services::{CallRecord, UnstoredRecord},
    parts::{
        broker::{ClientRecord, PreparedNumbers, PublishNumber},
        sequencers::SequencerRecord,
        topics::{
            BookmarksRecord, CommitRecord, Entry, FeedRecord, HoldRecord, LogSource,
            PositionsRecord, PublisherRecord, TopicId, TopicRecord, TopicWork,
        },
    },
};

pub type QueueId = u32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Meta {
    pub store: StoreId,
    /// Raised at each start, so that no serial is given twice.
    pub epoch: u32,
    /// Up to this transaction, a missing outcome no longer proves a rollback.
    pub forgotten_through: Serial,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SpaceRecord {
    pub name: Name,
    pub nodeid: i16,
    pub srvid: i16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueRecord {
    pub id: QueueId,
    pub space: Name,
    pub name: Name,
}

/// All that is needed to index a message. A restart reads no more than this.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub serial: Serial,
    pub queue: QueueId,
    pub size: u32,
    pub priority: Priority,
    pub durability: Durability,
    pub enqueued_at: Timestamp,
    pub correlation: Option<CorrelationId>,
    pub not_before: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    /// Set only for a message put out of order.
    pub place: Option<Place>,
    /// Set only for a message that has failed, or is on its way to a reader.
    pub history: Option<History>,
    pub labels: Option<Arc<Labels>>,
}

impl Header {
    pub(crate) fn group(&self) -> Option<&str> {
        self.labels.as_ref()?.group.as_deref()
    }

    pub(crate) fn unique_id(&self) -> Option<&str> {
        self.labels.as_ref()?.unique_id.as_deref()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Failures in its present queue.
    pub attempts: u32,
    pub reason: String,
    /// The queue that first gave up on it.
    pub origin: Option<Name>,
    /// Whether its group in that queue waits for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_group: bool,
    /// When it was first due, if a sender or a queue delayed it. Its age counts from then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_due: Option<Timestamp>,
    /// Set only in the store, from a dequeue until its reader is known to have the message.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "form")]
    pub delivery: Option<DeliveryId>,
}

/// The part of a message that only an operator's edit changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Body {
    pub content: Content,
    pub sender: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredState {
    Prepared,
    ForcedCommit,
    ForcedRollback,
}

/// A branch of another coordinator's transaction, from prepare on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BranchRecord {
    pub serial: Serial,
    pub xid: Xid,
    pub state: StoredState,
    pub owner: String,
    #[serde(default, skip_serializing_if = "Account::is_daemon", with = "form")]
    pub account: Account,
    pub began_at: Timestamp,
    /// Stored messages that stay hidden until it commits.
    pub enqueued: Vec<Serial>,
    /// Stored messages that it has locked.
    pub dequeued: Vec<Serial>,
    #[serde(rename = "topics", default, skip_serializing_if = "Option::is_none")]
    pub format_1: Option<Format1Work>,
}

/// What format 1 kept in a branch's record. Each part now has a record of its own for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Format1Work {
    #[serde(with = "form")]
    pub publications: Vec<Publication>,
    pub bookmarks: Vec<BookmarksRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numbers: Vec<PublishNumber>,
}

/// How one of our transactions ended, for as long as a participant has not followed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecisionRecord {
    pub serial: Serial,
    pub commit: bool,
    pub owner: String,
    #[serde(default, skip_serializing_if = "Account::is_daemon", with = "form")]
    pub account: Account,
    pub began_at: Timestamp,
    pub participants: Vec<Standing>,
    /// After a restore, the store whose id is in the participants' XIDs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<WithheldRecord>,
    /// Whether an operator has said that its branches on other nodes need not wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_released: bool,
}

/// What a committed transaction does once its participants have confirmed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WithheldRecord {
    /// Stored messages that stay hidden until then.
    pub enqueued: Vec<Serial>,
    /// Stored messages that stay locked until then.
    pub dequeued: Vec<Serial>,
    /// The automatic queue whose worker it occupies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forward_of: Option<QueueId>,
}

impl DecisionRecord {
    pub fn new(serial: Serial, commit: bool, began_at: Timestamp) -> Self {
        Self {
            serial,
            commit,
            owner: String::new(),
            account: Account::Daemon,
            began_at,
            participants: Vec::new(),
            store: None,
            withheld: None,
            is_released: false,
        }
    }

    pub(crate) fn answers(&self) -> Vec<(Name, Compliance)> {
        let answer = |s: &Standing| Some((s.participant.resource.clone(), s.answer?));
        self.participants.iter().filter_map(answer).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    #[serde(with = "form")]
    pub participant: Participant,
    /// `None` until it has been given its order.
    #[serde(with = "form")]
    pub answer: Option<Compliance>,
}

impl Standing {
    pub(crate) fn new(participant: Participant) -> Self {
        Self {
            participant,
            answer: None,
        }
    }
}

/// One stored thing, as a store gives it back at start: each kind after the kinds above it.
#[derive(Clone, Debug)]
pub enum Record {
    Space(SpaceRecord),
    Queue(QueueRecord),
    Branch(BranchRecord),
    Message(Header),
    /// A header that cannot be read. These come among the sound ones.
    DamagedMessage(PassedOver),
    Outcome(Serial),
    Decision(DecisionRecord),
    State(StateRecord),
}

/// One step of a batch. A store applies them in order, all or none.
#[derive(Clone, Debug)]
pub enum Change {
    Meta(Meta),
    PutSpace(SpaceRecord),
    DeleteSpace(Name),
    InsertQueue(QueueRecord),
    DeleteQueue(QueueId),
    InsertMessage(Header, Arc<Body>),
    /// Replaces a header, and keeps the body.
    UpdateMessage(Header),
    DeleteMessage(Serial),
    /// This transaction committed.
    InsertOutcome(Serial),
    DeleteOutcome(Serial),
    PutBranch(Arc<BranchRecord>),
    DeleteBranch(Serial),
    PutDecision(Arc<DecisionRecord>),
    DeleteDecision(Serial),
    PutState(Arc<StateRecord>),
    /// By [`StateRecord::key`].
    DeleteState(String),
    AppendEntry(Arc<Entry>),
    TrimLog {
        topic: TopicId,
        from: Serial,
        through: Serial,
    },
    InsertRecord(Arc<Entry>),
    /// Deletes a record, or keeps it for queries from before a position.
    EndRecord {
        serial: Serial,
        kept_until: Option<Serial>,
    },
}

impl Change {
    pub(crate) fn body_bytes(&self) -> usize {
        match self {
            Self::InsertMessage(_, body) => body.content.size(),
            Self::AppendEntry(entry) => entry.size() as usize,
            _ => 0,
        }
    }
}

/// Where the engine gets a body that is no longer in memory.
pub trait BodySource: LogSource {
    /// Fails with `Damaged` if this body is lost, or `Storage` if a later try may work.
    fn body(&mut self, message: Serial) -> Result<Body>;

    /// The same, or `None` if that would mean waiting for a disk or a network.
    fn body_at_hand(&mut self, message: Serial) -> Option<Result<Body>> {
        Some(self.body(message))
    }
}

/// The small records that the engine keeps in memory, each under a key of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateRecord {
    Topic(TopicRecord),
    Publisher(PublisherRecord),
    Feed(FeedRecord),
    Bookmarks(BookmarksRecord),
    BrokerClient(ClientRecord),
    PublishNumber(PublishNumber),
    PreparedNumbers(PreparedNumbers),
    Sequencer(SequencerRecord),
    Queue(DefinitionRecord),
    /// A long queue name for which a reader was given a short one, and when.
    LongName(Name, Serial),
    Call(CallRecord),
    Unstored(UnstoredRecord),
    Hold(HoldRecord),
    TopicWork(Serial, TopicWork),
    TopicCommit(CommitRecord),
    Chunk(ChunkRecord),
    Manifest(ManifestRecord),
    Positions(PositionsRecord),
}

impl StateRecord {
    pub fn key(&self) -> String {
        match self {
            Self::Topic(topic) => format!("topic {}", topic.id),
            Self::Publisher(publisher) => format!("publisher {}", publisher.name),
            Self::Feed(feed) => format!("feed {}", feed.handle.0),
            Self::BrokerClient(client) => client.key(),
            Self::PublishNumber(number) => number.key(),
            Self::PreparedNumbers(numbers) => numbers.key(),
            Self::Sequencer(record) => record.key(),
            Self::Call(call) => CallRecord::key(call.serial),
            Self::Unstored(_) => UnstoredRecord::KEY.to_owned(),
            Self::Hold(hold) => hold.key(),
            Self::TopicWork(transaction, work) => TopicWork::key(*transaction, work.part),
            Self::Positions(positions) => PositionsRecord::key(positions.page),
            Self::TopicCommit(commit) => CommitRecord::key(commit.transaction),
            Self::Chunk(chunk) => ChunkRecord::key(chunk.serial),
            Self::Manifest(manifest) => ManifestRecord::key(manifest.transaction),
            Self::LongName(name, _) => format!("long name {name}"),
            // No name has a tab.
            Self::Queue(record) => format!("queue {}\t{}", record.space, record.queue),
            Self::Bookmarks(BookmarksRecord {
                key: (store, id), ..
            }) => format!("bookmarks {store}\t{id}"),
        }
    }
}
