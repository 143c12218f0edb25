//! Room on disk. It is secured before work is accepted, so that no commit fails for want of it.

use std::{rc::Rc, time::Duration};

use atmiq_proto::{
    model::{Error, ErrorKind, Result, Serial},
    wire::Load,
};

use super::{Core, Event, Lookup, Timer, Work, cost_of_json_row};
use crate::record::Change;

/// How much is secured at a time, so that few requests have to ask.
const STEP: u64 = 1 << 20;

/// How often work that waits for a full disk looks again.
pub(crate) const RETRY: Duration = Duration::from_secs(1);

/// How many messages one batch can remove out of a store's own reserve.
pub(crate) const RESERVED_REMOVALS: usize = 256;

const PAGE: u64 = 4096;
const PAGES_PER_RUN: u64 = 6;
const ROW_OVERHEAD: u64 = 512;

/// Disk space that a store holds for itself, where no other program can take it.
pub trait Room {
    /// Makes sure that `bytes` can be added to what is committed, beside the store's reserve.
    fn secure(&self, bytes: u64) -> bool;
}

#[derive(Default)]
pub(crate) struct Disk {
    /// `None` for a store that cannot hold room.
    room: Option<Rc<dyn Room>>,
    /// What is secured and not yet promised to anyone.
    allowance: u64,
    /// Promised to work that has committed, and that a part has yet to write.
    pub kept: u64,
    /// Set from a refusal until a whole step can be secured again.
    is_full: bool,
    is_short: bool,
    has_timer: bool,
    /// Expired messages that are still stored. A few leave with each batch.
    pub expired: Vec<Serial>,
}

impl Disk {
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Whether room has just been refused, and will be looked for again.
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn spend(&mut self, bytes: u64) {
        self.allowance = self.allowance.saturating_sub(bytes);
    }
}

fn cost_of(changes: &[Change]) -> u64 {
    changes.iter().map(Change::disk_cost).sum()
}

fn full() -> Error {
    ErrorKind::Full.because(
        "the daemon's disk is full; messages can still be taken, and service resumes by itself \
         once there is room",
    )
}

impl Core {
    pub fn use_room(&mut self, room: Option<Rc<dyn Room>>) {
        self.disk.room = room;
        for serial in self
            .transactions
            .branches
            .values()
            .copied()
            .collect::<Vec<_>>()
        {
            let cost = self.cost_of_removing(self.transactions[&serial].work.messages());
            self.transactions.work_mut(serial).cost_to_end += cost;
        }
    }

    /// Lets go of room that is only secured, and says how much is promised.
    pub fn yield_room(&mut self) -> u64 {
        self.disk.allowance = 0;
        self.promised_room()
    }

    /// Makes sure of room for changes that the caller goes on to add to the batch.
    pub(crate) fn secure(&mut self, changes: &[Change]) -> Result<()> {
        self.check_disk_room(cost_of(changes))
    }

    /// Keeps room for changes until the transaction ends.
    pub(crate) fn promise(&mut self, transaction: Serial, changes: &[Change]) -> Result<()> {
        self.secure(changes)?;
        self.promise_anyway(transaction, changes);
        Ok(())
    }

    /// The same for work that was accepted before a restart, and cannot be refused.
    pub(crate) fn promise_anyway(&mut self, transaction: Serial, changes: &[Change]) {
        self.transactions.work_mut(transaction).cost_to_end += cost_of(changes);
    }

