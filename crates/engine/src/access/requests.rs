//! What each request needs. No match here has a wildcard, so a new request must be given a rule.

#![deny(clippy::wildcard_enum_match_arm)]

use atmiq_proto::{
    model::{Command, Deletion, ErrorKind, Name, Result, Topics},
    wire::{
        BrokerRequest, Ending, Feed, FeedTarget, Operation, Request, SequencerCall,
        SequencerRequest, ServiceRequest, StreamRequest,
    },
};

use super::transactions::{check_coordinator, check_participants};
use crate::{
    Caller, Engine,
    config::{Object, Permission::*, Rights},
};

fn named(name: &Name) -> Object<'_> {
    Object::Named(name.as_str())
}

/// Of those that match a pattern, only the permitted ones are delivered.
fn check_topics(rights: &Rights, topics: &Topics) -> Result<()> {
    match topics {
        Topics::Named(topic) => rights.check(Subscribe, named(topic)),
        Topics::Matching(_) => rights.check_some(Subscribe),
    }
}

impl Engine {
    /// Runs before the request, so a refused one leaves no trace, not even a queue.
    pub(crate) fn authorize(&self, caller: &Caller, request: &Request) -> Result<()> {
        let rights = &caller.rights;
        match request {
            Request::Hello { .. } | Request::Cancel => Ok(()),
            // Work can name only a transaction that its session has been let into.
            // A message id is looked for only in the queue that is named.
            Request::Enqueue { queue, message, .. } => {
                self.check_enqueue(rights, queue, &message.content)
            }
            Request::EnqueueBatch {
                queue, messages, ..
            } => {
                self.check_queue(rights, Enqueue, queue)?;
                let mut contents = messages.iter().map(|message| &message.content);
                contents.try_for_each(|content| self.check_enqueue(rights, queue, content))
            }
            Request::Dequeue { queue, .. } => self.check_queue(rights, Dequeue, queue),
            Request::Begin { .. } => Ok(()),
            Request::Commit(id, prepared) => {
                self.check_member(caller, *id)?;
                check_participants(rights, prepared)
            }
            Request::Rollback(transaction) | Request::Suspend { transaction, .. } => {
                self.check_member(caller, *transaction)
            }
            Request::Outcome(transaction) | Request::Resume { transaction, .. } => {
                self.check_transaction(rights, *transaction)
            }
            Request::Branch(xid, call) => self.check_branch(rights, xid, *call),
            // These three are listings.
            Request::ListQueues { .. } | Request::ListTransactions { .. } => Ok(()),
            Request::Recover { .. } => check_coordinator(rights),
            Request::Coordinate(request) => self.check_coordination(caller, request),
            Request::Force(..) | Request::Reload | Request::Backup(_) => {
                rights.check(Administer, Object::Daemon)
            }
            Request::Service(request) => self.check_service_request(caller, request),
            Request::Stream(request) => self.check_stream_request(rights, request),
            Request::Broker(request) => check_broker_request(rights, request),
            Request::Sequencer(request) => self.check_sequencer_request(rights, request),
            Request::Messages(request) => self.check_message_request(rights, request),
            Request::Queue(request) => self.check_queue_request(rights, request),
            Request::Overview(request) => super::check_overview_request(rights, request),
        }
    }

    fn check_service_request(&self, caller: &Caller, request: &ServiceRequest) -> Result<()> {
        let rights = &caller.rights;
        match request {
            ServiceRequest::Call(call) => rights.check(Call, named(&call.service)),
            // What a reload has taken away stays in the list, and is withheld.
            ServiceRequest::Advertise(services) => services
                .iter()
                .filter(|service| !self.servers.withholds(caller.session, service))
                .try_for_each(|service| rights.check(Advertise, named(service))),
            // These touch only what the session was given. A job must end even if it may not be
            // forwarded, so `check_ending` comes later.
            ServiceRequest::Collect { .. }
            | ServiceRequest::Discard(_)
            | ServiceRequest::Next { .. }
            | ServiceRequest::Finish { .. } => Ok(()),
        }
    }

    pub(crate) fn check_ending(&self, rights: &Rights, ending: &Ending) -> Result<()> {
        match ending {
            Ending::Return(_) => Ok(()),
            Ending::Forward(service, ..) => rights.check(Call, named(service)),
        }
    }

