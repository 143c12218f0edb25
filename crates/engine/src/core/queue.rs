//! One queue's indexes and counts.

mod groups;
mod line;
mod ranking;

use std::{cell::RefCell, collections::BTreeSet, rc::Weak};

use atmiq_proto::{
    format::record::HeaderKey,
    model::{Account, CorrelationId, Name, Serial},
};

pub(crate) use self::groups::{GroupKey, Standing};
use self::{groups::Groups, line::Edit, ranking::Ranking};
use super::{
    Definition, QueueSpace, Rank, Slot, State, Tick,
    rank::Sorting,
    search::ReadyLog,
    sorted::SortedSet,
    traffic::{Arrivals, Traffic},
};
use crate::config::{Limits, QueueConfig};

/// What counts against [`Limits`]: every message, committed or not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub messages: u64,
    pub bytes: u64,
    /// Places held for messages that are on their way.
    pub reserved: u64,
}

impl Usage {
    pub fn add(&mut self, size: u32) {
        self.messages += 1;
        self.bytes += u64::from(size);
    }

    pub fn subtract(&mut self, size: u32) {
        self.messages -= 1;
        self.bytes -= u64::from(size);
    }

    /// The limit that one more message of `size` would pass.
    pub fn obstacle(self, limits: Limits, size: u32) -> Option<String> {
        if let Some(max) = limits
            .max_messages
            .filter(|&max| self.messages + self.reserved >= max)
        {
            return Some(format!("max_messages is {max}"));
        }
        let max = limits.max_bytes?;
        (self.bytes + u64::from(size) > max).then(|| {
            let used = self.bytes;
            format!("max_bytes is {max}, {used} are in use and the message has {size}")
        })
    }
}

/// Messages by one of their times.
pub(crate) type Schedule = SortedSet<(Tick, Serial)>;

pub(crate) struct Queue {
    pub space: usize,
    pub name: Name,
    pub config: QueueConfig,
    pub definition: Definition,
    /// Set for a temporary queue. Only those who act for this account may read it.
    pub owner: Option<Account>,
    pub usage: Usage,
    pub traffic: Traffic,
    pub arrivals: Arrivals,
    /// Dequeues that wait for a message.
    pub waiting: u64,
    /// Others that parts have reading it. They keep it from being deleted.
    pub consumers: u64,
    /// Messages that have left with a reader, and may yet come back.
    pub in_delivery: u64,
    /// Messages that another queue gave up on.
    pub given_up: u64,
    /// Whether a sender has used an option that Enduro/X ignores.
    pub has_had_options: bool,
    /// Locked and damaged messages, so that they can be browsed.
    pub aside: BTreeSet<Serial>,
    counts: [u64; State::COUNT],
    ranking: Ranking,
    /// What has yet to be sorted anew since its order changed.
    stale: Vec<Ranking>,
    pub groups: Groups,
    pub(super) ready_log: Weak<RefCell<ReadyLog>>,
    pub delayed: Schedule,
    pub(super) expiring: Schedule,
    /// Locked messages that are on their way back.
    pub(super) returning: Vec<Serial>,
    /// Whether its ready messages are being removed.
    pub(super) is_clearing: bool,
    /// When its timer is set for.
    pub(super) wakes_at: Option<Tick>,
    /// Whether one of its holds is for what its timer has yet to do.
    pub(super) is_behind: bool,
    pub(super) holds: u32,
}

impl Queue {
    pub fn new(space: usize, name: Name, config: QueueConfig) -> Self {
        Self {
            ranking: Ranking::new(Sorting::of(&config)),
            space,
            name,
            config,
            definition: Definition::default(),
            owner: None,
            usage: Usage::default(),
            traffic: Traffic::default(),
            arrivals: Arrivals::default(),
            waiting: 0,
            consumers: 0,
            in_delivery: 0,
            given_up: 0,
            has_had_options: false,
            aside: BTreeSet::new(),
            counts: [0; State::COUNT],
            stale: Vec::new(),
            groups: Groups::default(),
            ready_log: Weak::new(),
            delayed: Schedule::default(),
            expiring: Schedule::default(),
            returning: Vec::new(),
            is_clearing: false,
            wakes_at: None,
            is_behind: false,
            holds: 0,
        }
    }

    pub fn count(&self, state: State) -> u64 {
        self.counts[state as usize]
    }

    /// Committed messages.
    pub fn depth(&self) -> u64 {
        self.usage.messages - self.count(State::Uncommitted)
    }

    pub(super) fn add_usage(&mut self, space: &mut QueueSpace, slot: &Slot) {
        self.usage.add(slot.size);
        self.given_up += u64::from(slot.was_moved());
        space.usage.add(slot.size);
        if !slot.is_persistent() {
            space.volatile_bytes += u64::from(slot.size);
        }
    }

    pub(super) fn subtract_usage(&mut self, space: &mut QueueSpace, slot: &Slot) {
        self.usage.subtract(slot.size);
        self.given_up -= u64::from(slot.was_moved());
        space.usage.subtract(slot.size);
        if !slot.is_persistent() {
            space.volatile_bytes -= u64::from(slot.size);
        }
    }

    /// Whether a change that takes several turns is partly made in it, and must not be seen yet.
    pub fn is_held(&self) -> bool {
        self.holds > 0
    }

    pub(super) fn enter(&mut self, serial: Serial, slot: &Slot) {
        self.counts[slot.state as usize] += 1;
        if matches!(slot.state, State::Locked | State::Damaged) {
            self.aside.insert(serial);
        }
        if slot.state == State::Ready
            && let Some(log) = self.ready_log.upgrade()
        {
            log.borrow_mut().add(self.rank_of(serial, slot));
        }
        self.ranking.edit(Edit::Insert, serial, slot);
        self.groups.set(serial, slot, true);
        self.edit_schedules(serial, slot, Schedule::insert);
    }

