//! Topics: one durable log that all share, and the latest record of each key.
//!
//! Nothing of a topic is held in memory but its totals. A subscription is a position in the
//! log, and is read from the store when its client asks, so a stalled one costs nothing.

mod claims;
mod damage;
mod events;
mod expiry;
mod feeds;
mod leases;
mod listing;
mod owners;
pub(crate) mod part;
mod publish;
mod purge;
mod query;
mod registry;
mod retention;
mod rights;
mod stored;
mod stream;
mod subscription;
mod vault;
mod work;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_proto::{
    format::record::{Condition, Document, TopicPattern},
    model::{Bookmark, Filter, Name, Result, Serial, Timestamp, Topics},
    wire::{Author, BookmarkKey, Reply, StreamReply, TopicRequest, request},
};

use self::{feeds::RunningFeed, stored::Role, stream::Stream};
use crate::{
    config::{Object, Permission, Rights},
    core::{Answer, Caller, Core, ReplyTo, SessionId, Tick},
    hash::HashMap,
    record::{BodySource, Change, QueueId, StateRecord},
};

pub use self::stored::{Entry, EntryKind, LogSource, Mark, TopicId, TopicRecord, TopicWork};
pub(crate) use self::{
    stored::{BookmarksRecord, FeedRecord, PublisherRecord},
    work::cost_of_publication,
};

/// Before every entry.
const ORIGIN: Serial = Serial(0);

struct Topic {
    record: TopicRecord,
    /// When it is next trimmed.
    trim_at: Option<Tick>,
    /// Set after a restart, while its events wait for the streams that followed them.
    awaits_followers: bool,
    /// Its head, while it is listed as vacant.
    vacant_since: Option<Serial>,
}

/// Which entries a subscription or a feed wants.
struct Interest {
    name: Option<Name>,
    pattern: Option<TopicPattern>,
    condition: Option<Condition>,
    /// It covers no topic that these do not allow.
    reader: Rights,
}

impl Interest {
    fn compile(topics: &Topics, filter: Option<&Filter>, reader: Rights) -> Result<Self> {
        let (name, pattern) = match topics {
            Topics::Named(name) => (Some(name.clone()), None),
            Topics::Matching(pattern) => (None, Some(TopicPattern::compile(pattern)?)),
        };
        let condition = filter.map(Condition::compile).transpose()?;
        Ok(Self {
            name,
            pattern,
            condition,
            reader,
        })
    }

    fn covers(&self, topic: &Name) -> bool {
        let is_wanted = self.name.as_ref() == Some(topic)
            || self
                .pattern
                .as_ref()
                .is_some_and(|p| p.matches(topic.as_str()));
        is_wanted
            && self
                .reader
                .allow(Permission::Subscribe, Object::Named(topic.as_str()))
    }

    fn describe(&self) -> String {
        let pattern = self
            .pattern
            .as_ref()
            .map(|pattern| format!("/{}/", pattern.source));
        (self.name.as_ref().map(Name::to_string).or(pattern)).unwrap_or_default()
    }

    fn passes(&self, body: &Document) -> bool {
        self.condition
            .as_ref()
            .is_none_or(|condition| condition.holds(body))
    }
}

#[derive(Default)]
pub(crate) struct TopicState {
    by_id: BTreeMap<TopicId, Topic>,
    by_name: HashMap<Name, TopicId>,
    events_by_name: HashMap<Name, TopicId>,
    /// The topics whose ids a new name may take, oldest first.
    vacant: BTreeSet<(Serial, TopicId)>,
    /// The last entry, and the last that the store has.
    head: Serial,
    durable_head: Serial,
    last_at: Option<Timestamp>,
    /// What this batch adds to the log and does to records, which the store cannot show yet.
    fresh_entries: Vec<Arc<Entry>>,
    fresh_records: HashMap<(TopicId, String), Option<Arc<Entry>>>,
    /// Written once for each batch.
    changed_topics: BTreeSet<TopicId>,
    changed_publishers: BTreeSet<Name>,
    /// The work of transactions that committed in this step.
    committed: Vec<TopicWork>,
    claims: claims::Claims,
    publishers: HashMap<Name, PublisherRecord>,
    streams: HashMap<SessionId, Stream>,
    logged_on: HashMap<Name, SessionId>,
    /// Streams whose waiting request may be able to get on.
    stirred: BTreeSet<SessionId>,
    consumers: HashMap<QueueId, BTreeSet<SessionId>>,
    /// The positions that open queries read as of, each with a count.
    snapshots: BTreeMap<Serial, usize>,
    keeps_old_records: bool,
    to_trim: BTreeSet<TopicId>,
    expiry_at: Option<Tick>,
    expiry_is_due: bool,
    feeds: BTreeMap<Serial, RunningFeed>,
    feeds_are_stirred: bool,
    bookmarks: BTreeMap<BookmarkKey, BookmarksRecord>,
    /// Bookmarks that a transaction has changed.
    bookmark_locks: HashMap<BookmarkKey, Serial>,
}

