//! Durable subscriptions, which feed a queue or call a service: which there are, and their rights.

mod delivery;
mod schedule;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_proto::{
    format::record::{Condition, Document},
    model::{
        ErrorKind, Feed, FeedTarget, Name, Principal, Publication, Result, Serial, Topics, invalid,
    },
};

use self::schedule::{Obstacle, Schedule};
use super::{Audience, Context, Entry, FeedRecord, Interest, Log, TopicId, check_feed};
use crate::{
    config::Rights,
    core::{Caller, Core, Tick},
    record::{QueueId, StateRecord},
};

const MAX_FEEDS: usize = 10_000;

#[derive(Default)]
pub(super) struct Feeds {
    pub all: BTreeMap<Serial, RunningFeed>,
    /// How many of this batch's entries they have been offered.
    offered: usize,
    audience: Audience<Serial>,
    /// Those that are not behind.
    live: Audience<Serial>,
    schedule: Schedule,
    /// Those whose positions may differ from what is stored.
    moved: BTreeSet<Serial>,
    /// Whether a server has taken an event in this batch.
    has_sent: bool,
}

pub(super) struct RunningFeed {
    pub record: FeedRecord,
    pub interest: Interest,
    /// The entry that its queue last had no room for.
    stuck_on: Option<Arc<Entry>>,
    /// Set while it has not read the log beyond this position.
    read_through: Option<Serial>,
    /// The entries whose calls no server has taken.
    queued: BTreeMap<Serial, (TopicId, usize)>,
    queued_bytes: usize,
    /// Set once its service has gone for good.
    has_ended: bool,
    /// Whether it is among the live ones.
    is_live: bool,
}

impl RunningFeed {
    /// Set while it has not delivered all that came after this.
    pub fn position(&self) -> Option<Serial> {
        let before_queued = self.queued.keys().next().map(|entry| Serial(entry.0 - 1));
        before_queued.or(self.read_through)
    }

    /// A feed that its maker could not add now takes nothing, but stays for the rules to mend.
    fn revise_rights(&mut self, core: &Core) {
        let Some(maker) = &self.record.maker else {
            return;
        };
        let mut rights = core.config.access.rights_of(maker);
        if let Err(cause) = check_feed(core, &rights, &self.record.feed)
            && cause.kind() == ErrorKind::PermissionDenied
        {
            let (handle, cause) = (self.record.handle.0, cause.to_string());
            tracing::warn!(handle, cause, "a durable subscription is suspended");
            rights = rights.withdrawn();
        }
        (self.interest.reader, self.stuck_on) = (rights, None);
    }

    fn store(&mut self, core: &mut Core) {
        self.record.behind = self.position();
        core.put_state(StateRecord::Feed(self.record.clone()));
    }
}

