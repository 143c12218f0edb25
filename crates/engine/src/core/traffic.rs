//! What has passed through a queue, and how long its messages have been there.

use std::collections::{BTreeMap, btree_map::Entry};

use atmiq_proto::model::Timestamp;

use super::Tick;

const WINDOW_MICROS: u64 = 10_000_000;

/// A total, and a rate that needs no timer: the counts of this window and of the one before.
#[derive(Clone, Copy, Default)]
pub(crate) struct Meter {
    pub total: u64,
    window: u64,
    present: u32,
    previous: u32,
}

impl Meter {
    pub fn count(&mut self, now: Tick) {
        *self = self.at(now);
        self.total += 1;
        self.present = self.present.saturating_add(1);
    }

    pub fn per_second(self, now: Tick) -> f64 {
        let meter = self.at(now);
        let passed = (now.0 % WINDOW_MICROS) as f64 / WINDOW_MICROS as f64;
        let count = f64::from(meter.present) + f64::from(meter.previous) * (1.0 - passed);
        (count * 1e8 / WINDOW_MICROS as f64).round() / 100.0
    }

    fn at(self, now: Tick) -> Self {
        let window = now.0 / WINDOW_MICROS;
        let (present, previous) = match window.saturating_sub(self.window) {
            0 => return self,
            1 => (0, self.present),
            _ => (0, 0),
        };
        Self {
            window,
            present,
            previous,
            ..self
        }
    }
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub enqueued: Meter,
    pub dequeued: Meter,
    pub expired: u64,
    pub repeats: u64,
    pub failures: u64,
}

/// How many of a queue's committed messages were first due in each second.
#[derive(Default)]
pub(crate) struct Arrivals(BTreeMap<i64, u32>);

impl Arrivals {
    pub fn add(&mut self, at: Timestamp) {
        *self.0.entry(at.unix_seconds()).or_default() += 1;
    }

    pub fn subtract(&mut self, at: Timestamp) {
        if let Entry::Occupied(mut count) = self.0.entry(at.unix_seconds()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub fn oldest_seconds(&self, now: Timestamp) -> Option<u64> {
        let (&first, _) = self.0.first_key_value()?;
        Some(now.unix_seconds().saturating_sub(first).max(0) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_follows_the_last_ten_seconds_and_dies_away() {
        let mut meter = Meter::default();
        (0..2500).for_each(|step| meter.count(Tick(step * 10_000)));
        let rates = [25, 30, 35, 40].map(|second| meter.per_second(Tick(second * 1_000_000)));
        assert_eq!((rates, meter.total), ([100.0, 50.0, 25.0, 0.0], 2500));
    }
}
