//! A message in memory.

use atmiq_proto::model::{CorrelationId, Durability, Priority, Serial, Timestamp};

use super::{Now, Place, Rank, Tick, Timer, clock::Deadline};
use crate::{
    config::QueueConfig,
    record::{Header, History, QueueId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Enqueued by a transaction that has not ended.
    Uncommitted,
    Delayed,
    Ready,
    /// Dequeued by a transaction that has not ended.
    Locked,
    /// Its body is unreadable. It stays in the store, out of everyone's way.
    Damaged,
}

impl State {
    pub const COUNT: usize = Self::Damaged as usize + 1;

    pub fn is_available(self) -> bool {
        matches!(self, Self::Ready | Self::Delayed)
    }
}

/// A [`Header`] in memory, with what few messages have kept out of line.
pub(crate) struct Slot {
    pub state: State,
    pub queue: QueueId,
    pub size: u32,
    pub durability: Durability,
    priority: Priority,
    enqueued_at: Timestamp,
    correlation: Option<Box<CorrelationId>>,
    extras: Option<Box<Extras>>,
}

struct Extras {
    not_before: Option<Deadline>,
    expires_at: Option<Deadline>,
    rare: Option<Box<(Option<Place>, Option<History>)>>,
}

impl Slot {
    pub(super) fn new(header: Header, now: Now) -> Self {
        let is_rare = header.place.is_some() || header.history.is_some();
        let extras = Extras {
            not_before: header.not_before.map(|wall| now.deadline(wall)),
            expires_at: header.expires_at.map(|wall| now.deadline(wall)),
            rare: is_rare.then(|| Box::new((header.place, header.history))),
        };
        let has_extras = is_rare || extras.not_before.is_some() || extras.expires_at.is_some();
        Self {
            state: State::Uncommitted,
            queue: header.queue,
            size: header.size,
            durability: header.durability,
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
            correlation: self.correlation(),
            not_before: self.not_before().map(|deadline| deadline.wall),
            expires_at: self.expires_at().map(|deadline| deadline.wall),
            place: self.special_place().cloned(),
            history: self.history().cloned(),
        }
    }

    /// Times that have not changed stay pinned as they were, in case the clock has stepped since.
    pub fn keep_deadlines_of(&mut self, old: &Self) {
        let keep = |new: &mut Option<Deadline>, old: Option<Deadline>| {
            if new.map(|new| new.wall) == old.map(|old| old.wall) {
                *new = old;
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

    pub fn correlation(&self) -> Option<CorrelationId> {
        self.correlation.as_deref().copied()
    }

    pub fn place(&self, serial: Serial) -> Place {
        let special = self.special_place().cloned();
        special.unwrap_or_else(|| Place::in_order(self.priority, serial))
    }

    pub(super) fn rank(&self, serial: Serial, queue: &QueueConfig) -> Rank {
        self.place(serial).rank(queue)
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
        let delayed_until = match self.history() {
            Some(history) => history.first_due,
            None => self.not_before().map(|deadline| deadline.wall),
        };
        delayed_until.map_or(self.enqueued_at, |due| due.max(self.enqueued_at))
    }

    pub fn history(&self) -> Option<&History> {
        self.extras.as_ref()?.rare.as_ref()?.1.as_ref()
    }

    fn special_place(&self) -> Option<&Place> {
        self.extras.as_ref()?.rare.as_ref()?.0.as_ref()
    }

    pub(super) fn not_before(&self) -> Option<Deadline> {
        self.extras.as_ref()?.not_before
    }

    pub(super) fn expires_at(&self) -> Option<Deadline> {
        self.extras.as_ref()?.expires_at
    }

    /// The timers that run while the message is in its present state.
    pub(super) fn timers(&self, serial: Serial) -> impl Iterator<Item = (Tick, Timer)> + use<> {
        let due = self.not_before().filter(|_| self.state == State::Delayed);
        let expiry = self.expires_at().filter(|_| self.state.is_available());
        let due = due.map(|deadline| (deadline.tick, Timer::Due(serial)));
        let expiry = expiry.map(|deadline| (deadline.tick, Timer::Expire(serial)));
        due.into_iter().chain(expiry)
    }
}
