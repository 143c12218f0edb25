//! Durable subscriptions, which feed a queue or call a service: which there are, and their rights.

mod configured;
mod delivery;
mod positions;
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

use self::{
    configured::Unrevised,
    positions::{Positions, room_for},
    schedule::{Obstacle, Schedule},
};
use super::{
    Audience, Context, Entry, FeedRecord, Interest, Log, PositionsRecord, TopicId, check_feed,
};
use crate::{
    config::{Rights, Selector},
    core::{Caller, Core, Tick},
    record::{Change, QueueId, StateRecord},
};

const MAX_FEEDS: usize = 10_000;

/// The most that filters may cost, to tell a publisher how many feeds want its message.
const STEPS_TO_COUNT: u64 = 2000;

#[derive(Default)]
pub(super) struct Feeds {
    pub all: BTreeMap<Serial, RunningFeed>,
    /// How many of this batch's entries they have been offered.
    offered: usize,
    audience: Audience<Serial>,
    /// Those that are not behind.
    live: Audience<Serial>,
    schedule: Schedule,
    positions: Positions,
    /// Those whose positions may differ from what is stored.
    moved: BTreeSet<Serial>,
    /// Whether a server has taken an event in this batch.
    has_sent: bool,
    /// The handles of those that the configuration names.
    configured: BTreeMap<Name, Serial>,
    unrevised: Unrevised,
    /// The records that format 1 kept of those, until the start has read the rest.
    outdated: Vec<FeedRecord>,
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

    /// Once the filters have cost enough, the rest are taken to pass.
    pub fn wanting(
        &self,
        core: &Core,
        publication: &Publication,
    ) -> impl Iterator<Item = &RunningFeed> {
        let body = Document::new(publication.buffer_type, &publication.data);
        let body = body.with_headers(&publication.headers);
        let covering = self.covering(core, &publication.topic);
        let mut steps = 0;
        covering.filter(move |feed| {
            if steps >= STEPS_TO_COUNT {
                return true;
            }
            let before = core.budget.spent();
            let passes = feed.interest.passes(&body, &core.budget);
            steps += (core.budget.spent() - before).total();
            passes
        })
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        self.schedule.next_deadline()
    }

    pub fn hear_of_room(&mut self, queue: QueueId, now: Tick) {
        self.schedule.clear(Obstacle::Queue(Some(queue)), 1);
        self.schedule.retry_all_soon(now);
    }

    /// There may be room on the disk, or in memory.
    pub fn hear_of_disk_room(&mut self, core: &mut Core) {
        self.schedule.clear(Obstacle::Queue(None), 1);
        self.schedule.retry_all_soon(core.now.tick);
        if self.schedule.waits_for_disk() {
            core.look_for_disk_room_later();
        }
    }

    pub fn hear_of_release(&mut self) {
        self.schedule.clear(Obstacle::Hold, usize::MAX);
    }

    pub fn restore(&mut self, core: &mut Core, record: FeedRecord) -> Result<()> {
        if record.name.is_some() {
            self.outdated.push(record);
            return Ok(());
        }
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
        let filter = record.feed.filter.as_ref();
        let interest = Interest::new(core, Selector::compile(topics, filter)?, reader);
        let start = record.behind;
        self.insert(core, record, interest, start);
        Ok(())
    }

    /// Format 1 kept a feed's position in its record. That must be rewritten before the feed moves.
    fn migrate(&mut self, core: &mut Core, handle: Serial) -> Result<()> {
        let record = &mut self.all.get_mut(&handle).expect("it is due").record;
        if record.behind.is_some() {
            let new = FeedRecord {
                behind: None,
                ..record.clone()
            };
            let change = Change::PutState(StateRecord::Feed(new).into());
            let cost = change.disk_cost() + room_for(None);
            core.disk.draw_on_reserve(cost);
            core.check_disk_room(cost)?;
            core.batch.push(change);
            self.positions.set(record.id(), record.behind.take());
        }
        Ok(())
    }

    pub fn restore_positions(&mut self, record: PositionsRecord) {
        self.positions.restore(record);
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
        let (topics, filter) = (&feed.topics, feed.filter.as_ref());
        let reader = caller.rights.clone();
        let interest = Interest::compile(cx.core, topics, filter, reader)?;
        let record = new_record(handle, feed, maker);
        let change = Change::PutState(StateRecord::Feed(record.clone()).into());
        (cx.core).check_disk_room(change.disk_cost() + room_for(None))?;
        cx.core.batch.push(change);
        self.put(
            cx.core,
            cx.log.holds.position_for(&interest),
            record,
            interest,
        );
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

    /// A position that has only passed entries over can wait for a commit to ride with.
    pub fn seal(&mut self, core: &mut Core) {
        self.offered = 0;
        if std::mem::take(&mut self.has_sent) || !core.batch.changes.is_empty() {
            for handle in std::mem::take(&mut self.moved) {
                if let Some(feed) = self.all.get(&handle) {
                    self.positions.set(feed.record.id(), feed.position());
                }
            }
        }
        self.positions.store(core);
    }

    /// One that is new starts at the next entry, or before the first that is `withheld`.
    fn put(
        &mut self,
        core: &mut Core,
        withheld: Option<Serial>,
        record: FeedRecord,
        interest: Interest,
    ) {
        let (handle, start) = (record.handle, self.positions.get(&record.id()).or(withheld));
        self.insert(core, record, interest, start);
        let feed = self.all.get_mut(&handle).expect("just inserted");
        feed.revise_rights(core);
        self.positions.set(feed.record.id(), feed.position());
    }

    /// One that is there already keeps its place in the log.
    fn insert(
        &mut self,
        core: &mut Core,
        record: FeedRecord,
        interest: Interest,
        start: Option<Serial>,
    ) {
        let handle = record.handle;
        let (read_through, queued, queued_bytes) = match self.take(core, handle) {
            Some(old) => (old.read_through, old.queued, old.queued_bytes),
            None => (start, BTreeMap::new(), 0),
        };
        core.disk.kept += room_for(record.name.as_ref());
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
        if feed.position() != (feed.record.behind).or(self.positions.get(&feed.record.id())) {
            self.moved.insert(handle);
        }
    }

    fn take(&mut self, core: &mut Core, handle: Serial) -> Option<RunningFeed> {
        let feed = self.all.remove(&handle)?;
        core.disk.kept -= room_for(feed.record.name.as_ref());
        self.audience.remove(&feed.interest, &handle);
        self.live.remove(&feed.interest, &handle);
        self.schedule.forget(handle);
        Some(feed)
    }

    fn remove(&mut self, core: &mut Core, log: &mut Log, handle: Serial) {
        if let Some(feed) = self.take(core, handle) {
            if feed.position().is_some() {
                log.topics.trim_soon_for(&feed.interest, core.now.tick);
            }
            self.positions.set(feed.record.id(), None);
            if feed.record.name.is_none() {
                core.delete_state(StateRecord::Feed(feed.record).key());
            }
        }
    }
}
