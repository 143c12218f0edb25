//! The end of a wait that is spent in slices.

use std::time::{Duration, Instant};

use atmiq_proto::format::event::{Code, Verdict};

/// `None` never comes.
#[derive(Clone, Copy)]
pub struct Deadline(pub Option<Instant>);

impl Deadline {
    /// The time left, up to `most`.
    pub(super) fn left(self, most: Duration) -> Duration {
        let left = |end: Instant| end.saturating_duration_since(Instant::now()).min(most);
        self.0.map_or(most, left)
    }

    pub(super) fn check(self, awaited: &str) -> Verdict<()> {
        match self.left(Duration::MAX) {
            Duration::ZERO => Err(Code::Timeout.because(format!("no {awaited} came in time"))),
            _ => Ok(()),
        }
    }
}
