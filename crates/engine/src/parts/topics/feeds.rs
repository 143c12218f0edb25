//! Durable subscriptions that feed a queue or call a service.
//!
//! A queue is fed in the commit that publishes. If it has no room, the feed falls behind in
//! the log, which retention then spares, and catches up later. No publish is refused for it.
//!
//! An event for a service counts as fed once a server takes it. Until then the stored position
//! stays before it, so that it outlasts the daemon too.

use std::{collections::BTreeMap, sync::Arc};

use atmiq_proto::{
    format::record::{Condition, Document},
    model::{Content, ErrorKind, Name, NewMessage, Principal, Result, Serial, Topics, invalid},
    wire::{Feed, FeedTarget},
};

use super::{Entry, EntryKind, Interest, TopicId, TopicState, stored::FeedRecord};
use crate::{
    config::Rights,
    core::{Caller, Core},
    parts::services::{Notice, Notification, Ticket},
    record::{BodySource, Change, StateRecord},
};

const MAX_FEEDS: usize = 10_000;

/// Of one feed's calls. Later events wait in the log.
const MAX_QUEUED_CALLS: usize = 512;
const MAX_QUEUED_BYTES: usize = 1 << 20;

pub(super) struct RunningFeed {
    pub(super) record: FeedRecord,
    pub(super) interest: Interest,
    /// The entry that its queue last had no room for.
    stuck_on: Option<Arc<Entry>>,
    /// Set while it has not read the log beyond this position.
    read_through: Option<Serial>,
    /// The entries whose calls no server has taken.
    queued: BTreeMap<Serial, (TopicId, usize)>,
    queued_bytes: usize,
}

impl RunningFeed {
    pub fn new(record: FeedRecord) -> Result<Self> {
        // Until `revise_feed` has looked at the rules.
        let reader = match record.maker {
            Some(_) => Rights::UNLIMITED.withdrawn(),
            None => Rights::UNLIMITED,
        };
        let topics = match &record.feed.topics {
            Topics::Matching(pattern) if !record.matches_characters => {
                &Topics::Matching(format!("(?-u){pattern}"))
            }
            topics => topics,
        };
        let interest = Interest::compile(topics, record.feed.filter.as_ref(), reader)?;
        Ok(Self {
            read_through: record.behind,
            queued: BTreeMap::new(),
            queued_bytes: 0,
            record,
            interest,
            stuck_on: None,
        })
    }

    pub fn covers(&self, topic: &Name) -> bool {
        self.interest.covers(topic)
    }

    pub fn is_behind(&self) -> bool {
        self.read_through.is_some()
    }

    /// Whether its calls that wait are under that fraction of their limits.
    fn has_queued_under(&self, divisor: usize) -> bool {
        self.queued.len() < MAX_QUEUED_CALLS / divisor
            && self.queued_bytes < MAX_QUEUED_BYTES / divisor
    }

    /// Works out the position to store, and says whether it has changed.
    fn update_position(&mut self) -> bool {
        let before_queued = self.queued.keys().next().map(|entry| Serial(entry.0 - 1));
        let position = before_queued.or(self.read_through);
        std::mem::replace(&mut self.record.behind, position) != position
    }
}

impl TopicState {
    pub fn has_feed(&self, handle: Serial) -> bool {
        self.feeds.contains_key(&handle)
    }
}

/// Whether they differ at most in whose rules their filters follow.
fn is_written_alike(one: &Feed, other: &Feed) -> bool {
    let [ours, theirs] = [one, other].map(|feed| {
        let filter = feed.filter.as_ref();
        let filter = filter.map(|it| (&it.text, it.is_for_events, &it.fields));
        (&feed.topics, filter, &feed.target)
    });
    ours == theirs
}

