//! Consuming a queue by subscription. A lease is a transaction that holds one message.

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::model::{
    self, Bookmark, Delivery, ErrorKind, Event, QueuePath, Result, Serial, Stats,
};

use super::{Context, Stream, fetch::FETCH_BYTES};
use crate::{
    core::{Cause, Core},
    record::QueueId,
};

const MAX_BACKLOG: u32 = 256;

pub struct Consumer {
    pub queue: QueueId,
    pub max_backlog: u32,
    lease: Option<Duration>,
    /// Each message, and its lease.
    leases: BTreeMap<Serial, Serial>,
}

impl Consumer {
    pub fn open(
        core: &mut Core,
        path: &QueuePath,
        max_backlog: u32,
        lease: Option<Duration>,
    ) -> Result<Self> {
        let queue = core.open_queue(core.catalog.look_up(path)?, &path.queue);
        core.catalog.queue_mut(queue).consumers += 1;
        Ok(Self {
            queue,
            max_backlog: max_backlog.clamp(1, MAX_BACKLOG),
            lease,
            leases: BTreeMap::new(),
        })
    }

    pub fn close(self, core: &mut Core) {
        core.catalog.queue_mut(self.queue).consumers -= 1;
        for lease in self.leases.into_values() {
            if core.transactions.contains_key(&lease) {
                core.abort(lease, Cause::Asked);
            }
        }
    }
}

impl Stream {
    pub fn lease_messages(&mut self, Context { core, source, .. }: &mut Context) {
        let mut bytes = 0;
        for (id, consumer) in &mut self.consumers {
            (consumer.leases).retain(|_, lease| core.transactions.contains_key(lease));
            while consumer.leases.len() < consumer.max_backlog as usize
                && bytes < FETCH_BYTES
                && let Some(message) = core.catalog.queue(consumer.queue).next_to_deliver()
            {
                let body = match core.load_body(message, *source) {
                    Ok(body) => body,
                    Err(error) if error.kind() == ErrorKind::Damaged => continue,
                    Err(_) => break,
                };
                let Ok(lease) = core.open_transaction(&self.caller, consumer.lease) else {
                    break;
                };
                core.lock(message, Some(lease));
                consumer.leases.insert(message, lease);
                bytes += body.content.data.len();
                self.outbox.events.push(Event::Message(Delivery {
                    subscription: id.clone(),
                    cause: model::Cause::Published,
                    topic: core.catalog.queue(consumer.queue).name.clone(),
                    bookmark: Bookmark::new(core.meta.store, message),
                    published_at: core.messages[&message].header(message).enqueued_at,
                    key: None,
                    buffer_type: body.content.buffer_type,
                    data: body.content.data.clone(),
                }));
            }
        }
    }

    /// Ends those that are still held, and fails if any is not.
    pub fn end_leases(
        &mut self,
        core: &mut Core,
        bookmarks: &[Bookmark],
        cancel: bool,
    ) -> Result<Stats> {
        let mut stats = Stats {
            topic_matches: bookmarks.len() as u64,
            ..Stats::default()
        };
        let store = core.meta.store;
        for message in bookmarks.iter().filter_map(|one| one.serial_in(store)) {
            let lease =
                (self.consumers.values_mut()).find_map(|consumer| consumer.leases.remove(&message));
            let Some(lease) = lease.filter(|lease| core.transactions.contains_key(lease)) else {
                continue;
            };
            stats.matches += 1;
            if cancel {
                core.abort(lease, Cause::Asked);
            } else {
                core.commit(lease);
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
