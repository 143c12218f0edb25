//! Topics: a durable log, the streams and feeds that read it, and bookmark stores.
//!
//! Publishing only appends to the log. Feeds follow it at the end of each step, and streams when
//! their clients ask.

mod access;
mod bookmarks;
mod entry;
mod feeds;
mod interest;
mod listing;
mod log;
mod publish;
mod purge;
mod retention;
mod stored;
mod streams;
mod transactions;

use std::time::Duration;

use atmiq_proto::{
    model::{Result, Serial, TransactionStatus},
    wire::{ClientEntry, Owned, Reply, TopicRequest},
};

pub(crate) use self::access::check_feed;
use self::{
    bookmarks::Bookmarks,
    feeds::Feeds,
    interest::Interest,
    log::{Context, Log, ORIGIN, PRESENT},
    stored::{Role, Stamp, cost_of_publication},
    streams::Streams,
};
pub use self::{
    entry::{Entry, EntryKind, LogSource, Mark, PageLimit, RecordVersion, TopicId},
    stored::{BookmarksRecord, FeedRecord, HoldRecord, PublisherRecord, TopicRecord, TopicWork},
};
use super::{Part, services::Services};
use crate::{
    config::Rights,
    core::{Answer, Caller, Cause, Core, Event, ReplyTo, SessionId, Tick},
    hash::HashMap,
    record::{BodySource, StateRecord},
};

/// How soon background work reads the store again after a failure.
const READ_RETRY: Duration = Duration::from_secs(1);

/// A time that has always come.
const AT_ONCE: Tick = Tick(0);

#[derive(Default)]
pub(crate) struct Topics {
    log: Log,
    subscribers: Subscribers,
    bookmarks: Bookmarks,
    /// By transaction.
    pending: HashMap<Serial, TopicWork>,
    /// The transactions that committed in this step, and whether each is withheld.
    committed: Vec<(Serial, bool)>,
}

/// Those who read the log, and so decide what may leave it.
#[derive(Default)]
struct Subscribers {
    feeds: Feeds,
    streams: Streams,
}

impl Topics {
    pub(crate) fn handle(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        request: TopicRequest,
        source: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        use TopicRequest::*;
        let cx = &mut self.log.context(core, source);
        let Subscribers { feeds, streams } = &mut self.subscribers;
        let reply = match request {
            Stream(request) => {
                let reply = streams.handle(cx, caller, to, request)?;
                return Ok(reply.map(|reply| Reply::Stream(Box::new(reply)).into()));
            }
            Post(post) => {
                let transaction = core.transactions.joined(caller.session, post.transaction)?;
                let count = self.accept(core, transaction, post.publication, post.is_event, source);
                Reply::Number(count? as i64)
            }
            AddFeed(feed) => Reply::Number(feeds.add(cx, caller, feed.0)?.0),
            RemoveFeed(handle) => {
                feeds.cancel(cx, caller, handle.0)?;
                Reply::Number(1)
            }
            LoadBookmarks(key) => {
                let (version, value) = self.bookmarks.load(&key.0);
                Reply::Bookmarks(version, value)
            }
            SaveBookmarks(save) => {
                Reply::Bookmarks(self.save_bookmarks(core, caller, save)?, Default::default())
            }
            ClearBookmarks(store) => Reply::Number(self.bookmarks.clear(core, &store.0)? as i64),
            AboutTopic(about) => {
                let step = (self.subscribers).administer(cx, &caller.label, &about.0, about.1)?;
                Reply::Topic(Box::new(step))
            }
            ListTopics(page) => Reply::Topics(self.list_topics(core, &caller.rights, page.after)),
        };
        Ok(Some(reply.into()))
    }

    /// Passes a thing that is not of topics.
    pub(crate) fn check_owner(&self, rights: &Rights, thing: Owned) -> Result<()> {
        let Subscribers { feeds, streams } = &self.subscribers;
        match thing {
            Owned::Publisher(name) => streams.check_name_owner(&self.log, rights, name),
            Owned::Feed(handle) => feeds.check_owner(rights, handle),
            Owned::Bookmarks(key) => self.bookmarks.check_owner(rights, key),
            Owned::BookmarkStore(store) => self.bookmarks.check_store_owners(rights, store),
            Owned::Transaction(_) | Owned::Decision(_) | Owned::Branch(_) => Ok(()),
        }
    }

