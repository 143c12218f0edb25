//! Room on disk. It is secured before work is accepted, so that no commit fails for want of it.
//! Removing needs none.

use std::{rc::Rc, time::Duration};

use atmiq_proto::{
    model::{Error, ErrorKind, Result, Serial},
    wire::Load,
};

use super::{Budget, Core, Event, Lookup, Timer, Work, cost_of_json_row, sorted::SortedSet};
use crate::record::{Change, Header, QueueId};

/// How much is secured at a time, so that few requests have to ask.
const STEP: u64 = 1 << 20;

/// To be sure that there is no room, a store has to catch up with its commits.
const STEPS_PER_REFUSAL: usize = 256;

/// How often work that waits for a full disk looks again.
pub(crate) const RETRY: Duration = Duration::from_secs(1);

/// How many headers are written at a time, once there is room for them.
const HEADERS_AT_ONCE: usize = 256;

const MOST_LISTED_IN_RESERVE: usize = 256;
const LISTINGS_IN_RESERVE: usize = 64;

/// What one start may take from the store's reserve, for definitions.
const DEFINITIONS_IN_RESERVE: u64 = 32 << 10;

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
    /// How much of the reserve has gone to the allowance.
    drawn: u64,
    /// The least that the store has refused during this batch. Only a commit would change its mind.
    refused: Option<u64>,
    /// Promised to work that has committed, and that a part has yet to write.
    pub kept: u64,
    /// Set from a refusal until a whole step can be secured again.
    is_full: bool,
    is_short: bool,
    has_timer: bool,
    /// Messages whose failures are counted only in memory, for want of room.
    unwritten: SortedSet<Serial>,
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
        self.refused = None;
    }

    /// For what a start finds that it must add. Unless that is too much, room is then granted for it
    /// on a full disk too, so that readers are served. Otherwise it waits like any other work.
    pub fn draw_on_reserve(&mut self, bytes: u64) {
        if self.drawn + bytes <= DEFINITIONS_IN_RESERVE {
            self.drawn += bytes;
            self.allowance += bytes;
        }
    }

    fn ask_for(&mut self, bytes: u64, budget: &Budget) -> bool {
        if self.refused.is_some_and(|least| bytes >= least) {
            return false;
        }
        let has_room = self.room.as_ref().is_none_or(|room| room.secure(bytes));
        if !has_room {
            self.refused = Some(bytes);
            budget.step(STEPS_PER_REFUSAL);
        }
        has_room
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

    /// The caller must go on to add what costs this much to the batch or to a transaction.
    pub(crate) fn check_disk_room(&mut self, cost: u64) -> Result<()> {
        if let Some(left) = self.disk.allowance.checked_sub(cost) {
            self.disk.allowance = left;
            return Ok(());
        }
        if self.disk.room.is_none() {
            return Ok(());
        }
        self.budget.step(self.transactions.len() / 32);
        let needed = self.promised_room() + cost;
        if self.disk.ask_for(needed + STEP, &self.budget) {
            if std::mem::take(&mut self.disk.is_full) {
                tracing::info!("there is room on the disk again");
            }
            self.disk.allowance = STEP;
            return Ok(());
        }
        self.disk.allowance = 0;
        if self.disk.ask_for(needed, &self.budget) {
            return Ok(());
        }
        // Room for one large message may be lacking on a disk that is not full.
        if (cost < STEP || !self.disk.ask_for(needed - cost + STEP, &self.budget))
            && !std::mem::replace(&mut self.disk.is_full, true)
        {
            tracing::error!("the disk is full: new messages are refused until there is room");
        }
        self.note_shortage();
        Err(full())
    }

    /// Keeps definitions from eating the reserve, which is for taking messages out.
    pub(crate) fn check_disk_room_for(&mut self, load: Load) -> Result<()> {
        let size = match load {
            Load::Record(size) => size,
            Load::Queue(queue) if self.disk.is_full || !self.has_memory_for(0) => {
                match self.catalog.look_up(queue)? {
                    Lookup::Existing(_) => return Ok(()),
                    Lookup::Creatable(_) => self.check_memory(0).map(|()| 0)?,
                }
            }
            Load::Queue(_) | Load::Nothing | Load::Metered | Load::Content(_) => return Ok(()),
        };
        self.check_disk_room(cost_of_json_row(size))
    }

    /// Secures what the parts store at prepare, and the branch's own record.
    pub(super) fn secure_preparing(&mut self, serial: Serial) -> Result<()> {
        self.secure_listing(serial)?;
        self.check_disk_room(self.transactions[&serial].work.cost_to_prepare)
    }

    /// Secures the record that lists the messages of prepared or withheld work. Small ones come
    /// out of the reserve while they are few, so that two-phase commits can drain a full disk.
    pub(super) fn secure_listing(&mut self, serial: Serial) -> Result<()> {
        let transactions = &self.transactions;
        let work = &transactions[&serial].work;
        let listed = work.enqueued.len() + work.dequeued.len() + work.chunks.listed_len();
        let others = transactions.branches.len() + transactions.withheld.len();
        match listed <= MOST_LISTED_IN_RESERVE && others <= LISTINGS_IN_RESERVE {
            true => Ok(()),
            false => self.check_disk_room(cost_of_json_row(listed * size_of::<Serial>())),
        }
    }

    /// Stores a header that may have grown. Work that cannot be refused may come here with a whole
    /// backlog, so on a full disk only a move is stored, and the rest when there is room.
    pub(super) fn store_header(&mut self, header: &Header, former_queue: QueueId) {
        let change = Change::UpdateMessage(header.clone());
        if self.secure(std::slice::from_ref(&change)).is_ok() {
            return self.batch.push(change);
        }
        self.disk.unwritten.insert(header.serial);
        if header.queue != former_queue {
            self.batch.push(Change::UpdateMessage(Header {
                history: None,
                ..header.clone()
            }));
        }
    }

    pub(super) fn write_unwritten(&mut self) {
        for _ in 0..HEADERS_AT_ONCE {
            let Some(serial) = self.disk.unwritten.first().filter(|_| !self.disk.is_short) else {
                return;
            };
            self.disk.unwritten.remove(serial);
            self.budget.step(1);
            if let Some(header) = self.messages.get(&serial).map(|slot| slot.header(serial)) {
                self.store_header(&header, header.queue);
            }
        }
        self.timers.set(self.now.tick, Timer::Unwritten);
    }

    pub(super) fn note_shortage(&mut self) {
        self.disk.is_short = true;
        self.look_for_disk_room_later();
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
        self.write_unwritten();
    }

    fn promised_room(&self) -> u64 {
        let open = self.transactions.pending_work().map(Work::disk_cost);
        open.sum::<u64>() + self.disk.kept + self.batch.disk_cost()
    }
}
