//! One queue's indexes and counts.

mod line;
mod ranking;

use std::collections::BTreeSet;

use atmiq_proto::model::{CorrelationId, Name, Serial};

use self::ranking::Ranking;
use super::{
    Definition, Place, QueueSpace, Rank, Slot, State, Tick,
    rank::Sorting,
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
        self.ranking.insert(serial, slot);
        self.edit_schedules(serial, slot, Schedule::insert);
    }

    /// Enters an available message at the start. Nothing may be read until the loading is finished.
    pub(super) fn load(&mut self, serial: Serial, slot: &Slot) {
        self.counts[slot.state as usize] += 1;
        self.ranking.load(serial, slot);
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
        self.ranking.remove(serial, slot);
        (self.stale.iter_mut()).for_each(|ranking| ranking.remove(serial, slot));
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

    pub fn rank(&self, place: &Place) -> Rank {
        place.rank(self.ranking.sorting)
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
        !self.definition.is_paused && !self.is_held()
    }

    /// The ready messages, unless the queue is paused or held.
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
    pub fn ready_like(&self, id: CorrelationId) -> impl Iterator<Item = Serial> {
        self.ranking.ready_like(id)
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
