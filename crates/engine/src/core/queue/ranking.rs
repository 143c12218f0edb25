//! The indexes of a queue that depend on its order.

use std::{collections::BTreeSet, hash::BuildHasher};

use atmiq_proto::model::{CorrelationId, Serial};

use super::line::{Key, Line};
use crate::{
    core::{Rank, Slot, State, rank::Sorting},
    hash,
};

pub(super) struct Ranking {
    pub sorting: Sorting,
    pub ready: Line,
    /// By a digest of the id, which is a quarter of its size.
    by_correlation: Line,
    digests: hash::State,
    /// Messages put before another, in any state.
    pub insets: BTreeSet<Rank>,
}

impl Ranking {
    pub fn new(sorting: Sorting) -> Self {
        Self {
            sorting,
            ready: Line::default(),
            by_correlation: Line::default(),
            digests: Default::default(),
            insets: BTreeSet::new(),
        }
    }

    pub fn insert(&mut self, serial: Serial, slot: &Slot) {
        self.edit(serial, slot, Line::insert, |insets, rank| {
            insets.insert(rank)
        });
    }

    pub fn load(&mut self, serial: Serial, slot: &Slot) {
        self.edit(serial, slot, Line::load, |insets, rank| insets.insert(rank));
    }

    pub fn finish_loading(&mut self) {
        self.ready.finish_loading();
        self.by_correlation.finish_loading();
    }

    pub fn remove(&mut self, serial: Serial, slot: &Slot) {
        self.edit(serial, slot, Line::remove, |insets, rank| {
            insets.remove(&rank)
        });
    }

    fn edit(
        &mut self,
        serial: Serial,
        slot: &Slot,
        edit_line: impl Fn(&mut Line, Key, &Rank),
        edit_insets: impl Fn(&mut BTreeSet<Rank>, Rank) -> bool,
    ) {
        let rank = slot.rank(serial, self.sorting);
        if slot.state == State::Ready {
            edit_line(&mut self.ready, 0, &rank);
            if let Some(digest) = slot.correlation().map(|id| self.digest(id)) {
                edit_line(&mut self.by_correlation, digest, &rank);
            }
        }
        if rank.is_inset() {
            edit_insets(&mut self.insets, rank);
        }
    }

    pub fn any(&self) -> Option<Serial> {
        (self.insets.first().map(Rank::serial)).or_else(|| self.ready.first())
    }

    pub fn ready_like(&self, id: CorrelationId) -> impl Iterator<Item = Serial> {
        self.by_correlation.with(self.digest(id))
    }

    fn digest(&self, id: CorrelationId) -> Key {
        self.digests.hash_one(id.0) << 8
    }
}
