//! Queues, messages, transactions and time. The core names no part: parts call its methods, and
//! it tells them of what happened by [`Event`]s.

mod batch;
pub(crate) mod branch;
mod budget;
mod caller;
mod catalog;
pub(crate) mod chunks;
mod clock;
pub(crate) mod damage;
mod definition;
pub(crate) mod demarcation;
pub(crate) mod disk;
mod ending;
mod enqueue;
mod event;
mod fetching;
pub(crate) mod groups;
pub(crate) mod holds;
mod invariants;
mod labels;
mod lifecycle;
mod loading;
mod members;
mod memory;
pub(crate) mod observed;
pub(crate) mod outcomes;
mod parked;
mod queue;
mod queues;
mod rank;
pub(crate) mod retry;
mod runs;
mod search;
mod size;
mod slot;
mod sorted;
mod table;
mod timers;
mod traffic;
mod transaction;
mod transactions;
mod unique;
mod work;

use std::sync::Arc;

use atmiq_proto::model::{Error, ErrorKind, MessageId, Serial};

use self::{
    clock::Eras, disk::Disk, event::Events, fetching::Fetches, memory::Resident,
    observed::Unsynced, outcomes::UnheardCommit, parked::Parked, table::Table,
    transactions::Transactions, unique::UniqueIds,
};
use crate::{
    config::Config,
    record::{Change, Meta, QueueId},
};

pub(crate) use self::{
    batch::Answer,
    branch::{Branch, BranchState},
    budget::Budget,
    catalog::{Catalog, Lookup, QueueSpace, unknown_short_name},
    chunks::{ChunkRecord, ManifestRecord},
    definition::{Definition, DefinitionRecord},
    enqueue::Entrance,
    event::{Cause, Event},
    invariants::check_invariants,
    labels::Labelling,
    memory::Share,
    observed::{Mark, Observed},
    queue::{Queue, Standing},
    rank::Rank,
    search::{Found, Matcher, Search},
    size::{cost_of_json_row, cost_of_queue, cost_of_row, stored_size},
    slot::{Slot, State},
    timers::Timers,
    transaction::{Role, Transaction},
    transactions::ended,
    work::Work,
};
pub use self::{
    batch::{Batch, Output},
    budget::Spent,
    caller::{Caller, ReplyTo, SessionId},
    clock::{Now, Tick},
    damage::PassedOver,
    disk::Room,
    labels::Labels,
    rank::Place,
};
pub use crate::receipt::Receipt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// Some of its messages fall due, expire, or are to be sorted anew.
    Queue(QueueId),
    TransactionTimeout(Serial),
    /// Its client has left.
    Abandoned(Serial),
    /// It has grown by a chunk.
    Spill(Serial),
    /// It has ended, and has chunks left.
    Ending(Serial),
    ForgetOutcome(Serial),
    /// A disk that was full may have room.
    DiskRoom,
    /// Headers that a full disk could not take are to be written.
    Unwritten,
    /// Deletions have waited long enough for a commit to ride with.
    Deferred,
}

pub(crate) struct Core {
    pub config: Arc<Config>,
    pub meta: Meta,
    pub next_serial: Serial,
    pub now: Now,
    pub eras: Eras,
    pub timers: Timers<Timer>,
    pub catalog: Catalog,
    pub messages: Table<Slot>,
    /// The sum of their footprints, and of what is set aside for their failures.
    slot_bytes: u64,
    unsettled_groups: groups::Unsettled,
    pub unique_ids: UniqueIds,
    pub resident: Resident,
    shares: memory::Shares,
    pub fetches: Fetches,
    pub transactions: Transactions,
    pub outcomes: Table<UnheardCommit>,
    pub disk: Disk,
    pub batch: Batch,
    pub budget: Budget,
    pub unsynced: Unsynced,
    /// Batches that had changes.
    pub commits: u64,
    /// Tidying that nobody waits for. It rides with the next batch that has changes.
    pub deferred: Vec<Change>,
    /// When it is written even so.
    write_deferred_at: Option<Tick>,
    pub parked: Parked,
    pub events: Events,
    /// For the log.
    pub refusals: Vec<String>,
}