impl Core {
    /// The same feed again gives the same handle, so a program may subscribe at every start.
    pub(super) fn add_feed(&mut self, caller: &Caller, feed: Feed) -> Result<Serial> {
        if let FeedTarget::Queue(path, _) = &feed.target {
            self.catalog.look_up(path)?;
        }
        feed.filter.iter().try_for_each(Condition::check_new)?;
        let maker = caller.as_maker();
        let account = |maker: &Option<Principal>| maker.as_ref().map(Principal::own_account);
        let mut feeds = self.topics.feeds.values().map(|running| &running.record);
        let same = feeds.find(|record| {
            record.name.is_none()
                && is_written_alike(&record.feed, &feed)
                && account(&record.maker) == account(&maker)
        });
        let record = match same {
            Some(same) if same.maker == maker && same.feed == feed && same.matches_characters => {
                return Ok(same.handle);
            }
            // Its maker's groups have changed, or the rules that it is read by.
            Some(same) => FeedRecord {
                feed,
                maker,
                matches_characters: true,
                ..same.clone()
            },
            None if self.topics.feeds.len() >= MAX_FEEDS => {
                return Err(ErrorKind::Full.because(format!(
                    "there are {MAX_FEEDS} durable subscriptions already"
                )));
            }
            None => FeedRecord {
                handle: self.new_serial(),
                name: None,
                feed,
                behind: None,
                maker,
                matches_characters: true,
            },
        };
        let handle = record.handle;
        self.put_feed(record)?;
        self.revise_feed(handle);
        Ok(handle)
    }

    pub(crate) fn check_feed_owner(&self, rights: &Rights, handle: i64) -> Result<()> {
        self.topics
            .feeds
            .get(&Serial(handle))
            .map_or(Ok(()), |feed| {
                rights.check_owner(
                    feed.interest.reader.account(),
                    format_args!("subscription {handle}"),
                )
            })
    }

    pub(super) fn cancel_feed(&mut self, caller: &Caller, handle: Serial) -> Result<i64> {
        let feed = self
            .topics
            .feeds
            .get(&handle)
            .filter(|feed| feed.record.name.is_none());
        let feed = feed.ok_or_else(|| invalid(format!("there is no subscription {}", handle.0)))?;
        let owner = feed.interest.reader.account();
        if owner != caller.rights.account() {
            let (handle, owner, by) = (handle.0, owner.to_string(), &*caller.label);
            tracing::info!(
                handle,
                owner,
                by,
                "another's durable subscription was removed"
            );
        }
        self.remove_feed(handle);
        Ok(1)
    }

    pub(crate) fn revise_feed_rights(&mut self) {
        for handle in self.topics.feeds.keys().copied().collect::<Vec<_>>() {
            self.revise_feed(handle);
        }
    }

    /// A feed that its maker could not add now takes nothing, but stays for the rules to mend.
    fn revise_feed(&mut self, handle: Serial) {
        let record = &self.topics.feeds[&handle].record;
        let Some(maker) = &record.maker else {
            return;
        };
        let mut rights = self.config.access.rights_of(maker);
        if let Err(cause) = self.check_feed(&rights, &record.feed)
            && cause.kind() == ErrorKind::PermissionDenied
        {
            let (handle, cause) = (handle.0, cause.to_string());
            tracing::warn!(handle, cause, "a durable subscription is suspended");
            rights = rights.withdrawn();
        }
        if let Some(feed) = self.topics.feeds.get_mut(&handle) {
            (feed.interest.reader, feed.stuck_on) = (rights, None);
        }
    }

    pub(super) fn configure_feeds(&mut self) {
        let mut configured = self.config.subscriptions.clone();
        let records: Vec<_> = self
            .topics
            .feeds
            .values()
            .map(|feed| feed.record.clone())
            .collect();
        let mut wanted = Vec::new();
        for record in records {
            match record.name.as_ref().map(|name| configured.remove(name)) {
                Some(Some(feed)) => wanted.push(FeedRecord {
                    feed,
                    matches_characters: true,
                    ..record
                }),
                Some(None) => self.remove_feed(record.handle),
                None => {}
            }
        }
        for (name, feed) in configured {
            wanted.push(FeedRecord {
                handle: self.new_serial(),
                name: Some(name),
                feed,
                behind: None,
                maker: None,
                matches_characters: true,
            });
        }
        for record in wanted {
            // The configuration's reader has compiled it once.
            let _ = self.put_feed(record);
        }
        self.topics.note_room();
    }

    pub(super) fn feeds_for(&self, topic: &Name, body: &Document) -> Vec<Serial> {
        let feeds = self.topics.feeds.iter();
        let wanting =
            feeds.filter(|(_, feed)| feed.interest.covers(topic) && feed.interest.passes(body));
        wanting.map(|(&handle, _)| handle).collect()
    }

