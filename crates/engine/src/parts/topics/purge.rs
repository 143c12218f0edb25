//! An operator's purge or deletion of a topic. The client asks for each step.

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, Timestamp, invalid},
    wire::{TopicCall, TopicStep},
};

use super::{EntryKind, ORIGIN, publish::PRESENT, stored::Role};
use crate::{
    core::{Caller, Core},
    record::BodySource,
};

impl Core {
    pub(super) fn topic_call(
        &mut self,
        caller: &Caller,
        name: &Name,
        call: TopicCall,
        source: &mut dyn BodySource,
    ) -> Result<TopicStep> {
        // Under way, a purge may find that it has emptied a topic of events.
        if matches!(call, TopicCall::Count { after: ORIGIN, .. })
            && self.topics.records_of(name).all(|topic| topic.is_vacant())
        {
            return Err(invalid(format!("there is no topic {name}")));
        }
        let step = match call {
            TopicCall::Count { after, before } => self.count_entries(name, after, before, source),
            TopicCall::Purge { through } => self.purge_step(caller, name, through, source),
            TopicCall::Delete { head } => self.deletion_step(caller, name, head, source),
        };
        let head = self.head_of(name);
        step.map(|step| TopicStep { head, ..step })
    }

    fn head_of(&self, name: &Name) -> Serial {
        let heads = self.topics.records_of(name).map(|topic| topic.head);
        heads.max().unwrap_or(ORIGIN)
    }

    fn count_entries(
        &self,
        name: &Name,
        after: Serial,
        before: Option<Timestamp>,
        source: &mut dyn BodySource,
    ) -> Result<TopicStep> {
        let read = |id, after| source.marks(id, after);
        let marks = self.topics.page_of(name, after, read, |mark| mark.serial)?;
        let end = self.head_of(name).min(self.topics.durable_head);
        let held_after = self.earliest_feed_position(name);
        let mut step = TopicStep {
            through: after,
            is_done: marks.last().is_none_or(|last| last.serial >= end),
            ..TopicStep::default()
        };
        for mark in marks {
            let is_chosen = before.is_none_or(|time| mark.at <= time);
            step.is_held = is_chosen && held_after.is_some_and(|position| mark.serial > position);
            if step.is_held || !is_chosen {
                step.is_done = true;
                break;
            }
            step.messages += 1;
            step.bytes += mark.size;
            step.through = mark.serial;
        }
        if let Some(&id) = self.topics.by_name.get(name).filter(|_| step.is_done) {
            step.has_records = !source.records(id, ORIGIN, PRESENT)?.is_empty();
        }
        Ok(step)
    }

    fn purge_step(
        &mut self,
        caller: &Caller,
        name: &Name,
        through: Serial,
        source: &mut dyn BodySource,
    ) -> Result<TopicStep> {
        let mut step = TopicStep::default();
        for id in self.topics.ids_of(name) {
            let trimmed = self.trim_while(id, source, |_, mark, _| mark.serial <= through)?;
            (step.messages, step.bytes) = (trimmed.entries, trimmed.bytes);
            if step.messages > 0 {
                let (topic, count, by) = (name.as_str(), step.messages, &*caller.label);
                tracing::info!(topic, count, by, "an operator removed a topic's messages");
                return Ok(step);
            }
        }
        step.is_done = true;
        Ok(step)
    }

    /// The log goes first, since deleting records adds to it and the disk may be full.
    fn deletion_step(
        &mut self,
        caller: &Caller,
        name: &Name,
        head: Serial,
        source: &mut dyn BodySource,
    ) -> Result<TopicStep> {
        self.check_topic_deletion(name, head)?;
        let mut step = self.purge_step(caller, name, head, source)?;
        step.is_done &= head <= self.topics.durable_head;
        if !step.is_done {
            return Ok(step);
        }
        let (topic, by) = (name.as_str(), &*caller.label);
        if let Some(&id) = self.topics.by_name.get(name) {
            let mut count = 0;
            for record in source.records(id, ORIGIN, PRESENT)? {
                let (key, only) = (record.key.unwrap_or_default(), Some(record.serial));
                let deleted = self.delete_record(id, &key, only, EntryKind::Deleted, source)?;
                count += u64::from(deleted.is_some());
            }
            if count > 0 {
                tracing::info!(topic, count, by, "an operator removed a topic's records");
                return Ok(TopicStep::default());
            }
            self.topics.change(id).role = Role::Deleted;
        }
        // Whatever still counts is damaged.
        for id in self.topics.ids_of(name) {
            self.topics.change(id).bytes = 0;
        }
        tracing::info!(topic, by, "an operator deleted a topic");
        Ok(step)
    }

    fn check_topic_deletion(&self, name: &Name, head: Serial) -> Result<()> {
        let obstacle = if self.head_of(name) != head {
            "it has had new messages since they were counted; stop its publishers first"
        } else if self.topics.claims.has_any_on(name) {
            "a transaction is changing its records; see `atmiq tx list`"
        } else if (self.earliest_feed_position(name)).is_some_and(|position| position < head) {
            "a durable subscription is behind in it; see `atmiq subscriptions`"
        } else {
            return Ok(());
        };
        Err(ErrorKind::Conflict.because(format!("cannot delete topic {name}: {obstacle}")))
    }
}
