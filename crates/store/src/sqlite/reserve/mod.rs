//! Disk space: taken before it is needed, and given back once it has been idle.
//!
//! Both files are longer than what they hold. The database's free pages and tail, and the log
//! beyond its last frame, are room that a full disk cannot take away.

mod backup;
pub(super) mod reflink;
mod tidy;

use std::{
    cell::{Cell, RefCell},
    io::ErrorKind,
    rc::Rc,
    sync::Arc,
};

use atmiq_engine::Room;

use super::{
    checkpointer::{self, Checkpointer},
    connection::Connection,
    files::{Files, StoreFile},
    open::PAGE_SIZE,
};
use crate::{Export, Result};

/// In bytes. A simulation has small ones, to meet every case with little data.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// Kept free in the log, for a batch that takes messages out.
    pub log_reserve: u64,
    /// Kept free in the database, for the records of such work.
    pub database_reserve: u64,
    /// How much log is written between checkpoints, on a disk that has room to spare.
    pub log_cycle: u64,
    /// A log that outgrows this goes through the page cache until it starts over.
    pub log_image: usize,
    /// Files grow by at least this much if they can, and shrink for no less than twice it.
    pub step: u64,
    /// On a disk with less free than this, the log takes no more room than it must.
    pub roomy_disk: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            log_reserve: 6 << 20,
            database_reserve: 1 << 20,
            log_cycle: 16 << 20,
            log_image: 24 << 20,
            step: 4 << 20,
            roomy_disk: 256 << 20,
        }
    }
}

pub(super) struct Reserve {
    checkpointer: Option<Checkpointer>,
    /// How far the log was written when the checkpointer last started.
    handed_over: Cell<u64>,
    /// How far it was written at the last look for idle space, and at how many before that.
    quiet: Cell<(u64, u32)>,
    /// Set while another program's read keeps the log from starting over.
    is_log_held: Cell<bool>,
    backup: RefCell<Option<Arc<Export>>>,
    /// Above zero from a backup's start until the log that it held has been worked off.
    rounds_left: Cell<u32>,
    db: Rc<Connection>,
    sizes: Sizes,
    log_len: Cell<u64>,
    /// The most that each file has had to hold since the last look for idle space.
    peaks: Cell<(u64, u64)>,
}

