//! Giving back disk space and memory that have been idle.

use super::{PAGE_SIZE, Reserve};
use crate::{
    Result, Tidying,
    sqlite::{heap, open, wal},
};

/// Moving a page searches the list of free ones, so a step moves fewer when that is long.
const VACUUM_EFFORT: u64 = 16 << 20;

/// Memory is slow to get back, so it is kept through this many looks that find no new commit.
const QUIET_LOOKS: u32 = 2;

/// Cutting a file takes time by the length that goes, and a backup may leave a very long log.
const STEPS_PER_CUT: u64 = 8;

impl Reserve {
    pub fn tidy(&self, promised: u64) -> Result<Tidying> {
        if self.is_behind()? {
            return Ok(Tidying::Later);
        }
        let tidying = self.shrink(promised)?;
        let written = self.files().log_in_use();
        let (before, looks) = self.quiet.get();
        let looks = if written == before { looks + 1 } else { 0 };
        self.quiet.set((written, looks));
        match tidying {
            Tidying::Done if looks < QUIET_LOOKS => Ok(Tidying::Later),
            Tidying::Done => {
                // The next commit then starts a new log, and a new image of it.
                self.checkpoint()?;
                // SAFETY: this is between batches, and the checkpoint waited for the checkpointer.
                #[allow(unsafe_code, reason = "see `release_image`")]
                unsafe {
                    self.files().release_image()
                };
                self.db.release_memory()?;
                heap::give_back();
                Ok(Tidying::Done)
            }
            _ => Ok(tidying),
        }
    }

    fn shrink(&self, promised: u64) -> Result<Tidying> {
        let sizes = self.sizes;
        let (database, log) = (self.files().database(), self.files().log()?);
        let (pages, free) = self.pages()?;
        let needs = (
            (pages - free) * PAGE_SIZE + promised + sizes.database_reserve,
            sizes.log_reserve + sizes.log_cycle.max(promised),
        );
        let lens = (database.len()?, log.len()?);
        let has_excess = |(database, log): (u64, u64)| {
            (
                lens.0 > database + database / 4 + 2 * sizes.step,
                lens.1 > log + 2 * sizes.step,
            )
        };
        let peaks = self.peaks.take();
        let (in_database, in_log) = has_excess((needs.0.max(peaks.0), needs.1.max(peaks.1)));
        if !(in_database || in_log) {
            return Ok(match has_excess(needs) {
                (false, false) => Tidying::Done,
                _ => Tidying::Later,
            });
        }
        if in_database && free > 0 {
            let most = sizes.log_reserve / PAGE_SIZE / 4;
            self.vacuum((VACUUM_EFFORT / free).clamp(16.min(most), most))?;

            if self.pages()?.1 > 0 {
                self.peaks.set(peaks);
                return Ok(Tidying::Underway);
            }
        }
        // The database may be cut only when the log holds nothing for it, and the log only once
        // it has started over: part of an old log would undo what came after it.
        if !self.checkpoint()? {
            return Ok(Tidying::Later);
        }
        if in_database {
            let wanted = needs.0.max(self.pages()?.0 * PAGE_SIZE);
            database.truncate(lens.0.min(wanted.next_multiple_of(sizes.step)))?;
        }
        if in_log {
            self.start_log_over()?;
            let wanted = lens.1.min(needs.1.max(log.in_use()?));
            // The last cut takes the rest, which alone might not count as excess.
            let is_last = lens.1 - wanted <= (STEPS_PER_CUT + 2) * sizes.step;
            self.log_len.set(match is_last {
                true => wanted,
                false => lens.1 - STEPS_PER_CUT * sizes.step,
            });
            log.truncate(self.log_len.get())?;
            if !is_last {
                self.peaks.set(peaks);
                return Ok(Tidying::Underway);
            }
        }
        Ok(Tidying::Done)
    }

    /// Leaves the database whole in itself, and the log empty but with its room.
    pub fn close(&self, promised: u64) -> Result<()> {
        if !self.checkpoint()? {
            return Ok(());
        }
        self.start_log_over()?;
        let (log, frame_end) = (self.files().log()?, wal::HEADER_LEN + wal::FRAME_LEN);
        self.db.busy_timeout(std::time::Duration::ZERO)?;
        let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
        let is_busy: bool = self.db.query_row(sql, [], |row| row.get(0))?;
        if is_busy || log.in_use()? != frame_end {
            return Ok(());
        }
        let wanted = (self.sizes.log_reserve + promised).next_multiple_of(PAGE_SIZE);
        let len = wanted.min(log.len()?);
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

    /// After a whole checkpoint, any commit does it.
    fn start_log_over(&self) -> Result<()> {
        Ok(open::set_format(&self.db, open::format_of(&self.db)?)?)
    }

    fn vacuum(&self, pages: u64) -> Result<()> {
        self.checkpoint_if_needed()?;
        let sql = format!("PRAGMA incremental_vacuum({pages})");
        let mut vacuum = self.db.prepare(&sql)?;
        let mut steps = vacuum.raw_query();
        while steps.next()?.is_some() {}
        Ok(())
    }
}
