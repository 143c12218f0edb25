//! The one durable log that all topics share, and the latest record of each key.
//!
//! Nothing of a topic is held in memory but its totals. A reader is a position in the log, and
//! reads from the store when it is ready to, so a stalled one costs nothing.

mod claims;
mod discard;
mod expiry;
mod holds;
mod keys;
mod publishers;
mod reading;
mod records;
mod registry;
mod snapshots;
mod task;
mod trimming;

use std::{ops::RangeInclusive, sync::Arc};

use atmiq_proto::model::{Bookmark, Error, ErrorKind, Name, Serial, Timestamp};

pub(super) use self::{
    claims::Claims,
    keys::{KeyCheck, KeyPlan},
    publishers::Writer,
    snapshots::Snapshot,
};
use self::{
    discard::Discard, holds::Holds, publishers::Publishers, registry::Registry,
    snapshots::Snapshots, task::Task,
};
use super::{AT_ONCE, Audience, Entry, EntryKind, TopicId, TopicRecord};
use crate::{
    core::{Core, PassedOver, SessionId, Tick, damage},
    hash::HashMap,
    record::{BodySource, Change},
};

/// Before every entry.
pub(super) const ORIGIN: Serial = Serial(0);

/// Later than every position.
pub(super) const PRESENT: Serial = Serial(i64::MAX);

#[derive(Default)]
pub(super) struct Log {
    pub topics: Registry,
    pub claims: Claims,
    pub holds: Holds,
    pub publishers: Publishers,
    pub snapshots: Snapshots,
    /// The streams' subscriptions that read on in it.
    pub followers: Audience<(SessionId, Name)>,
    /// The last entry, and the last that the store has.
    head: Serial,
    durable_head: Serial,
    last_at: Option<Timestamp>,
    /// What this batch adds to the log and does to records, which the store cannot show yet.
    fresh_entries: Vec<Arc<Entry>>,
    fresh_records: HashMap<(TopicId, String), Option<Arc<Entry>>>,
    first_fresh_expiry: Option<Tick>,
    expiry: Task,
    /// How many records its last step ended, to size the next by.
    last_expired: usize,
    discarding: Task,
    discard: Option<Discard>,
}

impl Log {
    pub fn context<'a>(
        &'a mut self,
        core: &'a mut Core,
        source: &'a mut dyn BodySource,
    ) -> Context<'a> {
        let log = self;
        Context { core, log, source }
    }

    pub fn restore(&mut self, record: TopicRecord) {
        self.head = self.head.max(record.head);
        self.durable_head = self.head;
        self.last_at = self.last_at.max(Some(record.last_at));
        self.topics.register(record);
        self.snapshots.sweep_all(self.head);
    }

    pub fn start(&mut self) {
        self.expiry.plan(AT_ONCE);
    }

    pub fn head(&self) -> Serial {
        self.head
    }

    pub fn durable_head(&self) -> Serial {
        self.durable_head
    }

    pub fn fresh_entries(&self) -> &[Arc<Entry>] {
        &self.fresh_entries
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        let tasks = [&self.expiry, &self.snapshots.sweep, &self.discarding];
        let all = tasks.map(Task::next).into_iter();
        all.chain([self.topics.trimming.next()]).flatten().min()
    }

    /// Takes the batch to be durable from here on. Gives the topics that it has written to.
    pub fn seal(&mut self, core: &mut Core) -> Vec<TopicId> {
        self.publishers.seal(core);
        if let Some(end) = core.unique_ids.first_end() {
            (self.expiry).plan(core.now.tick.after(end.since(core.now.wall)));
        }
        self.fresh_entries.clear();
        self.fresh_records.clear();
        (self.durable_head, self.first_fresh_expiry) = (self.head, None);
        for task in [
            &mut self.expiry,
            &mut self.snapshots.sweep,
            &mut self.discarding,
        ] {
            task.seal();
        }
        self.topics.seal(core)
    }
}

/// The log, and what it takes to read and write it.
pub(super) struct Context<'a> {
    pub core: &'a mut Core,
    pub log: &'a mut Log,
    pub source: &'a mut dyn BodySource,
}

impl Context<'_> {
    pub fn bookmark(&self, position: Serial) -> Bookmark {
        Bookmark::new(self.core.meta.store, position)
    }

    fn write(&mut self, change: Change) {
        self.core.batch.push(change);
    }

    pub fn trim_soon(&mut self, topic: TopicId) {
        self.log.topics.trim_soon(topic, self.core.now.tick);
    }

    /// Gives the entry its position and time, and lets it take the place of record `replaced`.
    pub fn append(&mut self, mut entry: Arc<Entry>, replaced: Option<&Entry>) -> Arc<Entry> {
        let topic = self.take_position(entry.topic);
        let placed = Arc::make_mut(&mut entry);
        (placed.serial, placed.at) = (topic.head, topic.last_at);
        topic.bytes += entry.size();

        self.write(Change::AppendEntry(Arc::clone(&entry)));
        self.log.fresh_entries.push(Arc::clone(&entry));
        if let Some(old) = replaced {
            let is_kept = self.log.snapshots.keep(old, entry.serial);
            let (serial, kept_until) = (old.serial, is_kept.then_some(entry.serial));
            self.write(Change::EndRecord { serial, kept_until });
        }
        if let Some(key) = &entry.key {
            let record = (entry.kind == EntryKind::Published).then(|| Arc::clone(&entry));
            self.set_record(entry.topic, key.clone(), record);
        }
        entry
    }

    /// Uses a position up for an entry that nobody needs, so that a replay knows what it misses.
    pub fn skip(&mut self, topic: TopicId) {
        let topic = self.take_position(topic);
        (topic.trimmed_through, topic.trimmed_at) = (topic.head, Some(topic.last_at));
    }

    /// Removes a topic's entries in a run of positions. `bytes` is their size.
    pub fn erase(&mut self, topic: TopicId, run: RangeInclusive<Serial>, bytes: u64) {
        let (from, through) = run.into_inner();
        self.write(Change::TrimLog {
            topic,
            from,
            through,
        });
        let topic = self.log.topics.change(topic);
        topic.bytes = topic.bytes.saturating_sub(bytes);
    }

    fn take_position(&mut self, topic: TopicId) -> &mut TopicRecord {
        let (serial, now) = (self.core.new_serial(), self.core.now.wall);
        let at = self.log.last_at.map_or(now, |last| last.max(now));
        (self.log.head, self.log.last_at) = (serial, Some(at));
        let topic = self.log.topics.change(topic);
        (topic.head, topic.last_at) = (serial, at);
        topic
    }

    /// Counts the entries and records that reads have passed over since the last call, and gives
    /// what to tell the reader of each.
    pub fn note_damage(&mut self) -> Vec<Error> {
        let rows = self.source.take_passed_over();
        if rows.is_empty() {
            return Vec::new();
        }
        let describe = |row: PassedOver| {
            let topic = row.owner.and_then(|id| self.log.topics.find_name(id));
            let problem = format!(
                "the message at position {} of topic {} is damaged and was passed over: {}",
                row.serial.0,
                topic.map_or("unknown", Name::as_str),
                row.cause
            );
            // No message has a negative serial.
            let stand_in = Serial(row.serial.0 | i64::MIN);
            if !self.core.messages.contains_key(&stand_in) {
                tracing::error!("{problem}");
                damage::count_damage_of(self.core, topic.cloned(), stand_in);
            }
            ErrorKind::Damaged.because(problem)
        };
        rows.into_iter().map(describe).collect()
    }
}
