//! The memory that a backlog and the parts take, and its budget. It is counted and not measured, so
//! that what was accepted before a restart fits after it, and room is back as soon as messages leave.

use std::{cell::Cell, ops::Deref, rc::Rc, sync::Arc};

use atmiq_proto::model::{ErrorKind, Result, Serial};

use super::{Core, Queue, Table};
use crate::{
    config::{Automation, Order},
    record::Body,
};

/// With its name, its entries in the catalog, and the smallest size of each index.
const QUEUE_FOOTPRINT: u64 = size_of::<Queue>() as u64 + 768;

/// About what a message's header grows by when it first fails.
pub(super) const FAILURE_FOOTPRINT: u64 = 384;

/// What times add to a message's entries in a queue's indexes.
const TIMES_FOOTPRINT: u64 = 48;

/// The parts may hold one in so many bytes of the budget even when messages have taken it all, so
/// that a backlog keeps no reader out.
const ALWAYS_FOR_PARTS: u64 = 16;

/// What an allocation of `bytes` takes.
pub(super) fn on_heap(bytes: usize) -> usize {
    (bytes + 8).next_multiple_of(16)
}

/// The sum of all shares.
pub(super) type Shares = Rc<Cell<u64>>;

/// Memory that a part holds. It counts against the budget until this is dropped.
#[derive(Default)]
pub(crate) struct Share {
    /// `None` until it has held any.
    all: Option<Shares>,
    bytes: usize,
}

impl Share {
    pub fn take(core: &mut Core, bytes: usize) -> Result<Self> {
        Self::check(core, bytes).map(|()| Self::of(core, bytes))
    }

    /// For what cannot be refused, or has been checked.
    pub fn of(core: &Core, bytes: usize) -> Self {
        let mut share = Self::default();
        share.set(core, bytes);
        share
    }

    /// Fails unless the parts may hold so much more.
    pub fn check(core: &mut Core, bytes: usize) -> Result<()> {
        let (bytes, assured) = (bytes as u64, core.config.max_memory / ALWAYS_FOR_PARTS);
        match bytes == 0 || core.shares.get() + bytes <= assured {
            true => Ok(()),
            false => core.check_memory(bytes),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Only growth can be refused.
    pub fn resize(&mut self, core: &mut Core, bytes: usize) -> Result<()> {
        Self::check(core, bytes.saturating_sub(self.bytes)).map(|()| self.set(core, bytes))
    }

    /// For what cannot be refused, or has been checked.
    pub fn set(&mut self, core: &Core, bytes: usize) {
        let all = self.all.get_or_insert_with(|| Rc::clone(&core.shares));
        all.set(all.get() + bytes as u64 - self.bytes as u64);
        self.bytes = bytes;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Some(all) = &self.all {
            all.set(all.get() - self.bytes as u64);
        }
    }
}

/// Bodies that the store cannot give: volatile, uncommitted, or in the current batch.
#[derive(Default)]
pub(crate) struct Resident {
    bodies: Table<Arc<Body>>,
    bytes: u64,
}

impl Deref for Resident {
    type Target = Table<Arc<Body>>;

    fn deref(&self) -> &Self::Target {
        &self.bodies
    }
}

impl Resident {
    pub(super) fn insert(&mut self, serial: Serial, body: Arc<Body>) {
        self.bytes += body.footprint();
        self.bodies.insert(serial, body);
    }

    pub(super) fn remove(&mut self, serial: &Serial) {
        self.bytes -= self
            .bodies
            .remove(serial)
            .map_or(0, |body| body.footprint());
    }
}

impl Body {
    pub(super) fn footprint(&self) -> u64 {
        (on_heap(size_of::<Self>() + 2 * size_of::<usize>()) + on_heap(self.stored_size())) as u64
    }
}

impl Queue {
    /// What its settings add to each message. Some is set aside, since a whole backlog may fail or
    /// expire, and that cannot be refused.
    pub(super) fn memory_per_message(&self) -> u64 {
        let config = &self.config;
        let counts_failures = config.automation != Automation::Manual
            || config.rollback_limit().is_some()
            || config.expired_to.is_some()
            || !config.retry_wait.is_zero();
        u64::from(counts_failures) * FAILURE_FOOTPRINT
            + u64::from(matches!(config.order, Order::Timed(_))) * TIMES_FOOTPRINT
    }
}

impl Core {
    /// What counts against `max_memory`.
    pub(crate) fn memory_in_use(&self) -> u64 {
        let queues = self.catalog.queues.len() as u64 * QUEUE_FOOTPRINT;
        self.slot_bytes + self.resident.bytes + queues + self.shares.get()
    }

    pub(crate) fn has_memory_for(&self, bytes: u64) -> bool {
        self.memory_in_use() + bytes <= self.config.max_memory
    }

    /// After a refusal, parts wait for room as they do for a full disk.
    pub(crate) fn check_memory(&mut self, bytes: u64) -> Result<()> {
        if self.has_memory_for(bytes) {
            return Ok(());
        }
        let (max, used) = (self.config.max_memory, self.memory_in_use());
        if !self.disk.is_short() {
            tracing::error!(
                max_memory = max,
                used,
                "memory is short: new messages are refused"
            );
        }
        self.note_shortage();
        let shares = self.shares.get();
        Err(ErrorKind::Full.because(format!(
            "the daemon's memory is full: max_memory is {max}, messages and queues take {}, and \
             subscriptions, queries and uncommitted publishes {shares}; messages can still be \
             taken, which makes room",
            used - shares
        )))
    }
}
