//! Making the socket again when it has been removed, as by a cleaner of temporary folders.

use std::time::{Duration, Instant};

use super::{EventLoop, listen_to};
use crate::lock;

/// Each look is a turn, in which the store looks at its own files too.
const INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Upkeep {
    look_at: Instant,
    was_missing: bool,
    /// The last one, so that it is logged once.
    failure: Option<String>,
}

impl Upkeep {
    pub fn new() -> Self {
        Self {
            look_at: Instant::now() + INTERVAL,
            was_missing: false,
            failure: None,
        }
    }

    pub fn timeout(&self) -> Duration {
        self.look_at.saturating_duration_since(Instant::now())
    }
}

impl EventLoop {
    pub(super) fn keep_socket(&mut self, when_in_place: &dyn Fn()) -> nix::Result<()> {
        let (upkeep, now) = (&mut self.upkeep, Instant::now());
        if now < upkeep.look_at {
            return Ok(());
        }
        upkeep.look_at = now + INTERVAL;
        // It waits for a second look, and for a store to serve, so that it neither fails an
        // `rm -r` that is under way nor stands where a folder is to be moved back.
        let is_in_place = self.listener.is_in_place();
        if is_in_place {
            when_in_place();
        }
        let is_missing = self.commit_loop.has_store() && !is_in_place;
        if !(std::mem::replace(&mut upkeep.was_missing, is_missing) && is_missing) {
            return Ok(());
        }
        match self.listener.mend(lock::claim_at_once) {
            Ok(is_new) => {
                upkeep.failure = None;
                if is_new {
                    listen_to(&self.epoll, &self.listener)?;
                }
                tracing::warn!("the socket or its lock had gone, and has been made again");
            }
            Err(cause) => {
                let cause = cause.to_string();
                if upkeep.failure.as_ref() != Some(&cause) {
                    tracing::error!("cannot make the socket again, and will keep trying: {cause}");
                }
                upkeep.failure = Some(cause);
            }
        }
        Ok(())
    }
}
