//! Disk space: taken before it is needed, and given back once it has been idle.
//!
//! The database, its log and the journal are longer than what they hold. The database's free pages
//! and the tails of all three are room that a full disk cannot take away.

pub(super) mod reflink;
mod tidy;

use std::{io::ErrorKind, time::Duration};

use atmiq_proto::model;

use super::{State, files::Files, open::PAGE_SIZE};
use crate::{
    Result,
    disk::{BLOCK, File},
};

/// In bytes. A simulation has small ones, to meet every case with little data.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// The part of the journal that frames go round.
    pub journal: u64,
    /// How much is committed before the applier is set to work.
    pub batch: u64,
    /// A body of this size is kept beside the database.
    pub large_body: u64,
    /// Kept free in SQLite's log, for a transaction on a full disk.
    pub log_reserve: u64,
    /// Kept free in the database, for the records of work that takes messages out.
    pub database_reserve: u64,
    /// How much log is written between checkpoints.
    pub log_cycle: u64,
    /// Files grow by at least this much if they can, and shrink for no less than twice it.
    pub step: u64,
    /// On a disk with less free than this, the store takes no more room than it must.
    pub roomy_disk: u64,
    /// How many pages each connection keeps in memory.
    pub cached_pages: u32,
    /// How long a checkpoint waits for readers.
    pub reader_timeout: Duration,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            journal: 32 << 20,
            batch: 8 << 20,
            large_body: 128 << 10,
            log_reserve: 2 << 20,
            database_reserve: 1 << 20,
            log_cycle: 4 << 20,
            step: 4 << 20,
            roomy_disk: 256 << 20,
            cached_pages: 512,
            reader_timeout: Duration::from_millis(20),
        }
    }
}

impl Sizes {
    pub(super) fn for_disk(self, free: u64) -> Self {
        match free >= self.roomy_disk {
            true => self,
            false => Self {
                journal: self.journal / 8,
                batch: self.batch / 8,
                log_cycle: self.log_cycle / 8,
                step: self.step / 4,
                ..self
            },
        }
    }

    /// What the log comes to while nothing holds it: a cycle, and the transaction that ends that.
    fn usual_log(self) -> u64 {
        self.log_reserve + 2 * self.log_cycle
    }
}

/// The lengths that the files must have.
#[derive(Clone, Copy, Default)]
struct Needs {
    database: u64,
    log: u64,
    journal: u64,
}

impl Needs {
    fn max(self, other: Self) -> Self {
        Self {
            database: self.database.max(other.database),
            log: self.log.max(other.log),
            journal: self.journal.max(other.journal),
        }
    }
}

#[derive(Default)]
pub(super) struct Reserve {
    /// How much of the database held rows when the applier last ended a task.
    pub used: u64,
    pub database_len: u64,
    /// The applier may have made it longer.
    log_len: u64,
    /// The most that has been asked for in this period of looking for idle space.
    peaks: Needs,
    /// How many looks this period has had, and how many have found no new commit.
    looks: u32,
    quiet_looks: u32,
    /// Set once moving pages has met damage.
    is_past_tidying: bool,
}

impl Reserve {
    pub fn note_commit(&mut self) {
        self.quiet_looks = 0;
    }
}

impl State {
    /// Takes what room there is. A full disk must not keep a store from opening.
    pub(super) fn take_room(&mut self) -> Result<()> {
        let (database, log) = (self.files.database(), self.files.log()?);
        // A copy of a store may have holes where room was held.
        let filled = database.allocate(0..database.len()?);
        if filled.is_err_and(|cause| cause.kind() != ErrorKind::Unsupported) {
            database.truncate(database.in_use()?)?;
        }
        (self.reserve.database_len, self.reserve.log_len) = (database.len()?, log.len()?);
        self.reserve.used = self.applier.writer().usage()?.used;
        self.take_journal()?;
        if !self.try_to_secure(0)? {
            tracing::warn!("the disk is too full to hold room in reserve");
        }
        let log = self.files.log()?.as_file();
        self.reserve.log_len = self.extend(log, self.sizes.usual_log(), 0)?;
        Ok(())
    }

    fn take_journal(&mut self) -> Result<()> {
        let (file, log) = (self.journal.file(), self.files.log()?.as_file());
        let (found, mut wanted) = (file.len()?, self.sizes.journal);
        _ = file.allocate(0..found);
        let mut len = self.extend(file, wanted, 0)?;
        // Format 1 has no journal, and has its room in the log, which a start has emptied.
        if len < wanted
            && log.len()? > self.sizes.usual_log()
            && self.applier.writer().empty_log()?
        {
            log.truncate(0).and_then(|()| log.sync())?;
            self.reserve.log_len = self.extend(log, self.sizes.log_reserve, 0)?;
        }
        while len < wanted && wanted >= 4 * BLOCK as u64 {
            len = self.extend(file, wanted, 0)?;
            wanted /= 2;
        }
        if len > found {
            file.write_zeros(found..len).and_then(|()| file.sync())?;
            file.forget_cached();
        }
        (self.journal.len, self.journal.ring) = (len, len.min(self.sizes.journal));
        Ok(())
    }

    /// For the backlog as it really is, and for `bytes` more.
    fn needs(&self, bytes: u64) -> Needs {
        let (sizes, ring) = (self.sizes, self.journal.ring);
        let backlog: u64 = self.backlogs().map(|backlog| backlog.cost).sum();
        Needs {
            database: self.reserve.used + backlog + bytes + sizes.database_reserve,
            // It may all be one row, and one frame.
            log: sizes.log_reserve.max(bytes + sizes.log_reserve / 4),
            journal: ring.max(bytes + ring / 4),
        }
    }

