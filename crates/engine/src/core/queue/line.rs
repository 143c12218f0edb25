//! Ready messages in order of delivery, in 16 bytes each.

use std::{collections::BTreeSet, ops::Bound::*};

use atmiq_proto::model::Serial;

use crate::core::{Rank, sorted::SortedSet};

/// Its low byte is 0, to leave room for a rank's band.
pub(super) type Key = u64;

/// Messages by key, and then by rank.
#[derive(Default)]
pub(super) struct Line {
    plain: SortedSet<(u64, i64)>,
    /// The few that were put before another, whose ranks are longer.
    inset: BTreeSet<(Key, Rank)>,
}

fn entry(key: Key, rank: &Rank) -> (u64, i64) {
    let (band, sequence) = rank.anchor();
    (key | u64::from(band), sequence)
}

impl Line {
    pub fn insert(&mut self, key: Key, rank: &Rank) {
        match rank.is_inset() {
            false => self.plain.insert(entry(key, rank)),
            true => _ = self.inset.insert((key, rank.clone())),
        }
    }

    pub fn load(&mut self, key: Key, rank: &Rank) {
        match rank.is_inset() {
            false => self.plain.load(entry(key, rank)),
            true => self.insert(key, rank),
        }
    }

    pub fn finish_loading(&mut self) {
        self.plain.finish_loading();
    }

    pub fn remove(&mut self, key: Key, rank: &Rank) {
        match rank.is_inset() {
            false => self.plain.remove(entry(key, rank)),
            true => _ = self.inset.remove(&(key, rank.clone())),
        }
    }

    /// Of a line in which all have the key 0.
    pub fn first(&self) -> Option<Serial> {
        match self.inset.is_empty() {
            true => self.plain.first().map(|entry| rank_of(entry).serial()),
            false => self.with(0).next(),
        }
    }

    pub fn with(&self, key: Key) -> impl Iterator<Item = Serial> {
        self.after(key, Rank::FIRST).map(|rank| rank.serial())
    }

    pub fn after(&self, key: Key, last: Rank) -> impl Iterator<Item = Rank> {
        let (band, sequence) = entry(key, &last);
        // An inset stands ahead of its anchor.
        let start = (band, sequence.saturating_sub(last.is_inset().into()));
        let plain = (self.plain.after(start)).take_while(move |&(found, _)| found & !0xff == key);
        let mut plain = plain.map(rank_of).peekable();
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

fn rank_of((band, sequence): (u64, i64)) -> Rank {
    Rank::plain(band as u8, sequence)
}
