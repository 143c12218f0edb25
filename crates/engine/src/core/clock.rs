use std::time::Duration;

use atmiq_proto::model::{Serial, Timestamp};

/// The clocks are read one after the other, so they always seem to move a little apart.
const SMALLEST_STEP_MICROS: u64 = 250_000;
const MAX_ERAS: usize = 1024;

/// Microseconds on a clock that never steps. Every timer runs on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub u64);

impl Tick {
    pub fn after(self, span: Duration) -> Self {
        let micros = span.as_micros().try_into().unwrap_or(u64::MAX);
        Self(self.0.saturating_add(micros))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// One instant on both clocks. Only wall time means anything after a restart.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub tick: Tick,
    pub wall: Timestamp,
}

/// A stored time, pinned to the steady clock when the engine first saw it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    pub wall: Timestamp,
    pub tick: Tick,
}

impl Now {
    pub(crate) fn deadline(self, wall: Timestamp) -> Deadline {
        Deadline {
            wall,
            tick: self.tick.after(wall.since(self.wall)),
        }
    }
}

/// The spans between steps of the wall clock, for stored times that are too many to pin one by one.
pub(crate) struct Eras(Vec<Era>);

struct Era {
    first: Serial,
    /// How far the wall clock was ahead of the steady one.
    lead_micros: i64,
}

fn lead_micros(now: Now) -> i64 {
    now.wall.unix_micros().saturating_sub_unsigned(now.tick.0)
}

impl Eras {
    pub fn new(now: Now) -> Self {
        Self(vec![Era {
            first: Serial(i64::MIN),
            lead_micros: lead_micros(now),
        }])
    }

    pub fn note(&mut self, now: Now, next: Serial) {
        let lead_micros = lead_micros(now);
        if self
            .0
            .last()
            .is_some_and(|era| era.lead_micros.abs_diff(lead_micros) >= SMALLEST_STEP_MICROS)
        {
            self.0.pop_if(|era| era.first == next);
            if self.0.len() == MAX_ERAS {
                self.0.remove(1);
            }
            self.0.push(Era {
                first: next,
                lead_micros,
            });
        }
    }

    pub fn has_stepped(&self) -> bool {
        self.0.len() > 1
    }

    /// `now`, as if the wall clock had not stepped since `serial` was given.
    pub fn now_for(&self, serial: Serial, now: Now) -> Now {
        let later = self.0.partition_point(|era| era.first <= serial);
        if later == self.0.len() {
            return now;
        }
        let micros = self.0[later - 1]
            .lead_micros
            .saturating_add_unsigned(now.tick.0);
        Now {
            wall: Timestamp::from_unix_micros(micros),
            ..now
        }
    }
}
