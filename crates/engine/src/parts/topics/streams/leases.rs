//! Consuming a queue by subscription. A message under lease is locked, in no transaction.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use atmiq_proto::model::{
    self, Bookmark, Delivery, Error, ErrorKind, Event, Filter, Name, QueuePath, Rejection, Result,
    Serial, Stats, invalid,
};

use super::{Context, Stream, Streams, Wait};
use crate::{
    config::{Permission, Rights},
    core::{Core, Found, Search, SessionId, Tick, chunks, retry},
    hash::HashMap,
    record::{Body, BodySource, QueueId},
};

const MAX_BACKLOG: u32 = 256;

/// Of all a stream's consumers. They end together when it closes.
const MAX_LEASES: usize = 1024;

/// The stream that holds each message.
pub(super) type Holders = Rc<RefCell<HashMap<Serial, SessionId>>>;

pub struct Consumer {
    pub queue: QueueId,
    pub max_backlog: u32,
    lease: Option<Duration>,
    search: Option<Box<Search>>,
    /// The numbers of its leases, which rise.
    backlog: BTreeSet<u64>,
}

pub(super) struct Lease {
    consumer: Name,
    number: u64,
    ends_at: Option<Tick>,
}

/// What a client has to say of a message that it holds.
#[derive(Clone, Copy)]
pub(super) enum Verdict<'a> {
    Remove,
    Return,
    Reject(&'a Rejection),
    Extend(Duration),
}

impl Consumer {
    pub fn open(
        core: &mut Core,
        path: &QueuePath,
        max_backlog: u32,
        lease: Option<Duration>,
        filter: Option<Filter>,
    ) -> Result<Self> {
        let queue = core.open_queue(core.catalog.look_up(path)?, &path.queue);
        let search = filter.map(|filter| Search::new(core, queue, &filter));
        let search = search.transpose()?.map(Box::new);
        core.catalog.queue_mut(queue).consumers += 1;
        Ok(Self {
            queue,
            max_backlog: max_backlog.clamp(1, MAX_BACKLOG),
            lease,
            search,
            backlog: BTreeSet::new(),
        })
    }

    fn has_room(&self) -> bool {
        self.backlog.len() < self.max_backlog as usize
    }

    /// Unless it `may_wait`, the first message's body is read at once.
    fn find(&mut self, core: &mut Core, source: &mut dyn BodySource, may_wait: bool) -> Found {
        let first = core.catalog.queue(self.queue).next_to_deliver();
        match (first, &mut self.search) {
            (None, _) => Found::Nothing,
            (_, Some(search)) => search.next(core, source).unwrap_or(Found::Nothing),
            (Some(first), None) if may_wait && !core.has_bodies(&[first], source) => {
                Found::Fetching
            }
            (Some(first), None) => Found::Message(first),
        }
    }
}

fn delivery(core: &Core, consumer: &Name, serial: Serial, body: &Body) -> Delivery {
    let mut message = Box::new(core.message(serial, body));
    let queue = core.catalog.queue(core.messages[&serial].queue);
    Delivery {
        subscription: consumer.clone(),
        cause: model::Cause::Published,
        topic: queue.name.clone(),
        bookmark: Bookmark::new(core.meta.store, serial),
        published_at: message.enqueued_at,
        key: None,
        buffer_type: message.content.buffer_type,
        data: std::mem::take(&mut message.content.data),
        headers: std::mem::take(&mut message.content.headers),
        envelope: Some(message),
    }
}

fn lost(count: usize) -> Error {
    ErrorKind::TransactionEnded.because(format!(
        "{count} of the messages were not under lease here, and may be delivered again"
    ))
}

impl Streams {
    /// Moves messages from their leases into a transaction: all, or none.
    pub fn hand_over(
        &mut self,
        core: &mut Core,
        rights: &Rights,
        transaction: Option<Serial>,
        bookmarks: &[Bookmark],
    ) -> Result<()> {
        let Some(transaction) = transaction else {
            return Err(ErrorKind::WrongState.because("only a transaction can take leases"));
        };
        if bookmarks.len() > MAX_LEASES {
            return Err(invalid(format!("a call may take {MAX_LEASES} leases")));
        }
        chunks::check_room_to_dequeue(core, transaction)?;
        let with_holder = |bookmark: &Bookmark| {
            let message = bookmark.serial_in(core.meta.store)?;
            Some((message, *self.holders.borrow().get(&message)?))
        };
        let held: Vec<_> = bookmarks.iter().filter_map(with_holder).collect();
        if held.len() < bookmarks.len() {
            return Err(lost(bookmarks.len() - held.len()));
        }
        for (message, session) in &held {
            let (owner, queue) = (
                &self.all[session].caller.rights,
                core.messages[message].queue,
            );
            rights.check_owner(owner.account(), format_args!("the lease"))?;
            (core.catalog).check_right_by_id(rights, Permission::Dequeue, queue)?;
        }
        for (message, session) in held {
            let stream = self.all.get_mut(&session).expect("its leases go with it");
            if stream.end_lease(message) {
                core.lock(message, Some(transaction));
                self.waits.wake(session, core.now.tick);
            }
        }
        Ok(())
    }
}