    /// Passes over a record that is not of topics.
    pub(crate) fn restore(&mut self, core: &mut Core, record: StateRecord) -> Result<()> {
        match record {
            StateRecord::Topic(record) => self.log.restore(record),
            StateRecord::Publisher(record) => self.log.publishers.restore(record),
            StateRecord::Feed(record) => _ = self.subscribers.feeds.restore(record)?,
            StateRecord::Bookmarks(record) => self.bookmarks.restore(record),
            StateRecord::Hold(record) => self.restore_hold(core, record),
            StateRecord::TopicWork(serial, work) => self.restore_work(
                core,
                serial,
                TopicWork {
                    is_stored: true,
                    ..work
                },
            ),
            _ => {}
        }
        Ok(())
    }

    /// Appends what has committed, and feeds it on.
    pub(crate) fn settle(
        &mut self,
        core: &mut Core,
        services: &mut Services,
        source: &mut dyn BodySource,
    ) {
        for (transaction, is_withheld) in std::mem::take(&mut self.committed) {
            self.commit_work(core, transaction, is_withheld, source);
        }
        let cx = &mut self.log.context(core, source);
        self.subscribers.feeds.follow(cx, services);
        cx.note_damage();
    }

    /// Does one bounded step of each long task: replays, queries, retention and catching up. It
    /// runs once for each batch, just before that is taken. Says whether any was due.
    pub(crate) fn run_background(
        &mut self,
        core: &mut Core,
        services: &mut Services,
        source: &mut dyn BodySource,
    ) -> bool {
        if self.next_deadline(core.now.tick) != Some(core.now.tick) {
            return false;
        }
        let cx = &mut self.log.context(core, source);
        self.subscribers.trim_topics(cx);
        self.subscribers.feeds.catch_up(cx, services);
        cx.expire_records();
        cx.sweep_versions();
        self.subscribers.streams.serve(cx);
        // Last, since the store shows what it takes out until the batch is written.
        self.discard_entries(core, source);
        true
    }
}

impl Part for Topics {
    fn on(&mut self, core: &mut Core, event: Event) {
        let Subscribers { feeds, streams } = &mut self.subscribers;
        match event {
            Event::Arrived(queue) => streams.wake_consumers(Some(queue)),
            Event::Room(_) | Event::DiskRoom => feeds.wake(),
            Event::Disconnected(session) => _ = streams.close(core, &mut self.log, session),
            Event::Prepared(transaction) => self.store_work(core, transaction),
            Event::Committed(serial) if self.pending.contains_key(&serial) => {
                self.committed.push((serial, false))
            }
            Event::Withheld(serial) => self.committed.push((serial, true)),
            Event::RolledBack {
                transaction, cause, ..
            } => {
                // A lease that ends makes room, even if its message never becomes ready again.
                if matches!(cause, Cause::TimedOut | Cause::Forced) {
                    streams.wake_consumers(None);
                }
                self.take_work(core, transaction);
            }
            Event::Merged { from, into } => self.merge_work(core, from, into),
            Event::Released(transaction) => self.end_hold(core, transaction),
            Event::Discarded(transaction) => self.log.holds.discard(core, transaction),
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, _: bool) {
        self.log.topics.trim_all_now();
        self.subscribers.feeds.configure(core, &mut self.log);
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        let Subscribers { feeds, streams } = &self.subscribers;
        let log = self.log.next_deadline(now);
        let all = [log, feeds.catch_up_at, streams.timers.next()];
        Some(all.into_iter().flatten().min()?.max(now))
    }

    fn seal(&mut self, core: &mut Core) {
        if self.log.seal(core) {
            self.subscribers.streams.wake_waiting();
        }
        self.subscribers.feeds.seal(core);
    }

    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        (self.subscribers.streams).enforce(core, &mut self.log, caller);
    }

    fn describe_client(&self, session: SessionId, entry: &mut ClientEntry) {
        let stream = self.subscribers.streams.all.get(&session);
        entry.subscriptions =
            stream.map_or(0, |it| it.subscriptions.len() + it.consumers.len()) as u64;
    }

    fn describe_transaction(&self, _: &Core, status: &mut TransactionStatus) {
        let serial = status.id.serial;
        let open = (self.pending.get(&serial)).map(|it| it.publications.len() as u64);
        let withheld = self.log.holds.of(serial).filter(|hold| !hold.is_discarded);
        status.publishes = open.or(withheld.map(|hold| hold.count)).unwrap_or(0);
    }
}
