//! Consuming a queue by subscription. A lease is a transaction that holds one message.

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::model::{
    Bookmark, Cause, Delivery, ErrorKind, Event, Name, QueuePath, Result, Serial, Stats,
};

use super::stream::Stream;
use crate::{
    core::{Core, Tick},
    parts::unmoved::Timer,
    record::{BodySource, QueueId},
};

const MAX_BACKLOG: u32 = 256;
const BYTES_PER_FETCH: usize = 1 << 20;

pub(super) struct Consumer {
    pub queue: QueueId,
    max_backlog: usize,
    lease: Option<Duration>,
    /// Each message, and its lease.
    leases: BTreeMap<Serial, Serial>,
    /// When its stream next looks for leases that have run out.
    wake_at: Option<Tick>,
}

impl Core {
    /// Gives the backlog that is granted.
    pub(super) fn open_consumer(
        &mut self,
        stream: &mut Stream,
        id: &Name,
        path: &QueuePath,
        max_backlog: u32,
        lease: Option<Duration>,
    ) -> Result<u32> {
        let queue = self.open_queue(self.catalog.look_up(path)?, &path.queue);
        let granted = max_backlog.clamp(1, MAX_BACKLOG);
        let consumer = Consumer {
            queue,
            max_backlog: granted as usize,
            lease,
            leases: BTreeMap::new(),
            wake_at: None,
        };
        stream.consumers.insert(id.clone(), consumer);
        self.catalog.queue_mut(queue).consumers += 1;
        self.topics
            .consumers
            .entry(queue)
            .or_default()
            .insert(stream.caller.session);
        Ok(granted)
    }

    pub(super) fn close_consumer(&mut self, stream: &Stream, consumer: Consumer) {
        self.catalog.queue_mut(consumer.queue).consumers -= 1;
        if stream
            .consumers
            .values()
            .all(|other| other.queue != consumer.queue)
        {
            self.topics
                .consumers
                .entry(consumer.queue)
                .or_default()
                .remove(&stream.caller.session);
        }
        let is_shared = |tick: &Tick| {
            stream
                .consumers
                .values()
                .any(|other| other.wake_at == Some(*tick))
        };
        if let Some(tick) = consumer.wake_at.filter(|tick| !is_shared(tick)) {
            self.old_timers
                .remove(&(tick, Timer::Stream(stream.caller.session)));
        }
        for lease in consumer.leases.into_values() {
            if self.transactions.contains_key(&lease) {
                self.abort(lease, crate::core::Cause::Asked);
            }
        }
    }

    pub(super) fn lease_messages(
        &mut self,
        stream: &mut Stream,
        source: &mut dyn BodySource,
    ) -> Vec<Event> {
        let (mut events, mut bytes) = (Vec::new(), 0);
        for (id, consumer) in &mut stream.consumers {
            consumer
                .leases
                .retain(|_, lease| self.transactions.contains_key(lease));
            while consumer.leases.len() < consumer.max_backlog
                && bytes < BYTES_PER_FETCH
                && let Some(message) = self.catalog.queue(consumer.queue).next_to_deliver()
            {
                let body = match self.load_body(message, source) {
                    Ok(body) => body,
                    Err(error) if error.kind() == ErrorKind::Damaged => continue,
                    Err(_) => break,
                };
                let Ok(lease) = self.open_transaction(&stream.caller, consumer.lease) else {
                    break;
                };
                self.lock(message, Some(lease));
                consumer.leases.insert(message, lease);
                bytes += body.content.data.len();
                events.push(Event::Message(Delivery {
                    subscription: id.clone(),
                    cause: Cause::Published,
                    topic: self.catalog.queue(consumer.queue).name.clone(),
                    bookmark: self.bookmark(message),
                    published_at: self.messages[&message].header(message).enqueued_at,
                    key: None,
                    buffer_type: body.content.buffer_type,
                    data: body.content.data.clone(),
                }));
            }
            // A lease that runs out makes room, even if its message never becomes ready again.
            if consumer.wake_at.is_none_or(|tick| tick <= self.now.tick) {
                let leases = consumer.leases.values();
                consumer.wake_at = leases
                    .filter_map(|lease| self.transactions.get(lease)?.deadline)
                    .min();
                let wake = Timer::Stream(stream.caller.session);
                self.old_timers
                    .extend(consumer.wake_at.map(|tick| (tick, wake)));
            }
        }
        events
    }

    /// Ends those that are still held, and fails if any is not.
    pub(super) fn end_leases(
        &mut self,
        stream: &mut Stream,
        bookmarks: &[Bookmark],
        cancel: bool,
    ) -> Result<Stats> {
        let mut stats = Stats {
            topic_matches: bookmarks.len() as u64,
            ..Stats::default()
        };
        for message in bookmarks
            .iter()
            .filter_map(|bookmark| bookmark.serial_in(self.meta.store))
            .collect::<Vec<_>>()
        {
            let lease = stream
                .consumers
                .values_mut()
                .find_map(|consumer| consumer.leases.remove(&message));
            let Some(lease) = lease.filter(|lease| self.transactions.contains_key(lease)) else {
                continue;
            };
            stats.matches += 1;
            if cancel {
                self.abort(lease, crate::core::Cause::Asked);
            } else {
                self.commit(lease);
                stats.records_deleted += 1;
            }
        }
        match stats.topic_matches - stats.matches {
            0 => Ok(stats),
            lost => Err(ErrorKind::TransactionEnded.because(format!(
                "{lost} of the messages were not under lease here, and may be delivered again"
            ))),
        }
    }
}