impl TopicState {
    pub fn has_work(&self) -> bool {
        self.expiry_is_due
            || self.feeds_are_stirred
            || !(self.stirred.is_empty() && self.to_trim.is_empty())
    }

    /// A message has left a queue.
    pub fn note_room(&mut self) {
        self.feeds_are_stirred |= self.feeds.values().any(RunningFeed::is_behind);
    }

    /// A message has become ready.
    pub fn note_message_in(&mut self, queue: QueueId) {
        self.stirred
            .extend(self.consumers.get(&queue).into_iter().flatten());
    }

    pub fn restore(&mut self, record: StateRecord) -> Result<()> {
        match record {
            StateRecord::Topic(record) => {
                self.head = self.head.max(record.head);
                self.durable_head = self.head;
                self.last_at = self.last_at.max(Some(record.last_at));
                self.register(record);
                // A restart ends every query, and may find records overdue.
                (self.keeps_old_records, self.expiry_is_due) = (true, true);
            }
            StateRecord::Publisher(record) => {
                drop(self.publishers.insert(record.name.clone(), record))
            }
            StateRecord::Feed(record) => {
                drop(self.feeds.insert(record.handle, RunningFeed::new(record)?))
            }
            StateRecord::Bookmarks(record) => {
                drop(self.bookmarks.insert(record.key.clone(), record))
            }
            StateRecord::BrokerClient(_)
            | StateRecord::PublishNumber(_)
            | StateRecord::PreparedNumbers(_)
            | StateRecord::Sequencer(_)
            | StateRecord::Queue(_)
            | StateRecord::Call(_)
            | StateRecord::LongName(..) => {}
        }
        Ok(())
    }

    pub fn find_name(&self, topic: TopicId) -> Option<&Name> {
        self.by_id.get(&topic).map(|topic| &topic.record.name)
    }

    /// Whether an open query may still need the record at this position.
    fn is_queried(&self, record: Serial) -> bool {
        (self.snapshots.last_key_value()).is_some_and(|(&as_of, _)| as_of >= record)
    }

    fn name_of(&self, topic: TopicId) -> &Name {
        &self.by_id[&topic].record.name
    }

    /// The next page of the durable log that `interest` could want. Empty at its end.
    fn page(
        &self,
        interest: &Interest,
        after: Serial,
        source: &mut dyn BodySource,
    ) -> Result<Vec<Entry>> {
        match &interest.name {
            _ if after >= self.durable_head => Ok(Vec::new()),
            Some(name) => self.page_of(
                name,
                after,
                |id, after| source.entries(Some(id), after),
                |entry| entry.serial,
            ),
            None => source.entries(None, after),
        }
    }
}

fn reply(reply: StreamReply) -> Reply {
    Reply::Stream(Box::new(reply))
}

