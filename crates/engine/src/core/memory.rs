//! The memory that a backlog takes, and its budget. It is counted and not measured, so that what
//! was accepted before a restart fits after it, and room is back as soon as messages have left.

use std::{ops::Deref, sync::Arc};

use atmiq_proto::model::{ErrorKind, Result, Serial};

use super::{Core, Queue, Table};
use crate::{config::Automation, record::Body};

/// With its name, its entries in the catalog, and the smallest size of each index.
const QUEUE_FOOTPRINT: u64 = size_of::<Queue>() as u64 + 768;

/// About what a message's header grows by when it first fails.
const FAILURE_FOOTPRINT: u64 = 384;

/// What an allocation of `bytes` takes.
pub(super) fn on_heap(bytes: usize) -> usize {
    (bytes + 8).next_multiple_of(16)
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
    /// What is set aside for each of its messages, since a whole backlog may fail, and that cannot
    /// be refused.
    pub(super) fn memory_for_failure(&self) -> u64 {
        let config = &self.config;
        let counts_failures = config.automation != Automation::Manual
            || config.rollback_limit().is_some()
            || !config.retry_wait.is_zero();
        u64::from(counts_failures) * FAILURE_FOOTPRINT
    }
}

impl Core {
    /// What counts against `max_memory`.
    pub(crate) fn memory_in_use(&self) -> u64 {
        self.slot_bytes + self.resident.bytes + self.catalog.queues.len() as u64 * QUEUE_FOOTPRINT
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
        Err(ErrorKind::Full.because(format!(
            "the daemon's memory is full: max_memory is {max}, and messages and queues take \
             {used}; messages can still be taken, which makes room"
        )))
    }
}
