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
    core::Caller,
    parts::{
        services::{Notice, Notification, Services, Ticket},
        topics::{AT_ONCE, Context, Entry, EntryKind, READ_RETRY},
    },
};

/// Of one feed's calls. Later events wait in the log.
const MAX_QUEUED_CALLS: usize = 512;
const MAX_QUEUED_BYTES: usize = 1 << 20;

impl Feeds {
    /// Has those that are behind try again.
    pub fn wake(&mut self) {
        if self.all.values().any(|feed| feed.read_through.is_some()) {
            self.catch_up_at = Some(AT_ONCE);
        }
    }

    /// Gives new entries to the feeds that are not behind.
    pub fn follow(&mut self, cx: &mut Context, services: &mut Services) {
        self.hear(cx, services);
        let count = cx.log.fresh_entries().len();
        let new = std::mem::replace(&mut self.offered, count)..count;
        if self.all.is_empty() || new.is_empty() {
            return;
        }
        for index in new {
            let entry = Arc::clone(&cx.log.fresh_entries()[index]);
            let body = entry.document();
            for feed in self.all.values_mut() {
                feed.offer(cx, services, &entry, &body);
            }
        }
        self.remove_ended(cx);
        self.hear(cx, services);
    }

    /// Gives a page to each feed that is behind.
    pub fn catch_up(&mut self, cx: &mut Context, services: &mut Services) {
        let now = cx.core.now.tick;
        if self.catch_up_at.take_if(|tick| *tick <= now).is_none() {
            return;
        }
        for feed in self.all.values_mut() {
            match feed.deliver_page(cx, services) {
                Ok(false) => {}
                Ok(true) => self.catch_up_at = Some(AT_ONCE),
                Err(cause) => {
                    tracing::debug!("a durable subscription is still behind: {cause}");
                    // Room in a queue gives a signal, and a store that reads again gives none.
                    if cause.kind() == ErrorKind::Storage {
                        self.catch_up_at.get_or_insert(now.after(READ_RETRY));
                    }
                }
            }
        }
        self.remove_ended(cx);
    }

    fn remove_ended(&mut self, cx: &mut Context) {
        while let Some(feed) = self.all.values().find(|feed| feed.has_ended) {
            self.remove(cx.core, cx.log, feed.record.handle);
        }
    }

    fn hear(&mut self, cx: &mut Context, services: &mut Services) {
        for notice in services.take_notices() {
            match notice {
                Notice::Ready => self.wake(),
                Notice::Taken(Ticket(handle, entry)) => {
                    if let Some(feed) = self.all.get_mut(&handle)
                        && let Some((topic, bytes)) = feed.queued.remove(&entry)
                    {
                        feed.queued_bytes -= bytes;
                        cx.trim_soon(topic);
                        self.has_sent = true;
                        self.catch_up_at =
                            feed.read_through.and(Some(AT_ONCE)).or(self.catch_up_at);
                    }
                }
                Notice::Returned { ticket, service } => match self.all.get_mut(&ticket.0) {
                    // All its calls are withdrawn together, and are made again from the log.
                    Some(feed) => {
                        (feed.read_through, feed.stuck_on) = (feed.position(), None);
                        (feed.queued, feed.queued_bytes) = Default::default();
                    }
                    None => services.count_dropped(&service, 1, "its subscription has ended"),
                },
            }
        }
    }
}

impl RunningFeed {
    /// Whether its calls that wait are under that fraction of their limits.
    fn has_queued_under(&self, divisor: usize) -> bool {
        self.queued.len() < MAX_QUEUED_CALLS / divisor
            && self.queued_bytes < MAX_QUEUED_BYTES / divisor
    }

    fn covers(&self, cx: &Context, entry: &Entry) -> bool {
        self.interest.covers(&cx.log.topics.get(entry.topic).name)
    }

