//! Delivering the log to feeds.
//!
//! A queue is fed in the commit that publishes. If it has no room, something is withheld, or the
//! turn cannot hold so many, the feed falls behind in the log, which retention then spares, and
//! catches up later. No publish is refused for it.
//!
//! An event for a service counts as fed once a server takes it. Until then the stored position
//! stays before it, so that it outlasts the daemon too.

use std::sync::Arc;

use atmiq_proto::{
    format::record::Document,
    model::{Content, Error, ErrorKind, FeedTarget, Result, Serial},
};

use super::{Feeds, Obstacle, RunningFeed};
use crate::{
    core::{Caller, Core, Entrance, Queue},
    parts::{
        services::{Notice, Notification, Services, Ticket},
        topics::{Context, Entry, EntryKind},
    },
};

/// Of one feed's calls. Later events wait in the log.
const MAX_QUEUED_CALLS: usize = 512;
const MAX_QUEUED_BYTES: usize = 1 << 20;

impl Feeds {
    /// Gives new entries to the feeds that are not behind.
    pub fn follow(&mut self, cx: &mut Context, services: &mut Services) {
        self.hear(cx, services);
        let count = cx.log.fresh_entries().len();
        let new = std::mem::replace(&mut self.offered, count)..count;
        if self.live.is_empty() || new.is_empty() {
            return;
        }
        for index in new {
            let entry = Arc::clone(&cx.log.fresh_entries()[index]);
            let (topic, body) = (&cx.log.topics.get(entry.topic).name, entry.document());
            for handle in self
                .live
                .of(topic, &cx.core.budget)
                .copied()
                .collect::<Vec<_>>()
            {
                let feed = self.all.get_mut(&handle).expect("just listed");
                let outcome = feed.offer(cx, services, &entry, &body);
                if let Err(cause) = &outcome
                    && !feed.has_ended
                {
                    tracing::warn!("a durable subscription has fallen behind: {cause}");
                }
                self.note_outcome(cx, handle, outcome);
            }
        }
        self.hear(cx, services);
    }

    /// Gives a page to each feed that is behind and may get on, as far as the budget goes.
    pub fn catch_up(&mut self, cx: &mut Context, services: &mut Services) {
        for _ in 0..self.schedule.count_due(cx.core.now.tick) {
            let Some(handle) = self.schedule.take_due() else {
                continue;
            };
            cx.core.budget.step(1);
            if self.migrate(cx.core, handle).is_err() {
                self.schedule.wait(handle, Obstacle::Disk, cx.core.now.tick);
                continue;
            }
            let feed = self
                .all
                .get_mut(&handle)
                .expect("forgotten when it is removed");
            let outcome = (feed.deliver_page(cx, services)).inspect_err(|cause| {
                tracing::debug!("a durable subscription is still behind: {cause}")
            });
            // Each that gets on brings more, until the disk refuses them.
            if self.note_outcome(cx, handle, outcome) != Some(Obstacle::Disk) {
                self.schedule.scout(2);
            }
            if cx.core.should_yield() {
                return;
            }
        }
    }

    /// Gives what the feed now waits for.
    fn note_outcome(
        &mut self,
        cx: &mut Context,
        handle: Serial,
        outcome: Result<Option<Obstacle>>,
    ) -> Option<Obstacle> {
        let feed = &self.all[&handle];
        if feed.has_ended {
            self.remove(cx.core, cx.log, handle);
            return None;
        }
        let obstacle = outcome.unwrap_or_else(|cause| Some(feed.obstacle(cx.core, &cause)));
        self.refile(handle);
        if let Some(obstacle) = obstacle {
            self.schedule.wait(handle, obstacle, cx.core.now.tick);
        }
        obstacle
    }

