//! Topics and their subscribers, as an operator sees them.

use atmiq_proto::{
    model::{FeedTarget, Result, Serial},
    wire::{Lag, SubscriptionEntry, SubscriptionKey, TopicEntry},
};

use super::{Interest, Subscribers, Topics};
use crate::{
    admin::{LAG_READS_PER_PAGE, PAGE_LEN, queues::lag_of_queue},
    config::{Object, Permission::*, Rights},
    core::Core,
    record::BodySource,
};

impl Topics {
    pub(super) fn list_topics(
        &self,
        core: &Core,
        rights: &Rights,
        after: Option<u32>,
    ) -> Vec<TopicEntry> {
        let topics = &self.log.topics;
        let shown = (topics.all_from(after.map_or(0, |id| id.saturating_add(1)))).filter(|topic| {
            let may = |permission| rights.allow(permission, Object::Named(topic.name.as_str()));
            // A name with a log and events is listed once.
            let first = topics.named(&topic.name).find(|part| !part.is_vacant());
            first.is_some_and(|first| first.id == topic.id)
                && (may(Publish) || may(Subscribe) || rights.allow(Administer, Object::Daemon))
        });
        let entries = shown.take(PAGE_LEN).map(|topic| {
            let parts = || topics.named(&topic.name);
            TopicEntry {
                id: topic.id,
                topic: topic.name.clone(),
                keyed: core.config.topic(&topic.name).key.is_some(),
                bytes: parts().map(|part| part.bytes).sum(),
                last_at: parts().fold(topic.last_at, |last, part| last.max(part.last_at)),
            }
        });
        entries.collect()
    }

    /// In order. They may begin with some of the stream that `after` names, or with it.
    pub(crate) fn subscription_keys(
        &self,
        after: Option<&SubscriptionKey>,
    ) -> impl Iterator<Item = SubscriptionKey> {
        use SubscriptionKey::*;
        let Subscribers { feeds, streams } = &self.subscribers;
        let (handle, live, consuming) = match after {
            None => (Some(i64::MIN), Some(0), Some(0)),
            Some(&Durable(handle)) => (Some(handle), Some(0), Some(0)),
            Some(&Live(session, _)) => (None, Some(session), Some(0)),
            Some(&Consumer(session, _)) => (None, None, Some(session)),
            Some(Broker(_)) => (None, None, None),
        };
        let from = |first: Option<_>| first.into_iter().flat_map(|it| streams.all.range(it..));
        let durable = (handle.into_iter()).flat_map(|it| feeds.all.range(Serial(it)..));
        let live = from(live).flat_map(|(&session, stream)| {
            (stream.subscriptions.keys()).map(move |id| Live(session, id.clone()))
        });
        let consumers = from(consuming).flat_map(|(&session, stream)| {
            (stream.consumers.keys()).map(move |id| Consumer(session, id.clone()))
        });
        (durable.map(|(handle, _)| Durable(handle.0)))
            .chain(live)
            .chain(consumers)
    }

    /// For a key that was just listed. Adds its work to `reads`.
    pub(crate) fn describe_subscription(
        &self,
        core: &Core,
        key: SubscriptionKey,
        reads: &mut u64,
        log: &mut dyn BodySource,
    ) -> Result<Option<SubscriptionEntry>> {
        let Subscribers { feeds, streams } = &self.subscribers;
        let mut lag_of = |interest, position| self.lag_in_log(core, interest, position, reads, log);
        let (name, source, target, lag) = match &key {
            SubscriptionKey::Durable(handle) => {
                let feed = &feeds.all[&Serial(*handle)];
                let name = feed.record.name.as_ref();
                let target = match &feed.record.feed.target {
                    FeedTarget::Queue(path, _) => path.to_string(),
                    FeedTarget::Service { name, .. } => format!("service {name}"),
                };
                let lag = lag_of(&feed.interest, feed.position())?;
                let name = name.map_or(handle.to_string(), ToString::to_string);
                (name, feed.interest.describe(), target, lag)
            }
            SubscriptionKey::Live(session, id) => {
                let open = &streams.all[session].subscriptions[id];
                let lag = lag_of(&open.interest, open.position_in(&self.log))?;
                let client = streams.all[session].caller.label.to_string();
                (id.to_string(), open.interest.describe(), client, lag)
            }
            SubscriptionKey::Consumer(session, id) => {
                let queue = streams.all[session].consumers[id].queue;
                let client = streams.all[session].caller.label.to_string();
                let lag = lag_of_queue(core, queue);
                (id.to_string(), core.catalog.describe(queue), client, lag)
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
        core: &Core,
        interest: &Interest,
        position: Option<Serial>,
        reads: &mut u64,
        log: &mut dyn BodySource,
    ) -> Result<Lag> {
        let (mut lag, topics) = (Lag::default(), &self.log.topics);
        let Some(position) = position.filter(|&position| position < self.log.durable_head()) else {
            return Ok(lag);
        };
        let ahead = topics
            .written_since(interest, position)
            .inspect(|_| *reads += 1);
        for topic in ahead.filter(|topic| interest.covers(&topic.name)) {
            lag.is_more = lag.messages >= LAG_READS_PER_PAGE;
            let mut after = position;
            while after < topic.head && !lag.is_more {
                let marks = log.marks(
                    topic.id,
                    after,
                    (LAG_READS_PER_PAGE - lag.messages) as usize,
                )?;
                let Some((first, last)) = marks.first().zip(marks.last()) else {
                    break;
                };
                lag.seconds = lag.seconds.max(core.now.wall.since(first.at).as_secs());
                lag.messages += marks.len() as u64;
                after = last.serial;
                lag.is_more = after < topic.head && lag.messages >= LAG_READS_PER_PAGE;
            }
        }
        *reads += lag.messages;
        Ok(lag)
    }
}