impl Reserve {
    /// Takes what room there is. A full disk must not keep a store from opening.
    pub fn new(db: Rc<Connection>, mut sizes: Sizes) -> Result<Self> {
        let files = db.files();
        if files.disk.free_space(&files.path)? < sizes.roomy_disk {
            (sizes.log_cycle, sizes.step) = (sizes.log_cycle / 8, sizes.step / 4);
        }
        let reserve = Self {
            checkpointer: Checkpointer::new(files)?,
            handed_over: Cell::new(0),
            quiet: Cell::default(),
            is_log_held: Cell::new(false),
            backup: RefCell::default(),
            rounds_left: Cell::new(0),
            db,
            sizes,
            log_len: Cell::new(0),
            peaks: Cell::default(),
        };
        let (database, log) = (reserve.files().database(), reserve.files().log()?);
        let found = log.len()?;
        // A copy of a store may have holes where room was held.
        let filled = database.allocate(0..database.len()?);
        if filled.is_err_and(|cause| cause.kind() != ErrorKind::Unsupported) {
            database.truncate(database.in_use()?)?;
        }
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

    fn files(&self) -> &Files {
        self.db.files()
    }

    /// Whether the log should start over before a batch of this cost is written.
    /// As that comes near, the checkpointer is set to work more often, to leave little for it.
    pub fn needs_checkpoint(&self, cost: u64) -> Result<bool> {
        let sizes = self.sizes;
        let written = self.files().log_in_use();
        let room = self.log_len.get().saturating_sub(sizes.log_reserve);
        let limit = room
            .saturating_sub(cost)
            .min(sizes.log_cycle.max(sizes.log_reserve));
        let Some(left) = limit.checked_sub(written).filter(|_| cost <= room) else {
            return Ok(true);
        };
        let fresh = written
            .checked_sub(self.handed_over.get())
            .unwrap_or(written);
        // With few commits to a log, the sync at its end would be much of their time.
        let is_large = cost >= sizes.log_cycle / 64;
        if fresh > left.clamp(sizes.log_cycle / 32, sizes.log_cycle / 4)
            && let Some(checkpointer) = &self.checkpointer
            && checkpointer.start(is_large)?
        {
            self.handed_over.set(written);
        }
        Ok(false)
    }

    /// Makes room for a small write outside a batch.
    pub fn checkpoint_if_needed(&self) -> Result<()> {
        if self.needs_checkpoint(0)? {
            self.checkpoint()?;
        }
        Ok(())
    }

    /// Says whether all of the log is now in the database. Another reader can prevent that.
    pub fn checkpoint(&self) -> Result<bool> {
        self.await_checkpointer()?;
        self.handed_over.set(0);
        let is_whole = checkpointer::checkpoint(&self.db)?;
        self.is_log_held.set(!is_whole);
        Ok(is_whole)
    }

    fn await_checkpointer(&self) -> Result<()> {
        self.checkpointer
            .as_ref()
            .map_or(Ok(()), Checkpointer::wait)
    }

    /// All the database's pages, and the free ones among them.
    fn pages(&self) -> Result<(u64, u64)> {
        let count = |sql| -> rusqlite::Result<u32> {
            self.db.prepare_cached(sql)?.query_row([], |row| row.get(0))
        };
        let (pages, free) = (count("PRAGMA page_count")?, count("PRAGMA freelist_count")?);
        Ok((pages.into(), free.min(pages).into()))
    }

    /// Grows a file to `needed`, and if it can by `spare` more. Gives its length.
    fn extend(&self, file: StoreFile, needed: u64, spare: u64) -> Result<u64> {
        let len = file.len()?;
        if len >= needed {
            return Ok(len);
        }
        let grown = (self.grow(file, needed + spare)).or_else(|_| self.grow(file, needed));
        if grown.is_err() {
            // What an attempt took is of more use to a smaller message, or to the other file.
            self.await_checkpointer()?;
            file.truncate(len.max(file.in_use()?))?;
        }
        Ok(file.len()?)
    }

    /// A failure may leave it part of the way.
    fn grow(&self, file: StoreFile, len: u64) -> Result<()> {
        let len = len.next_multiple_of(PAGE_SIZE);
        let missing = || file.len().map(|found| found.min(len)..len);
        match file.allocate(missing()?) {
            Err(cause) if cause.kind() == ErrorKind::Unsupported => {
                // The checkpointer may be putting pages just where the zeros would go.
                self.await_checkpointer()?;
                Ok(file.write_zeros(missing()?)?)
            }
            result => Ok(result?),
        }
    }

    fn try_to_secure(&self, bytes: u64) -> Result<bool> {
        let sizes = self.sizes;
        let (database, log) = (self.files().database(), self.files().log()?);
        let (pages, free) = self.pages()?;
        let used = (pages - free) * PAGE_SIZE;
        // A reader may come at any time. If it has, the log's room begins at its end.
        let held = if self.is_log_held.get() {
            self.files().log_in_use()
        } else {
            0
        };
        let needs = (
            used + bytes + sizes.database_reserve,
            held + bytes + sizes.log_reserve,
        );
        let log_len = log.len()?;
        let log_fits = self.extend(log, needs.1, 0)? >= needs.1
            && self.db.grow_log_index(log.len()? / PAGE_SIZE).is_ok();
        let spare = (used / 16).clamp(sizes.step, 16 * sizes.step);
        let fits = log_fits && self.extend(database, needs.0, spare)? >= needs.0;
        if fits {
            let peaks = self.peaks.get();
            self.peaks.set((peaks.0.max(needs.0), peaks.1.max(needs.1)));
        } else if log.len()? > log_len.max(sizes.log_reserve) {
            log.truncate(log_len.max(sizes.log_reserve))?;
        }
        self.log_len.set(log.len()?);
        if !fits {
            self.give_way_if_costly();
        }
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
