//! Timing calls, and what the timings come to.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::cli::support::table::Column;

/// The calls of one client.
pub(super) struct Tally {
    start: Instant,
    end: Instant,
    latencies: Vec<Duration>,
}

impl Tally {
    /// Repeats `call` for `time`, while `has_work` says so. The time never forbids the first.
    pub fn take<E>(
        time: Duration,
        has_work: impl Fn() -> bool,
        mut call: impl FnMut() -> Result<(), E>,
    ) -> Result<Self, E> {
        let start = Instant::now();
        let (mut end, mut latencies) = (start, Vec::new());
        while end - start <= time && !super::is_interrupted() && has_work() {
            call()?;
            let before = std::mem::replace(&mut end, Instant::now());
            latencies.push(end - before);
        }
        Ok(Self {
            start,
            end,
            latencies,
        })
    }
}

#[derive(Serialize)]
pub(super) struct Measurement {
    work: &'static str,
    clients: usize,
    size: usize,
    pub calls: usize,
    per_second: f64,
    p50_us: u128,
    p99_us: u128,
    p999_us: u128,
}

impl Measurement {
    pub const COLUMNS: &[Column<Self>] = &[
        ("WORK", |m| m.work.into()),
        ("CLIENTS", |m| m.clients.to_string()),
        ("BYTES", |m| m.size.to_string()),
        ("PER SECOND", |m| format!("{:.0}", m.per_second)),
        ("P50 µs", |m| m.p50_us.to_string()),
        ("P99 µs", |m| m.p99_us.to_string()),
        ("P99.9 µs", |m| m.p999_us.to_string()),
    ];

    pub fn of(work: &'static str, size: usize, tallies: Vec<Tally>) -> Self {
        let clients = tallies.len();
        let start = tallies.iter().map(|tally| tally.start).min();
        let end = tallies.iter().map(|tally| tally.end).max();
        let span = start.zip(end).map(|(start, end)| end - start);
        let mut latencies: Vec<_> = tallies.into_iter().flat_map(|t| t.latencies).collect();
        latencies.sort_unstable();
        let calls = latencies.len();
        let permille = |share: usize| {
            let rank = (calls * share).div_ceil(1000).saturating_sub(1);
            latencies.get(rank).map_or(0, Duration::as_micros)
        };
        Self {
            work,
            clients,
            size,
            calls,
            per_second: span.map_or(0.0, |span| calls as f64 / span.as_secs_f64()),
            p50_us: permille(500),
            p99_us: permille(990),
            p999_us: permille(999),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_are_pooled_over_the_whole_span() {
        let now = Instant::now();
        let tally = |from, micros: std::ops::RangeInclusive<u64>| Tally {
            start: now + Duration::from_secs(from),
            end: now + Duration::from_secs(from + 3),
            latencies: micros.map(Duration::from_micros).collect(),
        };
        let both = Measurement::of("work", 7, vec![tally(1, 401..=1000), tally(0, 1..=400)]);
        assert_eq!(
            Vec::from_iter(Measurement::COLUMNS.iter().map(|(_, cell)| cell(&both))),
            ["work", "2", "7", "250", "500", "990", "999"]
        );
    }
}