    /// The caller must go on to add what costs this much to the batch or to a transaction.
    pub(crate) fn check_disk_room(&mut self, cost: u64) -> Result<()> {
        if let Some(left) = self.disk.allowance.checked_sub(cost) {
            self.disk.allowance = left;
            return Ok(());
        }
        let Some(room) = &self.disk.room else {
            return Ok(());
        };
        let needed = self.promised_room() + cost;
        if room.secure(needed + STEP) {
            if std::mem::take(&mut self.disk.is_full) {
                tracing::info!("there is room on the disk again");
            }
            self.disk.allowance = STEP;
            return Ok(());
        }
        self.disk.allowance = 0;
        if room.secure(needed) {
            return Ok(());
        }
        // Room for one large message may be lacking on a disk that is not full.
        if (cost < STEP || !room.secure(needed - cost + STEP))
            && !std::mem::replace(&mut self.disk.is_full, true)
        {
            tracing::error!("the disk is full: new messages are refused until there is room");
        }
        self.disk.is_short = true;
        self.look_for_disk_room_later();
        Err(full())
    }

    /// Keeps definitions from eating the reserve, which is for taking messages out.
    pub(crate) fn check_disk_room_for(&mut self, load: Load) -> Result<()> {
        let size = match load {
            Load::Record(size) => size,
            Load::Queue(queue) if self.disk.is_full => match self.catalog.look_up(queue)? {
                Lookup::Existing(_) => return Ok(()),
                Lookup::Creatable(_) => 0,
            },
            Load::Queue(_) | Load::Nothing | Load::Metered | Load::Content(_) => return Ok(()),
        };
        self.check_disk_room(cost_of_json_row(size))
    }

    /// Secures what it takes to end a transaction that holds more than the reserve can remove.
    pub(crate) fn secure_ending(&mut self, serial: Serial, is_preparing: bool) -> Result<()> {
        let work = &self.transactions[&serial].work;
        let (cost, cost_to_prepare) = match is_preparing {
            true => (self.cost_of_removing(work.messages()), work.cost_to_prepare),
            false => (self.cost_of_removing(work.dequeued.iter()), 0),
        };
        self.check_disk_room(cost)?;
        self.transactions.work_mut(serial).cost_to_end += cost;
        self.check_disk_room(cost_to_prepare)
    }

    /// Has [`Event::DiskRoom`] come after a while.
    pub(crate) fn look_for_disk_room_later(&mut self) {
        if !std::mem::replace(&mut self.disk.has_timer, true) {
            self.timers.set(self.now.tick.after(RETRY), Timer::DiskRoom);
        }
    }

    pub(super) fn look_for_disk_room(&mut self) {
        (self.disk.is_short, self.disk.has_timer) = (false, false);
        self.events.emit(Event::DiskRoom);
        // So that the summary does not say "full" until somebody next enqueues.
        if self.disk.is_full {
            _ = self.check_disk_room(1);
        }
    }

    /// Removing a row writes the page that held it to the log. One that lies apart from the others
    /// writes a page of each table by itself, and perhaps their neighbours.
    fn cost_of_removing<'a>(&self, messages: impl Iterator<Item = &'a Serial>) -> u64 {
        let mut stored: Vec<_> = messages
            .filter(|&message| self.messages[message].is_persistent())
            .collect();
        let size = |message: &&Serial| u64::from(self.messages[*message].size);
        // The list of free pages takes a page for every thousand.
        let listing = stored.iter().map(size).sum::<u64>() / 256;
        if stored.len() <= RESERVED_REMOVALS {
            return listing.saturating_sub(STEP);
        }
        stored.sort_unstable();
        let runs = stored.chunk_by(|a, b| a.0 + 1 == b.0).count() as u64;
        let sizes = stored.iter().map(size);
        let rows: u64 = sizes.map(|size| (2 * size).min(PAGE) + ROW_OVERHEAD).sum();
        // No page is written twice.
        let usages = self.catalog.spaces.iter().map(|space| space.usage);
        let all = usages.map(|usage| {
            (2 * usage.bytes).min(PAGE * usage.messages) + ROW_OVERHEAD * usage.messages
        });
        (rows + runs * PAGES_PER_RUN * PAGE).min(all.sum()) + listing
    }

    fn promised_room(&self) -> u64 {
        let open = self.transactions.pending_work().map(Work::disk_cost);
        open.sum::<u64>() + self.disk.kept + self.batch.disk_cost()
    }
}
