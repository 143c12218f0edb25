//! The terms in which a request describes itself.

use crate::{
    model::{BookmarkKey, Content, Feed, Name, Permission, QueuePath, Space, TransactionId},
    xa::Xid,
};

#[derive(Clone, Copy, Debug)]
pub struct Nature<'a> {
    pub effect: Effect,
    pub waits: Waits,
    pub joins: Joins,
    pub load: Load<'a>,
    pub shows: Shows,
}

impl<'a> Nature<'a> {
    pub fn new(effect: Effect, waits: Waits, joins: Joins, load: Load<'a>) -> Self {
        Self {
            effect,
            waits,
            joins,
            load,
            shows: Shows::Everything,
        }
    }

    /// Lets its reply leave before earlier changes are durable.
    pub fn showing(self, shows: Shows) -> Self {
        Self { shows, ..self }
    }

    /// Answered at once, and outside any transaction.
    pub fn loaded(effect: Effect, load: Load<'a>) -> Self {
        Self::new(effect, Waits::Never, Joins::Nothing, load)
    }

    /// The same, with nothing to store.
    pub fn plain(effect: Effect) -> Self {
        Self::loaded(effect, Load::Nothing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Reads,
    /// It may change something, but does no more if it is sent again.
    Settles,
    /// It changes only an open transaction. Its commit will find out if the daemon was replaced.
    Step,
    Changes,
}

/// What its reply can show of earlier requests' changes, and so must wait for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shows {
    Everything,
    /// It moves only the messages that its client names or holds.
    OwnMessages,
    /// It passes a call or a transaction along in memory.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waits {
    Never,
    /// It shows messages, so after a start it waits a moment for the resolvers.
    ForRecovery,
    /// As `ForRecovery`, and then until its queue has a message.
    ForMessage,
    /// For a call to a service that its connection has advertised.
    ForJob,
    ForEvent,
}

impl Waits {
    pub fn for_event_if(waits: bool) -> Self {
        if waits { Self::ForEvent } else { Self::Never }
    }
}

/// How it belongs to the transaction that its connection is in.
#[derive(Clone, Copy, Debug)]
pub enum Joins {
    Nothing,
    /// It works on the transaction itself, or its reply shows what the commit will store.
    Directly(Option<TransactionId>),
    /// Its client cannot tell whether it leads to anything stored.
    Indirectly(Option<TransactionId>),
}

impl Joins {
    pub fn transaction(self) -> Option<TransactionId> {
        match self {
            Self::Nothing => None,
            Self::Directly(transaction) | Self::Indirectly(transaction) => transaction,
        }
    }
}

/// What it gives the daemon to hold, and so who secures the room on disk.
#[derive(Clone, Copy, Debug)]
pub enum Load<'a> {
    /// Or no more than the store's reserve holds.
    Nothing,
    /// Its handler secures room for each thing that it stores.
    Metered,
    /// As `Metered`, for one body, which the client can hold against `max_message_size`.
    Content(&'a Content),
    /// A record with about this many bytes, secured before the request runs.
    Record(usize),
    /// The record of this queue, if the request is the first to name it.
    Queue(&'a QueuePath),
}

impl Load<'_> {
    /// A subscription or a Broker client.
    pub const DEFINITION: Self = Self::Record(4096);
}

/// Something that a caller must be allowed. The engine knows the rules and the owners.
#[derive(Clone, Copy, Debug)]
pub enum Right<'a> {
    /// To administer the daemon as a whole.
    Administer,
    /// On the topic, service or resource with this name.
    Named(Permission, &'a str),
    /// On anything at all.
    Any(Permission),
    Queue(Permission, &'a QueuePath),
    /// To enqueue here, and wherever the content's reply and failure queues lead.
    Enqueue(&'a QueuePath, &'a Content),
    /// On this sequencer's intake queue.
    Intake(Permission, &'a Name),
    /// As `Enqueue`, for this sequencer's intake queue.
    Sequence(&'a Name, &'a Content),
    /// To advertise, unless a reload has taken it away, so that the service is withheld anyhow.
    Offer(&'a Name),
    /// To read the feed's topics and to reach its target.
    Feed(&'a Feed),
    /// To have been let into the transaction, or else to own it.
    Member(TransactionId),
    /// To act for the owner, if the thing exists.
    Own(Owned<'a>),
}

/// What outlives a request, and records its owner.
#[derive(Clone, Copy, Debug)]
pub enum Owned<'a> {
    Transaction(TransactionId),
    /// That of a transaction that is no longer open.
    Decision(TransactionId),
    Branch(&'a Xid),
    Publisher(&'a Name),
    Feed(i64),
    Bookmarks(&'a BookmarkKey),
    BookmarkStore(&'a Name),
}

/// A field that may be rewritten between the caller and the handler.
pub enum Field<'a> {
    /// Of a call that goes to whichever daemon has its space.
    Transaction(&'a mut Option<TransactionId>),
    /// It may be a short name.
    Queue(&'a Space, &'a mut Name),
}
