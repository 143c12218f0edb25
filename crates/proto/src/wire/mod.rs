//! What clients and the daemon say to each other, whatever carries it.
//!
//! Values travel as postcard, which goes by position. So any change to them needs a higher
//! [`VERSION`], and `Hello`, `Welcome` and errors keep their places.

mod acks;
mod backup;
mod broker;
mod frame;
mod messages;
mod overview;
mod queues;
mod sequencer;
mod service;
mod stream;
mod xa;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::{
    acks::{AckRun, Ticket},
    backup::*,
    broker::{
        Acknowledgement, Attachment, BrokerReply, BrokerRequest, ClientStatus, EventSubscription,
        Incoming, NewClient, Operation, Outgoing, TypeAccess,
    },
    frame::*,
    messages::{
        Browsed, Changed, Choice, Cursor, LastFailure, MessageCall, MessageReply, MessageRequest,
        MessageState, Past, Treatment,
    },
    overview::{
        ClientEntry, Lag, OverviewReply, OverviewRequest, ServiceEntry, SubscriptionEntry,
        SubscriptionKey, Summary, TopicEntry, Wait,
    },
    queues::{QueueCall, QueueReply, QueueRequest, Setting},
    sequencer::{SequencerCall, SequencerReply, SequencerRequest},
    service::{
        Descriptor, Doom, Ending, Fault, Job, ReplyMode, Response, ServiceCall, ServiceRequest,
    },
    stream::*,
    xa::{BranchCall, Coordination, Force, Order, Orders},
};

use crate::{
    model::{
        Content, Dequeue, Enqueued, Message, Name, NewMessage, QueuePath, QueueStatus, Result,
        TransactionId, TransactionStatus,
    },
    xa::{Code, Compliance, Node, Participant, Resource, Xid},
};

pub const VERSION: u32 = 2;

/// Room in a frame for all that is not the body.
pub const FRAME_OVERHEAD: u64 = 1 << 20;

/// Pairs a reply with its request. The client chooses it.
pub type CallId = u64;

pub type RequestFrame = (CallId, Request);
pub type ReplyFrame = (CallId, Result<Reply>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// First on every connection; repeated to change the name.
    Hello {
        version: u32,
        name: String,
    },
    /// Ends the waiting request with the same call id. The one reply is that request's.
    Cancel,
    Enqueue {
        transaction: Option<TransactionId>,
        queue: QueuePath,
        message: Box<NewMessage>,
    },
    Dequeue {
        transaction: Option<TransactionId>,
        queue: QueuePath,
        options: Dequeue,
    },
    Begin {
        timeout: Option<Duration>,
        /// Whether the client may prepare branches in other resources.
        has_resources: bool,
    },
    /// With the prepared branches that the client will go on to commit itself.
    Commit(TransactionId, Vec<Participant>),
    Rollback(TransactionId),
    /// Asks how a commit ended whose reply was lost.
    Outcome(TransactionId),
    Suspend {
        transaction: TransactionId,
        abort_only: bool,
        may_migrate: bool,
    },
    Resume {
        transaction: TransactionId,
        has_resources: bool,
    },
    /// One page of queues, in order of space and name.
    ListQueues {
        after: Option<(Name, Name)>,
    },
    Branch(Xid, BranchCall),
    /// One page of the branches that are prepared or were finished by an operator.
    Recover {
        after: Option<Xid>,
        count: u32,
    },
    Coordinate(Coordination),
    ListTransactions {
        after: Option<TransactionId>,
    },
    Force(TransactionId, Force),
    Service(ServiceRequest),
    /// Reads the configuration again.
    Reload,
    Stream(Box<StreamRequest>),
    Broker(Box<BrokerRequest>),
    Sequencer(Box<SequencerRequest>),
    /// All of the messages, or none.
    EnqueueBatch {
        transaction: Option<TransactionId>,
        queue: QueuePath,
        messages: Vec<NewMessage>,
    },
    Messages(Box<MessageRequest>),
    Queue(Box<QueueRequest>),
    Overview(OverviewRequest),
    Backup(BackupRequest),
}

