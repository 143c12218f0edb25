//! Trimming the log by age and size.

use super::{TopicId, publish::READ_RETRY};
use crate::{
    engine::{BodySource, Change, Engine, Timer},
    model::Result,
};

const TRIMMED_AT_ONCE: u64 = 512 << 10;

impl Engine {
    pub(in crate::engine) fn note_trim_due(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.by_id.get_mut(&id) {
            topic.trim_at = None;
            self.topics.to_trim.insert(id);
        }
    }

    pub(super) fn trim_topics(&mut self, source: &mut dyn BodySource) {
        for id in std::mem::take(&mut self.topics.to_trim) {
            if let Err(cause) = self.trim(id, source) {
                tracing::error!(topic = %self.topics.name_of(id), "cannot apply retention: {cause}");
                self.timers
                    .insert((self.now.tick.after(READ_RETRY), Timer::Trim(id)));
            }
        }
    }

    /// Trims at most a page. Whatever it changes brings it back after the commit.
    fn trim(&mut self, id: TopicId, source: &mut dyn BodySource) -> Result<()> {
        let mut record = self.topics.by_id[&id].record.clone();
        let config = self.config.topic(&record.name);
        let (max_age, max_bytes) = (config.max_age, config.max_bytes);
        if max_age.is_none() && max_bytes.is_none() {
            return Ok(());
        }
        let held_after = self.earliest_feed_position(&record.name);
        let (before, mut next_due) = (record.trimmed_through, None);
        let marks = source.marks(id, before)?;
        // Entries before the first mark are damaged, and stay.
        let from = marks.first().map_or(before, |mark| mark.serial);
        let mut written = 0;
        for mark in marks {
            // Each page that held an entry is written to the store's log, where a full disk has little room.
            written += mark.size.min(4096);
            if written > TRIMMED_AT_ONCE {
                break;
            }
            let due = max_age.map(|age| mark.at.after(age));
            let now = self.eras.now_for(mark.serial, self.now);
            if held_after.is_some_and(|position| mark.serial > position) {
                break;
            }
            if due.is_none_or(|due| due > now.wall)
                && max_bytes.is_none_or(|most| record.bytes <= most)
            {
                next_due = due.map(|due| now.deadline(due).tick);
                break;
            }
            record.bytes = record.bytes.saturating_sub(mark.size);
            record.trimmed_through = mark.serial;
        }
        let through = record.trimmed_through;
        if through > before {
            self.batch.push(Change::TrimLog {
                topic: id,
                from,
                through,
            });
            self.topics.changed_topics.insert(id);
            self.end_overtaken(&record.name, through);
        }
        if let Some(topic) = self.topics.by_id.get_mut(&id) {
            topic.record = record;
            std::mem::replace(&mut topic.trim_at, next_due)
                .map(|old| self.timers.remove(&(old, Timer::Trim(id))));
            self.timers
                .extend(next_due.map(|tick| (tick, Timer::Trim(id))));
        }
        Ok(())
    }
}
