//! Taking withheld entries out of the log, after an operator has rolled their transaction back.
//!
//! Nobody has read them, or anything after them in their topics. But later entries of the same
//! keys were built on them, and are written again as they would have been. That is done a page
//! at a time, and can start over after a crash, since the withheld entries go last.

use std::sync::Arc;

use atmiq_proto::model::{Result, Serial};

use super::{Log, claims::Version, records::report_stray_delta};
use crate::{
    core::Core,
    hash::HashMap,
    parts::topics::{
        Entry, EntryKind, READ_RETRY, TopicId,
        stored::{HoldRecord, Stamp},
    },
    record::{BodySource, Change},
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
    /// Does a step. Gives the hold whose last entry goes with this batch.
    pub fn step_discard(
        &mut self,
        core: &mut Core,
        source: &mut dyn BodySource,
    ) -> Option<HoldRecord> {
        let now = core.now.tick;
        self.holds.next_discard(now).filter(|&tick| tick <= now)?;
        let hold = self.holds.first_discarded()?;
        let mut job = self.discard.take().unwrap_or_else(|| Discard {
            topics: (hold.topics.iter())
                .flat_map(|name| self.topics.ids_of(name))
                .collect(),
            position: hold.after,
            hold: hold.clone(),
            bytes: 0,
            records: HashMap::default(),
            delta: None,
        });
        if let Err(cause) = self.discard_page(core, &mut job, source) {
            tracing::error!("cannot take a transaction's publishes out of the log: {cause}");
            self.holds.retry_at = Some(now.after(READ_RETRY));
        } else if job.topics.is_empty() {
            return Some(job.hold);
        } else {
            self.discard = Some(job);
        }
        None
    }

    fn discard_page(
        &mut self,
        core: &mut Core,
        job: &mut Discard,
        source: &mut dyn BodySource,
    ) -> Result<()> {
        let Some(&topic) = job.topics.last() else {
            return Ok(());
        };
        let mut page = source.entries(Some(topic), job.position)?;
        let head = self.topics.get(topic).head;
        let is_last = page.last().is_none_or(|last| last.serial >= head);
        if page.is_empty() {
            page.extend(self.fresh_entries.iter().map(|entry| Entry::clone(entry)));
            page.retain(|entry| entry.topic == topic);
        }
        for entry in page {
            job.position = entry.serial;
            if entry.serial > job.hold.last {
                self.mend(core, job, entry);
                continue;
            }
            job.bytes += entry.size();
            if let Some(key) = entry.key.clone() {
                (job.records.entry(key)).or_insert_with(|| job.hold.replaced_by(entry));
            }
        }
        if is_last || (job.position >= job.hold.last && job.records.is_empty()) {
            self.finish_topic(core, job, topic, source)?;
        }
        Ok(())
    }

    /// Writes a later entry again, if it was built on a wrong record.
    fn mend(&mut self, core: &mut Core, job: &mut Discard, old: Entry) {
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
                return self.rewrite(core, &old, None);
            };
            (new.buffer_type, new.data) = ended.body();
            return self.rewrite(core, &old, Some(new));
        }
        new.previous = record.as_ref().map(Entry::body);
        self.restamp(core, old.serial, record.as_ref());
        if let Some(delta) = delta {
            let merged =
                (record.as_ref()).map(|record| Version::from(record).merged(&(&delta).into()));
            let record = match merged.transpose() {
                Ok(merged) => {
                    new.data = merged.map_or(delta.data, |merged| merged.data);
                    Some(new.clone())
                }
                Err(cause) => {
                    report_stray_delta(&self.topics.get(old.topic).name, new.key.take(), &cause);
                    (new.data, new.previous, new.expires_at) = (delta.data, None, None);
                    record
                }
            };
            job.records.insert(key, record);
        }
        self.rewrite(core, &old, Some(new));
    }

    /// If the entry is withheld too, its hold must know which record it now replaces.
    fn restamp(&mut self, core: &mut Core, entry: Serial, record: Option<&Entry>) {
        let contains = |hold: &&HoldRecord| hold.after < entry && entry <= hold.last;
        let found = self.holds.iter().find(contains).cloned();
        if let Some((mut hold, record)) = found.zip(record) {
            hold.replaced.insert(entry, Stamp::from(record));
            self.holds.put(core, hold);
        }
    }

    fn rewrite(&mut self, core: &mut Core, old: &Entry, new: Option<Entry>) {
        self.erase(core, old.topic, old.serial..=old.serial, old.size());
        if let Some(new) = new {
            self.topics.change(new.topic).bytes += new.size();
            core.batch.push(Change::AppendEntry(Arc::new(new)));
        }
    }

    fn finish_topic(
        &mut self,
        core: &mut Core,
        job: &mut Discard,
        topic: TopicId,
        source: &mut dyn BodySource,
    ) -> Result<()> {
        for (key, record) in job.records.drain() {
            // The right one may have been kept for a query.
            let wrong = self.present_record(topic, &key, source)?;
            for old in wrong.as_deref().into_iter().chain(&record) {
                let (serial, kept_until) = (old.serial, None);
                core.batch.push(Change::EndRecord { serial, kept_until });
            }
            self.set_record(core, topic, key, record.map(Arc::new));
        }
        let run = Serial(job.hold.after.0 + 1)..=job.hold.last;
        self.erase(core, topic, run, job.bytes);
        (job.position, job.bytes, job.delta) = (job.hold.after, 0, None);
        job.topics.pop();
        Ok(())
    }
}
