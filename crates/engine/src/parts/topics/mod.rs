//! Topics: a durable log, the streams and feeds that read it, and bookmark stores.
//!
//! Publishing only appends to the log. Feeds follow it at the end of each step, and streams when
//! their clients ask.

mod access;
mod audience;
mod bookmarks;
mod commits;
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
    model::{Name, Result, Serial, TransactionStatus},
    wire::{ClientEntry, Owned, Reply, TopicRequest},
};

pub(crate) use self::access::check_feed;
use self::{
    audience::Audience,
    bookmarks::Bookmarks,
    commits::Commits,
    feeds::Feeds,
    interest::Interest,
    log::{Context, Log, ORIGIN, PRESENT},
    stored::{KeyRecord, Role, Staged, Stamp},
    streams::Streams,
    transactions::Pending,
};
pub use self::{
    entry::{Entry, EntryKind, LogSource, Mark, PageLimit, Payload, RecordVersion, TopicId},
    stored::{
        BookmarksRecord, CommitRecord, FeedId, FeedRecord, HoldRecord, PositionsRecord,
        PublisherRecord, TopicRecord, TopicWork,
    },
};
use super::{Part, services::Services};
use crate::{
    config::{Reload, Rights},
    core::{Answer, Caller, Core, Event, ReplyTo, SessionId, Tick},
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
    pending: HashMap<Serial, Pending>,
    commits: Commits,
    /// Transactions that were rolled back, and their publications that still have claims.
    abandoned: Vec<(Serial, Pending)>,
    /// Counts the turns of background work.
    turns: usize,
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
        services: &mut Services,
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
                let reply = streams.handle(cx, caller, to, request, &mut |cx| {
                    feeds.follow(cx, services)
                })?;
                return Ok(reply.map(|reply| Reply::Stream(Box::new(reply)).into()));
            }
            Post(post) => {
                let transaction = core.transactions.joined(caller.session, post.transaction)?;
                if self.log.holds.is_gated(&post.publication.topic) {
                    core.parked.add_in(to, transaction)?;
                    self.log.holds.wait_at_gate(to);
                    return Ok(None);
                }
                let count = self.accept(core, transaction, post.publication, post.is_event, source);
                Reply::Number(count? as i64)
            }
            TakeLeases(taken) => {
                let transaction = cx
                    .core
                    .transactions
                    .joined(caller.session, taken.transaction)?;
                streams.hand_over(cx.core, &caller.rights, transaction, &taken.bookmarks)?;
                Reply::Done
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

    /// Refuses a configuration whose durable subscriptions there is no room for.
    pub(crate) fn check_reload(core: &mut Core, reload: &Reload) -> Result<()> {
        Feeds::check_reload(core, reload)
    }

    /// `feeds` are those of the configuration that have changed.
    pub(crate) fn reload(&mut self, core: &mut Core, feeds: Vec<Name>, changes_rights: bool) {
        (self.subscribers.feeds).reload(core, &mut self.log, feeds, changes_rights);
    }

    pub(crate) fn is_reloading(&self) -> bool {
        self.subscribers.feeds.is_reloading()
    }

    /// Passes over a record that is not of topics.
    pub(crate) fn restore(&mut self, core: &mut Core, record: StateRecord) -> Result<()> {
        match record {
            StateRecord::Topic(record) => self.log.restore(record),
            StateRecord::Publisher(record) => self.log.publishers.restore(record),
            StateRecord::Feed(record) => self.subscribers.feeds.restore(core, record)?,
            StateRecord::Positions(record) => self.subscribers.feeds.restore_positions(record),
            StateRecord::Bookmarks(record) => self.bookmarks.restore(core, record),
            StateRecord::Hold(record) => self.restore_hold(core, record),
            StateRecord::TopicWork(transaction, work) => {
                let (parts, _) = self.commits.restored.entry(transaction).or_default();
                parts.insert(work.part, work);
            }
            StateRecord::TopicCommit(record) => {
                let (_, commit) = self.commits.restored.entry(record.transaction).or_default();
                *commit = Some(record);
            }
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
        self.begin_commits(core, source);
        let cx = &mut self.log.context(core, source);
        self.subscribers.feeds.follow(cx, services);
        cx.note_damage();
    }

    /// Gives the long tasks a share of the budget. It runs before each batch is taken. Says
    /// whether any was due.
    pub(crate) fn run_background(
        &mut self,
        core: &mut Core,
        services: &mut Services,
        source: &mut dyn BodySource,
    ) -> bool {
        const TASKS: usize = 9;
        // So that trimming rides with the commit that calls for it.
        self.log.topics.plan_trimming(core);
        if self.next_deadline(core.now.tick) != Some(core.now.tick) {
            return false;
        }
        // Each is first in its turn, so that none starves.
        self.turns += 1;
        for task in (self.turns..self.turns + TASKS).map(|turn| turn % TASKS) {
            let cx = &mut self.log.context(core, source);
            match task {
                0 => self.subscribers.trim_topics(cx),
                1 => self.subscribers.feeds.catch_up(cx, services),
                2 => cx.expire_records(),
                3 => cx.sweep_versions(),
                4 => self.subscribers.streams.serve(cx),
                5 => cx.step_discard(),
                6 => self.continue_commit(core, source),
                7 => self.subscribers.feeds.revise(core, &mut self.log),
                _ => self.release_abandoned(core),
            }
            // A feed that has caught up must not be offered again what it has just had.
            (self.subscribers.feeds).follow(&mut self.log.context(core, source), services);
            if core.should_yield() {
                break;
            }
        }
        true
    }
}

impl Part for Topics {
    fn on(&mut self, core: &mut Core, event: Event) {
        let Subscribers { feeds, streams } = &mut self.subscribers;
        match event {
            Event::Arrived(queue) => streams.hear_of_message(queue, core.now.tick),
            Event::Fetched => streams.hear_of_bodies(core.now.tick),
            Event::Room(queue) => feeds.hear_of_room(queue, core.now.tick),
            Event::DiskRoom => feeds.hear_of_disk_room(core),
            Event::Interrupted(to) => self.log.holds.leave_gate(to),
            Event::Disconnected(session) => _ = streams.close(core, &mut self.log, session),
            Event::Prepared(transaction) => self.prepare_work(core, transaction),
            Event::Committed(transaction) | Event::Withheld(transaction) => {
                self.note_commit(core, transaction)
            }
            Event::RolledBack { transaction, .. } => self.roll_back_work(core, transaction),
            Event::Merged { from, into } => self.merge_work(core, from, into),
            Event::Released(transaction) => self.release_holds(core, transaction),
            Event::Discarded(transaction) => self.discard_work(core, transaction),
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, is_start: bool) {
        if is_start {
            self.log.start();
            self.resume_work(core);
            self.subscribers.feeds.start(core, &mut self.log);
        }
        self.log.topics.trimming.all_now();
    }

    fn advance(&mut self, core: &mut Core) {
        self.subscribers.streams.expire_leases(core);
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        let Subscribers { feeds, streams } = &self.subscribers;
        let has_work =
            feeds.is_reloading() || self.commits.has_backlog() || !self.abandoned.is_empty();
        let all = [
            has_work.then_some(now),
            self.log.next_deadline(),
            feeds.next_deadline(),
            streams.next_deadline(),
        ];
        Some(all.into_iter().flatten().min()?.max(now))
    }

    fn seal(&mut self, core: &mut Core) {
        self.end_discard(core);
        let before = self.log.durable_head();
        let written = self.log.seal(core);
        if self.log.durable_head() != before {
            (self.subscribers.streams).hear_of_commit(core, &self.log, &written, before);
        }
        self.subscribers.feeds.seal(core);
    }

    fn cancel(&mut self, _: &mut Core, to: ReplyTo) -> bool {
        self.log.holds.leave_gate(to);
        false
    }

    fn check(&self, _: &Core, locked: &mut Vec<Serial>) {
        locked.extend(self.subscribers.streams.leased());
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
        status.publishes = open.unwrap_or_else(|| withheld.map(|hold| hold.count).sum());
    }
}
