//! The one durable log that all topics share, and the latest record of each key.
//!
//! Nothing of a topic is held in memory but its totals. A reader is a position in the log, and
//! reads from the store when it is ready to, so a stalled one costs nothing.

mod claims;
mod discard;
mod expiry;
mod holds;
mod records;
mod registry;

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use atmiq_proto::model::{Error, ErrorKind, Name, Result, Serial, Timestamp};

use self::{claims::Claims, discard::Discard, holds::Holds, registry::Registry};
use super::{
    interest::Interest,
    stored::{Role, TopicRecord},
};
use crate::{
    core::{Core, PassedOver, Tick},
    hash::HashMap,
    parts::topics::{Entry, EntryKind, TopicId},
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
    /// The last entry, and the last that the store has.
    head: Serial,
    durable_head: Serial,
    last_at: Option<Timestamp>,
    /// What this batch adds to the log and does to records, which the store cannot show yet.
    fresh_entries: Vec<Arc<Entry>>,
    fresh_records: HashMap<(TopicId, String), Option<Arc<Entry>>>,
    /// The positions that open queries read as of, each with a count.
    snapshots: BTreeMap<Serial, usize>,
    keeps_old_records: bool,
    expiry_at: Option<Tick>,
    discard: Option<Discard>,
}

impl Log {
    pub fn restore(&mut self, record: TopicRecord) {
        self.head = self.head.max(record.head);
        self.durable_head = self.head;
        self.last_at = self.last_at.max(Some(record.last_at));
        self.topics.register(record);
        // A restart ends every query, and may find records overdue.
        (self.keeps_old_records, self.expiry_at) = (true, Some(Tick::default()));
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

    /// How far a reader can get: to the end of what is durable, unless something is withheld.
    pub fn end_for(&self, interest: &Interest) -> Serial {
        (self.holds.position_for(interest).unwrap_or(PRESENT)).min(self.durable_head)
    }

    /// The next page that `interest` could want and may read. Empty at its end.
    pub fn page(
        &self,
        interest: &Interest,
        after: Serial,
        source: &mut dyn BodySource,
    ) -> Result<Vec<Entry>> {
        let end = self.end_for(interest);
        let mut page = match &interest.name {
            _ if after >= end => Vec::new(),
            Some(name) => {
                let read = |id, after| source.entries(Some(id), after);
                (self.topics).page_of(name, after, read, |entry| entry.serial)?
            }
            None => source.entries(None, after)?,
        };
        page.truncate(page.partition_point(|entry| entry.serial <= end));
        Ok(page)
    }

    /// Finds or makes the topic, for a caller that goes on to add an entry.
    pub fn open(&mut self, core: &Core, name: Name, role: Role) -> TopicId {
        let oldest_query = self.snapshots.keys().next().copied();
        self.topics.open(name, role, core.now.wall, oldest_query)
    }

    /// Gives the entry its position and time, and lets it take the place of record `replaced`.
    pub fn append(
        &mut self,
        core: &mut Core,
        mut entry: Entry,
        replaced: Option<Serial>,
    ) -> Arc<Entry> {
        let topic = self.take_position(core, entry.topic);
        (entry.serial, entry.at) = (topic.head, topic.last_at);
        topic.bytes += entry.size();

        let entry = Arc::new(entry);
        core.batch.push(Change::AppendEntry(Arc::clone(&entry)));
        self.fresh_entries.push(Arc::clone(&entry));
        if let Some(serial) = replaced {
            let kept_until = self.is_queried(serial).then_some(entry.serial);
            self.keeps_old_records |= kept_until.is_some();
            core.batch.push(Change::EndRecord { serial, kept_until });
        }
        if let Some(key) = &entry.key {
            let record = (entry.kind == EntryKind::Published).then(|| Arc::clone(&entry));
            self.set_record(core, entry.topic, key.clone(), record);
        }
        entry
    }

    /// Uses a position up for an entry that nobody needs, so that a replay knows what it misses.
    pub fn skip(&mut self, core: &mut Core, topic: TopicId) {
        let topic = self.take_position(core, topic);
        (topic.trimmed_through, topic.trimmed_at) = (topic.head, Some(topic.last_at));
    }

    /// Removes a topic's entries in a run of positions. `bytes` is their size.
    pub fn erase(
        &mut self,
        core: &mut Core,
        topic: TopicId,
        run: RangeInclusive<Serial>,
        bytes: u64,
    ) {
        let (from, through) = run.into_inner();
        core.batch.push(Change::TrimLog {
            topic,
            from,
            through,
        });
        let topic = self.topics.change(topic);
        topic.bytes = topic.bytes.saturating_sub(bytes);
    }

    fn take_position(&mut self, core: &mut Core, topic: TopicId) -> &mut TopicRecord {
        let (serial, now) = (core.new_serial(), core.now.wall);
        let at = self.last_at.map_or(now, |last| last.max(now));
        (self.head, self.last_at) = (serial, Some(at));
        let topic = self.topics.change(topic);
        (topic.head, topic.last_at) = (serial, at);
        topic
    }

    /// Counts the entries and records that reads have passed over since the last call, and gives
    /// what to tell the reader of each.
    pub fn note_damage(&self, core: &mut Core, source: &mut dyn BodySource) -> Vec<Error> {
        let describe = |row: PassedOver| {
            let topic = row.owner.and_then(|id| self.topics.find_name(id));
            let problem = format!(
                "the message at position {} of topic {} is damaged and was passed over: {}",
                row.serial.0,
                topic.map_or("unknown", Name::as_str),
                row.cause
            );
            // No message has a negative serial.
            let stand_in = Serial(row.serial.0 | i64::MIN);
            if !core.messages.contains_key(&stand_in) {
                tracing::error!("{problem}");
                core.count_damage_of(topic.cloned(), stand_in);
            }
            ErrorKind::Damaged.because(problem)
        };
        let rows = source.take_passed_over();
        rows.into_iter().map(describe).collect()
    }

    pub fn next_deadline(&self, now: Tick) -> Option<Tick> {
        let (discard, trim) = (self.holds.next_discard(now), self.topics.next_trim(now));
        [self.expiry_at, discard, trim].into_iter().flatten().min()
    }

    /// Takes the batch to be durable from here on. Says whether readers may get further.
    pub fn seal(&mut self, core: &mut Core) -> bool {
        self.topics.seal(core);
        self.fresh_entries.clear();
        self.fresh_records.clear();
        std::mem::replace(&mut self.durable_head, self.head) != self.head
    }
}
