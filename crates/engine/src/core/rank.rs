//! The order of messages within a queue.

use std::cmp::Ordering;

use atmiq_proto::{
    model::{Priority, Serial, Timestamp},
    wire::RankParts,
};
use serde::{Deserialize, Serialize};

use crate::config::{Criterion, Mode, Order, QueueConfig};

/// The gap left between neighbouring insets, so that most later ones fit with no extra digit.
const INSET_STEP: i64 = 1 << 24;

/// Each digit of an inset lets a gap be halved 24 more times. Without a limit, halving one gap
/// again and again would take quadratic memory.
const MAX_INSET_DIGITS: usize = 64;

/// What a queue that is ordered by time sorts by.
pub(super) type Times = [i64; 2];

/// A rank without its inset: a band, times, and a sequence.
type Anchor = (u8, Option<Times>, i64);

/// The settings of a queue that decide its order.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sorting(Mode, Order);

impl Sorting {
    pub fn of(queue: &QueueConfig) -> Self {
        Self(queue.mode, queue.order)
    }
}

/// Where a message stands, in terms that still hold if its queue's order is changed.
///
/// A message put before another borrows that one's place and adds an inset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub top: bool,
    pub priority: Priority,
    pub serial: Serial,
    pub inset: Vec<i64>,
}

impl Place {
    pub(crate) fn in_order(priority: Priority, serial: Serial) -> Self {
        Self {
            top: false,
            priority,
            serial,
            inset: Vec::new(),
        }
    }

    /// `times` gives when its message became available, and when it expires.
    #[inline]
    pub(super) fn rank(
        &self,
        Sorting(mode, order): Sorting,
        times: impl Fn() -> (Timestamp, Option<Timestamp>),
    ) -> Rank {
        let newest_first = self.top || mode == Mode::Lifo;
        let key = |criterion| match criterion {
            Criterion::Priority => -i64::from(self.priority),
            Criterion::Time => times().0.unix_micros(),
            Criterion::Expiration => times().1.map_or(i64::MAX, Timestamp::unix_micros),
        };
        Rank {
            band: match order {
                _ if self.top => 0,
                Order::Priority => u8::MAX - self.priority.get(),
                Order::Arrival | Order::Timed(_) => 1,
            },
            times: match order {
                Order::Timed(criteria) if !self.top => Some(criteria.map(key)),
                _ => None,
            },
            sequence: if newest_first {
                -self.serial.0
            } else {
                self.serial.0
            },
            inset: Inset((!self.inset.is_empty()).then(|| Box::new(self.inset.clone()))),
        }
    }

    /// The place just ahead of this one. `neighbour` is the nearest inset already ahead of it.
    /// Gives `None` if the gap between them has been halved too often.
    pub(crate) fn just_ahead(&self, neighbour: Option<&Rank>, newcomer: Serial) -> Option<Self> {
        let low = neighbour.map_or(&[][..], |rank| rank.inset.digits());
        let mut inset = between(low, &self.inset);
        // Keeps the place unique even against a message that is away and may come back.
        inset.push(newcomer.0);
        (inset.len() <= MAX_INSET_DIGITS).then_some(Self { inset, ..*self })
    }
}

/// Digits that sort after `low` and before `high`; an empty bound is no bound.
fn between(low: &[i64], high: &[i64]) -> Vec<i64> {
    let shared = low.iter().zip(high).take_while(|(a, b)| a == b).count();
    let mut digits = low[..shared].to_vec();
    match (low.get(shared), high.get(shared)) {
        (None, None) => digits.push(0),
        (Some(low), None) => digits.push(low + INSET_STEP),
        (None, Some(high)) => digits.push(high - INSET_STEP),
        (Some(&low), Some(&high)) if high - low > 1 => digits.push(low + (high - low) / 2),
        (Some(&adjacent), Some(_)) => {
            digits.push(adjacent);
            digits.extend(between(&low[shared + 1..], &[]));
        }
    }
    digits
}

/// A sort key: the least is delivered first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    band: u8,
    times: Option<Times>,
    sequence: i64,
    inset: Inset,
}

impl Rank {
    pub const FIRST: Self = Self {
        band: 0,
        times: None,
        sequence: i64::MIN,
        inset: Inset(None),
    };

    pub(super) fn plain((band, times, sequence): Anchor) -> Self {
        Self {
            band,
            times,
            sequence,
            inset: Inset(None),
        }
    }

    pub fn from_parts((band, times, sequence, inset): RankParts) -> Self {
        Self {
            inset: Inset((!inset.is_empty()).then(|| Box::new(inset))),
            ..Self::plain((band, times, sequence))
        }
    }

    pub fn to_parts(&self) -> RankParts {
        let inset = self.inset.digits().to_vec();
        (self.band, self.times, self.sequence, inset)
    }

    pub(super) fn anchor(&self) -> Anchor {
        (self.band, self.times, self.sequence)
    }

    /// Of the message that has this rank. An inset ends with it.
    pub fn serial(&self) -> Serial {
        Serial(
            self.inset
                .digits()
                .last()
                .copied()
                .unwrap_or(self.sequence.abs()),
        )
    }

    pub fn is_inset(&self) -> bool {
        self.inset.0.is_some()
    }

    pub fn shares_anchor_with(&self, other: &Self) -> bool {
        self.anchor() == other.anchor()
    }
}

/// Sorts ahead of the anchor, which has none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::box_collection, reason = "one word in every index entry")]
struct Inset(Option<Box<Vec<i64>>>);

impl Inset {
    fn digits(&self) -> &[i64] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

impl Ord for Inset {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.is_none(), &self.0).cmp(&(other.0.is_none(), &other.0))
    }
}

impl PartialOrd for Inset {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_always_room_between_two_insets() {
        let (mut low, mut high) = (vec![0], vec![1]);
        for round in 0..1000 {
            let middle = between(&low, &high);
            assert!(low < middle && middle < high);
            *(if round % 3 == 0 { &mut low } else { &mut high }) = middle;
        }
        assert!(low.len() < 60, "{} digits", low.len());
    }
}
