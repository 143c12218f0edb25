//! What a step produces: changes for the store, and replies that wait for them.

use std::{fmt::Display, sync::Arc, time::Duration};

use atmiq_proto::{
    model::{Error, ErrorKind, Result, Serial},
    wire::{Reply, Shows},
};

use super::{
    Budget, Core, Observed, Receipt, ReplyTo, Timer, cost_of_row, observed, observed::Due,
};
use crate::record::{Change, StateRecord};

/// From so many rows, or so much room on disk, work that can wait leaves the rest of a batch to
/// requests. The budget alone would not stop it, since a slow write lasts many turns.
const WIDE_AT: (usize, u64) = (4096, 16 << 20);

const FULL_AT_ROWS: usize = 3 * WIDE_AT.0;
const FULL_AT_BYTES: usize = 32 << 20;
const FULL_AT_OUTPUTS: usize = 16_384;

/// Their marks ask for no room on disk, and must fit the store's reserve.
const FULL_AT_HANDED_OVER: usize = 2048;

const RESERVED_WIDTH: usize = 256;

/// So many are worth a commit of their own.
const MAX_DEFERRED: usize = 1024;

#[derive(Debug)]
pub struct Output {
    pub to: ReplyTo,
    pub result: Result<Reply>,
    pub receipt: Option<Receipt>,
}

impl Output {
    pub fn new(to: ReplyTo, result: Result<Reply>) -> Self {
        Self {
            to,
            result,
            receipt: None,
        }
    }

    fn body_len(&self) -> usize {
        self.result.as_ref().map_or(0, Reply::body_len)
    }
}

pub(super) struct Held {
    pub output: Output,
    pub observed: Observed,
    pub due: Due,
}

/// Changes, and the outputs that may have observed them.
pub struct Batch {
    budget: Budget,
    pub(crate) changes: Vec<Change>,
    pub(super) outputs: Vec<Held>,
    body_bytes: usize,
    /// Messages that it marks as on their way to a reader.
    pub(crate) handed_over: usize,
    disk_cost: u64,
    /// Its rows and disk cost when the present share began.
    before_share: (usize, u64),
    /// Why committed work could not all be put in `changes`.
    pub(crate) fault: Option<Error>,
}

impl Batch {
    pub(super) fn new(budget: &Budget) -> Self {
        Self {
            budget: budget.clone(),
            changes: Vec::new(),
            outputs: Vec::new(),
            body_bytes: 0,
            handed_over: 0,
            disk_cost: 0,
            before_share: (0, 0),
            fault: None,
        }
    }

    /// The only way to the outputs is through a successful `write`. If it fails, they come
    /// back as "outcome unknown".
    pub fn commit<E: Display + From<Error>>(
        mut self,
        write: impl FnOnce(&[Change]) -> std::result::Result<(), E>,
    ) -> std::result::Result<Vec<Output>, (E, Vec<Output>)> {
        let written = (self.fault.take()).map_or_else(|| write(&self.changes), |it| Err(it.into()));
        match written {
            Ok(()) => Ok(self.outputs.into_iter().map(|held| held.output).collect()),
            Err(cause) => {
                let unknown = self.give_up(&cause);
                Err((cause, unknown))
            }
        }
    }

    /// Its changes, unless it has a fault. Their write may be begun ahead of [`Batch::commit`].
    pub fn changes(&self) -> Option<&[Change]> {
        self.fault.is_none().then_some(&self.changes)
    }

    pub fn has_changes(&self) -> bool {
        self.len() > 0
    }

    pub fn has_outputs(&self) -> bool {
        !self.outputs.is_empty()
    }

    /// Gives the outputs as "outcome unknown".
    pub fn give_up(self, cause: &dyn Display) -> Vec<Output> {
        let unknown = ErrorKind::Storage.because(format!(
            "the daemon could not write its store, so the outcome is unknown: {cause}"
        ));
        let outputs = self.outputs.into_iter();
        (outputs.map(|held| Output::new(held.output.to, Err(unknown.clone())))).collect()
    }

    /// How many changes it has.
    pub(crate) fn len(&self) -> usize {
        self.changes.len()
    }

    pub(crate) fn push(&mut self, change: Change) {
        self.body_bytes += change.body_bytes();
        let size = change.size();
        self.budget.write_row(size.unwrap_or(0) as u64);
        self.disk_cost += size.map_or(0, cost_of_row);
        self.changes.push(change);
    }

