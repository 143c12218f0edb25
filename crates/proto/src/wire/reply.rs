//! Replies as they travel, and as the values that callers get.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::*;
use crate::{
    format::event::Verdict,
    model::{
        Content, Enqueued, Error, ErrorKind, Incident, Message, MessageId, Name, QueuePath,
        QueueStatus, Result, Sequenced, SequencerStatus, StreamStatus, TransactionId,
        TransactionStatus,
    },
    xa::{Code, Compliance, Node, Resource, Xid},
};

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
    /// What the request waited for is there. Nothing was done, so send it again.
    Again,
    /// The request was cancelled, but a server is already at work on it.
    Abandoned,

    Enqueued(Enqueued),
    EnqueuedBatch(Vec<Enqueued>),
    Message(Box<Message>),
    Messages(Vec<Message>),
    Settled(Settled),
    Begun(TransactionId),
    Resumed(Resumed),
    Committed(Committed),
    Xa(Code),
    Xids(Vec<Xid>),

    /// What the operator should know of the new configuration.
    Reloaded(Vec<String>),
    Summary(Box<Summary>),
    Clients(Vec<ClientEntry>),
    Backup(Box<BackupReply>),

    Queues(Vec<QueueStatus>),
    Transactions(Vec<TransactionStatus>),
    Subscriptions(Vec<SubscriptionEntry>),
    Queue(Box<QueueReply>),
    Listed(Vec<MessageId>, Option<Box<Cursor>>),
    Read(Vec<Option<Browsed>>),
    Failures(Vec<LastFailure>),
    Changed(Box<Changed>),
    Imported(Vec<MessageId>, Option<Box<Error>>),

    Resources(Vec<Resource>),
    Nodes(Vec<Node>),
    Orders(Box<Orders>),
    Noncompliant(Vec<(Name, Compliance)>),

    Response(Option<Descriptor>, Box<Response>),
    Job(Box<Job>),
    Prepare(TransactionId),
    RollBack(TransactionId),
    Services(Vec<ServiceEntry>),

    Stream(Box<StreamReply>),
    Number(i64),
    Bookmarks(u64, Bytes),
    Topic(Box<TopicStep>),
    Topics(Vec<TopicEntry>),

    Broker(Box<BrokerReply>),

    Sequencers(Vec<SequencerStatus>),
    Accepted(Sequenced),
    Streams(Vec<StreamStatus>),
    Recent(Vec<Incident>),
    Released(u64),
    AcceptedSome(Vec<Sequenced>),

    Loan(Box<Loan>),
    /// Unasked, to a server that is lent: it is to take no more of its borrower's calls.
    Recall,

    Name(Name),
    Path(Box<QueuePath>),
}

