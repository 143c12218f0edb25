//! Disk space: taken before it is needed, and given back once it has been idle.
//!
//! Both files are longer than what they hold. The database's free pages and tail, and the log
//! beyond its last frame, are room that a full disk cannot take away.

use std::{cell::Cell, rc::Rc};

use rusqlite::{Connection, Result};

use super::{
    checkpointer::{self, Checkpointer},
    file::StoreFile,
    open::PAGE_SIZE,
};
use crate::{engine::Room, store::Tidying};

/// Moving a page searches the list of free ones, so a step moves fewer when that is long.
const VACUUM_EFFORT: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    /// Kept free in the log, for a batch that takes messages out.
    log_reserve: u64,
    /// Kept free in the database, for the records of such work.
    database_reserve: u64,
    /// How much log is written between checkpoints, on a disk that has room to spare.
    log_cycle: u64,
    /// Files grow by at least this much if they can, and shrink for no less than twice it.
    step: u64,
    /// Whether most of a checkpoint is done on another thread.
    has_thread: bool,
}

impl Sizes {
    pub const REAL: Self = Self {
        log_reserve: 4 << 20,
        database_reserve: 1 << 20,
        log_cycle: 16 << 20,
        step: 4 << 20,
        has_thread: true,
    };

    /// So that a simulation meets every case with little data.
    pub const SIMULATED: Self = Self {
        log_reserve: 256 << 10,
        database_reserve: 64 << 10,
        log_cycle: 128 << 10,
        step: 64 << 10,
        has_thread: false,
    };

    pub fn for_small_disk(self) -> Self {
        Self {
            log_cycle: self.log_cycle / 8,
            step: self.step / 4,
            ..self
        }
    }
}

pub(super) struct Reserve {
    checkpointer: Option<Checkpointer>,
    /// How far the log was written when the checkpointer last started, and at the last tidying.
    handed_over: Cell<u64>,
    written_when_tidied: Cell<u64>,
    db: Rc<Connection>,
    sizes: Sizes,
    log_len: Cell<u64>,
    /// The most that each file has had to hold since the last look for idle space.
    peaks: Cell<(u64, u64)>,
}

impl Reserve {
    /// Takes what room there is. A full disk must not keep a store from opening.
    pub fn new(db: Rc<Connection>, sizes: Sizes) -> Result<Self> {
        let checkpointer = if sizes.has_thread {
            Checkpointer::beside(&db)?
        } else {
            None
        };
        let reserve = Self {
            checkpointer,
            handed_over: Cell::new(0),
            written_when_tidied: Cell::new(0),
            db,
            sizes,
            log_len: Cell::new(0),
            peaks: Cell::default(),
        };
        let log = StoreFile::log(&reserve.db)?;
        let found = log.len()?;
        if !reserve.secure(0) {
            tracing::warn!("the disk is too full to hold room in reserve");
        }

        // Syncing an overwrite costs about half of syncing an append, so the log is written out
        // once. SQLite ignores what follows its last valid frame.
        let len = reserve.extend(log, sizes.log_reserve + sizes.log_cycle, 0)?;
        if len > found {
            log.rewrite(found)?;
        }
        reserve.log_len.set(len);
        Ok(reserve)
    }

    /// Whether the log should start over before a batch of this cost is written.
    /// As that comes near, the checkpointer is set to work more often, to leave little for it.
    pub fn needs_checkpoint(&self, cost: u64) -> Result<bool> {
        let Sizes {
            log_reserve,
            log_cycle,
            ..
        } = self.sizes;
        let written = StoreFile::log(&self.db)?.in_use()?;
        let room = self.log_len.get().saturating_sub(log_reserve);
        let limit = room.saturating_sub(cost).min(log_cycle.max(log_reserve));
        let Some(left) = limit.checked_sub(written).filter(|_| cost <= room) else {
            return Ok(true);
        };
        let fresh = written
            .checked_sub(self.handed_over.get())
            .unwrap_or(written);
        if fresh > left.clamp(log_cycle / 32, log_cycle / 4)
            && let Some(checkpointer) = &self.checkpointer
            && checkpointer.start()?
        {
            self.handed_over.set(written);
        }
        Ok(false)
    }

    /// Says whether all of the log is now in the database. Another reader can prevent that.
    pub fn checkpoint(&self) -> Result<bool> {
        self.await_checkpointer()?;
        self.handed_over.set(0);
        checkpointer::checkpoint(&self.db)
    }

    fn await_checkpointer(&self) -> Result<()> {
        self.checkpointer
            .as_ref()
            .map_or(Ok(()), Checkpointer::wait)
    }

    /// Frees memory once a whole interval has passed with no commit.
    pub fn tidy(&self, promised: u64) -> Result<Tidying> {
        let tidying = self.shrink(promised)?;
        let written = StoreFile::log(&self.db)?.in_use()?;
        match tidying {
            Tidying::Done if self.written_when_tidied.replace(written) != written => {
                Ok(Tidying::Later)
            }
            Tidying::Done => {
                self.await_checkpointer()?;
                StoreFile::database(&self.db)?.release_log_image();
                self.db.release_memory()?;
                Ok(Tidying::Done)
            }
            _ => Ok(tidying),
        }
    }

