//! An operator's purge or deletion of a topic. The client asks for each step.

use atmiq_proto::{
    model::{ErrorKind, Name, Result, Serial, Timestamp, invalid},
    wire::{TopicCall, TopicStep},
};

use super::{
    Context, Entry, EntryKind::Deleted, Log, ORIGIN, PRESENT, PageLimit, Role, Subscribers, TopicId,
};

fn head_of(log: &Log, name: &Name) -> Serial {
    let heads = log.topics.named(name).map(|topic| topic.head);
    heads.max().unwrap_or(ORIGIN)
}

/// The first page of the topic that has any. Old versions that it passes over are charged.
fn present_records(cx: &mut Context, topic: TopicId, limit: PageLimit) -> Result<Vec<Entry>> {
    let mut after = ORIGIN;
    loop {
        let page = cx.source.records(topic, after, PRESENT, limit)?;
        let Some(last) = page.last() else {
            return Ok(Vec::new());
        };
        after = last.record.serial;
        let present: Vec<_> = page
            .into_iter()
            .filter_map(|it| it.as_of(PRESENT))
            .collect();
        if !present.is_empty() {
            return Ok(present);
        }
    }
}

impl Subscribers {
    pub(super) fn administer(
        &mut self,
        cx: &mut Context,
        by: &str,
        name: &Name,
        call: TopicCall,
    ) -> Result<TopicStep> {
        // Under way, a purge may find that it has emptied a topic of events.
        if matches!(call, TopicCall::Count { after: ORIGIN, .. })
            && cx.log.topics.named(name).all(|topic| topic.is_vacant())
        {
            return Err(invalid(format!("there is no topic {name}")));
        }
        let step = match call {
            TopicCall::Count { after, before } => self.count_entries(cx, name, after, before),
            TopicCall::Purge { through } => self.purge_step(cx, by, name, through),
            TopicCall::Delete { head } => self.deletion_step(cx, by, name, head),
        };
        let head = head_of(cx.log, name);
        step.map(|step| TopicStep { head, ..step })
    }

    fn count_entries(
        &self,
        cx: &mut Context,
        name: &Name,
        after: Serial,
        before: Option<Timestamp>,
    ) -> Result<TopicStep> {
        let rows = cx.core.budget.rows_left();
        let read = |id, after| cx.source.marks(id, after, rows);
        let marks =
            (cx.log).merged_page(cx.log.topics.ids_of(name), after, read, |it| it.serial)?;
        let held_after = self.spared_after(cx.core, cx.log, name);
        let mut step = TopicStep {
            through: after,
            is_done: marks.through >= cx.log.durable_head(),
            ..TopicStep::default()
        };
        for mark in marks.items {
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
        if let Some(id) = cx.log.topics.log_of(name).filter(|_| step.is_done) {
            step.has_records = !present_records(cx, id, PageLimit::of_rows(8))?.is_empty();
        }
        Ok(step)
    }

    fn purge_step(
        &mut self,
        cx: &mut Context,
        by: &str,
        name: &Name,
        through: Serial,
    ) -> Result<TopicStep> {
        let mut step = TopicStep::default();
        for id in cx.log.topics.ids_of(name) {
            let trimmed = self.trim_while(cx, id, |_, mark, _| mark.serial <= through)?;
            (step.messages, step.bytes) = (trimmed.entries, trimmed.bytes);
            if step.messages > 0 {
                let (topic, count) = (name.as_str(), step.messages);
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
        cx: &mut Context,
        by: &str,
        name: &Name,
        head: Serial,
    ) -> Result<TopicStep> {
        self.check_topic_deletion(cx, name, head)?;
        let mut step = self.purge_step(cx, by, name, head)?;
        step.is_done &= head <= cx.log.durable_head();
        if !step.is_done {
            return Ok(step);
        }
        let topic = name.as_str();
        if let Some(id) = cx.log.topics.log_of(name) {
            let (limit, mut count) = (cx.page_limit(), 0);
            for record in present_records(cx, id, limit)? {
                let deleted = cx.delete_unchanged(&record, Deleted)?;
                count += u64::from(deleted.is_some());
            }
            if count > 0 {
                tracing::info!(topic, count, by, "an operator removed a topic's records");
                return Ok(TopicStep::default());
            }
            cx.log.topics.change(id).role = Role::Deleted;
        }
        // Whatever still counts is damaged.
        for id in cx.log.topics.ids_of(name) {
            cx.log.topics.change(id).bytes = 0;
        }
        tracing::info!(topic, by, "an operator deleted a topic");
        Ok(step)
    }

    fn check_topic_deletion(&self, cx: &Context, name: &Name, head: Serial) -> Result<()> {
        let obstacle = if head_of(cx.log, name) != head {
            "it has had new messages since they were counted; stop its publishers first"
        } else if cx.log.claims.has_any_on(name) || cx.log.holds.position_in(name).is_some() {
            "a transaction is changing it; see `atmiq tx list`"
        } else if (self.spared_after(cx.core, cx.log, name)).is_some_and(|position| position < head)
        {
            "a durable subscription is behind in it; see `atmiq subscriptions`"
        } else {
            return Ok(());
        };
        Err(ErrorKind::Conflict.because(format!("cannot delete topic {name}: {obstacle}")))
    }
}
