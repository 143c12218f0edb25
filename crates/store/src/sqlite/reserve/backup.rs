//! The log while a backup reads, and just after.
//!
//! A snapshot keeps the log from starting over, so it grows. The backup gives way before that
//! could fail a commit: the log then starts over, and has all the room that was ever promised.

use std::sync::Arc;

use atmiq_proto::model::ErrorKind;

use super::{Files, PAGE_SIZE, Reserve};
use crate::{Export, Result};

/// How often the checkpointer may fall behind again before the commit loop does the rest.
const ROUNDS_TO_CATCH_UP: u32 = 8;

impl Reserve {
    pub fn note_backup(&self, export: &Arc<Export>) {
        self.end_backup(ErrorKind::Busy, "another backup began");
        self.backup.replace(Some(Arc::clone(export)));
        self.rounds_left.set(ROUNDS_TO_CATCH_UP);
    }

    /// Returns once no backup has a snapshot.
    pub fn end_backup(&self, kind: ErrorKind, reason: &str) {
        if let Some(export) = self.backup.take() {
            export.revoke(kind.because(reason));
        }
    }

    /// Whether a batch of this cost is to go at the log's end, where room has been made for it.
    pub fn puts_off_checkpoint(&self, cost: u64) -> Result<bool> {
        if !self.is_behind()? {
            return Ok(false);
        }
        let fits = self.lengthen_log(cost)?;
        if !fits {
            self.give_way();
            self.rounds_left.set(0);
        }
        Ok(fits)
    }

    /// For a disk that refuses work. A backup that has made the log no longer may go on.
    pub(super) fn give_way_if_costly(&self) {
        if self.files().log_in_use() > self.sizes.log_cycle {
            self.give_way();
        }
    }

    fn give_way(&self) {
        self.end_backup(
            ErrorKind::Full,
            "the daemon's disk has no room for all that is committed while the backup reads; \
             free some, or try at a quieter time",
        );
    }

    /// Whether a checkpoint on this thread would be in vain, or long. After a backup it has the
    /// checkpointer work off the log.
    pub(super) fn is_behind(&self) -> Result<bool> {
        let (rounds, Some(checkpointer)) = (self.rounds_left.get(), &self.checkpointer) else {
            return Ok(self.backup_is_reading());
        };
        if rounds == 0 {
            return Ok(false);
        }
        if self.backup_is_reading() || checkpointer.is_at_work()? {
            return Ok(true);
        }
        // It may hold parts that nobody will take.
        self.backup.take();
        let written = self.files().log_in_use();
        let copied = match rounds {
            ROUNDS_TO_CATCH_UP => 0,
            _ => self.handed_over.get(),
        };
        if written.checked_sub(copied).unwrap_or(written) <= self.sizes.log_cycle / 4 {
            self.rounds_left.set(0);
            return Ok(false);
        }
        checkpointer.start(true)?;
        self.handed_over.set(written);
        self.rounds_left.set(rounds - 1);
        Ok(true)
    }

    fn backup_is_reading(&self) -> bool {
        (self.backup.borrow().as_ref()).is_some_and(|export| export.is_reading())
    }

    /// The log leaves at least as much of the disk free as it has taken beyond its usual length.
    fn lengthen_log(&self, cost: u64) -> Result<bool> {
        let (log, sizes) = (self.files().log()?, self.sizes);
        let needed = log.in_use()? + cost + sizes.log_reserve;
        if needed <= self.log_len.get() {
            return Ok(true);
        }
        let wanted = needed + sizes.step;
        let taken = wanted.saturating_sub(sizes.log_reserve + sizes.log_cycle);
        let Files { disk, path, .. } = self.files();
        let free = disk.free_space(path).unwrap_or(u64::MAX);
        let has_index = || self.db.grow_log_index(wanted / PAGE_SIZE).is_ok();
        if free >= wanted - self.log_len.get() + taken && has_index() {
            self.log_len.set(self.extend(log, needed, sizes.step)?);
        }
        Ok(needed <= self.log_len.get())
    }
}
