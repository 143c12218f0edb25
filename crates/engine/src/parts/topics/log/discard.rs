//! Taking withheld entries out of the log, after an operator has rolled their transaction back.
//!
//! Nobody has read them, or anything after them in their topics. But later entries of the same
//! keys were built on them, and are written again as they would have been. That is done a page
//! at a time, and can start over after a crash, since the withheld entries go last.

use std::sync::Arc;

use atmiq_proto::model::{Result, Serial};

use super::{Context, Log, claims::Version, records::report_stray_delta};
use crate::{
    hash::HashMap,
    parts::topics::{AT_ONCE, Entry, EntryKind, HoldRecord, READ_RETRY, Stamp, TopicId},
    record::Change,
};

pub(super) struct Discard {
    hold: HoldRecord,
    /// Those that are left. The last is at hand, and has been read through `position`.
    topics: Vec<TopicId>,
    position: Serial,
    /// Of the withheld entries.
    bytes: u64,
    /// The keys whose records are wrong so far, and what each should be.
    records: HashMap<String, Option<Entry>>,
    /// What the next entry merged.
    delta: Option<Entry>,
}

impl Log {
    /// Has the entries of the holds that were discarded taken out.
    pub fn plan_discard(&mut self) {
        if !self.holds.discarded.is_empty() {
            self.discarding.plan(AT_ONCE);
        }
    }

    /// The position of the hold whose last entry goes with this batch.
    pub fn take_discarded(&mut self) -> Option<Serial> {
        let job = self.discard.take_if(|job| job.topics.is_empty())?;
        Some(job.hold.after)
    }
}

impl Context<'_> {
    pub fn step_discard(&mut self) {
        let now = self.core.now.tick;
        if !self.log.discarding.begin(now) {
            return;
        }
        let (holds, topics) = (&self.log.holds, &self.log.topics);
        // The latest has the fewest entries after it.
        let Some(hold) = holds.discarded.last().map(|after| &holds.all[after]) else {
            return;
        };
        let ids = hold.topics.iter().flat_map(|name| topics.ids_of(name));
        let mut job = self.log.discard.take().unwrap_or_else(|| Discard {
            topics: ids.collect(),
            position: hold.after,
            hold: hold.clone(),
            bytes: 0,
            records: HashMap::default(),
            delta: None,
        });
        if let Err(cause) = self.discard_page(&mut job) {
            tracing::error!("cannot take a transaction's publishes out of the log: {cause}");
            return self.log.discarding.plan(now.after(READ_RETRY));
        }
        if job.topics.is_empty() {
            self.core.delete_state(job.hold.key());
        }
        // A record that it puts back still looks ended.
        self.log.snapshots.sweep.await_batch(self.core);
        self.log.discarding.go_on_after_batch(self.core);
        self.log.discard = Some(job);
    }

    fn discard_page(&mut self, job: &mut Discard) -> Result<()> {
        let Some(&topic) = job.topics.last() else {
            return Ok(());
        };
        let limit = self.page_limit();
        let mut page = self.source.entries(Some(topic), job.position, limit)?;
        let head = self.log.topics.get(topic).head;
        let is_last = page.last().is_none_or(|last| last.serial >= head);
        if page.is_empty() {
            let fresh = self.log.fresh_entries.iter();
            page.extend(fresh.map(|entry| Entry::clone(entry)));
            page.retain(|entry| entry.topic == topic);
        }
        for entry in page {
            job.position = entry.serial;
            if entry.serial > job.hold.last {
                self.mend(job, entry);
                continue;
            }
            job.bytes += entry.size();
            if let Some(key) = entry.key.clone() {
                (job.records.entry(key)).or_insert_with(|| job.hold.replaced_by(entry));
            }
        }
        if is_last || (job.position >= job.hold.last && job.records.is_empty()) {
            self.finish_topic(job, topic)?;
        }
        Ok(())
    }

    /// Writes a later entry again, if it was built on a wrong record.
    fn mend(&mut self, job: &mut Discard, old: Entry) {
        let delta = job.delta.take();
        job.delta = (old.kind == EntryKind::Delta).then(|| old.clone());
        let Some((key, record)) = (old.key.as_ref()).and_then(|key| job.records.remove_entry(key))
        else {
            return;
        };
        let mut new = old.clone();
        if old.kind != EntryKind::Published {
            // It was the withheld record whose lifetime ended.
            let is_void =
                |record: &Entry| old.kind == EntryKind::Expired && record.serial <= job.hold.last;
            let Some(ended) = record.as_ref().filter(|record| !is_void(record)) else {
                job.records.insert(key, record);
                return self.rewrite(&old, None);
            };
            new.set_body(ended.body());
            return self.rewrite(&old, Some(new));
        }
        new.previous = record.as_ref().map(Entry::body);
        self.restamp(old.serial, record.as_ref());
        if let Some(delta) = delta {
            let merged = (record.as_ref())
                .map(|record| Version::from(record).merged(self.core, &(&delta).into()));
            let record = match merged.transpose() {
                Ok(merged) => {
                    new.data = merged.map_or(delta.data, |merged| merged.data);
                    Some(new.clone())
                }
                Err(cause) => {
                    let topic = &self.log.topics.get(old.topic).name;
                    report_stray_delta(topic, new.key.take(), &cause);
                    (new.data, new.previous, new.expires_at) = (delta.data, None, None);
                    record
                }
            };
            job.records.insert(key, record);
        }
        self.rewrite(&old, Some(new));
    }

    /// If the entry is withheld too, its hold must know which record it now replaces.
    fn restamp(&mut self, entry: Serial, record: Option<&Entry>) {
        let before = self.log.holds.all.range(..entry).next_back();
        let found = before.filter(|(_, hold)| entry <= hold.last);
        if let Some(((_, hold), record)) = found.zip(record) {
            let mut hold = hold.clone();
            hold.replaced.insert(entry, Stamp::from(record));
            self.log.holds.put(self.core, hold);
        }
    }

    fn rewrite(&mut self, old: &Entry, new: Option<Entry>) {
        self.erase(old.topic, old.serial..=old.serial, old.size());
        if let Some(new) = new {
            self.log.topics.change(new.topic).bytes += new.size();
            self.write(Change::AppendEntry(Arc::new(new)));
        }
    }

    fn finish_topic(&mut self, job: &mut Discard, topic: TopicId) -> Result<()> {
        for (key, record) in job.records.drain() {
            // The right one may have been kept for a query.
            let wrong = self.present_record(topic, &key)?;
            for old in wrong.as_deref().into_iter().chain(&record) {
                let (serial, kept_until) = (old.serial, None);
                self.write(Change::EndRecord { serial, kept_until });
            }
            self.set_record(topic, key, record.map(Arc::new));
        }
        let run = Serial(job.hold.after.0 + 1)..=job.hold.last;
        self.erase(topic, run, job.bytes);
        (job.position, job.bytes, job.delta) = (job.hold.after, 0, None);
        job.topics.pop();
        Ok(())
    }
}
