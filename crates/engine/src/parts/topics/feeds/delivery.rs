//! Delivering the log to feeds.
//!
//! A queue is fed in the commit that publishes. If it has no room, or something is withheld, the
//! feed falls behind in the log, which retention then spares, and catches up later. No publish
//! is refused for it.
//!
//! An event for a service counts as fed once a server takes it. Until then the stored position
//! stays before it, so that it outlasts the daemon too.

use std::sync::Arc;

use atmiq_proto::{
    format::record::Document,
    model::{Content, ErrorKind, FeedTarget, Result, Serial},
};

use super::{Feeds, RunningFeed};
use crate::{
    core::{Caller, Core, Tick},
    parts::{
        services::{Notice, Notification, Services, Ticket},
        topics::{Entry, EntryKind, READ_RETRY, log::Log},
    },
    record::BodySource,
};

/// Of one feed's calls. Later events wait in the log.
const MAX_QUEUED_CALLS: usize = 512;
const MAX_QUEUED_BYTES: usize = 1 << 20;

/// The log, and where its entries go.
pub(in super::super) struct Outlets<'a> {
    core: &'a mut Core,
    services: &'a mut Services,
    log: &'a mut Log,
}

impl<'a> Outlets<'a> {
    pub fn new(core: &'a mut Core, services: &'a mut Services, log: &'a mut Log) -> Self {
        Self {
            core,
            services,
            log,
        }
    }
}

impl RunningFeed {
    /// Whether its calls that wait are under that fraction of their limits.
    fn has_queued_under(&self, divisor: usize) -> bool {
        self.queued.len() < MAX_QUEUED_CALLS / divisor
            && self.queued_bytes < MAX_QUEUED_BYTES / divisor
    }
}

impl Feeds {
    /// Has those that are behind try again.
    pub fn wake(&mut self) {
        if self.all.values().any(|feed| feed.read_through.is_some()) {
            self.catch_up_at = Some(Tick::default());
        }
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        self.catch_up_at
    }

    /// Gives new entries to the feeds that are not behind.
    pub fn follow(&mut self, cx: &mut Outlets) {
        self.hear_services(cx);
        let count = cx.log.fresh_entries().len();
        let first = std::mem::replace(&mut self.offered, count);
        if self.all.is_empty() || first == count {
            return;
        }
        for index in first..count {
            let entry = Arc::clone(&cx.log.fresh_entries()[index]);
            self.offer(cx, &entry);
        }
        self.hear_services(cx);
    }

    fn offer(&mut self, cx: &mut Outlets, entry: &Arc<Entry>) {
        let body = Document::new(entry.buffer_type, &entry.data);
        let before = Serial(entry.serial.0 - 1);
        let covering = self.covering(&cx.log.topics.get(entry.topic).name);
        let current = covering.filter(|feed| feed.read_through.is_none());
        for handle in current.map(|feed| feed.record.handle).collect::<Vec<_>>() {
            let interest = &self.all[&handle].interest;
            if (cx.log.holds.position_for(interest)).is_some_and(|held| held < entry.serial) {
                self.set_position(handle, Some(before), None);
            } else if entry.kind == EntryKind::Published
                && interest.passes(&body)
                && let Err(cause) = self.deliver(cx, handle, entry)
                && self.all.contains_key(&handle)
            {
                tracing::warn!("a durable subscription has fallen behind: {cause}");
                self.set_position(handle, Some(before), Some(entry));
            }
        }
    }

    /// Gives a page to each feed that is behind.
    pub fn catch_up(&mut self, cx: &mut Outlets, source: &mut dyn BodySource) {
        let now = cx.core.now.tick;
        if self.catch_up_at.take_if(|tick| *tick <= now).is_none() {
            return;
        }
        let ready = self.all.values().filter(|feed| feed.has_queued_under(2));
        let behind = ready.filter_map(|feed| Some((feed.record.handle, feed.read_through?)));
        for (handle, position) in behind.collect::<Vec<_>>() {
            if let Err(cause) = self.deliver_page(cx, handle, position, source) {
                tracing::debug!("a durable subscription is still behind: {cause}");
                // Room in a queue gives a signal, and a store that reads again gives none.
                if cause.kind() == ErrorKind::Storage {
                    self.catch_up_at.get_or_insert(now.after(READ_RETRY));
                }
            }
        }
    }