    /// The position after which retention must spare `topic`.
    pub(super) fn earliest_feed_position(&self, topic: &Name) -> Option<Serial> {
        let feeds = self
            .topics
            .feeds
            .values()
            .filter(|feed| feed.interest.covers(topic));
        feeds.filter_map(|feed| feed.record.behind).min()
    }

    pub(super) fn run_feeds(&mut self, entry: &Arc<Entry>) {
        let body = Document::new(entry.buffer_type, &entry.data);
        for handle in self.feeds_for(self.topics.name_of(entry.topic), &body) {
            if !self.topics.feeds[&handle].is_behind()
                && let Err(cause) = self.feed_one(handle, entry)
                && self.topics.has_feed(handle)
            {
                tracing::warn!("a durable subscription has fallen behind: {cause}");
                self.set_feed_position(handle, Some(Serial(entry.serial.0 - 1)), Some(entry));
            }
        }
    }

    pub(super) fn catch_feeds_up(&mut self, source: &mut dyn BodySource) {
        if !std::mem::take(&mut self.topics.feeds_are_stirred) {
            return;
        }
        let behind = self
            .topics
            .feeds
            .iter()
            .filter(|(_, feed)| feed.has_queued_under(2))
            .filter_map(|(&handle, feed)| Some((handle, feed.read_through?)));
        for (handle, position) in behind.collect::<Vec<_>>() {
            if let Err(cause) = self.catch_up(handle, position, source) {
                tracing::debug!("a durable subscription is still behind: {cause}");
                // Room in a queue gives a signal, and a store that reads again gives none.
                if cause.kind() == ErrorKind::Storage {
                    self.look_for_disk_room_later();
                }
            }
        }
    }

    /// Feeds at most a page.
    fn catch_up(
        &mut self,
        handle: Serial,
        mut position: Serial,
        source: &mut dyn BodySource,
    ) -> Result<()> {
        if let Some(entry) = self.topics.feeds[&handle].stuck_on.clone() {
            self.feed_one(handle, &entry)?;
            position = entry.serial;
            self.topics.to_trim.insert(entry.topic);
            self.set_feed_position(handle, Some(position), None);
        }
        let page = self
            .topics
            .page(&self.topics.feeds[&handle].interest, position, source)?;
        let is_last = page.is_empty();
        let mut entries: Vec<_> = page.into_iter().map(Arc::new).collect();
        if is_last {
            entries.extend(
                self.topics
                    .fresh_entries
                    .iter()
                    .filter(|entry| entry.serial > position)
                    .cloned(),
            );
        }
        self.topics
            .to_trim
            .extend(entries.iter().map(|entry| entry.topic));
        for entry in entries {
            let interest = &self.topics.feeds[&handle].interest;
            let is_wanted = entry.kind == EntryKind::Published
                && interest.covers(self.topics.name_of(entry.topic))
                && interest.passes(&Document::new(entry.buffer_type, &entry.data));
            if is_wanted {
                self.feed_one(handle, &entry).inspect_err(|_| {
                    self.set_feed_position(handle, Some(position), Some(&entry))
                })?;
            }
            position = entry.serial;
        }
        self.set_feed_position(handle, (!is_last).then_some(position), None);
        self.topics.feeds_are_stirred |= !is_last;
        Ok(())
    }

    fn feed_one(&mut self, handle: Serial, entry: &Entry) -> Result<()> {
        let label: Arc<str> = format!("topic={}", self.topics.name_of(entry.topic)).into();
        match self.topics.feeds[&handle].record.feed.target.clone() {
            FeedTarget::Queue(path, options) => {
                let content = Content {
                    buffer_type: entry.buffer_type,
                    data: entry.data.clone(),
                    ..options.content
                };
                let caller = Caller::unlimited(0, label);
                self.enqueue(
                    &caller,
                    None,
                    &path,
                    NewMessage {
                        content,
                        ..*options
                    },
                )?;
            }
            FeedTarget::Service { name, persists } => {
                self.check_event_service(handle, &name, persists)?;
                let ticket = Ticket(handle, entry.serial);
                let call = Notification {
                    service: name,
                    content: Content::new(entry.buffer_type, entry.data.clone()),
                    sender: label,
                    ticket,
                    persists,
                };
                let mut services = std::mem::take(&mut self.lent_services);
                let result = services.notify(self, call);
                self.lent_services = services;
                result?;
                if let Some(feed) = self.topics.feeds.get_mut(&handle) {
                    feed.queued
                        .insert(entry.serial, (entry.topic, entry.data.len()));
                    feed.queued_bytes += entry.data.len();
                    self.store_feed_position(handle);
                }
            }
        }
        Ok(())
    }

