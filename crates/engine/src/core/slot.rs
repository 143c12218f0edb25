//! A message in memory.

use std::{num::NonZeroU64, sync::Arc};

use atmiq_proto::{
    format::record::HeaderKey,
    model::{CorrelationId, Durability, Priority, Serial, Timestamp},
};

use super::{
    Labels, Now, Place, Rank, Tick, clock::Deadline, memory::on_heap, rank::Sorting,
    retry::ROLLED_BACK,
};
use crate::record::{Header, History, QueueId};

/// What an entry in one of a queue's indexes takes, with the room that is spare beside it.
const INDEX_ENTRY: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Enqueued by a transaction that has not ended.
    Uncommitted,
    Delayed,
    /// It waits for another of its group.
    Blocked,
    Ready,
    /// Dequeued by a transaction that has not ended.
    Locked,
    /// Its body is unreadable. It stays in the store, out of everyone's way.
    Damaged,
}

impl State {
    pub const COUNT: usize = Self::Damaged as usize + 1;

    pub fn is_available(self) -> bool {
        matches!(self, Self::Ready | Self::Blocked | Self::Delayed)
    }
}

/// A [`Header`] in memory, with what few messages have kept out of line.
pub(crate) struct Slot {
    pub state: State,
    pub queue: QueueId,
    pub size: u32,
    pub durability: Durability,
    /// Rollbacks that its queue has no reason to store.
    pub(super) returns: u16,
    pub(super) priority: Priority,
    pub(super) enqueued_at: Timestamp,
    correlation: Option<Box<CorrelationId>>,
    extras: Option<Box<Extras>>,
}

struct Extras {
    not_before: Option<Pinned>,
    expires_at: Option<Pinned>,
    rare: Option<Box<Rare>>,
}

/// A field here costs nothing to a message that has none of them.
struct Rare {
    place: Option<Place>,
    history: Option<Box<History>>,
    labels: Option<Arc<Labels>>,
}

/// A [`Deadline`] that is no larger in an `Option`: it has the tick after its own.
#[derive(Clone, Copy)]
struct Pinned(Timestamp, NonZeroU64);

impl Pinned {
    fn new(Deadline { wall, tick }: Deadline) -> Self {
        Self(wall, NonZeroU64::MIN.saturating_add(tick.0))
    }

    fn deadline(self) -> Deadline {
        let (wall, tick) = (self.0, Tick(self.1.get() - 1));
        Deadline { wall, tick }
    }
}

// Most of a backlog's memory.
const _: () = assert!(size_of::<Slot>() <= 40 && size_of::<Extras>() <= 40);

impl Slot {
    pub(super) fn new(header: Header, now: Now) -> Self {
        let (place, history, labels) = (header.place, header.history.map(Box::new), header.labels);
        let is_rare = place.is_some() || history.is_some() || labels.is_some();
        let pin = |wall| Pinned::new(now.deadline(wall));
        let extras = Extras {
            not_before: header.not_before.map(pin),
            expires_at: header.expires_at.map(pin),
            rare: is_rare.then(|| {
                Box::new(Rare {
                    place,
                    history,
                    labels,
                })
            }),
        };
        let has_extras = is_rare || extras.not_before.is_some() || extras.expires_at.is_some();
        Self {
            state: State::Uncommitted,
            queue: header.queue,
            size: header.size,
            durability: header.durability,
            returns: 0,
            priority: header.priority,
            enqueued_at: header.enqueued_at,
            correlation: header.correlation.map(Box::new),
            extras: has_extras.then(|| Box::new(extras)),
        }
    }

    pub fn header(&self, serial: Serial) -> Header {
        Header {
            serial,
            queue: self.queue,
            size: self.size,
            priority: self.priority,
            durability: self.durability,
            enqueued_at: self.enqueued_at,
            correlation: self.correlation().cloned(),
            not_before: self.not_before().map(|deadline| deadline.wall),
            expires_at: self.expires_at().map(|deadline| deadline.wall),
            place: self.special_place().cloned(),
            history: self.history().cloned(),
            labels: self.labels().cloned(),
        }
    }

    /// Times that have not changed stay pinned as they were, in case the clock has stepped since.
    pub fn keep_deadlines_of(&mut self, old: &Self) {
        let keep = |new: &mut Option<Pinned>, old: Option<Deadline>| {
            if new.map(|new| new.0) == old.map(|old| old.wall) {
                *new = old.map(Pinned::new);
            }
        };
        if let Some(extras) = &mut self.extras {
            keep(&mut extras.not_before, old.not_before());
            keep(&mut extras.expires_at, old.expires_at());
        }
    }

    pub fn is_persistent(&self) -> bool {
        self.durability == Durability::Persistent
    }

    pub fn correlation(&self) -> Option<&CorrelationId> {
        self.correlation.as_deref()
    }

    fn rare(&self) -> Option<&Rare> {
        self.extras.as_ref()?.rare.as_deref()
    }