impl Core {
    pub(crate) fn topic_request(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        request: TopicRequest,
        source: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        let session = caller.session;
        let reply = match request {
            TopicRequest::Stream(request) => {
                let answer = self.stream_request(caller, to, request, source)?;
                return Ok(answer.map(|answer| reply(answer).into()));
            }
            TopicRequest::Post(r) => {
                let transaction = self.joined(session, r.transaction)?;
                Reply::Number(self.take_publication(
                    transaction,
                    r.publication,
                    r.is_event,
                    source,
                )?)
            }
            TopicRequest::AddFeed(r) => Reply::Number(self.add_feed(caller, r.0)?.0),
            TopicRequest::RemoveFeed(r) => Reply::Number(self.cancel_feed(caller, Serial(r.0))?),
            TopicRequest::LoadBookmarks(r) => self.load_bookmarks(&r.0),
            TopicRequest::SaveBookmarks(r) => {
                let owner = self.bookmarks_owner(&r.key);
                let record = BookmarksRecord {
                    account: owner.unwrap_or(caller.rights.account()).clone(),
                    key: r.key,
                    version: r.version,
                    value: r.value,
                };
                self.save_bookmarks(session, r.transaction, record)?
            }
            TopicRequest::ClearBookmarks(r) => Reply::Number(self.clear_bookmarks(&r.0)?),
            TopicRequest::AboutTopic(request::AboutTopic(name, call)) => {
                Reply::Topic(Box::new(self.topic_call(caller, &name, call, source)?))
            }
            TopicRequest::ListTopics(r) => Reply::Topics(self.list_topics(&caller.rights, r.after)),
        };
        Ok(Some(reply.into()))
    }

    fn stream_request(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        request: request::Stream,
        source: &mut dyn BodySource,
    ) -> Result<Option<StreamReply>> {
        use request::Stream::*;
        match request {
            Logon(name) => self.log_on(caller, name, Author::Unmarked).map(Some),
            LogonWithStore(name, store) => self
                .log_on(caller, Some(name), Author::Store(store))
                .map(Some),
            Commands(commands) => self.run_commands(caller, to, commands, source),
            Fetch { wait } => self.fetch(caller, to, wait, source),
        }
    }

    /// Does one bounded step of each long task: replays, queries, retention and catching up.
    /// The caller runs it once for each batch, so that these never crowd out other work.
    pub fn run_background(&mut self, source: &mut dyn BodySource) -> bool {
        if !self.topics.has_work() {
            return false;
        }
        self.expire_records(source);
        self.trim_topics(source);
        self.catch_feeds_up(source);
        self.serve_streams(source);
        true
    }

    /// Puts in the batch what changed during it, which is taken to be durable from here on.
    pub(crate) fn seal_topics(&mut self) {
        for id in std::mem::take(&mut self.topics.changed_topics) {
            self.topics.note_vacancy(id);
            let topic = &self.topics.by_id[&id];
            self.batch
                .push(Change::PutState(Arc::new(StateRecord::Topic(
                    topic.record.clone(),
                ))));
            if topic.record.role == Role::Events {
                if topic.record.bytes > 0 {
                    self.trim_events_soon(id);
                }
                continue;
            }
            let config = self.config.topic(&topic.record.name);
            let is_too_large = config
                .max_bytes
                .is_some_and(|most| topic.record.bytes > most);
            let needs_timer =
                config.max_age.is_some() && topic.trim_at.is_none() && topic.record.bytes > 0;
            self.topics
                .to_trim
                .extend((is_too_large || needs_timer).then_some(id));
        }
        let topics = &mut self.topics;
        for name in std::mem::take(&mut topics.changed_publishers) {
            let record = StateRecord::Publisher(topics.publishers[&name].clone());
            self.batch.push(Change::PutState(Arc::new(record)));
        }
        topics.fresh_entries.clear();
        topics.fresh_records.clear();
        if std::mem::replace(&mut topics.durable_head, topics.head) != topics.head {
            let waiting = topics
                .streams
                .iter()
                .filter(|(_, stream)| stream.is_waiting());
            topics.stirred.extend(waiting.map(|(&session, _)| session));
        }
    }

    /// Brings topics into line with a new configuration.
    pub(crate) fn configure_topics(&mut self) {
        self.topics.to_trim.extend(self.topics.by_id.keys());
        self.purge_old_records();
        self.configure_feeds();
    }

    /// Whether the topic is configured, or a durable subscription covers it.
    pub(crate) fn is_wanted_topic(&self, topic: &Name) -> bool {
        self.config.topics.contains_key(topic)
            || self.topics.feeds.values().any(|feed| feed.covers(topic))
    }

    fn bookmark(&self, position: Serial) -> Bookmark {
        Bookmark::new(self.meta.store, position)
    }
}