    /// Says why an event must wait in the log. A feed that does not persist ends with its service.
    fn check_event_service(
        &mut self,
        handle: Serial,
        service: &Name,
        persists: bool,
    ) -> Result<()> {
        if !persists && !self.lent_services.may_return(service) {
            let cause = "the service is gone, so its subscription has ended, with any later events";
            self.lent_services.count_dropped(service, 1, cause);
            self.remove_feed(handle);
            return Err(ErrorKind::NoService.because(cause));
        }
        if !self.topics.feeds[&handle].has_queued_under(1) {
            return Err(
                ErrorKind::Busy.because(format!("its service, {service}, is not keeping up"))
            );
        }
        Ok(())
    }

    pub(super) fn hear_services(&mut self) {
        for notice in self.lent_services.take_notices() {
            match notice {
                Notice::Ready => self.topics.note_room(),
                Notice::Taken(Ticket(handle, entry)) => self.note_event_taken(handle, entry),
                Notice::Returned { ticket, service } => {
                    if !self.rewind_feed(ticket.0) {
                        self.lent_services
                            .count_dropped(&service, 1, "its subscription has ended");
                    }
                }
            }
        }
    }

    /// Goes back to before the events that no server has taken, whose calls the caller withdraws.
    /// Says whether there is such a feed.
    pub(crate) fn rewind_feed(&mut self, handle: Serial) -> bool {
        let Some(feed) = self.topics.feeds.get_mut(&handle) else {
            return false;
        };
        if !std::mem::take(&mut feed.queued).is_empty() {
            (feed.read_through, feed.stuck_on, feed.queued_bytes) = (feed.record.behind, None, 0);
        }
        true
    }

    pub(crate) fn note_event_taken(&mut self, handle: Serial, entry: Serial) {
        let Some(feed) = self.topics.feeds.get_mut(&handle) else {
            return;
        };
        if let Some((topic, bytes)) = feed.queued.remove(&entry) {
            feed.queued_bytes -= bytes;
            self.topics.feeds_are_stirred |= feed.is_behind();
            self.topics.to_trim.insert(topic);
            self.store_feed_position(handle);
        }
    }

    fn set_feed_position(
        &mut self,
        handle: Serial,
        read_through: Option<Serial>,
        stuck_on: Option<&Arc<Entry>>,
    ) {
        if let Some(feed) = self.topics.feeds.get_mut(&handle) {
            (feed.read_through, feed.stuck_on) = (read_through, stuck_on.cloned());
            self.store_feed_position(handle);
        }
    }

    fn store_feed_position(&mut self, handle: Serial) {
        if (self.topics.feeds.get_mut(&handle)).is_some_and(RunningFeed::update_position) {
            self.store_feed(handle);
        }
    }

    fn store_feed(&mut self, handle: Serial) {
        let record = StateRecord::Feed(self.topics.feeds[&handle].record.clone());
        self.batch.push(Change::PutState(Arc::new(record)));
    }

    fn put_feed(&mut self, record: FeedRecord) -> Result<()> {
        let (handle, mut feed) = (record.handle, RunningFeed::new(record)?);
        if let Some(old) = self.topics.feeds.remove(&handle) {
            (feed.read_through, feed.queued) = (old.read_through, old.queued);
            feed.queued_bytes = old.queued_bytes;
        }
        self.topics.feeds.insert(handle, feed);
        self.store_feed(handle);
        Ok(())
    }

    fn remove_feed(&mut self, handle: Serial) {
        if let Some(feed) = self.topics.feeds.remove(&handle) {
            self.topics.to_trim.extend(
                self.topics
                    .by_id
                    .keys()
                    .filter(|_| feed.record.behind.is_some()),
            );
            self.batch
                .push(Change::DeleteState(StateRecord::Feed(feed.record).key()));
        }
    }
}