    fn wants(&self, entry: &Entry, body: &Document) -> bool {
        entry.kind == EntryKind::Published && self.interest.passes(body)
    }

    fn offer(
        &mut self,
        cx: &mut Context,
        services: &mut Services,
        entry: &Arc<Entry>,
        body: &Document,
    ) {
        if self.read_through.is_some() || !self.covers(cx, entry) {
            return;
        }
        if (cx.log.holds.position_for(&self.interest)).is_some_and(|held| held < entry.serial) {
            self.read_through = Some(Serial(entry.serial.0 - 1));
        } else if self.wants(entry, body)
            && let Err(cause) = self.deliver(cx, services, entry)
            && !self.has_ended
        {
            tracing::warn!("a durable subscription has fallen behind: {cause}");
        }
    }

    /// Says whether there may be another.
    fn deliver_page(&mut self, cx: &mut Context, services: &mut Services) -> Result<bool> {
        let Some(mut position) = self.read_through.filter(|_| self.has_queued_under(2)) else {
            return Ok(false);
        };
        if let Some(entry) = self.stuck_on.take() {
            self.deliver(cx, services, &entry)?;
            (position, self.read_through) = (entry.serial, Some(entry.serial));
            cx.trim_soon(entry.topic);
        }
        let held = cx.log.holds.position_for(&self.interest);
        let page = cx.page(&self.interest, position)?;
        let is_last = page.is_empty();
        let mut entries: Vec<_> = page.into_iter().map(Arc::new).collect();
        if is_last {
            let is_due = |serial| serial > position && held.is_none_or(|held| serial <= held);
            let fresh = cx.log.fresh_entries().iter();
            entries.extend(fresh.filter(|entry| is_due(entry.serial)).cloned());
        }
        for entry in entries {
            if self.covers(cx, &entry) {
                cx.trim_soon(entry.topic);
                if self.wants(&entry, &entry.document()) {
                    self.deliver(cx, services, &entry)?;
                }
            }
            position = entry.serial;
        }
        self.read_through = match is_last {
            true => held.map(|held| held.max(position)),
            false => Some(position),
        };
        Ok(!is_last)
    }

    /// If it fails, the feed stays behind at this entry.
    fn deliver(
        &mut self,
        cx: &mut Context,
        services: &mut Services,
        entry: &Arc<Entry>,
    ) -> Result<()> {
        self.send(cx, services, entry).inspect_err(|_| {
            self.read_through = Some(Serial(entry.serial.0 - 1));
            self.stuck_on = Some(Arc::clone(entry));
        })
    }

    fn send(&mut self, cx: &mut Context, services: &mut Services, entry: &Entry) -> Result<()> {
        let sender: Arc<str> = format!("topic={}", cx.log.topics.get(entry.topic).name).into();
        let (service, persists) = match self.record.feed.target.clone() {
            FeedTarget::Service { name, persists } => (name, persists),
            FeedTarget::Queue(path, mut message) => {
                (message.content.buffer_type, message.content.data) = entry.body();
                let caller = Caller::unlimited(0, sender);
                return cx.core.enqueue(&caller, None, &path, *message).map(drop);
            }
        };
        if !(persists || services.may_return(&service)) {
            let cause = "the service is gone, so its subscription has ended, with any later events";
            services.count_dropped(&service, 1, cause);
            self.has_ended = true;
            return Err(ErrorKind::NoService.because(cause));
        }
        if !self.has_queued_under(1) {
            let cause = format!("its service, {service}, is not keeping up");
            return Err(ErrorKind::Busy.because(cause));
        }
        let call = Notification {
            service,
            content: Content::new(entry.buffer_type, entry.data.clone()),
            sender,
            persists,
            ticket: Ticket(self.record.handle, entry.serial),
        };
        services.notify(cx.core, call)?;
        (self.queued).insert(entry.serial, (entry.topic, entry.data.len()));
        self.queued_bytes += entry.data.len();
        Ok(())
    }
}
