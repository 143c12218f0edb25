//! Trimming the log by age and size.

use atmiq_proto::model::Result;

use super::{Mark, TopicId, publish::READ_RETRY, stored::Role};
use crate::{
    core::Core,
    parts::unmoved::Timer,
    record::{BodySource, Change},
};

const TRIMMED_AT_ONCE: u64 = 512 << 10;

/// What one step took from the start of a topic's log.
#[derive(Default)]
pub(super) struct Trimmed {
    pub entries: u64,
    pub bytes: u64,
    /// Whether it was only the size of a step that stopped it.
    pub may_go_on: bool,
}

impl Core {
    pub(crate) fn note_trim_due(&mut self, id: TopicId) {
        if let Some(topic) = self.topics.by_id.get_mut(&id) {
            (topic.trim_at, topic.awaits_followers) = (None, false);
            self.topics.to_trim.insert(id);
        }
    }

    pub(super) fn trim_topics(&mut self, source: &mut dyn BodySource) {
        for id in std::mem::take(&mut self.topics.to_trim) {
            let trimmed = match self.topics.by_id[&id].record.role {
                Role::Log => self.apply_retention(id, source),
                Role::Events => self.trim_events(id, source),
                Role::Deleted => Ok(()),
            };
            if let Err(cause) = trimmed {
                tracing::error!(topic = %self.topics.name_of(id), "cannot apply retention: {cause}");
                self.old_timers
                    .insert((self.now.tick.after(READ_RETRY), Timer::Trim(id)));
            }
        }
    }

    /// Trims at most a page. Whatever it changes brings it back after the commit.
    fn apply_retention(&mut self, id: TopicId, source: &mut dyn BodySource) -> Result<()> {
        let config = self.config.topic(self.topics.name_of(id));
        let (max_age, max_bytes) = (config.max_age, config.max_bytes);
        if max_age.is_none() && max_bytes.is_none() {
            return Ok(());
        }
        let mut next_due = None;
        self.trim_while(id, source, |engine, mark, bytes| {
            let due = max_age.map(|age| mark.at.after(age));
            let now = engine.eras.now_for(mark.serial, engine.now);
            let stays =
                due.is_none_or(|due| due > now.wall) && max_bytes.is_none_or(|most| bytes <= most);
            next_due = due.filter(|_| stays).map(|due| now.deadline(due).tick);
            !stays
        })?;
        std::mem::replace(&mut self.topics.topic_mut(id).trim_at, next_due)
            .map(|old| self.old_timers.remove(&(old, Timer::Trim(id))));
        self.old_timers
            .extend(next_due.map(|tick| (tick, Timer::Trim(id))));
        Ok(())
    }

    /// Takes at most a page of the oldest entries, and none that a feed still needs. `may_go` is
    /// also given the size of the log from that entry on.
    pub(super) fn trim_while(
        &mut self,
        id: TopicId,
        source: &mut dyn BodySource,
        mut may_go: impl FnMut(&Self, &Mark, u64) -> bool,
    ) -> Result<Trimmed> {
        let mut record = self.topics.by_id[&id].record.clone();
        let held_after = self.earliest_feed_position(&record.name);
        let marks = source.marks(id, record.trimmed_through)?;
        let (mut trimmed, mut written) = (Trimmed::default(), 0);
        for mark in &marks {
            // Each page that held an entry is written to the store's log, where a full disk has little room.
            written += mark.size.min(4096);
            if written > TRIMMED_AT_ONCE {
                break;
            }
            trimmed.may_go_on = held_after.is_none_or(|position| mark.serial <= position)
                && may_go(self, mark, record.bytes);
            if !trimmed.may_go_on {
                break;
            }
            trimmed.entries += 1;
            trimmed.bytes += mark.size;
            record.bytes = record.bytes.saturating_sub(mark.size);
            (record.trimmed_through, record.trimmed_at) = (mark.serial, Some(mark.at));
        }
        if trimmed.entries > 0 {
            self.batch.push(Change::TrimLog {
                topic: id,
                // Entries before the first mark are damaged, and stay.
                from: marks[0].serial,
                through: record.trimmed_through,
            });
            self.end_overtaken(&record);
            *self.topics.change(id) = record;
        }
        Ok(trimmed)
    }
}
