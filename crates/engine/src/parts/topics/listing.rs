//! Topics and their subscribers, as an operator sees them.

use atmiq_proto::{
    model::{Result, Serial},
    wire::{FeedTarget, Lag, SubscriptionEntry, SubscriptionKey, TopicEntry},
};

use super::{Interest, TopicState};
use crate::{
    admin::queues::lag_of_queue,
    config::{Object, Permission::*, Rights},
    core::{Core, SessionId},
    overview::{LAG_READS_PER_PAGE, PAGE_LEN},
    record::BodySource,
};

impl TopicState {
    pub fn subscriptions_of(&self, session: SessionId) -> u64 {
        let stream = self.streams.get(&session);
        stream.map_or(0, |s| s.subscriptions.len() + s.consumers.len()) as u64
    }

    pub fn subscription_keys(&self) -> impl Iterator<Item = SubscriptionKey> {
        let of_streams = self.streams.iter().flat_map(|(&session, stream)| {
            let (live, consumers) = (stream.subscriptions.keys(), stream.consumers.keys());
            (live.map(move |id| SubscriptionKey::Live(session, id.clone())))
                .chain(consumers.map(move |id| SubscriptionKey::Consumer(session, id.clone())))
        });
        of_streams.chain((self.feeds.keys()).map(|handle| SubscriptionKey::Durable(handle.0)))
    }
}

impl Core {
    pub(crate) fn list_topics(&self, rights: &Rights, after: Option<u32>) -> Vec<TopicEntry> {
        let later = (self.topics.by_id).range(after.map_or(0, |id| id.saturating_add(1))..);
        let shown = later.map(|(_, topic)| &topic.record).filter(|topic| {
            let may = |permission| rights.allow(permission, Object::Named(topic.name.as_str()));
            // A name with a log and events is listed once.
            let first = (self.topics.records_of(&topic.name)).find(|part| !part.is_vacant());
            first.is_some_and(|first| first.id == topic.id)
                && (may(Publish) || may(Subscribe) || rights.allow(Administer, Object::Daemon))
        });
        let entries = shown.take(PAGE_LEN).map(|topic| {
            let parts = || self.topics.records_of(&topic.name);
            TopicEntry {
                id: topic.id,
                topic: topic.name.clone(),
                keyed: self.config.topic(&topic.name).key.is_some(),
                bytes: parts().map(|part| part.bytes).sum(),
                last_at: parts().fold(topic.last_at, |last, part| last.max(part.last_at)),
            }
        });
        entries.collect()
    }

    /// Adds its work to `reads`.
    pub(crate) fn describe_subscription(
        &self,
        key: SubscriptionKey,
        reads: &mut u64,
        log: &mut dyn BodySource,
    ) -> Result<Option<SubscriptionEntry>> {
        let (name, source, target, lag) = match &key {
            SubscriptionKey::Durable(handle) => {
                let feed = &self.topics.feeds[&Serial(*handle)];
                let name = feed.record.name.as_ref();
                let target = match &feed.record.feed.target {
                    FeedTarget::Queue(path, _) => path.to_string(),
                    FeedTarget::Service { name, .. } => format!("service {name}"),
                };
                let lag = self.lag_in_log(&feed.interest, feed.record.behind, reads, log)?;
                let name = name.map_or(handle.to_string(), ToString::to_string);
                (name, feed.interest.describe(), target, lag)
            }
            SubscriptionKey::Live(session, id) => {
                let stream = &self.topics.streams[session];
                let open = &stream.subscriptions[id];
                let lag = self.lag_in_log(&open.interest, open.position, reads, log)?;
                let client = stream.caller.label.to_string();
                (id.to_string(), open.interest.describe(), client, lag)
            }
            SubscriptionKey::Consumer(session, id) => {
                let stream = &self.topics.streams[session];
                let (queue, client) = (stream.consumers[id].queue, stream.caller.label.to_string());
                let lag = lag_of_queue(self, queue);
                (id.to_string(), self.catalog.describe(queue), client, lag)
            }
            SubscriptionKey::Broker(_) => return Ok(None),
        };
        Ok(Some(SubscriptionEntry {
            key,
            name,
            source,
            target,
            lag,
        }))
    }

    /// Positions are not dense, so the entries have to be read to be counted.
    fn lag_in_log(
        &self,
        interest: &Interest,
        position: Option<Serial>,
        reads: &mut u64,
        log: &mut dyn BodySource,
    ) -> Result<Lag> {
        let mut lag = Lag::default();
        let Some(position) = position.filter(|&position| position < self.topics.durable_head)
        else {
            return Ok(lag);
        };
        let topics: Vec<_> = match &interest.name {
            Some(name) => self.topics.records_of(name).collect(),
            None => {
                *reads += self.topics.by_id.len() as u64 / 16;
                (self.topics.by_id.values().map(|topic| &topic.record)).collect()
            }
        };
        let ahead = topics.into_iter().filter(|topic| topic.head > position);
        for topic in ahead.filter(|topic| interest.covers(&topic.name)) {
            let mut after = position;
            while after < topic.head && !lag.is_more {
                lag.is_more = lag.messages >= LAG_READS_PER_PAGE;
                let marks = match lag.is_more {
                    true => Vec::new(),
                    false => log.marks(topic.id, after)?,
                };
                let Some((first, last)) = marks.first().zip(marks.last()) else {
                    break;
                };
                lag.seconds = lag.seconds.max(self.now.wall.since(first.at).as_secs());
                lag.messages += marks.len() as u64;
                after = last.serial;
            }
        }
        *reads += lag.messages;
        Ok(lag)
    }
}