    /// Enters an available message at the start. Nothing may be read until the loading is finished.
    pub(super) fn load(&mut self, serial: Serial, slot: &Slot) {
        self.counts[slot.state as usize] += 1;
        self.ranking.edit(Edit::Load, serial, slot);
        self.groups.set(serial, slot, true);
        self.edit_schedules(serial, slot, Schedule::load);
    }

    pub(super) fn finish_loading(&mut self) {
        self.ranking.finish_loading();
        self.delayed.finish_loading();
        self.expiring.finish_loading();
    }

    pub(super) fn leave(&mut self, serial: Serial, slot: &Slot) {
        self.counts[slot.state as usize] -= 1;
        if matches!(slot.state, State::Locked | State::Damaged) {
            self.aside.remove(&serial);
        }
        self.ranking.edit(Edit::Remove, serial, slot);
        (self.stale.iter_mut()).for_each(|ranking| ranking.edit(Edit::Remove, serial, slot));
        self.groups.set(serial, slot, false);
        self.edit_schedules(serial, slot, Schedule::remove);
    }

    fn edit_schedules(
        &mut self,
        serial: Serial,
        slot: &Slot,
        edit: impl Fn(&mut Schedule, (Tick, Serial)),
    ) {
        if let Some(due) = slot.not_before().filter(|_| slot.state == State::Delayed) {
            edit(&mut self.delayed, (due.tick, serial));
        }
        if let Some(end) = slot.expires_at().filter(|_| slot.state.is_available()) {
            edit(&mut self.expiring, (end.tick, serial));
        }
    }

    /// When a message next falls due or expires.
    pub(super) fn next_deadline(&self) -> Option<Tick> {
        let firsts = [self.delayed.first(), self.expiring.first()];
        firsts.into_iter().flatten().map(|(tick, _)| tick).min()
    }

    /// If its order changes, each of [`Queue::next_to_sort`] must leave and enter again.
    pub(super) fn configure(&mut self, config: QueueConfig) {
        let sorting = Sorting::of(&config);
        if sorting != self.ranking.sorting {
            let old = std::mem::replace(&mut self.ranking, Ranking::new(sorting));
            self.stale.push(old);
        }
        self.config = config;
    }

    pub(super) fn is_sorting(&self) -> bool {
        !self.stale.is_empty()
    }

    pub(super) fn next_to_sort(&mut self) -> Option<Serial> {
        loop {
            match self.stale.last()?.any() {
                None => _ = self.stale.pop(),
                found => return found,
            }
        }
    }

    pub(super) fn sorting(&self) -> Sorting {
        self.ranking.sorting
    }

    pub fn rank_of(&self, serial: Serial, slot: &Slot) -> Rank {
        slot.rank(serial, self.ranking.sorting)
    }

    /// In order of delivery, unless the queue is held.
    pub fn ready(&self) -> impl Iterator<Item = Serial> {
        let stale = self.stale.iter().flat_map(|old| old.ready.with(0));
        self.ranking.ready.with(0).chain(stale)
    }

    pub fn first_ready(&self) -> Option<Serial> {
        let stale = || self.stale.iter().find_map(|old| old.ready.first());
        self.ranking.ready.first().or_else(stale)
    }

    fn delivers(&self) -> bool {
        !self.definition.is_paused && !self.is_held() && !self.awaits_outcome()
    }

    /// Whether it is strictly ordered, and the message that it gave last is not done with.
    pub fn awaits_outcome(&self) -> bool {
        self.config.is_strict()
            && (self.count(State::Locked) + self.groups.retrying > 0
                || (self.groups.first(GroupKey::WHOLE_QUEUE, Standing::Holding)).is_some())
    }

    /// Some message that no transaction or part holds.
    pub fn any_available(&self) -> Option<Serial> {
        let delayed = || self.delayed.first().map(|(_, serial)| serial);
        (self.first_ready().or(self.groups.blocked.first())).or_else(delayed)
    }

    /// The ready messages, unless the queue gives none now.
    pub fn deliverable(&self) -> impl Iterator<Item = Serial> {
        self.ranking.ready.with(0).take_while(|_| self.delivers())
    }

    pub fn next_to_deliver(&self) -> Option<Serial> {
        self.first_ready().filter(|_| self.delivers())
    }

    pub fn ready_after(&self, last: Rank) -> impl Iterator<Item = Rank> {
        self.ranking.ready.after(0, last)
    }

    /// All the ready messages that have `id`, and very rarely one that has another.
    pub fn ready_like(&self, id: &CorrelationId) -> impl Iterator<Item = Serial> + use<'_> {
        self.ranking.ready_like(id)
    }

    /// The ready messages after `last` that have a header with this key.
    pub(super) fn ready_with_key(&self, key: HeaderKey, last: Rank) -> impl Iterator<Item = Rank> {
        self.ranking.ready_with_key(key, last)
    }

    /// The messages that were put at the same anchor as `rank`, and stand behind it.
    pub fn insets_behind(&self, rank: &Rank) -> impl Iterator<Item = Serial> {
        let behind = self.ranking.insets.range(rank..).skip(1);
        (behind.take_while(|other| other.shares_anchor_with(rank))).map(Rank::serial)
    }

    /// The nearest message that was put ahead of `rank` at the same anchor.
    pub fn inset_ahead_of(&self, rank: &Rank) -> Option<&Rank> {
        let nearest = self.ranking.insets.range(..rank).next_back();
        nearest.filter(|nearest| nearest.shares_anchor_with(rank))
    }
}
