//! Ready messages in order of delivery, in 16 bytes each.

use std::{collections::BTreeSet, ops::Bound::*};

use atmiq_proto::model::Serial;

use crate::core::Rank;

/// Messages by `Key`, and then by rank.
#[derive(Default)]
pub(super) struct Line<Key> {
    plain: BTreeSet<(Key, u8, i64)>,
    /// The few that were put before another, whose ranks are longer.
    inset: BTreeSet<(Key, Rank)>,
}

impl<Key: Copy + Ord> Line<Key> {
    pub fn insert(&mut self, key: Key, rank: &Rank) {
        match rank.as_plain() {
            Some((band, sequence)) => self.plain.insert((key, band, sequence)),
            None => self.inset.insert((key, rank.clone())),
        };
    }

    pub fn remove(&mut self, key: Key, rank: &Rank) {
        match rank.as_plain() {
            Some((band, sequence)) => self.plain.remove(&(key, band, sequence)),
            None => self.inset.remove(&(key, rank.clone())),
        };
    }

    pub fn with(&self, key: Key) -> impl Iterator<Item = Serial> {
        self.after(key, Rank::FIRST).map(|rank| rank.serial())
    }

    pub fn after(&self, key: Key, last: Rank) -> impl Iterator<Item = Rank> {
        let (band, sequence) = last.anchor();
        // An inset stands ahead of its anchor.
        let start = match last.is_inset() {
            true => Included((key, band, sequence)),
            false => Excluded((key, band, sequence)),
        };
        let mut plain = (self
            .plain
            .range((start, Included((key, u8::MAX, i64::MAX)))))
        .map(|&(_, band, sequence)| Rank::plain(band, sequence))
        .peekable();
        let inset = (self.inset.range((Excluded((key, last)), Unbounded)))
            .take_while(move |(found, _)| *found == key);
        let mut inset = inset.map(|(_, rank)| rank).peekable();
        std::iter::from_fn(move || {
            match inset.next_if(|&inset| plain.peek().is_none_or(|plain| inset < plain)) {
                Some(inset) => Some(inset.clone()),
                None => plain.next(),
            }
        })
    }
}