    fn labels(&self) -> Option<&Arc<Labels>> {
        self.rare()?.labels.as_ref()
    }

    pub fn group(&self) -> Option<&str> {
        self.labels()?.group.as_deref()
    }

    pub fn unique_id(&self) -> Option<&str> {
        self.labels()?.unique_id.as_deref()
    }

    pub fn header_keys(&self) -> &[HeaderKey] {
        self.labels().map_or(&[], |labels| &labels.keys)
    }

    /// What a change of its state is charged.
    pub(super) fn steps_to_index(&self) -> usize {
        1 + self.labels().map_or(0, |labels| 1 + labels.keys.len() / 4)
    }

    pub fn place(&self, serial: Serial) -> Place {
        let special = self.special_place().cloned();
        special.unwrap_or_else(|| Place::in_order(self.priority, serial))
    }

    pub(super) fn rank(&self, serial: Serial, sorting: Sorting) -> Rank {
        let times = || {
            let due = self.first_delay_end().unwrap_or(self.enqueued_at);
            (due, self.expires_at().map(|end| end.wall))
        };
        self.place(serial).rank(sorting, times)
    }

    /// How often it has come back, and why it last did.
    pub fn failures(&self) -> (u32, Option<&str>) {
        let stored = self.history().map(|history| history.reason.as_str());
        // A look at a parked message must not hide why it is there.
        let reason = match self.returns > 0 && !self.was_moved() {
            true => Some(ROLLED_BACK),
            false => stored,
        };
        (self.attempts().saturating_add(self.returns.into()), reason)
    }

    pub fn attempts(&self) -> u32 {
        self.history().map_or(0, |history| history.attempts)
    }

    pub fn was_moved(&self) -> bool {
        self.history()
            .is_some_and(|history| history.origin.is_some())
    }

    /// When it was first due, which its age counts from. A wait after a failure is part of its age.
    pub fn first_due(&self) -> Timestamp {
        (self.first_delay_end()).map_or(self.enqueued_at, |due| due.max(self.enqueued_at))
    }

    fn first_delay_end(&self) -> Option<Timestamp> {
        match self.history() {
            Some(history) => history.first_due,
            None => self.not_before().map(|deadline| deadline.wall),
        }
    }

    pub fn history(&self) -> Option<&History> {
        self.rare()?.history.as_deref()
    }

    fn special_place(&self) -> Option<&Place> {
        self.rare()?.place.as_ref()
    }

    pub(super) fn not_before(&self) -> Option<Deadline> {
        self.extras.as_ref()?.not_before.map(Pinned::deadline)
    }

    pub(super) fn expires_at(&self) -> Option<Deadline> {
        self.extras.as_ref()?.expires_at.map(Pinned::deadline)
    }

    pub(super) fn is_expired(&self, now: Tick) -> bool {
        self.expires_at().is_some_and(|end| end.tick <= now)
    }

    /// Its state while nobody holds it, until its group is settled.
    pub(super) fn state_at(&self, now: Tick) -> State {
        match self.not_before().is_none_or(|due| due.tick <= now) {
            true if self.group().is_some() => State::Blocked,
            true => State::Ready,
            false => State::Delayed,
        }
    }

    /// The bytes of memory that it takes, with its entries in indexes.
    pub(super) fn footprint(&self) -> u64 {
        let mut bytes = size_of::<Self>() + INDEX_ENTRY;
        if let Some(id) = &self.correlation {
            bytes += on_heap(size_of::<CorrelationId>()) + INDEX_ENTRY;
            bytes += usize::from(id.is_long()) * (on_heap(64) + on_heap(id.as_bytes().len()));
        }
        if let Some(extras) = &self.extras {
            bytes += on_heap(size_of::<Extras>()) + INDEX_ENTRY;
            bytes += extras.rare.as_deref().map_or(0, Rare::footprint);
        }
        bytes as u64
    }
}

impl Rare {
    fn footprint(&self) -> usize {
        // Three indexes have a copy of an inset.
        let inset = (self.place.as_ref()).map_or(0, |place| {
            4 * (on_heap(size_of_val(&place.inset[..])) + on_heap(size_of::<Rank>()))
        });
        let history = self.history.as_ref().map_or(0, |history| {
            let origin = history
                .origin
                .as_ref()
                .map_or(0, |name| name.as_str().len());
            on_heap(size_of::<History>()) + on_heap(history.reason.len()) + on_heap(origin)
        });
        let labels = self.labels.as_deref().map_or(0, |labels| {
            let texts = labels.group.iter().chain(&labels.unique_id);
            // A group has two entries. A unique id has a copy until it is stored.
            let texts = texts.map(|text| on_heap(text.len()) + 2 * INDEX_ENTRY);
            let keys = on_heap(size_of_val(&*labels.keys)) + labels.keys.len() * INDEX_ENTRY;
            on_heap(size_of::<Labels>() + 2 * size_of::<usize>()) + texts.sum::<usize>() + keys
        });
        on_heap(size_of::<Self>()) + inset + history + labels
    }
}
