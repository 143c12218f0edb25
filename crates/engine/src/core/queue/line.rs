//! Ready messages in order of delivery, in 16 bytes each, or 32 in a queue that is ordered by time.

use std::{collections::BTreeSet, ops::Bound::*};

use atmiq_proto::model::Serial;

use crate::core::{Rank, rank::Times, sorted::SortedSet};

/// Its low byte is 0, to leave room for a rank's band.
pub(super) type Key = u64;

/// Messages by key, and then by rank.
#[derive(Default)]
pub(super) struct Line {
    plain: SortedSet<(u64, i64)>,
    /// Those whose ranks have times. Any others of their queue are at its top.
    timed: SortedSet<(u64, Times, i64)>,
    /// The few that were put before another, whose ranks are longer.
    inset: BTreeSet<(Key, Rank)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edit {
    Insert,
    /// As [`SortedSet::load`].
    Load,
    Remove,
}

impl Edit {
    #[inline]
    fn apply<T: Copy + Ord>(self, set: &mut SortedSet<T>, item: T) {
        match self {
            Self::Insert => set.insert(item),
            Self::Load => set.load(item),
            Self::Remove => set.remove(item),
        }
    }

    pub fn apply_to_tree<T: Ord>(self, set: &mut BTreeSet<T>, item: T) {
        match self {
            Self::Insert | Self::Load => set.insert(item),
            Self::Remove => set.remove(&item),
        };
    }
}

impl Line {
    #[inline]
    pub fn edit(&mut self, edit: Edit, key: Key, rank: &Rank) {
        let (band, times, sequence) = rank.anchor();
        let start = key | u64::from(band);
        match times {
            _ if rank.is_inset() => edit.apply_to_tree(&mut self.inset, (key, rank.clone())),
            None => edit.apply(&mut self.plain, (start, sequence)),
            Some(times) => edit.apply(&mut self.timed, (start, times, sequence)),
        }
    }

    pub fn finish_loading(&mut self) {
        self.plain.finish_loading();
        self.timed.finish_loading();
    }

    /// Of a line in which all have the key 0.
    pub fn first(&self) -> Option<Serial> {
        if !self.inset.is_empty() {
            return self.with(0).next();
        }
        let sequence = (self.plain.first().map(|entry| entry.1))
            .or_else(|| self.timed.first().map(|entry| entry.2));
        sequence.map(|sequence| Serial(sequence.abs()))
    }

    pub fn with(&self, key: Key) -> impl Iterator<Item = Serial> {
        self.after(key, Rank::FIRST).map(|rank| rank.serial())
    }

    pub fn after(&self, key: Key, last: Rank) -> impl Iterator<Item = Rank> {
        let (band, times, sequence) = last.anchor();
        // An inset stands ahead of its anchor.
        let sequence = sequence.saturating_sub(last.is_inset().into());
        let start = key | u64::from(band);
        let plain = (self.plain.after((start, sequence)))
            .map(|(start, sequence)| (start, None, sequence))
            .take_while(move |(found, ..)| found & !0xff == key);
        let timed = (self
            .timed
            .after((start, times.unwrap_or([i64::MIN; 2]), sequence)))
        .map(|(start, times, sequence)| (start, Some(times), sequence))
        .take_while(move |(found, ..)| found & !0xff == key);
        let mut anchors = (plain.chain(timed))
            .map(|(start, times, sequence)| Rank::plain((start as u8, times, sequence)))
            .peekable();
        let inset = (self.inset.range((Excluded((key, last)), Unbounded)))
            .take_while(move |(found, _)| *found == key);
        let mut inset = inset.map(|(_, rank)| rank).peekable();
        std::iter::from_fn(move || {
            match inset.next_if(|&inset| anchors.peek().is_none_or(|anchor| inset < anchor)) {
                Some(inset) => Some(inset.clone()),
                None => anchors.next(),
            }
        })
    }
}
