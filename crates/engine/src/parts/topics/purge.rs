//! An operator's purge or deletion of a topic. The client asks for each step.

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, Timestamp, invalid},
    wire::{TopicCall, TopicStep},
};

use super::{
    EntryKind::Deleted,
    Topics,
    log::{ORIGIN, PRESENT},
    stored::Role,
};
use crate::{
    core::{Caller, Core},
    record::BodySource,
};

impl Topics {
    pub(super) fn administer(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        name: &Name,
        call: TopicCall,
        source: &mut dyn BodySource,
    ) -> Result<TopicStep> {
        // Under way, a purge may find that it has emptied a topic of events.
        if matches!(call, TopicCall::Count { after: ORIGIN, .. })
            && self.log.topics.named(name).all(|topic| topic.is_vacant())
        {
            return Err(invalid(format!("there is no topic {name}")));
        }
        let step = match call {
            TopicCall::Count { after, before } => self.count_entries(name, after, before, source),
            TopicCall::Purge { through } => self.purge_step(core, caller, name, through, source),
            TopicCall::Delete { head } => self.deletion_step(core, caller, name, head, source),
        };
        let head = self.head_of(name);
        step.map(|step| TopicStep { head, ..step })
    }

    fn head_of(&self, name: &Name) -> Serial {
        let heads = self.log.topics.named(name).map(|topic| topic.head);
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
        let marks = (self.log.topics).page_of(name, after, read, |mark| mark.serial)?;
        let end = self.head_of(name).min(self.log.durable_head());
        let held_after = self.spared_after(name);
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
        if let Some(id) = self.log.topics.log_of(name).filter(|_| step.is_done) {
            step.has_records = !source.records(id, ORIGIN, PRESENT)?.is_empty();
        }
        Ok(step)
    }

    fn purge_step(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        name: &Name,
        through: Serial,
        source: &mut dyn BodySource,
    ) -> Result<TopicStep> {
        let mut step = TopicStep::default();
        for id in self.log.topics.ids_of(name) {
            let trimmed = self.trim_while(core, id, source, |_, mark, _| mark.serial <= through)?;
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
        core: &mut Core,
        caller: &Caller,
        name: &Name,
        head: Serial,
        source: &mut dyn BodySource,
    ) -> Result<TopicStep> {
        self.check_topic_deletion(name, head)?;
        let mut step = self.purge_step(core, caller, name, head, source)?;
        step.is_done &= head <= self.log.durable_head();
        if !step.is_done {
            return Ok(step);
        }
        let (topic, by) = (name.as_str(), &*caller.label);
        if let Some(id) = self.log.topics.log_of(name) {
            let mut count = 0;
            for record in source.records(id, ORIGIN, PRESENT)? {
                let deleted = (self.log).delete_unchanged(core, &record, Deleted, source)?;
                count += u64::from(deleted.is_some());
            }
            if count > 0 {
                tracing::info!(topic, count, by, "an operator removed a topic's records");
                return Ok(TopicStep::default());
            }
            self.log.topics.change(id).role = Role::Deleted;
        }
        // Whatever still counts is damaged.
        for id in self.log.topics.ids_of(name) {
            self.log.topics.change(id).bytes = 0;
        }
        tracing::info!(topic, by, "an operator deleted a topic");
        Ok(step)
    }

    fn check_topic_deletion(&self, name: &Name, head: Serial) -> Result<()> {
        let obstacle = if self.head_of(name) != head {
            "it has had new messages since they were counted; stop its publishers first"
        } else if self.log.claims.has_any_on(name) || self.log.holds.position_in(name).is_some() {
            "a transaction is changing it; see `atmiq tx list`"
        } else if (self.spared_after(name)).is_some_and(|position| position < head) {
            "a durable subscription is behind in it; see `atmiq subscriptions`"
        } else {
            return Ok(());
        };
        Err(ErrorKind::Conflict.because(format!("cannot delete topic {name}: {obstacle}")))
    }
}
