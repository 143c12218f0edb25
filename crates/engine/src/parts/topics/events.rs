//! Events of topics that nobody configured. They are kept only while a subscription needs them.
//!
//! They have an id apart from the log of the same name, so that trimming them touches nothing
//! that was published to be kept.

use std::time::Duration;

use atmiq_proto::{
    format::record::Document,
    model::{Name, Publication, Result, Serial},
};

use super::{Entry, Interest, TopicId, stored::Role};
use crate::{core::Core, parts::unmoved::Timer, record::BodySource};

/// Trimming after every post would cost each a second sync.
const TRIM_DELAY: Duration = Duration::from_millis(500);

/// How long after a restart events wait for the streams that followed them to reconnect.
const RECONNECTION: Duration = Duration::from_secs(10);

/// How much of one name's events is kept for streams, unless four messages can be more. A stalled
/// stream must not fill the disk.
const MOST_FOR_STREAMS: u64 = 256 << 20;

impl Core {
    pub(super) fn is_passing_event(&self, event: &Publication) -> bool {
        event.key.is_none() && !self.config.topic(&event.topic).is_configured
    }

    pub(super) fn append_event(&mut self, event: Publication) {
        let is_followed = self.earliest_stream_position(&event.topic).is_some();
        let body = Document::new(event.buffer_type, &event.data);
        let is_wanted = is_followed || !self.feeds_for(&event.topic, &body).is_empty();
        let id = self.topics.open(event.topic, Role::Events, self.now.wall);
        let topic = self.topics.topic_mut(id);
        topic.record.is_followed |= is_followed;
        // Trimming goes in order, so none is dropped ahead of one that is kept.
        if is_wanted || topic.awaits_followers || topic.record.bytes > 0 {
            let entry = Entry::published(id, event.buffer_type, event.data, self.now.wall);
            let entry = self.log(entry, None);
            return self.run_feeds(&entry);
        }
        let (serial, at) = self.next_place(id);
        let record = self.topics.change(id);
        (record.trimmed_through, record.trimmed_at) = (serial, Some(at));
    }

    fn earliest_stream_position(&self, topic: &Name) -> Option<Serial> {
        let streams = self.topics.streams.values();
        let open = streams.flat_map(|stream| stream.subscriptions.values());
        let readers = open.filter(|open| open.interest.covers(topic));
        readers.filter_map(|open| open.position).min()
    }

    pub(super) fn trim_events_soon(&mut self, id: TopicId) {
        let topic = self.topics.topic_mut(id);
        if topic.record.role == Role::Events && topic.trim_at.is_none() {
            let tick = self.now.tick.after(match topic.awaits_followers {
                true => RECONNECTION,
                false => TRIM_DELAY,
            });
            topic.trim_at = Some(tick);
            self.old_timers.insert((tick, Timer::Trim(id)));
        }
    }

    /// A subscription with this interest has ended.
    pub(super) fn release_events(&mut self, interest: &Interest) {
        let ids: Vec<_> = match &interest.name {
            Some(name) => self.topics.ids_of(name).collect(),
            None => (self.topics.events_by_name.iter())
                .filter(|(name, _)| interest.covers(name))
                .map(|(_, &id)| id)
                .collect(),
        };
        ids.into_iter().for_each(|id| self.trim_events_soon(id));
    }

    /// Trims at most a page.
    pub(super) fn trim_events(&mut self, id: TopicId, source: &mut dyn BodySource) -> Result<()> {
        let topic = &self.topics.by_id[&id];
        if topic.awaits_followers {
            self.trim_events_soon(id);
            return Ok(());
        }
        if topic.record.bytes == 0 && !topic.record.is_followed {
            return Ok(());
        }
        let read_through = self.earliest_stream_position(&topic.record.name);
        if topic.record.is_followed != read_through.is_some() {
            self.topics.change(id).is_followed = read_through.is_some();
        }
        let most = MOST_FOR_STREAMS.max(4 * self.config.max_message_size);
        let trimmed = self.trim_while(id, source, |_, mark, bytes| {
            bytes > most || read_through.is_none_or(|position| mark.serial <= position)
        })?;
        self.topics.to_trim.extend(trimmed.may_go_on.then_some(id));
        Ok(())
    }
}