    fn check_stream_request(&self, rights: &Rights, request: &StreamRequest) -> Result<()> {
        match request {
            StreamRequest::Logon(None) | StreamRequest::Fetch { .. } => Ok(()),
            StreamRequest::Logon(Some(name)) | StreamRequest::LogonWithStore(name, _) => {
                self.check_publisher_name(rights, name)
            }
            // Each has its own verdict, from `check_command`.
            StreamRequest::Commands(_) => Ok(()),
            StreamRequest::Post(_, publication) | StreamRequest::PostEvent(_, publication) => {
                rights.check(Publish, named(&publication.topic))
            }
            // Its patterns name queues, so only the lone `*` covers a topic.
            StreamRequest::Topic(..) => rights.check(Administer, Object::Daemon),
            StreamRequest::AddFeed(feed) => self.check_feed(rights, feed),
            StreamRequest::RemoveFeed(_) if rights.allow(Administer, Object::Daemon) => Ok(()),
            StreamRequest::RemoveFeed(handle) => self.check_feed_owner(rights, *handle),
            StreamRequest::LoadBookmarks(key) | StreamRequest::SaveBookmarks { key, .. } => {
                rights.check_some(Subscribe)?;
                self.check_bookmarks_owner(rights, key)
            }
            StreamRequest::ClearBookmarks(store) => self.check_store_owners(rights, store),
        }
    }

    pub(crate) fn check_command(&self, rights: &Rights, command: &Command) -> Result<()> {
        match command {
            _ if rights.is_unlimited() => Ok(()),
            Command::Publish(publication) => rights.check(Publish, named(&publication.topic)),
            Command::Delete(topic, Deletion::Keys(_) | Deletion::Like(..)) => {
                rights.check(Publish, named(topic))
            }
            // Its counts tell what the records hold.
            Command::Delete(topic, Deletion::Where(_)) => {
                rights.check(Publish, named(topic))?;
                rights.check(Subscribe, named(topic))
            }
            Command::Subscribe(subscription) => check_topics(rights, &subscription.topics),
            Command::Consume { queue, .. } => self.check_queue(rights, Dequeue, queue),
            // Only the stream's own leases and subscriptions.
            Command::Acknowledge { .. } | Command::Unsubscribe(_) => Ok(()),
        }
    }

    pub(crate) fn check_feed(&self, rights: &Rights, feed: &Feed) -> Result<()> {
        check_topics(rights, &feed.topics)?;
        match &feed.target {
            FeedTarget::Queue(path, options) => self.check_enqueue(rights, path, &options.content),
            FeedTarget::Service { name, .. } => rights.check(Call, named(name)),
        }
    }

    /// A sequencer goes by its intake queue.
    fn check_sequencer_request(&self, rights: &Rights, request: &SequencerRequest) -> Result<()> {
        let (name, call) = match request {
            SequencerRequest::List { .. } => return Ok(()),
            SequencerRequest::Call(name, call) => (name, call),
        };
        let sequencer = self.config.sequencers.get(name);
        let unknown = || ErrorKind::UnknownQueue.because(format!("no sequencer {name}"));
        let intake = &sequencer.ok_or_else(unknown)?.intake;
        match call {
            SequencerCall::Accept(content) | SequencerCall::Check(content) => {
                self.check_enqueue(rights, intake, content)
            }
            SequencerCall::ResendCopy(content) => {
                self.check_queue(rights, Administer, intake)?;
                self.check_enqueue(rights, intake, content)
            }
            SequencerCall::Streams { .. }
            | SequencerCall::Recent
            | SequencerCall::Skip { .. }
            | SequencerCall::Reset { .. }
            | SequencerCall::Resend(_) => self.check_queue(rights, Administer, intake),
        }
    }
}

/// The Broker checks the client's owner on every call, and each event type once it has read it.
fn check_broker_request(rights: &Rights, request: &BrokerRequest) -> Result<()> {
    match request {
        BrokerRequest::Attach { .. } => rights
            .check_some(Publish)
            .or_else(|_| rights.check_some(Subscribe)),
        BrokerRequest::Call(_, _, operation) => match operation {
            // By event type.
            Operation::Send { .. }
            | Operation::Subscribe(_)
            | Operation::Type(_)
            | Operation::Types => Ok(()),
            // By each transaction's owner.
            Operation::Absorb(_) => Ok(()),
            // The client's own state and queue.
            Operation::Disconnect
            | Operation::Destroy
            | Operation::Status
            | Operation::ClearQueue
            | Operation::SetShareLimit(_)
            | Operation::SetInfoset(_)
            | Operation::Unsubscribe(_)
            | Operation::Get { .. }
            | Operation::Resend(_)
            | Operation::Release => Ok(()),
        },
    }
}