fn new_record(handle: Serial, feed: Feed, maker: Option<Principal>) -> FeedRecord {
    FeedRecord {
        handle,
        name: None,
        feed,
        behind: None,
        maker,
        matches_characters: true,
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

impl Feeds {
    pub fn covering(&self, core: &Core, topic: &Name) -> impl Iterator<Item = &RunningFeed> {
        let feeds = self
            .audience
            .of(topic, &core.budget)
            .map(|handle| &self.all[handle]);
        feeds.filter(|feed| feed.interest.covers(topic))
    }

    pub fn wanting(
        &self,
        core: &Core,
        publication: &Publication,
    ) -> impl Iterator<Item = &RunningFeed> {
        let body = Document::new(publication.buffer_type, &publication.data);
        let covering = self.covering(core, &publication.topic);
        covering.filter(move |feed| feed.interest.passes(&body, &core.budget))
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        self.schedule.next_deadline()
    }

    /// There is room in a queue, or with `None` on the disk.
    pub fn hear_of_room(&mut self, queue: Option<QueueId>, now: Tick) {
        self.schedule.clear(Obstacle::Queue(queue), 1);
        self.schedule.retry_all_soon(now);
    }

    pub fn hear_of_release(&mut self) {
        self.schedule.clear(Obstacle::Hold, usize::MAX);
    }

    /// One that is there already keeps its place in the log.
    pub fn restore(&mut self, record: FeedRecord) -> Result<()> {
        // Until `revise_rights` has looked at the rules.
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
        let (read_through, queued, queued_bytes) = match self.take(record.handle) {
            Some(old) => (old.read_through, old.queued, old.queued_bytes),
            None => (record.behind, BTreeMap::new(), 0),
        };
        let handle = record.handle;
        self.audience.add(&interest, handle);
        let feed = RunningFeed {
            record,
            interest,
            stuck_on: None,
            read_through,
            queued,
            queued_bytes,
            has_ended: false,
            is_live: false,
        };
        self.all.insert(handle, feed);
        self.refile(handle);
        Ok(())
    }

    /// The same feed again gives the same handle, so a program may subscribe at every start.
    pub fn add(&mut self, cx: &mut Context, caller: &Caller, feed: Feed) -> Result<Serial> {
        if let FeedTarget::Queue(path, _) = &feed.target {
            cx.core.catalog.look_up(path)?;
        }
        feed.filter.iter().try_for_each(Condition::check_new)?;
        let maker = caller.as_maker();
        let account = |maker: &Option<Principal>| maker.as_ref().map(Principal::own_account);
        let mut records = self.all.values().map(|running| &running.record);
        let same = records.find(|record| {
            record.name.is_none()
                && is_written_alike(&record.feed, &feed)
                && account(&record.maker) == account(&maker)
        });
        let handle = match same {
            Some(same) if same.maker == maker && same.feed == feed && same.matches_characters => {
                return Ok(same.handle);
            }
            // Its maker's groups have changed, or the rules that it is read by.
            Some(same) => same.handle,
            None if self.all.len() >= MAX_FEEDS => {
                return Err(ErrorKind::Full.because(format!(
                    "there are {MAX_FEEDS} durable subscriptions already"
                )));
            }
            None => cx.core.new_serial(),
        };
        self.put(cx.core, cx.log, new_record(handle, feed, maker))?;
        Ok(handle)
    }

    pub fn check_owner(&self, rights: &Rights, handle: i64) -> Result<()> {
        self.all.get(&Serial(handle)).map_or(Ok(()), |feed| {
            let owner = feed.interest.reader.account();
            rights.check_owner(owner, format_args!("subscription {handle}"))
        })
    }

    pub fn cancel(&mut self, cx: &mut Context, caller: &Caller, handle: i64) -> Result<()> {
        let feed = (self.all.get(&Serial(handle))).filter(|feed| feed.record.name.is_none());
        let feed = feed.ok_or_else(|| invalid(format!("there is no subscription {handle}")))?;
        let (owner, by) = (feed.interest.reader.account(), &*caller.label);
        if owner != caller.rights.account() {
            tracing::info!(handle, owner = ?owner.to_string(), by, "another's durable subscription was removed");
        }
        self.remove(cx.core, cx.log, Serial(handle));
        Ok(())
    }

    pub fn configure(&mut self, core: &mut Core, log: &mut Log) {
        for feed in self.all.values_mut() {
            feed.revise_rights(core);
        }
        let named = |(&handle, feed): (_, &RunningFeed)| Some((feed.record.name.clone()?, handle));
        let mut handles: BTreeMap<Name, Serial> = self.all.iter().filter_map(named).collect();
        for (name, feed) in &Arc::clone(&core.config).subscriptions {
            let handle = handles.remove(name).unwrap_or_else(|| core.new_serial());
            let is_same = |old: &FeedRecord| old.feed == *feed && old.matches_characters;
            if self
                .all
                .get(&handle)
                .is_some_and(|old| is_same(&old.record))
            {
                continue;
            }
            let mut record = new_record(handle, feed.clone(), None);
            record.name = Some(name.clone());
            // The configuration's reader has compiled it once.
            let _ = self.put(core, log, record);
        }
        for handle in handles.into_values() {
            self.remove(core, log, handle);
        }
        self.schedule.retry_all_soon(core.now.tick);
    }

    /// A position that has only passed entries over can wait for a commit to ride with.
    pub fn seal(&mut self, core: &mut Core) {
        self.offered = 0;
        if std::mem::take(&mut self.has_sent) || !core.batch.changes.is_empty() {
            for handle in std::mem::take(&mut self.moved) {
                let feed = self.all.get_mut(&handle);
                if let Some(feed) = feed.filter(|feed| feed.position() != feed.record.behind) {
                    feed.store(core);
                }
            }
        }
    }

    fn put(&mut self, core: &mut Core, log: &Log, record: FeedRecord) -> Result<()> {
        let (handle, is_new) = (record.handle, !self.all.contains_key(&record.handle));
        self.restore(record)?;
        let feed = self.all.get_mut(&handle).expect("just restored");
        feed.revise_rights(core);
        if is_new {
            feed.read_through = log.holds.position_for(&feed.interest);
        }
        feed.store(core);
        self.refile(handle);
        Ok(())
    }

    /// Follows a change of the feed's position. One that is behind is then due.
    fn refile(&mut self, handle: Serial) {
        let feed = self.all.get_mut(&handle).expect("it has just changed");
        let is_live = feed.read_through.is_none();
        match (std::mem::replace(&mut feed.is_live, is_live), is_live) {
            (false, true) => self.live.add(&feed.interest, handle),
            (true, false) => self.live.remove(&feed.interest, &handle),
            _ => {}
        }
        if !is_live {
            self.schedule.make_due(handle);
        }
        if feed.position() != feed.record.behind {
            self.moved.insert(handle);
        }
    }

    fn take(&mut self, handle: Serial) -> Option<RunningFeed> {
        let feed = self.all.remove(&handle)?;
        self.audience.remove(&feed.interest, &handle);
        self.live.remove(&feed.interest, &handle);
        self.schedule.forget(handle);
        Some(feed)
    }

    fn remove(&mut self, core: &mut Core, log: &mut Log, handle: Serial) {
        if let Some(feed) = self.take(handle) {
            if feed.position().is_some() {
                log.topics.trim_soon_for(&feed.interest, core.now.tick);
            }
            core.delete_state(StateRecord::Feed(feed.record).key());
        }
    }
}
