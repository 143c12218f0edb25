use atmiq_proto::{
    model::{DeliveryId, Error, ErrorKind, Result, Serial},
    wire::Reply,
};

use super::{Change, ReplyTo, disk::RESERVED_REMOVALS};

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

/// Goes back to the engine with word of whether the client read the reply.
#[derive(Debug)]
pub enum Receipt {
    /// A dequeue outside a transaction. Unread, its messages return to their places.
    Taken(DeliveryId),
    /// A commit. Once read, nobody will ask about it.
    Outcome(Serial),
}

/// Changes, and the outputs that may have observed them.
#[derive(Default)]
pub struct Batch {
    pub(super) changes: Vec<Change>,
    /// Deletions that follow `changes`, in commits small enough for a full disk.
    afterwards: Vec<Change>,
    outputs: Vec<Output>,
    body_bytes: usize,
    /// With those that are deferred, and will ride with it.
    pub(super) removals: usize,
    /// Messages that it marks as on their way to a reader.
    pub(super) handed_over: usize,
    disk_cost: u64,
    /// The part of `disk_cost` for which nobody asked for room.
    pub(super) unchecked_cost: u64,
    /// Why committed work could not all be put in `changes`.
    pub(super) fault: Option<Error>,
}

impl Batch {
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
    pub(super) fn push_separable(&mut self, change: Change) {
        match self.afterwards.is_empty() && self.removals < RESERVED_REMOVALS {
            true => self.push(change),
            false => self.afterwards.push(change),
        }
    }

    pub(super) fn push(&mut self, change: Change) {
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
        self.body_bytes += match &change {
            Change::InsertMessage(_, body) => body.content.data.len(),
            Change::AppendEntry(entry) => entry.size() as usize,
            _ => 0,
        };
        let cost = change.disk_cost();
        self.disk_cost += cost;
        match change {
            Change::DeleteMessage(_) => self.removals += 1,
            Change::InsertMessage(..) | Change::AppendEntry(_) | Change::InsertRecord(_) => {}
            _ => self.unchecked_cost += cost,
        }
        self.changes.push(change);
    }

    pub(super) fn removals_left(&self) -> usize {
        RESERVED_REMOVALS.saturating_sub(self.removals)
    }

    pub(super) fn disk_cost(&self) -> u64 {
        self.disk_cost
    }

    pub(super) fn push_output(&mut self, output: Output) {
        self.body_bytes += output.result.as_ref().map_or(0, Reply::body_len);
        self.outputs.push(output);
    }

    pub(super) fn is_full(&self) -> bool {
        !self.can_hand_over() || self.removals >= RESERVED_REMOVALS
    }

    pub(super) fn can_hand_over(&self) -> bool {
        self.body_bytes < FULL_AT_BYTES
            && self.outputs.len() < FULL_AT_OUTPUTS
            && self.handed_over < RESERVED_REMOVALS
    }
}