    fn hear(&mut self, cx: &mut Context, services: &mut Services) {
        for notice in services.take_notices() {
            match notice {
                Notice::Ready => self.schedule.clear(Obstacle::Service, usize::MAX),
                Notice::Taken(Ticket(handle, entry)) => {
                    if let Some(feed) = self.all.get_mut(&handle)
                        && let Some((topic, bytes)) = feed.queued.remove(&entry)
                    {
                        feed.queued_bytes -= bytes;
                        cx.trim_soon(topic);
                        self.has_sent = true;
                        self.refile(handle);
                    }
                }
                Notice::Returned { ticket, service } => match self.all.get_mut(&ticket.0) {
                    // All its calls are withdrawn together, and are made again from the log.
                    Some(feed) => {
                        (feed.read_through, feed.stuck_on) = (feed.position(), None);
                        (feed.queued, feed.queued_bytes) = Default::default();
                        self.refile(ticket.0);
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

    /// What it waits for, having failed so.
    fn obstacle(&self, core: &Core, cause: &Error) -> Obstacle {
        let (path, options) = match &self.record.feed.target {
            _ if cause.kind() == ErrorKind::Storage => return Obstacle::Store,
            FeedTarget::Service { .. } => return Obstacle::Service,
            FeedTarget::Queue(path, options) => (path, options),
        };
        let id = core.catalog.existing_queue(path).ok();
        let size = self
            .stuck_on
            .as_ref()
            .map_or(0, |it| it.data.len() + it.headers.size());
        let has_room = |queue: &Queue| {
            let durability = options.durability.unwrap_or(queue.config.durability);
            (core.catalog.check_room(queue, size as u32, durability)).is_ok()
        };
        let is_short = cause.kind() == ErrorKind::Full && core.disk.is_short();
        match is_short && id.is_none_or(|id| has_room(core.catalog.queue(id))) {
            true => Obstacle::Disk,
            false => Obstacle::Queue(id),
        }
    }

    fn covers(&self, cx: &Context, entry: &Entry) -> bool {
        self.interest.covers(&cx.log.topics.get(entry.topic).name)
    }

    fn wants(&self, cx: &Context, entry: &Entry, body: &Document) -> bool {
        entry.kind == EntryKind::Published && self.interest.passes(body, &cx.core.budget)
    }

    /// Gives what it has fallen behind for, unless that is an error or the budget.
    fn offer(
        &mut self,
        cx: &mut Context,
        services: &mut Services,
        entry: &Arc<Entry>,
        body: &Document,
    ) -> Result<Option<Obstacle>> {
        if !self.covers(cx, entry) {
            return Ok(None);
        }
        let held = cx.log.holds.position_for(&self.interest);
        let is_held = held.is_some_and(|held| held < entry.serial);
        if is_held || cx.core.budget.is_overdrawn() {
            self.read_through = Some(Serial(entry.serial.0 - 1));
        } else if self.wants(cx, entry, body) {
            self.deliver(cx, services, entry)?;
        }
        Ok(is_held.then_some(Obstacle::Hold))
    }

    /// Gives what keeps it from the next, unless that is an error or the budget.
    fn deliver_page(
        &mut self,
        cx: &mut Context,
        services: &mut Services,
    ) -> Result<Option<Obstacle>> {
        let Some(mut position) = self.read_through else {
            return Ok(None);
        };
        if !self.has_queued_under(2) {
            return Ok(Some(Obstacle::Service));
        }
        if let Some(entry) = self.stuck_on.take() {
            self.deliver(cx, services, &entry)?;
            (position, self.read_through) = (entry.serial, Some(entry.serial));
            cx.trim_soon(entry.topic);
        }
        let held = cx.log.holds.position_for(&self.interest);
        let page = cx.page(&self.interest, position)?;
        let is_last = page.through >= cx.log.end_for(&self.interest);
        let mut entries: Vec<_> = page.items.into_iter().map(Arc::new).collect();
        if is_last {
            let is_due = |serial| serial > position && held.is_none_or(|held| serial <= held);
            let fresh = cx.log.fresh_entries().iter();
            cx.core.budget.step(fresh.len() / 16);
            entries.extend(
                fresh
                    .filter(|it| is_due(it.serial) && self.covers(cx, it))
                    .cloned(),
            );
        }
        for entry in entries {
            if self.covers(cx, &entry) {
                cx.trim_soon(entry.topic);
                if self.wants(cx, &entry, &entry.document()) {
                    self.deliver(cx, services, &entry)?;
                }
            }
            position = entry.serial;
            if cx.core.budget.is_overdrawn() {
                self.read_through = Some(position);
                return Ok(None);
            }
        }
        self.read_through = match is_last {
            true => held.map(|held| held.max(position)),
            false => Some(page.through),
        };
        Ok(held.filter(|_| is_last).map(|_| Obstacle::Hold))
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
                let content = &mut message.content;
                (content.buffer_type, content.data, content.headers) = entry.body();
                let caller = Caller::unlimited(0, sender);
                let enqueued =
                    (cx.core).enqueue(&caller, None, &path, *message, Entrance::Accepted);
                return enqueued.map(drop);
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
        let content = Content {
            headers: entry.headers.clone(),
            ..Content::new(entry.buffer_type, entry.data.clone())
        };
        let size = content.size();
        let call = Notification {
            service,
            content,
            sender,
            persists,
            ticket: Ticket(self.record.handle, entry.serial),
        };
        services.notify(cx.core, call)?;
        (self.queued).insert(entry.serial, (entry.topic, size));
        self.queued_bytes += size;
        Ok(())
    }
}
