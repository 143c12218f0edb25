//! What a step produces: changes for the store, and replies that wait for them.

use std::{sync::Arc, time::Duration};

use atmiq_proto::{
    model::{Error, ErrorKind, Result, Serial},
    wire::Reply,
};

use super::{Budget, Core, RESERVED_REMOVALS, Receipt, ReplyTo, Timer, cost_of_row};
use crate::{
    hash,
    record::{Change, StateRecord},
};

const FULL_AT_BYTES: usize = 32 << 20;
const FULL_AT_OUTPUTS: usize = 16_384;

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
}

/// Changes, and the outputs that may have observed them.
pub struct Batch {
    budget: Budget,
    pub(crate) changes: Vec<Change>,
    /// Deletions that follow `changes`, in commits small enough for a full disk.
    afterwards: Vec<Change>,
    outputs: Vec<Output>,
    body_bytes: usize,
    /// With those that are deferred, and will ride with it.
    pub(crate) removals: usize,
    /// Messages that it marks as on their way to a reader.
    pub(crate) handed_over: usize,
    disk_cost: u64,
    /// Why committed work could not all be put in `changes`.
    pub(crate) fault: Option<Error>,
}

impl Batch {
    pub(super) fn new(budget: &Budget) -> Self {
        Self {
            budget: budget.clone(),
            changes: Vec::new(),
            afterwards: Vec::new(),
            outputs: Vec::new(),
            body_bytes: 0,
            removals: 0,
            handed_over: 0,
            disk_cost: 0,
            fault: None,
        }
    }

    /// The only way to the outputs is through a successful `write`. If it fails, they come
    /// back as "outcome unknown".
    pub fn commit<E: std::fmt::Display + From<Error>>(
        self,
        mut write: impl FnMut(&[Change]) -> std::result::Result<(), E>,
    ) -> std::result::Result<Vec<Output>, (E, Vec<Output>)> {
        let parts = [&self.changes[..]]
            .into_iter()
            .chain(self.afterwards.chunks(RESERVED_REMOVALS));
        let Err(cause) = self.fault.map_or_else(
            || parts.into_iter().try_for_each(&mut write),
            |fault| Err(fault.into()),
        ) else {
            return Ok(self.outputs);
        };
        let unknown = ErrorKind::Storage.because(format!(
            "the daemon could not write its store, so the outcome is unknown: {cause}"
        ));
        let outputs = self.outputs.into_iter();
        let outputs = outputs.map(|output| Output::new(output.to, Err(unknown.clone())));
        Err((cause, outputs.collect()))
    }

    /// Adds a deletion that a crash may part from the rest. The outputs still wait for it.
    pub(crate) fn push_separable(&mut self, change: Change) {
        match self.afterwards.is_empty() && self.removals < RESERVED_REMOVALS {
            true => self.push(change),
            false => self.afterwards.push(change),
        }
    }

    pub(crate) fn push(&mut self, change: Change) {
        // It may have the name of one that is yet to be deleted.
        if matches!(change, Change::InsertQueue(_) | Change::PutSpace(_))
            && self
                .afterwards
                .iter()
                .rev()
                .any(|later| !matches!(later, Change::DeleteMessage(_)))
        {
            self.changes.append(&mut self.afterwards);
        }
        self.body_bytes += change.body_bytes();
        let size = change.size();
        self.budget.write_row(size.unwrap_or(0) as u64);
        self.disk_cost += size.map_or(0, cost_of_row);
        self.removals += usize::from(matches!(change, Change::DeleteMessage(_)));
        self.changes.push(change);
    }

    pub(crate) fn removals_left(&self) -> usize {
        RESERVED_REMOVALS.saturating_sub(self.removals)
    }

    pub(crate) fn disk_cost(&self) -> u64 {
        self.disk_cost
    }

    pub(crate) fn push_output(&mut self, output: Output) {
        self.body_bytes += output.result.as_ref().map_or(0, Reply::body_len);
        self.outputs.push(output);
    }

    pub(crate) fn is_full(&self) -> bool {
        !self.can_hand_over() || self.removals >= RESERVED_REMOVALS
    }

    pub(crate) fn can_hand_over(&self) -> bool {
        self.body_bytes < FULL_AT_BYTES
            && self.outputs.len() < FULL_AT_OUTPUTS
            && self.handed_over < RESERVED_REMOVALS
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
        self.batch.push_output(match result {
            Ok(Answer { reply, receipt }) => Output {
                to,
                result: Ok(reply),
                receipt,
            },
            Err(error) => Output::new(to, Err(error)),
        });
    }

    /// Deletes a stored message with the next commit that is made anyway.
    pub(crate) fn delete_later(&mut self, message: Serial) {
        self.batch.removals += 1;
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
        self.delete_expired();
        if !self.batch.changes.is_empty() || self.batch.removals_left() == 0 {
            self.write_deferred();
            self.commits += 1;
        }
        let batch = std::mem::replace(&mut self.batch, Batch::new(&self.budget));
        self.disk.spend(batch.disk_cost);
        self.budget.end_turn();
        for change in &batch.changes {
            if let Change::InsertMessage(header, _) = change {
                self.resident.remove(&header.serial);
            }
        }
        if batch.changes.is_empty() {
            self.batch.removals = batch.removals;
        }
        hash::shrink(&mut self.messages);
        self.events.shrink();
        batch
    }
}