    /// The one check of room: whether `bytes` can be added to all that has been committed.
    pub(super) fn secure(&mut self, bytes: u64) -> Result<bool> {
        if self.try_to_secure(bytes)? && !self.shortfall.is_on {
            return Ok(true);
        }
        // The backlog's cost is an upper bound, and its deletions have yet to make room.
        self.give_way_if(|state| state.files.log_in_use() > state.sizes.usual_log());
        self.catch_up()?;
        if !self.is_backing_up() {
            self.large.reuse_freed();
            self.large.start_period();
            while self.large.shrink()? {}
        }
        Ok(self.try_to_secure(bytes)? && !self.shortfall.is_on)
    }

    fn try_to_secure(&mut self, bytes: u64) -> Result<bool> {
        let (needs, log_len, journal_len) =
            (self.needs(bytes), self.reserve.log_len, self.journal.len);
        let fits = self.lengthen_log(needs.log)?
            && self.lengthen_journal(needs.journal)?
            && self.lengthen_database(needs.database)?;
        if fits {
            self.reserve.peaks = self.reserve.peaks.max(needs);
            return Ok(true);
        }
        // What this attempt took is of more use to a smaller message.
        if self.journal.len > journal_len {
            self.journal.len = journal_len;
            self.journal.file().truncate(journal_len)?;
        }
        if self.reserve.log_len > log_len.max(self.sizes.log_reserve) {
            let (_idle, log) = (self.applier.writer(), self.files.log()?);
            let len = log_len.max(self.sizes.log_reserve).max(log.in_use()?);
            self.reserve.log_len = len.min(log.len()?);
            log.truncate(self.reserve.log_len)?;
        }
        Ok(false)
    }

    /// The engine does not ask before small changes. They get what room there is.
    pub(super) fn make_room_for_backlog(&mut self) -> Result<()> {
        let needed = self.needs(0).database;
        self.reserve.peaks.database = self.reserve.peaks.database.max(needed);
        if !self.lengthen_database(needed)? {
            self.lengthen_database(self.reserve.database_len + self.sizes.step)?;
        }
        // A backup keeps the log from starting over. It must leave as much free as it has taken.
        self.give_way_if(|state| {
            let Files { disk, path, .. } = &*state.files;
            let taken = (state.files.log_in_use()).saturating_sub(state.sizes.usual_log());
            disk.free_space(path).is_ok_and(|free| free < taken)
        });
        Ok(())
    }

    pub(super) fn give_way(&mut self) {
        self.give_way_if(|_| true);
    }

    fn give_way_if(&mut self, is_costly: impl FnOnce(&Self) -> bool) {
        if self.is_backing_up() && is_costly(self) {
            self.end_backup(
                model::ErrorKind::Full,
                "the daemon's disk has no room for all that is committed while the backup reads; \
                 free some, or try at a quieter time",
            );
        }
    }

    /// Tries to make room for a frame of this length, beyond the frames that are in use.
    pub(super) fn extend_journal(&mut self, len: u64) -> Result<()> {
        self.lengthen_journal(self.journal.end() + len).map(drop)
    }

    fn lengthen_journal(&mut self, needed: u64) -> Result<bool> {
        if self.journal.len < needed {
            self.journal.len = self.extend(self.journal.file(), needed, 0)?;
        }
        Ok(self.journal.len >= needed)
    }

    fn lengthen_log(&mut self, needed: u64) -> Result<bool> {
        if self.reserve.log_len < needed {
            self.reserve.log_len = self.extend(self.files.log()?.as_file(), needed, 0)?;
            // If its index cannot grow, the applier makes do with smaller transactions.
            _ = (self.reader.db).grow_log_index(self.reserve.log_len / PAGE_SIZE);
        }
        Ok(self.reserve.log_len >= needed)
    }

    fn lengthen_database(&mut self, needed: u64) -> Result<bool> {
        if self.reserve.database_len < needed {
            let spare = (self.reserve.used / 16).clamp(self.sizes.step, 16 * self.sizes.step);
            self.reserve.database_len =
                self.extend(self.files.database().as_file(), needed, spare)?;
        }
        Ok(self.reserve.database_len >= needed)
    }

    /// Grows a file to `needed` and if it can by `spare` more, or else not at all. Gives its length.
    fn extend(&self, file: &(dyn File + 'static), needed: u64, spare: u64) -> Result<u64> {
        let grow = |len: u64| {
            let len = len.next_multiple_of(PAGE_SIZE);
            let missing = || file.len().map(|found| found.min(len)..len);
            match file.allocate(missing()?) {
                Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                    // The applier may be writing just where the zeros would go.
                    let _idle = self.applier.writer();
                    file.write_zeros(missing()?)
                }
                result => result,
            }
        };
        let len = file.len()?;
        if len < needed && grow(needed + spare).or_else(|_| grow(needed)).is_err() {
            let _idle = self.applier.writer();
            let is_log = std::ptr::addr_eq(file, self.files.log()?.as_file());
            let written = if is_log { self.files.log_in_use() } else { 0 };
            file.truncate(len.max(written).min(file.len()?))?;
        }
        Ok(file.len()?)
    }
}