impl Request {
    /// Whether it is meaningless once the connection that held its transaction has gone.
    pub fn needs_transaction(&self) -> bool {
        match self {
            Self::Enqueue { transaction, .. }
            | Self::EnqueueBatch { transaction, .. }
            | Self::Dequeue { transaction, .. } => transaction.is_some(),
            Self::Commit(..)
            | Self::Rollback(_)
            | Self::Suspend { .. }
            | Self::Coordinate(Coordination::Enlist(..)) => true,
            _ => self.indirect_work().is_some(),
        }
    }

    /// The transaction of a request whose client cannot tell whether it leads to anything stored.
    pub fn indirect_work(&self) -> Option<TransactionId> {
        match self {
            Self::Service(ServiceRequest::Call(call)) => call.transaction,
            Self::Stream(request) => request.transaction(),
            Self::Broker(request) => match **request {
                BrokerRequest::Call(_, transaction, _) => transaction,
                _ => None,
            },
            _ => None,
        }
    }

    /// Moves a queue call into another transaction, as it goes to another daemon.
    pub fn set_transaction(&mut self, id: Option<TransactionId>) {
        if let Self::Enqueue { transaction, .. }
        | Self::EnqueueBatch { transaction, .. }
        | Self::Dequeue { transaction, .. } = self
        {
            *transaction = id;
        }
    }

    /// Whether it rests on what this connection has advertised.
    pub fn needs_advertisement(&self) -> bool {
        matches!(self, Self::Service(ServiceRequest::Next { .. }))
    }

    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::Enqueue { message, .. } => Some(&message.content),
            Self::Service(request) => request.content(),
            Self::Sequencer(request) => request.content(),
            _ => None,
        }
    }

    /// Whether the daemon may hold it unanswered, so that there is something to cancel.
    pub fn can_wait(&self) -> bool {
        match self {
            Self::Dequeue { options, .. } => options.wait,
            Self::Service(request) => request.can_wait(),
            Self::Broker(request) => matches!(
                **request,
                BrokerRequest::Call(_, _, Operation::Get { wait: true, .. })
            ),
            Self::Stream(request) => matches!(**request, StreamRequest::Fetch { wait: true }),
            Self::Coordinate(
                Coordination::AwaitCompletion(_)
                | Coordination::Orders { .. }
                | Coordination::Vet { .. },
            ) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Welcome {
        version: u32,
        session: u64,
        max_message_size: u64,
    },
    Done,
    /// The request was cancelled and had no effect.
    Cancelled,
    /// The request had no effect, because the engine is going away. It can be sent again.
    Retry,
    Enqueued(Enqueued),
    Message(Box<Message>),
    Begun(TransactionId),
    Resumed {
        abort_only: bool,
        time_left: Option<Duration>,
    },
    Queues(Vec<QueueStatus>),
    /// A commit that was stored. If it is not complete, the resolvers have branches to finish.
    Committed {
        is_complete: bool,
    },
    Xa(Code),
    Xids(Vec<Xid>),
    Resources(Vec<Resource>),
    Orders(Box<Orders>),
    Disobedient(Vec<(Name, Compliance)>),
    Transactions(Vec<TransactionStatus>),
    /// The request was cancelled, but a server is already at work on it.
    Abandoned,
    Job(Box<Job>),
    Stream(Box<StreamReply>),
    Response(Option<Descriptor>, Box<Response>),
    Broker(Box<BrokerReply>),
    Sequencer(Box<SequencerReply>),
    EnqueuedBatch(Vec<Enqueued>),
    Messages(Vec<Message>),
    Nodes(Vec<Node>),
    AboutMessages(Box<MessageReply>),
    Queue(Box<QueueReply>),
    Overview(Box<OverviewReply>),
    Backup(Box<BackupReply>),
    /// A reload took effect. What the operator should know of the new configuration.
    Reloaded(Vec<String>),
    /// What the request waited for is there. Nothing was done, so send it again.
    Again,
    /// For a server that asks for a job: prepare the branches that it holds of this transaction.
    Prepare(TransactionId),
    /// The same, to roll them back.
    RollBack(TransactionId),
    /// Whether the dequeue had taken messages that have now gone back.
    Settled {
        returned: bool,
    },
}