    fn deliver_page(
        &mut self,
        cx: &mut Outlets,
        handle: Serial,
        mut position: Serial,
        source: &mut dyn BodySource,
    ) -> Result<()> {
        if let Some(entry) = self.all[&handle].stuck_on.clone() {
            self.deliver(cx, handle, &entry)?;
            position = entry.serial;
            cx.log.topics.trim_soon(entry.topic, cx.core.now.tick);
            self.set_position(handle, Some(position), None);
        }
        let interest = &self.all[&handle].interest;
        let held = cx.log.holds.position_for(interest);
        let page = cx.log.page(interest, position, source)?;
        let is_last = page.is_empty();
        let mut entries: Vec<_> = page.into_iter().map(Arc::new).collect();
        if is_last {
            let is_due = |serial| serial > position && held.is_none_or(|held| serial <= held);
            let fresh = cx.log.fresh_entries().iter();
            entries.extend(fresh.filter(|entry| is_due(entry.serial)).cloned());
        }
        for entry in entries {
            let interest = &self.all[&handle].interest;
            let is_covered = interest.covers(&cx.log.topics.get(entry.topic).name);
            if is_covered {
                cx.log.topics.trim_soon(entry.topic, cx.core.now.tick);
            }
            if is_covered
                && entry.kind == EntryKind::Published
                && interest.passes(&Document::new(entry.buffer_type, &entry.data))
            {
                (self.deliver(cx, handle, &entry))
                    .inspect_err(|_| self.set_position(handle, Some(position), Some(&entry)))?;
            }
            position = entry.serial;
        }
        if is_last {
            self.set_position(handle, held.map(|held| held.max(position)), None);
        } else {
            self.set_position(handle, Some(position), None);
            self.catch_up_at = Some(Tick::default());
        }
        Ok(())
    }

    /// An error says why the entry must wait in the log.
    fn deliver(&mut self, cx: &mut Outlets, handle: Serial, entry: &Entry) -> Result<()> {
        let sender: Arc<str> = format!("topic={}", cx.log.topics.get(entry.topic).name).into();
        let feed = self.all.get_mut(&handle).expect("it was just listed");
        let (service, persists) = match feed.record.feed.target.clone() {
            FeedTarget::Queue(path, mut message) => {
                (message.content.buffer_type, message.content.data) = entry.body();
                let caller = Caller::unlimited(0, sender);
                return cx.core.enqueue(&caller, None, &path, *message).map(drop);
            }
            FeedTarget::Service { name, persists } if persists || cx.services.may_return(&name) => {
                (name, persists)
            }
            FeedTarget::Service { name, .. } => {
                let cause =
                    "the service is gone, so its subscription has ended, with any later events";
                cx.services.count_dropped(&name, 1, cause);
                self.remove(cx.core, cx.log, handle);
                return Err(ErrorKind::NoService.because(cause));
            }
        };
        if !feed.has_queued_under(1) {
            let cause = format!("its service, {service}, is not keeping up");
            return Err(ErrorKind::Busy.because(cause));
        }
        let call = Notification {
            service,
            content: Content::new(entry.buffer_type, entry.data.clone()),
            sender,
            persists,
            ticket: Ticket(handle, entry.serial),
        };
        cx.services.notify(cx.core, call)?;
        (feed.queued).insert(entry.serial, (entry.topic, entry.data.len()));
        feed.queued_bytes += entry.data.len();
        self.moved.insert(handle);
        Ok(())
    }

    fn hear_services(&mut self, cx: &mut Outlets) {
        for notice in cx.services.take_notices() {
            match notice {
                Notice::Ready => self.wake(),
                Notice::Taken(Ticket(handle, entry)) => self.note_taken(cx, handle, entry),
                Notice::Returned { ticket, service } => match self.all.get_mut(&ticket.0) {
                    // All its calls are withdrawn together, and are made again from the log.
                    Some(feed) => {
                        (feed.read_through, feed.stuck_on) = (feed.position(), None);
                        (feed.queued, feed.queued_bytes) = Default::default();
                    }
                    None => (cx.services).count_dropped(&service, 1, "its subscription has ended"),
                },
            }
        }
    }

    fn note_taken(&mut self, cx: &mut Outlets, handle: Serial, entry: Serial) {
        if let Some(feed) = self.all.get_mut(&handle)
            && let Some((topic, bytes)) = feed.queued.remove(&entry)
        {
            feed.queued_bytes -= bytes;
            if feed.read_through.is_some() {
                self.catch_up_at = Some(Tick::default());
            }
            cx.log.topics.trim_soon(topic, cx.core.now.tick);
            self.moved.insert(handle);
            self.has_sent = true;
        }
    }

    fn set_position(
        &mut self,
        handle: Serial,
        read_through: Option<Serial>,
        stuck_on: Option<&Arc<Entry>>,
    ) {
        if let Some(feed) = self.all.get_mut(&handle) {
            (feed.read_through, feed.stuck_on) = (read_through, stuck_on.cloned());
            self.moved.insert(handle);
        }
    }
}
