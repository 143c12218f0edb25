//! What is done between commits: bringing the database up to date, and giving back disk space and
//! memory that have been idle.

use super::{Needs, PAGE_SIZE, State};
use crate::{
    Result, StoreError, Tidying,
    sqlite::{applier::unless_full, heap, open, wal, write::Writer},
};

/// Space is idle if it has not been needed for this many looks, which are half a second apart.
const LOOKS_PER_PERIOD: u32 = 10;

/// Memory is slow to get back, so it is kept through this many looks that find no new commit.
const QUIET_LOOKS: u32 = 4;

/// Moving a page searches the list of free ones, so a step moves fewer when that is long.
const VACUUM_EFFORT: u64 = 16 << 20;

/// Cutting a file takes time by the length that goes, and a backup may leave a very long log.
const STEPS_PER_CUT: u64 = 8;

impl State {
    pub(in crate::sqlite) fn tidy(&mut self, promised: u64) -> Result<Tidying> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.reserve.looks += 1;
        self.reserve.quiet_looks += 1;
        if !self.is_applier_idle()? {
            return Ok(Tidying::Later);
        }
        let space = unless_full(self.shrink(promised)).or_else(|error| {
            let cause = error.into_damage()?;
            tracing::error!(
                "the store is damaged, so idle disk space is kept; run `atmiq check`: {cause}"
            );
            self.reserve.is_past_tidying = true;
            Ok::<_, StoreError>(Some(Tidying::Done))
        })?;
        let is_quiet = self.fresh.is_empty() && self.reserve.quiet_looks > QUIET_LOOKS;
        self.start_applier()?;
        match space.unwrap_or(Tidying::Later) {
            Tidying::Done if is_quiet => self.rest().map(|()| Tidying::Done),
            Tidying::Done => Ok(Tidying::Later),
            other => Ok(other),
        }
    }

    fn rest(&mut self) -> Result<()> {
        let mut db = self.applier.writer();
        db.checkpoint()?;
        db.release_memory()?;
        self.reader.db.release_memory()?;
        self.spent.by_ref().for_each(drop);
        self.large.forget_recent();
        self.writes.free_memory();
        heap::give_back();
        Ok(())
    }

    /// Does one step. The applier is idle.
    fn shrink(&mut self, promised: u64) -> Result<Tidying> {
        if self.reserve.is_past_tidying {
            return Ok(Tidying::Done);
        }
        if self.is_backing_up() || self.shortfall.is_on {
            return Ok(Tidying::Later);
        }
        self.large.reuse_freed();
        self.reserve.log_len = self.files.log()?.len()?;
        let needs = self.needs(promised).max(Needs {
            database: 0,
            // The backlog may have a large row.
            log: (self.sizes.usual_log()).max(self.sizes.log_reserve + self.fresh.cost),
            journal: self.journal.end(),
        });
        let has_excess = self.excess_over(needs) != [false; 3] || self.large.has_spare_room();
        if has_excess && self.reserve.looks < LOOKS_PER_PERIOD {
            return Ok(Tidying::Later);
        }
        let has_cut = match self.excess_over(needs.max(self.reserve.peaks)) {
            _ if !has_excess => false,
            [true, ..] => self.shrink_database(needs.database)?,
            [_, true, _] => self.shrink_log(needs.log)?,
            [.., true] => self.shrink_journal(needs.journal)?,
            _ => false,
        };
        if has_excess && (has_cut || self.large.shrink()?) {
            return Ok(Tidying::Underway);
        }
        (self.reserve.peaks, self.reserve.looks) = Default::default();
        self.large.start_period();
        Ok(if has_excess {
            Tidying::Later
        } else {
            Tidying::Done
        })
    }

    /// Whether the database, the log and the journal are each worth cutting.
    fn excess_over(&self, needs: Needs) -> [bool; 3] {
        let slack = 2 * self.sizes.step;
        [
            self.reserve.database_len > needs.database + needs.database / 4 + slack,
            self.reserve.log_len > needs.log + slack,
            self.journal.len > needs.journal + slack,
        ]
    }

    /// The length to cut a file to now. The last cut takes the rest, which alone might not count
    /// as excess.
    fn next_cut(&self, len: u64, wanted: u64) -> u64 {
        let wanted = len.min(wanted.next_multiple_of(PAGE_SIZE));
        match len - wanted <= (STEPS_PER_CUT + 2) * self.sizes.step {
            true => wanted,
            false => len - STEPS_PER_CUT * self.sizes.step,
        }
    }

    /// Each of these says whether it got anywhere.
    fn shrink_database(&mut self, needed: u64) -> Result<bool> {
        let mut db = self.applier.writer();
        let free = db.usage()?.free / PAGE_SIZE;
        if let Some(pages) = VACUUM_EFFORT.checked_div(free) {
            let most = (self.sizes.log_reserve / PAGE_SIZE / 2).max(1);
            let pages = pages.clamp(16.min(most), most);
            db.transact(|db| {
                let mut vacuum = db.prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
                let mut steps = vacuum.raw_query();
                while steps.next()?.is_some() {}
                Ok(())
            })?;
        }
        let usage = db.usage()?;
        // It may be cut only when the log holds nothing for it.
        if usage.free > 0 || !db.checkpoint()? {
            return Ok(usage.free > 0);
        }
        let wanted = needed.max(usage.used).next_multiple_of(self.sizes.step);
        let (old, len) = (
            self.reserve.database_len,
            self.reserve.database_len.min(wanted),
        );
        (self.reserve.used, self.reserve.database_len) = (usage.used, len);
        db.synced_len = db.synced_len.min(len);
        self.files.database().truncate(len)?;
        Ok(len < old)
    }

    fn shrink_log(&mut self, needed: u64) -> Result<bool> {
        // Only once it has started over: part of an old log would undo what came after it.
        let mut db = self.applier.writer();
        if !start_log_over(&mut db)? {
            return Ok(false);
        }
        let (log, old) = (self.files.log()?, self.reserve.log_len);
        self.reserve.log_len = self.next_cut(old, needed.max(log.in_use()?));
        log.truncate(self.reserve.log_len)?;
        Ok(self.reserve.log_len < old)
    }

    fn shrink_journal(&mut self, needed: u64) -> Result<bool> {
        if !self.journal.is_running() {
            return Ok(false);
        }
        // The newest frame may be in the part that goes.
        self.journal.confirm()?;
        self.journal.len = self.next_cut(self.journal.len, needed);
        self.journal.file().truncate(self.journal.len)?;
        Ok(true)
    }

    /// Leaves the database whole in itself, and the log empty but with its room.
    pub(in crate::sqlite) fn empty_log(&mut self, promised: u64) -> Result<()> {
        let (mut db, log) = (self.applier.writer(), self.files.log()?);
        let frame_end = wal::HEADER_LEN + wal::FRAME_LEN;
        if !start_log_over(&mut db)? || !db.empty_log()? || log.in_use()? != frame_end {
            return Ok(());
        }
        let wanted = (self.sizes.log_reserve + promised).next_multiple_of(PAGE_SIZE);
        let len = wanted.min(log.len()?);
        self.reserve.log_len = len;
        log.truncate(len)?;
        // From the back, so that a power cut never leaves what looks like a damaged log.
        for part in [
            frame_end..len,
            wal::HEADER_LEN..frame_end,
            0..wal::HEADER_LEN,
        ] {
            log.write_zeros(part)?;
            log.sync()?;
        }
        Ok(())
    }
}

/// After a whole checkpoint, any commit does it. Says false if a reader prevents that.
fn start_log_over(db: &mut Writer) -> Result<bool> {
    let is_whole = db.checkpoint()?;
    if is_whole {
        open::set_format(db, open::format_of(db)?)?;
    }
    Ok(is_whole)
}
