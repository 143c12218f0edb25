//! Seeing that the daemon's files are still there, and making the socket again when it has been
//! removed, as by a cleaner of temporary folders.
//!
//! It looks at intervals while they change. Once they have rested, it waits for the kernel's word.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::sys::epoll::Epoll;

use super::{EventLoop, FILES, listen_to, path_watch::PathWatch};
use crate::lock;

/// Each look is a turn, in which the store looks at its own files too.
const INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Upkeep {
    /// `None` until a file changes.
    look_at: Option<Instant>,
    /// Without one it never stops looking.
    watch: Option<PathWatch>,
    /// Whether all was in place and watched at the last look, and nothing has changed since.
    is_watched: bool,
    was_missing: bool,
    /// The last one, so that it is logged once.
    failure: Option<String>,
}

impl Upkeep {
    pub fn new(paths: Vec<PathBuf>, epoll: &Epoll) -> Self {
        Self {
            look_at: Some(Instant::now() + INTERVAL),
            watch: PathWatch::new(paths, epoll, FILES).ok(),
            is_watched: false,
            was_missing: false,
            failure: None,
        }
    }

    pub fn timeout(&self) -> Option<Duration> {
        (self.look_at).map(|at| at.saturating_duration_since(Instant::now()))
    }

    pub fn note_change(&mut self) {
        self.watch.iter().for_each(PathWatch::clear);
        self.is_watched = false;
        self.look_at.get_or_insert(Instant::now() + INTERVAL);
    }
}

impl EventLoop {
    pub(super) fn keep_socket(&mut self, keep_others: &dyn Fn() -> bool) -> nix::Result<()> {
        let (upkeep, now) = (&mut self.upkeep, Instant::now());
        if upkeep.look_at.is_none_or(|at| now < at) {
            return Ok(());
        }
        let (has_store, is_in_place) = (
            self.commit_loop.has_store(),
            self.listener.file.is_in_place(),
        );
        let is_whole = is_in_place && keep_others() && has_store;
        // One more look follows the arming, to find what changed just before it.
        upkeep.look_at = (!(is_whole && upkeep.is_watched)).then_some(now + INTERVAL);
        let arm = || (upkeep.watch.as_ref()).is_some_and(|watch| watch.arm().is_ok());
        upkeep.is_watched = is_whole && (upkeep.is_watched || arm());
        // It waits for a second look, and for a store to serve, so that it neither fails an
        // `rm -r` that is under way nor stands where a folder is to be moved back.
        let is_missing = has_store && !is_in_place;
        if !(std::mem::replace(&mut upkeep.was_missing, is_missing) && is_missing) {
            return Ok(());
        }
        let claim = |path: &Path| lock::claim_within(path, Duration::ZERO);
        match self.listener.file.mend(claim) {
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