    fn shrink(&self, promised: u64) -> Result<Tidying> {
        let Sizes {
            log_reserve,
            database_reserve,
            log_cycle,
            step,
            ..
        } = self.sizes;
        let (database, log) = (StoreFile::database(&self.db)?, StoreFile::log(&self.db)?);
        let (pages, free) = self.pages()?;
        let needs = (
            (pages - free) * PAGE_SIZE + promised + database_reserve,
            log_reserve + log_cycle.max(promised),
        );
        let lens = (database.len()?, log.len()?);
        let has_excess = |(database, log): (u64, u64)| {
            (
                lens.0 > database + database / 4 + 2 * step,
                lens.1 > log + 2 * step,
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
            let most = log_reserve / PAGE_SIZE / 4;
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
            database.truncate(
                lens.0.min(
                    needs
                        .0
                        .max(self.pages()?.0 * PAGE_SIZE)
                        .next_multiple_of(step),
                ),
            )?;
        }
        if in_log {
            let version: i64 = self
                .db
                .pragma_query_value(None, "user_version", |row| row.get(0))?;
            self.db.pragma_update(None, "user_version", version)?;
            self.log_len.set(lens.1.min(needs.1.max(log.in_use()?)));
            log.truncate(self.log_len.get())?;
        }
        Ok(Tidying::Done)
    }

    /// Leaves the database whole in itself, and the log empty but with its room.
    pub fn close(&self, promised: u64) -> Result<()> {
        if self.checkpoint()? {
            let log = StoreFile::log(&self.db)?;
            self.db.busy_timeout(std::time::Duration::ZERO)?;
            let is_busy: bool =
                self.db
                    .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
            if !is_busy {
                log.truncate(0)?;
                log.sync()?;
                log.grow(self.log_len.get().min(self.sizes.log_reserve + promised))?;
            }
        }
        Ok(())
    }

    fn vacuum(&self, pages: u64) -> Result<()> {
        if self.needs_checkpoint(0)? {
            self.checkpoint()?;
        }
        let mut vacuum = self
            .db
            .prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
        let mut steps = vacuum.raw_query();
        while steps.next()?.is_some() {}
        Ok(())
    }

    /// All the database's pages, and the free ones among them.
    fn pages(&self) -> Result<(u64, u64)> {
        let count = |sql| {
            self.db
                .prepare_cached(sql)?
                .query_row([], |row| row.get::<_, u32>(0))
        };
        let pages = count("PRAGMA page_count")?;
        Ok((
            pages.into(),
            count("PRAGMA freelist_count")?.min(pages).into(),
        ))
    }

    /// Grows a file to `needed`, and if it can by `spare` more. Gives its length.
    fn extend(&self, file: StoreFile, needed: u64, spare: u64) -> Result<u64> {
        let len = file.len()?;
        if len >= needed {
            return Ok(len);
        }
        let whole_pages = |len: u64| len.next_multiple_of(PAGE_SIZE);
        let grown = file
            .grow(whole_pages(needed + spare))
            .or_else(|_| file.grow(whole_pages(needed)));
        if grown.is_err() {
            // What an attempt took is of more use to a smaller message, or to the other file.
            self.await_checkpointer()?;
            file.truncate(len.max(file.in_use()?))?;
        }
        file.len()
    }

    fn try_to_secure(&self, bytes: u64) -> Result<bool> {
        let Sizes {
            log_reserve,
            database_reserve,
            step,
            ..
        } = self.sizes;
        let (database, log) = (StoreFile::database(&self.db)?, StoreFile::log(&self.db)?);
        let (pages, free) = self.pages()?;
        let used = (pages - free) * PAGE_SIZE;
        let needs = (used + bytes + database_reserve, bytes + log_reserve);
        let log_len = log.len()?;
        let log_fits = self.extend(log, needs.1, 0)? >= needs.1
            && database.grow_log_index(log.len()? / PAGE_SIZE).is_ok();
        let spare = (used / 16).clamp(step, 16 * step);
        let fits = log_fits && self.extend(database, needs.0, spare)? >= needs.0;
        if fits {
            let peaks = self.peaks.get();
            self.peaks.set((peaks.0.max(needs.0), peaks.1.max(needs.1)));
        } else if log.len()? > log_len.max(log_reserve) {
            log.truncate(log_len.max(log_reserve))?;
        }
        self.log_len.set(log.len()?);
        Ok(fits)
    }
}

impl Room for Reserve {
    fn secure(&self, bytes: u64) -> bool {
        self.try_to_secure(bytes).unwrap_or_else(|cause| {
            tracing::warn!("cannot take room on the disk: {cause}");
            false
        })
    }
}
