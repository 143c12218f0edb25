//! Consuming a queue by subscription. A message under lease is locked, in no transaction.

use std::time::Duration;

use atmiq_proto::model::{
    self, Bookmark, Delivery, ErrorKind, Event, Name, QueuePath, Result, Serial, Stats,
};

use super::{Context, Stream, Wait};
use crate::{
    core::{Core, Tick, retry},
    record::QueueId,
};

const MAX_BACKLOG: u32 = 256;

/// Of all a stream's consumers. They end together when it closes.
const MAX_LEASES: usize = 1024;

pub struct Consumer {
    pub queue: QueueId,
    pub max_backlog: u32,
    lease: Option<Duration>,
    backlog: u32,
}

pub(super) struct Lease {
    consumer: Name,
    ends_at: Option<Tick>,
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
            backlog: 0,
        })
    }
}

impl Stream {
    /// Those whose consumers could take a message.
    pub(super) fn awaited_queues(&self) -> impl Iterator<Item = QueueId> {
        let has_room =
            |it: &&Consumer| it.backlog < it.max_backlog && self.leases.len() < MAX_LEASES;
        self.consumers.values().filter(has_room).map(|it| it.queue)
    }

    /// A fetch that may not `wait` has its first body read at once.
    pub(super) fn lease_messages(
        &mut self,
        Context { core, source, .. }: &mut Context,
        wait: bool,
    ) {
        for (id, consumer) in &mut self.consumers {
            while consumer.backlog < consumer.max_backlog
                && self.leases.len() < MAX_LEASES
                && let Some(message) = core.catalog.queue(consumer.queue).next_to_deliver()
            {
                if (wait || !self.outbox.events.is_empty()) && !core.has_bodies(&[message], *source)
                {
                    self.waits.push(Wait::Body);
                    break;
                }
                let body = match core.load_body(message, *source) {
                    Ok(body) => body,
                    Err(error) if error.kind() == ErrorKind::Damaged => continue,
                    Err(_) => break,
                };
                core.lock(message, None);
                let ends_at = consumer.lease.map(|span| core.now.tick.after(span));
                self.first_lease_end = self.first_lease_end.into_iter().chain(ends_at).min();
                self.leases.insert(
                    message,
                    Lease {
                        consumer: id.clone(),
                        ends_at,
                    },
                );
                consumer.backlog += 1;
                self.outbox.add(Event::Message(Delivery {
                    subscription: id.clone(),
                    cause: model::Cause::Published,
                    topic: core.catalog.queue(consumer.queue).name.clone(),
                    bookmark: Bookmark::new(core.meta.store, message),
                    published_at: core.messages[&message].header(message).enqueued_at,
                    key: None,
                    buffer_type: body.content.buffer_type,
                    data: body.content.data.clone(),
                }));
                if self.outbox.has_enough(core) {
                    return;
                }
            }
        }
    }

    /// Ends those that are still held, and fails if any is not.
    pub(super) fn end_leases(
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
            if !self.end_lease(message) {
                continue;
            }
            stats.matches += 1;
            if cancel {
                retry::return_rolled_back(core, message);
            } else {
                core.remove(message);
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

    /// Returns the messages whose leases have run out.
    pub(super) fn expire_leases(&mut self, core: &mut Core) {
        let now = core.now.tick;
        let count = self.return_messages(core, |lease| lease.ends_at.is_some_and(|at| at <= now));
        if count > 0 {
            let client = &*self.caller.label;
            tracing::warn!(
                client,
                count,
                "leases ran out, and their messages went back"
            );
        }
        self.first_lease_end = self.leases.values().filter_map(|it| it.ends_at).min();
    }

    /// Ends one consumer, or all.
    pub(super) fn close_consumers(&mut self, core: &mut Core, is_chosen: impl Fn(&Name) -> bool) {
        self.return_messages(core, |lease| is_chosen(&lease.consumer));
        for (_, consumer) in self.consumers.extract_if(.., |id, _| is_chosen(id)) {
            core.catalog.queue_mut(consumer.queue).consumers -= 1;
        }
    }

    /// Gives how many.
    fn return_messages(&mut self, core: &mut Core, is_chosen: impl Fn(&Lease) -> bool) -> usize {
        let chosen = self.leases.iter().filter(|(_, lease)| is_chosen(lease));
        let messages: Vec<_> = chosen.map(|(&message, _)| message).collect();
        for &message in &messages {
            self.end_lease(message);
            retry::return_rolled_back(core, message);
        }
        messages.len()
    }

    /// Says whether there was one.
    fn end_lease(&mut self, message: Serial) -> bool {
        let lease = self.leases.remove(&message);
        let consumer = lease.and_then(|lease| self.consumers.get_mut(&lease.consumer));
        consumer.map(|consumer| consumer.backlog -= 1).is_some()
    }
}
