//! Entries that were appended to the log, and runs that were trimmed from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
};

use atmiq_engine::{Change, Entry, TopicId};
use atmiq_proto::model::Serial;

pub(super) const END: Serial = Serial(i64::MAX);

#[derive(Default)]
pub(super) struct Log {
    entries: BTreeMap<Serial, Arc<Entry>>,
    by_topic: BTreeSet<(TopicId, Serial)>,
    /// From a topic and a first serial to the last. They do not overlap, and spare `entries`.
    trimmed: BTreeMap<(TopicId, Serial), Serial>,
}

impl Log {
    pub fn append(&mut self, entry: &Arc<Entry>) {
        self.entries.insert(entry.serial, Arc::clone(entry));
        self.by_topic.insert((entry.topic, entry.serial));
    }

    pub fn trim(&mut self, topic: TopicId, mut from: Serial, mut through: Serial) {
        if from > through {
            return;
        }
        for (_, serial) in (self.by_topic).extract_if((topic, from)..=(topic, through), |_| true) {
            self.entries.remove(&serial);
        }
        let before = self.run_at(topic, Serial(from.0.saturating_sub(1)));
        from = before.map_or(from, |(first, _)| first);
        for (_, last) in (self.trimmed).extract_if((topic, from)..=(topic, through), |_, _| true) {
            through = through.max(last);
        }
        self.trimmed.insert((topic, from), through);
    }

    /// The first and last serial of the trimmed run that has this one.
    pub fn run_at(&self, topic: TopicId, serial: Serial) -> Option<(Serial, Serial)> {
        let (&(found, first), &last) = self.trimmed.range(..=(topic, serial)).next_back()?;
        (found == topic && serial <= last).then_some((first, last))
    }

    pub fn hides(&self, topic: TopicId, serial: Serial) -> bool {
        self.entries.contains_key(&serial) || self.run_at(topic, serial).is_some()
    }

    pub fn after(&self, after: Serial) -> impl Iterator<Item = &Entry> {
        (self.entries.range((Excluded(after), Unbounded))).map(|(_, entry)| &**entry)
    }

    pub fn of_topic(&self, topic: TopicId, after: Serial) -> impl Iterator<Item = &Entry> {
        let listed = (self.by_topic).range((Excluded((topic, after)), Included((topic, END))));
        listed.map(|(_, serial)| &*self.entries[serial])
    }

    pub fn last_by(&self, serial: Serial) -> Option<&Entry> {
        (self.entries.range(..=serial).next_back()).map(|(_, entry)| &**entry)
    }

    pub fn crumble(self) -> impl Iterator<Item = ()> {
        self.entries.into_values().map(drop)
    }

    pub fn trims(&self) -> impl Iterator<Item = Change> {
        (self.trimmed.iter()).map(|(&(topic, from), &through)| Change::TrimLog {
            topic,
            from,
            through,
        })
    }

    pub fn appends(&self) -> impl Iterator<Item = Change> {
        self.entries.values().cloned().map(Change::AppendEntry)
    }
}
