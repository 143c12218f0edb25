//! Queues, messages, transactions and time. The core names no part: parts call its methods, and
//! it tells them of what happened by [`Event`]s.

mod batch;
pub(crate) mod branch;
mod budget;
mod caller;
mod catalog;
mod clock;
mod damage;
mod definition;
pub(crate) mod demarcation;
pub(crate) mod disk;
mod ending;
mod enqueue;
mod event;
mod fetching;
mod invariants;
mod lifecycle;
mod members;
mod observed;
pub(crate) mod outcomes;
mod parked;
mod queue;
mod queues;
mod rank;
mod retry;
mod size;
mod slot;
mod timers;
mod traffic;
mod transaction;
mod transactions;
mod work;

use std::sync::Arc;

use atmiq_proto::model::{Error, ErrorKind, MessageId, Serial};

use self::{
    clock::Eras, disk::Disk, event::Events, fetching::Fetches, observed::Unsynced,
    outcomes::UnheardCommit, parked::Parked, transactions::Transactions,
};
use crate::{
    config::Config,
    hash::{DenseMap, HashMap},
    record::{Body, Change, Meta},
};

pub(crate) use self::{
    batch::Answer,
    branch::{Branch, BranchState},
    budget::Budget,
    catalog::{Catalog, Lookup, QueueSpace, unknown_short_name},
    definition::{Definition, DefinitionRecord},
    disk::RESERVED_REMOVALS,
    event::{Cause, Event},
    invariants::check_invariants,
    observed::{Kind, Mark, Observed},
    queue::Queue,
    rank::Rank,
    size::{cost_of_json_row, cost_of_row},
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
    rank::Place,
};
pub use crate::receipt::Receipt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    // Expiry sorts first, so that a message due and expired at one instant is never seen.
    Expire(Serial),
    Due(Serial),
    TransactionTimeout(Serial),
    ForgetOutcome(Serial),
    /// A disk that was full may have room.
    DiskRoom,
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
    pub messages: DenseMap<Serial, Slot>,
    /// Bodies that the store cannot give: volatile, uncommitted, or in the current batch.
    pub resident: HashMap<Serial, Arc<Body>>,
    pub fetches: Fetches,
    pub transactions: Transactions,
    pub outcomes: HashMap<Serial, UnheardCommit>,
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
            resident: Default::default(),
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

    /// Does what has fallen due.
    pub fn advance(&mut self, now: Now) {
        self.now = now;
        self.eras.note(now, self.next_serial);
        while let Some(timer) = self.timers.pop_due(now.tick) {
            match timer {
                Timer::Expire(message) => self.expire(message),
                Timer::Due(message) => self.release(message),
                Timer::TransactionTimeout(transaction) => self.time_out(transaction),
                Timer::ForgetOutcome(transaction) => {
                    self.meta.forgotten_through = self.meta.forgotten_through.max(transaction);
                    self.batch.push(Change::Meta(self.meta));
                    self.forget_outcome(transaction);
                }
                Timer::DiskRoom => self.look_for_disk_room(),
                Timer::Deferred => self.write_deferred(),
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        match self.disk.expired.is_empty() {
            true => self.timers.next(),
            false => Some(self.now.tick),
        }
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
