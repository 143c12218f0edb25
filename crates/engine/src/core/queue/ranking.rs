//! The indexes of a queue that depend on its order.

use std::{collections::BTreeSet, hash::BuildHasher};

use atmiq_proto::{
    format::record::HeaderKey,
    model::{CorrelationId, Serial},
};

use super::line::{Edit, Key, Line};
use crate::{
    core::{Rank, Slot, State, rank::Sorting},
    hash,
};

pub(super) struct Ranking {
    pub sorting: Sorting,
    pub ready: Line,
    /// By a digest of the correlation id, and by the key of each header.
    by_digest: Line,
    digests: hash::State,
    /// Messages put before another, in any state.
    pub insets: BTreeSet<Rank>,
}

impl Ranking {
    pub fn new(sorting: Sorting) -> Self {
        Self {
            sorting,
            ready: Line::default(),
            by_digest: Line::default(),
            digests: Default::default(),
            insets: BTreeSet::new(),
        }
    }

    pub fn finish_loading(&mut self) {
        self.ready.finish_loading();
        self.by_digest.finish_loading();
    }

    pub fn edit(&mut self, edit: Edit, serial: Serial, slot: &Slot) {
        let rank = slot.rank(serial, self.sorting);
        if slot.state == State::Ready {
            self.ready.edit(edit, 0, &rank);
            if let Some(digest) = slot.correlation().map(|id| self.digest(id)) {
                self.by_digest.edit(edit, digest, &rank);
            }
            for &key in slot.header_keys() {
                self.by_digest.edit(edit, Key::from(key) << 8, &rank);
            }
        }
        if rank.is_inset() {
            edit.apply_to_tree(&mut self.insets, rank);
        }
    }

    pub fn any(&self) -> Option<Serial> {
        (self.insets.first().map(Rank::serial)).or_else(|| self.ready.first())
    }

    pub fn ready_like(&self, id: &CorrelationId) -> impl Iterator<Item = Serial> + use<'_> {
        self.by_digest.with(self.digest(id))
    }

    pub fn ready_with_key(&self, key: HeaderKey, last: Rank) -> impl Iterator<Item = Rank> {
        self.by_digest.after(Key::from(key) << 8, last)
    }

    /// Its top bit keeps it apart from the keys of headers.
    fn digest(&self, id: &CorrelationId) -> Key {
        self.digests.hash_one(id) << 8 | 1 << 63
    }
}
