//! Which replies may leave before the changes that came earlier are durable.
//!
//! A reply waits for its batch, and so for all of them, unless it is listed here or is given an
//! [`Observed`] by its maker. Even then it waits for any change that its own step made, for what it
//! names, and for earlier replies on its connection.
//!
//! Nobody has to report what a change touches. Whenever a message becomes available or leaves its
//! queue, that is taken to rest on the open batch, unless a plain queue call that stored nothing did it.

use atmiq_proto::{
    model::{ErrorKind, MessageId, Result, Serial},
    wire::{CoreRequest, Reply, Request, Shows},
    xa::{Code, abi::XA_OK},
};

use super::{Core, Output, SessionId};
use crate::{
    hash::HashSet,
    record::{Change, QueueId},
    test_mode,
};

/// Beyond so many, a batch is taken to have touched everything.
const MAX_MARKS: usize = 1 << 14;

/// What a reply shows of the store.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Observed {
    Everything,
    /// Only what a crash would end anyway, and the messages that the reply names.
    Memory,
    /// That this message is available, whatever else its step did.
    Message(Serial),
    /// That this queue has nothing to give.
    Absence(QueueId),
}

impl Observed {
    /// For kinds of reply that mean the same whoever makes them.
    pub(super) fn by(result: &Result<Reply>) -> Self {
        use Reply::*;
        match result {
            Ok(Begun(_) | Enqueued(_) | EnqueuedBatch(_) | Message(_) | Messages(_)) => {
                Self::Memory
            }
            Ok(Response(..) | Prepare(_) | RollBack(_) | Loan(_) | Again | Abandoned) => {
                Self::Memory
            }
            _ => Self::Everything,
        }
    }

    /// What a request's own answer shows, if that is less than its kind of reply says.
    pub fn by_request(
        shows: Shows,
        result: std::result::Result<&Reply, ErrorKind>,
    ) -> Option<Self> {
        use ErrorKind::*;
        let is_from_memory = match result {
            Ok(Reply::Done | Reply::Committed(_) | Reply::Resumed(_)) => shows != Shows::Everything,
            Ok(Reply::Xa(Code(XA_OK))) | Err(NoService | WouldBlock | BadDescriptor) => {
                shows == Shows::Nothing
            }
            _ => false,
        };
        is_from_memory.then_some(Self::Memory)
    }
}

/// When an output may leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    Now,
    /// Once the batch that is being written is durable.
    AfterWrite,
    /// Once the open batch is.
    AfterBatch,
}

/// Something that rests on a batch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Mark {
    /// That it is available.
    Message(Serial),
    /// That a message has left it.
    Queue(QueueId),
    /// Which spaces and queues there are, their settings, and short names.
    Catalog,
    /// A reply on this connection.
    Session(SessionId),
}

#[derive(Default)]
struct Marks {
    some: HashSet<Mark>,
    has_all: bool,
}

impl Marks {
    fn insert(&mut self, mark: Mark) {
        self.has_all |= self.some.len() == MAX_MARKS;
        if !self.has_all {
            self.some.insert(mark);
        }
    }

    fn contains(&self, mark: Mark) -> bool {
        self.has_all || self.some.contains(&mark)
    }

    fn clear(&mut self) {
        self.some.clear();
        self.has_all = false;
    }
}

/// What rests on the two batches that may not be durable.
#[derive(Default)]
pub(crate) struct Unsynced {
    writing: Marks,
    open: Marks,
    /// The present step's.
    fresh: Vec<Mark>,
    /// How many of the open batch's changes and outputs came of earlier steps.
    old_changes: usize,
    old_outputs: usize,
    /// How many of its outputs are due now.
    ready: usize,
    /// Whether a step has done anything that the next batch must take up.
    needs_batch: bool,
    /// Whether another daemon may have taken the store, which only a batch finds out.
    pub is_shared: bool,
    is_flawed: bool,
}

impl Unsynced {
    /// All that a start loads rests on its first batch.
    pub(super) fn at_start() -> Self {
        let mut unsynced = Self {
            is_flawed: test_mode::OVERLOOKS_CHANGES.get(),
            ..Self::default()
        };
        unsynced.open.has_all = true;
        unsynced
    }

    pub fn mark(&mut self, mark: Mark) {
        self.open.has_all |= self.fresh.len() == MAX_MARKS;
        if !self.open.has_all {
            self.fresh.push(mark);
        }
    }

    pub fn needs_batch(&self) -> bool {
        self.needs_batch
    }

    pub fn has_ready(&self) -> bool {
        self.ready > 0
    }

    /// The open batch becomes the one that is being written.
    pub(super) fn turn_over(&mut self) {
        self.keep_fresh_marks();
        std::mem::swap(&mut self.writing, &mut self.open);
        self.open.clear();
        (self.old_changes, self.old_outputs, self.ready) = (0, 0, 0);
        self.needs_batch = false;
    }

    fn keep_fresh_marks(&mut self) {
        self.needs_batch |= !self.fresh.is_empty();
        self.fresh.drain(..).for_each(|mark| self.open.insert(mark));
    }