impl Stream {
    /// For those of its consumers that could take one.
    pub(super) fn awaited_messages(&self) -> impl Iterator<Item = Wait> {
        let has_room = |it: &&Consumer| it.has_room() && self.leases.len() < MAX_LEASES;
        (self.consumers.values().filter(has_room)).map(|it| match it.search {
            Some(_) => Wait::Match(it.queue),
            None => Wait::Message(it.queue),
        })
    }

    /// A fetch that may not `wait` has its first body read at once.
    pub(super) fn lease_messages(
        &mut self,
        Context { core, source, .. }: &mut Context,
        wait: bool,
    ) {
        for (id, consumer) in &mut self.consumers {
            while consumer.has_room() && self.leases.len() < MAX_LEASES {
                let may_wait = wait || !self.outbox.events.is_empty();
                let found = consumer.find(core, *source, may_wait);
                let Found::Message(message) = found else {
                    self.waits.extend(match found {
                        Found::Fetching => Some(Wait::Body),
                        Found::Unfinished => Some(Wait::Until(core.now.tick)),
                        _ => None,
                    });
                    break;
                };
                let body = match core.load_body(message, *source) {
                    Ok(body) => body,
                    Err(error) if error.kind() == ErrorKind::Damaged => continue,
                    Err(_) => break,
                };
                core.lock(message, None);
                let ends_at = consumer.lease.map(|span| core.now.tick.after(span));
                self.first_lease_end = self.first_lease_end.into_iter().chain(ends_at).min();
                let lease = Lease {
                    consumer: id.clone(),
                    number: consumer.backlog.last().map_or(0, |last| last + 1),
                    ends_at,
                };
                consumer.backlog.insert(lease.number);
                self.leases.insert(message, lease);
                (self.holders.borrow_mut()).insert(message, self.caller.session);
                (self.outbox).add(Event::Message(delivery(core, id, message, &body)));
                if self.outbox.has_enough(core) {
                    return;
                }
            }
        }
    }

    /// Does so with those that are still held, and fails if any is not.
    pub(super) fn decide(
        &mut self,
        core: &mut Core,
        bookmarks: &[Bookmark],
        verdict: Verdict,
    ) -> Result<Stats> {
        let mut stats = Stats {
            topic_matches: bookmarks.len() as u64,
            ..Stats::default()
        };
        let store = core.meta.store;
        for message in bookmarks.iter().filter_map(|one| one.serial_in(store)) {
            let Some(lease) = self.leases.get_mut(&message) else {
                continue;
            };
            stats.matches += 1;
            match verdict {
                Verdict::Extend(span) => {
                    lease.ends_at = Some(core.now.tick.after(span));
                    let ends = self.first_lease_end.into_iter().chain(lease.ends_at);
                    self.first_lease_end = ends.min();
                    continue;
                }
                Verdict::Remove => {
                    core.remove(message);
                    stats.records_deleted += 1;
                }
                Verdict::Return => retry::return_rolled_back(core, message),
                Verdict::Reject(rejection) => {
                    retry::check_memory_to_reject(core, message)?;
                    retry::return_rejected(core, message, rejection);
                }
            }
            self.end_lease(message);
        }
        match bookmarks.len() - stats.matches as usize {
            0 => Ok(stats),
            count => Err(lost(count)),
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

    /// Gives how many. A consumer may not have come to any but its oldest, so only that has failed.
    fn return_messages(&mut self, core: &mut Core, is_chosen: impl Fn(&Lease) -> bool) -> usize {
        let is_oldest =
            |it: &Lease| self.consumers[&it.consumer].backlog.first() == Some(&it.number);
        let chosen = self.leases.iter().filter(|(_, lease)| is_chosen(lease));
        let messages: Vec<_> = chosen.map(|(&it, lease)| (it, is_oldest(lease))).collect();
        for &(message, has_failed) in &messages {
            self.end_lease(message);
            match has_failed {
                true => retry::return_rolled_back(core, message),
                false => core.release(message),
            }
        }
        messages.len()
    }

    /// Says whether there was one.
    fn end_lease(&mut self, message: Serial) -> bool {
        let Some(lease) = self.leases.remove(&message) else {
            return false;
        };
        self.holders.borrow_mut().remove(&message);
        let consumer = self.consumers.get_mut(&lease.consumer);
        consumer.is_some_and(|consumer| consumer.backlog.remove(&lease.number))
    }
}