    pub(crate) fn disk_cost(&self) -> u64 {
        self.disk_cost
    }

    pub(super) fn take_due_outputs(&mut self, outputs: &mut Vec<Output>) {
        for held in self.outputs.extract_if(.., |held| held.due == Due::Now) {
            self.body_bytes -= held.output.body_len();
            outputs.push(held.output);
        }
    }

    /// Gives background work rows of its own, so that requests cannot starve it.
    pub(crate) fn begin_share(&mut self) {
        self.before_share = (self.len(), self.disk_cost);
    }

    pub(crate) fn is_wide(&self) -> bool {
        let (rows, cost) = self.before_share;
        self.len() - rows >= WIDE_AT.0 || self.disk_cost - cost >= WIDE_AT.1
    }

    pub(crate) fn is_full(&self) -> bool {
        self.body_bytes >= FULL_AT_BYTES
            || self.len() - self.before_share.0 >= FULL_AT_ROWS
            || self.outputs.len() >= FULL_AT_OUTPUTS
            || self.handed_over >= FULL_AT_HANDED_OVER
    }
}

/// A successful reply, and what to do once it is known whether the client read it.
pub(crate) struct Answer {
    pub reply: Reply,
    pub receipt: Option<Receipt>,
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self {
            reply,
            receipt: None,
        }
    }
}

impl Core {
    pub(crate) fn answer(&mut self, to: ReplyTo, result: Result<Answer>) {
        self.answer_observing(to, result, None);
    }

    /// With `None`, the kind of reply decides what it has observed.
    pub(crate) fn answer_observing(
        &mut self,
        to: ReplyTo,
        result: Result<Answer>,
        observed: impl Into<Option<Observed>>,
    ) {
        let output = match result {
            Ok(Answer { reply, receipt }) => Output {
                to,
                result: Ok(reply),
                receipt,
            },
            Err(error) => Output::new(to, Err(error)),
        };
        self.batch.body_bytes += output.body_len();
        self.batch.outputs.push(Held {
            observed: (observed.into()).unwrap_or_else(|| Observed::by(&output.result)),
            due: Due::AfterBatch,
            output,
        });
    }

    /// Deletes a stored message with the next commit that is made anyway.
    pub(crate) fn delete_later(&mut self, message: Serial) {
        self.deferred.push(Change::DeleteMessage(message));
    }

    pub fn put_state(&mut self, record: StateRecord) {
        self.batch.push(Change::PutState(Arc::new(record)));
    }

    pub fn delete_state(&mut self, key: String) {
        self.batch.push(Change::DeleteState(key));
    }

    /// Makes a change with the next commit that is made anyway.
    pub fn defer(&mut self, change: Change) {
        self.deferred.push(change);
    }

    /// Puts in the batch what would otherwise wait for a commit to ride with.
    pub fn write_deferred(&mut self) {
        self.batch.changes.append(&mut self.deferred);
        if let Some(planned) = self.write_deferred_at.take() {
            self.timers.cancel(planned, Timer::Deferred);
        }
    }

    /// Writes what is deferred after `span`, if no commit comes sooner.
    pub fn write_within(&mut self, span: Duration) {
        let at = self.now.tick.after(span);
        if self.write_deferred_at.is_none_or(|planned| at < planned) {
            if let Some(planned) = self.write_deferred_at.replace(at) {
                self.timers.cancel(planned, Timer::Deferred);
            }
            self.timers.set(at, Timer::Deferred);
        }
    }

    pub fn take_batch(&mut self) -> Batch {
        if !self.batch.changes.is_empty() || self.deferred.len() >= MAX_DEFERRED {
            self.write_deferred();
            self.commits += 1;
        }
        observed::end_step(self, Shows::Everything);
        self.unsynced.turn_over();
        let batch = std::mem::replace(&mut self.batch, Batch::new(&self.budget));
        // The next is likely to be as wide.
        (self.batch.changes).reserve(batch.changes.len().min(RESERVED_WIDTH));
        (self.batch.outputs).reserve(batch.outputs.len().min(RESERVED_WIDTH));
        self.disk.spend(batch.disk_cost);
        self.budget.end_turn();
        for change in &batch.changes {
            if let Change::InsertMessage(header, _) = change {
                self.resident.remove(&header.serial);
            }
        }
        self.unique_ids.end_batch();
        self.events.shrink();
        batch
    }
}