impl Reply {
    /// What it carries, if that is one message, call or response.
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::Message(message) => Some(&message.content),
            Self::Job(job) => Some(&job.content),
            Self::Response(_, response) => response.content(),
            _ => None,
        }
    }

    /// About how many bytes of bodies it carries.
    pub fn body_len(&self) -> usize {
        use Reply::*;
        match self {
            Message(_) | Job(_) | Response(..) => self.content().map_or(0, Content::size),
            Messages(all) => all.iter().map(|one| one.content.size()).sum(),
            Read(all) => all.iter().flatten().map(|one| one.size as usize).sum(),
            Stream(reply) if let StreamReply::Events(events) = &**reply => events.size(),
            Broker(reply) if let BrokerReply::Events(events) = &**reply => {
                events.iter().map(|incoming| incoming.event.len()).sum()
            }
            Welcome { .. } | Done | Cancelled | Retry | Again | Abandoned | Settled(_) => 0,
            Enqueued(_) | EnqueuedBatch(_) | Begun(_) | Resumed(_) | Committed(_) | Xa(_) => 0,
            Xids(_) | Reloaded(_) | Summary(_) | Clients(_) | Backup(_) | Queues(_) | Queue(_) => 0,
            Transactions(_) | Subscriptions(_) | Listed(..) | Failures(_) | Changed(_) => 0,
            Imported(..) | Resources(_) | Nodes(_) | Orders(_) | Noncompliant(_) | Prepare(_) => 0,
            RollBack(_) | Services(_) | Stream(_) | Number(_) | Bookmarks(..) | Topic(_) => 0,
            Topics(_) | Broker(_) | Sequencers(_) | Accepted(_) | AcceptedSome(_) | Streams(_)
            | Recent(_) => 0,
            Released(_) | Loan(_) | Recall | Name(_) | Path(_) => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settled {
    /// Whether the dequeue had taken messages that have now gone back.
    pub returned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resumed {
    pub abort_only: bool,
    pub time_left: Option<Duration>,
}

/// A commit that was stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Committed {
    /// If not, the resolvers have branches to finish.
    pub is_complete: bool,
}

pub enum BranchReply {
    /// The session is now in the branch.
    Entered(TransactionId),
    Code(Code),
}

/// What a server is to do next.
pub enum Task {
    Job(Box<Job>),
    /// Prepare the branches that it holds of this transaction.
    Prepare(TransactionId),
    RollBack(TransactionId),
    Loan(Box<Loan>),
}

/// A type that a request can name as its reply.
pub trait FromReply: Sized {
    fn from_reply(reply: Reply) -> Result<Self>;
}

pub fn unexpected_reply() -> Error {
    ErrorKind::Protocol.because("the daemon's reply does not fit the request")
}

/// Each line has a type, and the arms of the match that makes it from a [`Reply`].
macro_rules! from_reply {
    ($($type:ty: $($pattern:pat => $value:expr),+;)*) => {
        $(impl FromReply for $type {
            fn from_reply(reply: Reply) -> Result<Self> {
                match reply {
                    $($pattern => Ok($value),)+
                    _ => Err(unexpected_reply()),
                }
            }
        })*
    };
}

from_reply! {
    (): Reply::Done => ();
    Enqueued: Reply::Enqueued(one) => one;
    Vec<Enqueued>: Reply::EnqueuedBatch(all) => all;
    Vec<Message>: Reply::Message(one) => vec![*one], Reply::Messages(all) => all;
    Name: Reply::Name(name) => name;
    Settled: Reply::Settled(settled) => settled;
    TransactionId: Reply::Begun(id) => id;
    Resumed: Reply::Resumed(resumed) => resumed;
    Committed: Reply::Committed(committed) => committed;
    BranchReply: Reply::Begun(id) => Self::Entered(id), Reply::Xa(code) => Self::Code(code);
    Vec<Xid>: Reply::Xids(page) => page;

    Vec<String>: Reply::Reloaded(warnings) => warnings;
    Summary: Reply::Summary(summary) => *summary;
    Vec<ClientEntry>: Reply::Clients(page) => page;
    BackupReply: Reply::Backup(reply) => *reply;

    Vec<QueueStatus>: Reply::Queues(page) => page;
    Vec<TransactionStatus>: Reply::Transactions(page) => page;
    Vec<SubscriptionEntry>: Reply::Subscriptions(page) => page;
    QueueReply: Reply::Queue(reply) => *reply;
    (Vec<MessageId>, Option<Cursor>): Reply::Listed(ids, next) => (ids, next.map(|next| *next));
    Vec<Option<Browsed>>: Reply::Read(all) => all;
    Vec<LastFailure>: Reply::Failures(all) => all;
    QueuePath: Reply::Path(path) => *path;
    Changed: Reply::Changed(changed) => *changed;
    (Vec<MessageId>, Option<Error>): Reply::Imported(ids, why) => (ids, why.map(|why| *why));

    Vec<Resource>: Reply::Resources(all) => all;
    Vec<Node>: Reply::Nodes(all) => all;
    Orders: Reply::Orders(orders) => *orders;
    Vec<(Name, Compliance)>: Reply::Noncompliant(all) => all;

    Option<Response>: Reply::Response(_, response) => Some(*response), Reply::Done => None;
    (Descriptor, Response): Reply::Response(Some(descriptor), response) => (descriptor, *response);
    Task: Reply::Job(job) => Self::Job(job),
        Reply::Prepare(id) => Self::Prepare(id),
        Reply::RollBack(id) => Self::RollBack(id),
        Reply::Loan(loan) => Self::Loan(loan);
    Option<Loan>: Reply::Loan(loan) => Some(*loan), Reply::Done => None;
    Vec<ServiceEntry>: Reply::Services(page) => page;

    StreamReply: Reply::Stream(reply) => *reply;
    i64: Reply::Number(number) => number;
    (u64, Bytes): Reply::Bookmarks(version, value) => (version, value);
    TopicStep: Reply::Topic(step) => *step;
    Vec<TopicEntry>: Reply::Topics(page) => page;

    Vec<SequencerStatus>: Reply::Sequencers(page) => page;
    Sequenced: Reply::Accepted(sequenced) => sequenced;
    Vec<Sequenced>: Reply::AcceptedSome(all) => all;
    Vec<StreamStatus>: Reply::Streams(page) => page;
    Vec<Incident>: Reply::Recent(all) => all;
    u64: Reply::Released(count) => count;
}

/// As `from_reply`, for what the Broker may refuse with a code of its own.
macro_rules! from_broker_reply {
    ($($type:ty: $pattern:pat => $value:expr;)*) => {
        from_reply! {
            $(Verdict<$type>: Reply::Broker(reply) => match *reply {
                $pattern => Ok($value),
                BrokerReply::Refused(refusal) => Err(refusal),
                _ => return Err(unexpected_reply()),
            };)*
        }
    };
}

from_broker_reply! {
    (): BrokerReply::Done => ();
    (Attachment, ClientStatus): BrokerReply::Attached(attachment, status) => (attachment, status);
    ClientStatus: BrokerReply::Status(status) => status;
    TypeAccess: BrokerReply::Type(access) => access;
    Vec<TypeAccess>: BrokerReply::Types(all) => all;
    Vec<Incoming>: BrokerReply::Events(all) => all;
}
