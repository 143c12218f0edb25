//! Tells a daemon that has nothing to say yet from one that has stopped.

use std::time::Duration;

const PING_AFTER: Duration = Duration::from_secs(1);

/// Silence is counted in steps no longer than this, so that a pause of this process itself is
/// not held against the daemon.
const STEP: Duration = Duration::from_millis(250);

pub(super) struct Heartbeat {
    limit: Duration,
    /// Time spent waiting since the last sign of life, in this call and in earlier ones.
    silence: Duration,
    has_pinged: bool,
}

impl Heartbeat {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            silence: Duration::ZERO,
            has_pinged: false,
        }
    }

    pub fn note_life(&mut self) {
        *self = Self::new(self.limit);
    }

    /// How long to wait before looking again.
    pub fn step(&self) -> Duration {
        PING_AFTER.saturating_sub(self.silence).max(STEP)
    }

    pub fn note_wait(&mut self, span: Duration) {
        self.silence += span.min(self.step());
    }

    /// True once for each spell of silence.
    pub fn take_ping(&mut self) -> bool {
        self.silence >= PING_AFTER && !std::mem::replace(&mut self.has_pinged, true)
    }

    pub fn has_stopped(&self) -> bool {
        self.silence >= self.limit
    }
}