    fn note(&mut self, change: &Change) {
        use Change::*;
        match change {
            // Every new id rests on the epoch.
            Meta(_) => self.open.has_all = true,
            PutSpace(_) | DeleteSpace(_) | InsertQueue(_) | DeleteQueue(_) => {
                self.open.insert(Mark::Catalog);
            }
            _ => {}
        }
    }

    fn due_for(&self, mark: Mark) -> Due {
        match (self.open.contains(mark), self.writing.contains(mark)) {
            (true, _) => Due::AfterBatch,
            (false, true) => Due::AfterWrite,
            (false, false) => Due::Now,
        }
    }

    fn due(&self, shown: impl Iterator<Item = Mark>) -> Due {
        let dues = shown.map(|mark| self.due_for(mark).max(self.due_for(Mark::Catalog)));
        dues.max().unwrap_or(Due::Now)
    }
}

fn is_dequeue_in_transaction(output: &Output) -> bool {
    matches!(output.result, Ok(Reply::Message(_))) && output.receipt.is_none()
}

fn messages_named(output: &Output) -> impl Iterator<Item = MessageId> {
    use std::slice::from_ref;
    let (enqueued, given) = match &output.result {
        Ok(Reply::Enqueued(one)) => (from_ref(one), &[][..]),
        Ok(Reply::EnqueuedBatch(all)) => (&all[..], &[][..]),
        Ok(Reply::Message(one)) => (&[][..], from_ref(&**one)),
        Ok(Reply::Messages(all)) => (&[][..], &all[..]),
        _ => (&[][..], &[][..]),
    };
    (enqueued.iter().map(|one| one.id)).chain(given.iter().map(|one| one.id))
}

pub(crate) fn shown_by(core: &Core, request: &Request) -> Shows {
    match request {
        // One that is gone may have committed.
        Request::Core(CoreRequest::Rollback(r)) if core.transactions.live(r.0).is_none() => {
            Shows::Everything
        }
        _ => request.nature().shows,
    }
}

fn step_has_changes(core: &Core) -> bool {
    core.batch.len() > core.unsynced.old_changes
}

/// Goes before a request is routed, with its result for [`end_routing`].
pub(crate) fn begin_routing(core: &Core) -> usize {
    core.unsynced.fresh.len()
}

/// What a queue call has moved without storing anything rests on no more than it did before.
pub(crate) fn end_routing(core: &mut Core, shows: Shows, marks_before: usize) {
    if shows == Shows::OwnMessages && !step_has_changes(core) {
        core.unsynced.fresh.truncate(marks_before);
    }
}

/// Decides when each output of the step may leave.
pub(crate) fn end_step(core: &mut Core, shows: Shows) {
    let (has_changes, store) = (step_has_changes(core), core.meta.store);
    let Core {
        batch, unsynced, ..
    } = core;
    unsynced.needs_batch |= has_changes || shows == Shows::Everything;
    (batch.changes[unsynced.old_changes..].iter()).for_each(|change| unsynced.note(change));
    unsynced.old_changes = batch.len();
    unsynced.keep_fresh_marks();
    for held in &mut batch.outputs[unsynced.old_outputs..] {
        let due = match held.observed {
            _ if unsynced.is_flawed && is_dequeue_in_transaction(&held.output) => Due::Now,
            Observed::Everything => Due::AfterBatch,
            Observed::Memory if has_changes => Due::AfterBatch,
            Observed::Memory => {
                let named = messages_named(&held.output).filter_map(|id| id.serial_in(store));
                unsynced.due(named.map(Mark::Message))
            }
            // These vouch for the store, so they must pass the fence.
            Observed::Message(_) | Observed::Absence(_) if unsynced.is_shared => Due::AfterBatch,
            Observed::Message(serial) => unsynced.due([Mark::Message(serial)].into_iter()),
            Observed::Absence(queue) => unsynced.due([Mark::Queue(queue)].into_iter()),
        };
        let session = Mark::Session(held.output.to.session);
        held.due = match due {
            Due::AfterBatch => due,
            _ => due.max(unsynced.due_for(session)),
        };
        match held.due {
            Due::Now => unsynced.ready += 1,
            Due::AfterWrite => unsynced.writing.insert(session),
            Due::AfterBatch => {
                unsynced.open.insert(session);
                unsynced.needs_batch = true;
            }
        }
    }
    unsynced.old_outputs = batch.outputs.len();
}

/// The batch that was last taken is durable.
pub(crate) fn end_write(core: &mut Core) {
    core.unsynced.writing.clear();
    let outputs = core.batch.outputs.iter_mut();
    for held in outputs.filter(|held| held.due == Due::AfterWrite) {
        held.due = Due::Now;
        core.unsynced.ready += 1;
    }
}

pub(crate) fn take_ready(core: &mut Core, outputs: &mut Vec<Output>) {
    let count = std::mem::take(&mut core.unsynced.ready);
    if count > 0 {
        core.unsynced.old_outputs -= count;
        core.batch.take_due_outputs(outputs);
    }
}
