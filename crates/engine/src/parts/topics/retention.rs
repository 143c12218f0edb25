//! Trimming the log: a configured topic by age and size, and events once they have been read.

use atmiq_proto::model::{Name, Result, Serial};

use super::{Context, Log, Mark, READ_RETRY, Role, Subscribers, TopicId};
use crate::core::Core;

const TRIMMED_AT_ONCE: u64 = 512 << 10;

/// How much of one name's events is kept for streams, unless four messages can be more. A stalled
/// stream must not fill the disk.
const MOST_FOR_STREAMS: u64 = 256 << 20;

/// What one step took from the start of a topic's log.
#[derive(Default)]
pub(super) struct Trimmed {
    pub entries: u64,
    pub bytes: u64,
    /// Whether it was only the size of a step that stopped it.
    may_go_on: bool,
}

impl Subscribers {
    /// Trims at most a page of each topic that is due.
    pub(super) fn trim_topics(&mut self, cx: &mut Context) {
        for id in cx.log.topics.take_due(cx.core.now.tick) {
            let trimmed = match cx.log.topics.get(id).role {
                Role::Log => self.apply_retention(cx, id),
                Role::Events => self.trim_events(cx, id),
                Role::Deleted => Ok(()),
            };
            if let Err(cause) = trimmed {
                tracing::error!(topic = %cx.log.topics.get(id).name, "cannot apply retention: {cause}");
                (cx.log.topics).trim_at(id, Some(cx.core.now.tick.after(READ_RETRY)));
            }
        }
    }

    /// Whatever it changes brings it back after the commit.
    fn apply_retention(&mut self, cx: &mut Context, id: TopicId) -> Result<()> {
        let config = cx.core.config.topic(&cx.log.topics.get(id).name);
        let (max_age, max_bytes) = (config.max_age, config.max_bytes);
        if max_age.is_none() && max_bytes.is_none() {
            return Ok(());
        }
        let mut next_due = None;
        self.trim_while(cx, id, |core, mark, bytes| {
            let due = max_age.map(|age| mark.at.after(age));
            let now = core.eras.now_for(mark.serial, core.now);
            let stays =
                due.is_none_or(|due| due > now.wall) && max_bytes.is_none_or(|most| bytes <= most);
            next_due = due.filter(|_| stays).map(|due| now.deadline(due).tick);
            !stays
        })?;
        cx.log.topics.trim_at(id, next_due);
        Ok(())
    }

    fn trim_events(&mut self, cx: &mut Context, id: TopicId) -> Result<()> {
        let topics = &mut cx.log.topics;
        if topics.awaits_followers(id) {
            topics.trim_soon(id, cx.core.now.tick);
            return Ok(());
        }
        let topic = topics.get(id);
        if topic.bytes == 0 && !topic.is_followed {
            return Ok(());
        }
        let read_through = self.streams.earliest_position(&topic.name);
        if topic.is_followed != read_through.is_some() {
            topics.change(id).is_followed = read_through.is_some();
        }
        let most = MOST_FOR_STREAMS.max(4 * cx.core.config.max_message_size);
        let trimmed = self.trim_while(cx, id, |_, mark, bytes| {
            bytes > most || read_through.is_none_or(|position| mark.serial <= position)
        })?;
        if trimmed.may_go_on {
            cx.log.topics.trim_now(id);
        }
        Ok(())
    }

    /// The position after which a topic must stay: it is withheld, or a feed has yet to deliver it.
    pub(super) fn spared_after(&self, log: &Log, topic: &Name) -> Option<Serial> {
        let of_feeds = (self.feeds.covering(topic)).filter_map(|feed| feed.position());
        of_feeds.chain(log.holds.position_in(topic)).min()
    }

    /// Takes at most a page of the oldest entries, and none that is spared. `may_go` is also
    /// given the size of the log from that entry on.
    pub(super) fn trim_while(
        &mut self,
        cx: &mut Context,
        id: TopicId,
        mut may_go: impl FnMut(&Core, &Mark, u64) -> bool,
    ) -> Result<Trimmed> {
        let mut record = cx.log.topics.get(id).clone();
        let spared_after = self.spared_after(cx.log, &record.name);
        let marks = cx.source.marks(id, record.trimmed_through, 8192)?;
        let (mut trimmed, mut written) = (Trimmed::default(), 0);
        for mark in &marks {
            // Each page that held an entry is written to the store's log, where a full disk has little room.
            written += mark.size.min(4096);
            if written > TRIMMED_AT_ONCE {
                break;
            }
            trimmed.may_go_on = spared_after.is_none_or(|position| mark.serial <= position)
                && may_go(cx.core, mark, record.bytes);
            if !trimmed.may_go_on {
                break;
            }
            trimmed.entries += 1;
            trimmed.bytes += mark.size;
            record.bytes = record.bytes.saturating_sub(mark.size);
            (record.trimmed_through, record.trimmed_at) = (mark.serial, Some(mark.at));
        }
        if trimmed.entries > 0 {
            // Entries before the first mark are damaged, and stay.
            let run = marks[0].serial..=record.trimmed_through;
            cx.erase(id, run, trimmed.bytes);
            (self.streams).end_subscriptions(cx.core, cx.log, |_, open| open.loss_in(&record));
            *cx.log.topics.change(id) = record;
        }
        Ok(trimmed)
    }
}
