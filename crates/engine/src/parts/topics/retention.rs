//! Trimming the log: a configured topic by age and size, and events once they have been read.

use std::time::Duration;

use atmiq_proto::model::{Name, Result, Serial};

use super::{Context, Log, Mark, READ_RETRY, Role, Subscribers, TopicId};
use crate::core::Core;

/// How much of one name's events is kept for streams, unless four messages can be more. A stalled
/// stream must not fill the disk.
const MOST_FOR_STREAMS: u64 = 256 << 20;

/// Entries that grow too old within this of each other leave in one commit.
const AGE_GRAIN: Duration = Duration::from_millis(100);

/// At its limit a topic mostly loses one entry and keeps the next. Each further page is larger.
const FIRST_PAGE_LEN: usize = 3;
const PAGE_GROWTH: usize = 4;

/// What one step took from the start of a topic's log.
#[derive(Default)]
pub(super) struct Trimmed {
    pub entries: u64,
    pub bytes: u64,
    /// Whether it was only the budget that stopped it.
    may_go_on: bool,
}

impl Subscribers {
    /// Gives a turn to the topics that are due, as far as the budget goes.
    pub(super) fn trim_topics(&mut self, cx: &mut Context) {
        for _ in 0..cx.log.topics.count_due(cx.core) {
            let id = cx.log.topics.trimming.take_due().expect("just counted");
            cx.core.budget.step(1);
            let trimmed = match cx.log.topics.get(id).role {
                Role::Log => self.apply_retention(cx, id),
                Role::Events => self.trim_events(cx, id),
                Role::Deleted => Ok(Trimmed::default()),
            };
            let topics = &mut cx.log.topics;
            match trimmed {
                Ok(trimmed) if trimmed.may_go_on => topics.trimming.now(id),
                Ok(_) => {}
                Err(cause) => {
                    tracing::error!(topic = %topics.get(id).name, "cannot apply retention: {cause}");
                    (topics.trimming).at(id, Some(cx.core.now.tick.after(READ_RETRY)));
                }
            }
            if cx.core.should_yield() {
                return;
            }
        }
    }

    fn apply_retention(&mut self, cx: &mut Context, id: TopicId) -> Result<Trimmed> {
        let config = cx.core.config.topic(&cx.log.topics.get(id).name);
        if !config.has_retention() {
            return Ok(Trimmed::default());
        }
        let (max_age, max_bytes, mut next_due) = (config.max_age, config.max_bytes, None);
        let trimmed = self.trim_while(cx, id, |core, mark, bytes| {
            let due = max_age.map(|age| mark.at.after(age));
            let now = core.eras.now_for(mark.serial, core.now);
            let stays =
                due.is_none_or(|due| due > now.wall) && max_bytes.is_none_or(|most| bytes <= most);
            next_due = due.filter(|_| stays).map(|due| now.deadline(due).tick);
            !stays
        })?;
        let soonest = cx.core.now.tick.after(AGE_GRAIN);
        (cx.log.topics.trimming).at(id, next_due.map(|due| due.max(soonest)));
        Ok(trimmed)
    }

    fn trim_events(&mut self, cx: &mut Context, id: TopicId) -> Result<Trimmed> {
        if cx.log.topics.awaits_followers(id, cx.core.now.tick) {
            cx.trim_soon(id);
            return Ok(Trimmed::default());
        }
        let topic = cx.log.topics.get(id);
        if topic.bytes == 0 && !topic.is_followed {
            return Ok(Trimmed::default());
        }
        let read_through = self.streams.earliest_position(cx, &topic.name);
        if topic.is_followed != read_through.is_some() {
            cx.log.topics.change(id).is_followed = read_through.is_some();
        }
        let most = MOST_FOR_STREAMS.max(4 * cx.core.config.max_message_size);
        self.trim_while(cx, id, |_, mark, bytes| {
            bytes > most || read_through.is_none_or(|position| mark.serial <= position)
        })
    }

    /// The position after which a topic must stay: it is withheld, or a feed has yet to deliver it.
    pub(super) fn spared_after(&self, core: &Core, log: &Log, topic: &Name) -> Option<Serial> {
        let of_feeds = (self.feeds.covering(core, topic)).filter_map(|feed| feed.position());
        of_feeds.chain(log.holds.position_in(topic)).min()
    }

    /// Takes the oldest entries, but none that is spared, as far as the budget goes. `may_go` is
    /// also given the size of the log from that entry on.
    pub(super) fn trim_while(
        &mut self,
        cx: &mut Context,
        id: TopicId,
        mut may_go: impl FnMut(&Core, &Mark, u64) -> bool,
    ) -> Result<Trimmed> {
        let topic = cx.log.topics.get(id);
        let mut trimmed = Trimmed::default();
        if topic.trimmed_through >= topic.head {
            return Ok(trimmed);
        }
        let spared_after = self.spared_after(cx.core, cx.log, &topic.name);
        let (mut first, mut last, mut rows) = (None, None::<Mark>, FIRST_PAGE_LEN);
        loop {
            let after = last.as_ref().map_or(topic.trimmed_through, |it| it.serial);
            trimmed.may_go_on = false;
            for mark in cx.source.marks(id, after, rows)? {
                trimmed.may_go_on = spared_after.is_none_or(|position| mark.serial <= position)
                    && may_go(cx.core, &mark, topic.bytes.saturating_sub(trimmed.bytes));
                if !trimmed.may_go_on {
                    break;
                }
                trimmed.entries += 1;
                trimmed.bytes += mark.size;
                (first, last) = (first.or(Some(mark.serial)), Some(mark));
            }
            if !trimmed.may_go_on || cx.core.budget.is_spent() {
                break;
            }
            rows = (rows * PAGE_GROWTH).min(cx.core.budget.rows_left());
        }
        // Entries before the first are damaged, and stay.
        if let Some((first, last)) = first.zip(last) {
            cx.erase(id, first..=last.serial, trimmed.bytes);
            let topic = cx.log.topics.change(id);
            (topic.trimmed_through, topic.trimmed_at) = (last.serial, Some(last.at));
            self.streams.end_overtaken(cx.core, cx.log, id);
        }
        Ok(trimmed)
    }
}
