//! One queue's indexes and counts.

mod line;

use std::{collections::BTreeSet, hash::BuildHasher};

use atmiq_proto::model::{CorrelationId, Name, Serial};

use self::line::Line;
use super::{
    Definition, Rank, State,
    traffic::{Arrivals, Traffic},
};
use crate::{
    config::{Limits, QueueConfig},
    hash,
};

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

type Digest = [u8; 7];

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
    ready: Line<()>,
    /// By a digest of the id, which is a quarter of its size.
    ready_by_correlation: Line<Digest>,
    digests: hash::State,
    /// Messages put before another, in any state.
    insets: BTreeSet<Rank>,
}

impl Queue {
    pub fn new(space: usize, name: Name, config: QueueConfig) -> Self {
        Self {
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
            ready: Line::default(),
            ready_by_correlation: Line::default(),
            digests: Default::default(),
            insets: BTreeSet::new(),
        }
    }

    pub fn count(&self, state: State) -> u64 {
        self.counts[state as usize]
    }

    /// Committed messages.
    pub fn depth(&self) -> u64 {
        self.usage.messages - self.count(State::Uncommitted)
    }

    pub fn enter(
        &mut self,
        serial: Serial,
        state: State,
        rank: Rank,
        correlation: Option<CorrelationId>,
    ) {
        self.counts[state as usize] += 1;
        if matches!(state, State::Locked | State::Damaged) {
            self.aside.insert(serial);
        }
        if rank.is_inset() {
            self.insets.insert(rank.clone());
        }
        if state == State::Ready {
            if let Some(id) = correlation {
                self.ready_by_correlation.insert(self.digest(id), &rank);
            }
            self.ready.insert((), &rank);
        }
    }

    pub fn leave(
        &mut self,
        serial: Serial,
        state: State,
        rank: Rank,
        correlation: Option<CorrelationId>,
    ) {
        self.counts[state as usize] -= 1;
        if matches!(state, State::Locked | State::Damaged) {
            self.aside.remove(&serial);
        }
        if rank.is_inset() {
            self.insets.remove(&rank);
        }
        if state == State::Ready {
            self.ready.remove((), &rank);
            if let Some(id) = correlation {
                self.ready_by_correlation.remove(self.digest(id), &rank);
            }
        }
    }

    pub fn ready(&self) -> impl Iterator<Item = Serial> {
        self.ready.with(())
    }

    pub fn first_ready(&self) -> Option<Serial> {
        self.ready().next()
    }

    /// The ready messages, unless the queue is paused.
    pub fn deliverable(&self) -> impl Iterator<Item = Serial> {
        self.ready().take_while(|_| !self.definition.is_paused)
    }

    pub fn next_to_deliver(&self) -> Option<Serial> {
        self.deliverable().next()
    }

    pub fn ready_after(&self, last: Rank) -> impl Iterator<Item = Rank> {
        self.ready.after((), last)
    }

    /// All the ready messages that have `id`, and very rarely one that has another.
    pub fn ready_like(&self, id: CorrelationId) -> impl Iterator<Item = Serial> {
        self.ready_by_correlation.with(self.digest(id))
    }

    fn digest(&self, id: CorrelationId) -> Digest {
        let [_, digest @ ..] = self.digests.hash_one(id.0).to_le_bytes();
        digest
    }

    /// The messages that were put at the same anchor as `rank`, and stand behind it.
    pub fn insets_behind(&self, rank: &Rank) -> impl Iterator<Item = Serial> {
        let behind = self.insets.range(rank..).skip(1);
        (behind.take_while(|other| other.shares_anchor_with(rank))).map(Rank::serial)
    }

    /// The nearest message that was put ahead of `rank` at the same anchor.
    pub fn inset_ahead_of(&self, rank: &Rank) -> Option<&Rank> {
        let nearest = self.insets.range(..rank).next_back();
        nearest.filter(|nearest| nearest.shares_anchor_with(rank))
    }
}