impl Core {
    /// Its first batch holds the new epoch.
    pub fn new(config: Arc<Config>, stored: Meta, now: Now) -> Self {
        let meta = Meta {
            epoch: stored.epoch + 1,
            ..stored
        };
        let budget = Budget::default();
        let mut batch = Batch::new(&budget);
        batch.push(Change::Meta(meta));
        Self {
            unsynced: Unsynced::at_start(),
            config,
            meta,
            next_serial: Serial::first_of(meta.epoch),
            now,
            eras: Eras::new(now),
            timers: Default::default(),
            catalog: Default::default(),
            messages: Default::default(),
            slot_bytes: 0,
            unsettled_groups: Default::default(),
            unique_ids: Default::default(),
            resident: Default::default(),
            shares: Default::default(),
            fetches: Default::default(),
            transactions: Transactions::new(meta.store),
            outcomes: Default::default(),
            disk: Default::default(),
            batch,
            budget,
            commits: 0,
            deferred: Vec::new(),
            write_deferred_at: None,
            parked: Default::default(),
            events: Default::default(),
            refusals: Vec::new(),
        }
    }

    /// Does what has fallen due, or a little of it, so that requests have most of their share.
    pub fn advance(&mut self, now: Now) {
        self.now = now;
        self.eras.note(now, self.next_serial);
        while self.is_due() && self.budget.has_room_for_timers() && !self.batch.is_wide() {
            let before = self.budget.spent();
            self.fire_timer();
            self.budget.count_for_timers(before);
        }
    }

    /// Spends a share on what [`Core::advance`] has left. Says whether there was any.
    pub fn run_background(&mut self) -> bool {
        let has_work = self.is_due();
        self.budget.begin_share();
        while self.is_due() && !self.budget.is_spent() {
            self.fire_timer();
        }
        has_work
    }

    fn is_due(&self) -> bool {
        self.timers.next().is_some_and(|at| at <= self.now.tick)
    }

    fn fire_timer(&mut self) {
        self.budget.step(1);
        match self.timers.pop_due(self.now.tick).expect("one is due") {
            Timer::Queue(id) => {
                self.catalog.queue_mut(id).wakes_at = None;
                holds::catch_up(self, id);
            }
            Timer::TransactionTimeout(transaction) => self.time_out(transaction),
            Timer::Abandoned(transaction) if self.transactions.contains_key(&transaction) => {
                self.abort(transaction, Cause::ClientLost);
            }
            Timer::Abandoned(_) => {}
            Timer::Spill(transaction) => chunks::spill(self, transaction),
            Timer::Ending(transaction) => chunks::go_on_ending(self, transaction),
            Timer::ForgetOutcome(transaction) => {
                self.meta.forgotten_through = self.meta.forgotten_through.max(transaction);
                self.batch.push(Change::Meta(self.meta));
                outcomes::forget_outcome(self, transaction);
            }
            Timer::DiskRoom => self.look_for_disk_room(),
            Timer::Unwritten => self.write_unwritten(),
            Timer::Deferred => self.write_deferred(),
        }
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        self.timers.next()
    }

    pub(crate) fn new_serial(&mut self) -> Serial {
        let serial = self.next_serial;
        self.next_serial.0 += 1;
        if serial.epoch() > self.meta.epoch {
            self.meta.epoch = serial.epoch();
            self.batch.push(Change::Meta(self.meta));
        }
        serial
    }

    pub(crate) fn message_id(&self, serial: Serial) -> MessageId {
        MessageId::new(self.meta.store, serial)
    }

    pub(crate) fn note_refusal(&mut self, error: &Error) {
        if error.kind() == ErrorKind::PermissionDenied {
            self.refusals.push(error.to_string());
        }
    }
}
