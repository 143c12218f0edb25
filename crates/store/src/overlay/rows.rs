//! The tables that a start loads, and bodies.

use std::collections::{BTreeMap, btree_map::Entry};

use atmiq_engine::{Change, Meta, QueueId, Record};
use atmiq_proto::model::{self, Name, Serial};

use crate::{
    Result,
    rows::{Row, Table, damaged},
};

/// In the order of a load.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Meta,
    Space(Name),
    Queue(QueueId),
    Branch(Serial),
    Message(Serial),
    Outcome(Serial),
    Decision(Serial),
    State(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// Of a row that cannot be there yet.
    Insert,
    Put,
    Delete,
}

fn effect_of(change: &Change) -> Effect {
    use Change::*;
    match change {
        InsertQueue(_) | InsertMessage(..) | InsertOutcome(_) => Effect::Insert,
        DeleteSpace(_) | DeleteQueue(_) | DeleteMessage(_) | DeleteOutcome(_) | DeleteBranch(_)
        | DeleteDecision(_) | DeleteState(_) => Effect::Delete,
        _ => Effect::Put,
    }
}

impl Key {
    fn of_change(change: &Change) -> Self {
        use Change::*;
        match change {
            Meta(_) => Self::Meta,
            PutSpace(space) => Self::Space(space.name.clone()),
            DeleteSpace(name) => Self::Space(name.clone()),
            InsertQueue(queue) => Self::Queue(queue.id),
            DeleteQueue(id) => Self::Queue(*id),
            PutBranch(branch) => Self::Branch(branch.serial),
            DeleteBranch(serial) => Self::Branch(*serial),
            InsertMessage(header, _) | UpdateMessage(header) => Self::Message(header.serial),
            DeleteMessage(serial) => Self::Message(*serial),
            InsertOutcome(serial) | DeleteOutcome(serial) => Self::Outcome(*serial),
            PutDecision(decision) => Self::Decision(decision.serial),
            DeleteDecision(serial) => Self::Decision(*serial),
            PutState(state) => Self::State(state.key()),
            DeleteState(key) => Self::State(key.clone()),
            AppendEntry(_) | TrimLog { .. } | InsertRecord(_) | EndRecord { .. } => {
                unreachable!("topics' rows are kept apart")
            }
        }
    }

    fn of_record(record: &Record) -> Self {
        match record {
            Record::Space(space) => Self::Space(space.name.clone()),
            Record::Queue(queue) => Self::Queue(queue.id),
            Record::Branch(branch) => Self::Branch(branch.serial),
            Record::Message(header) => Self::Message(header.serial),
            Record::DamagedMessage(row) => Self::Message(row.serial),
            Record::Outcome(serial) => Self::Outcome(*serial),
            Record::Decision(decision) => Self::Decision(decision.serial),
            Record::State(state) => Self::State(state.key()),
        }
    }

    fn of_row(table: Table, row: &impl Row) -> Result<Self> {
        Ok(match table {
            Table::Meta => Self::Meta,
            Table::Space => Self::Space(row.name(0)?),
            Table::Queue => Self::Queue(row.number(0)?),
            Table::Branch => Self::Branch(row.serial(0)?),
            Table::Message | Table::Body => Self::Message(row.serial(0)?),
            Table::Outcome => Self::Outcome(row.serial(0)?),
            Table::Decision => Self::Decision(row.serial(0)?),
            Table::State => Self::State(row.text(0)?.to_owned()),
            Table::Log | Table::Record => unreachable!("topics' rows are kept apart"),
        })
    }
}

/// What a load would give of the row that it leaves.
fn record_of(change: &Change) -> Option<Record> {
    use Change::*;
    Some(match change {
        PutSpace(space) => Record::Space(space.clone()),
        InsertQueue(queue) => Record::Queue(queue.clone()),
        PutBranch(branch) => Record::Branch((**branch).clone()),
        InsertMessage(header, _) | UpdateMessage(header) => Record::Message(header.clone()),
        InsertOutcome(serial) => Record::Outcome(*serial),
        PutDecision(decision) => Record::Decision((**decision).clone()),
        PutState(state) => Record::State((**state).clone()),
        _ => return None,
    })
}

struct Slot {
    change: Change,
    /// Set if the store cannot have the row.
    is_new: bool,
}

/// Boxed, since a tree moves its values about.
#[derive(Default)]
pub(super) struct Rows(BTreeMap<Key, Box<Slot>>);

impl Rows {
    pub fn add(&mut self, change: &Change, is_new: bool) {
        let effect = effect_of(change);
        match self.0.entry(Key::of_change(change)) {
            Entry::Vacant(place) => {
                place.insert(Box::new(Slot {
                    change: change.clone(),
                    is_new: is_new && effect == Effect::Insert,
                }));
            }
            Entry::Occupied(slot) if slot.get().is_new && effect == Effect::Delete => {
                slot.remove();
            }
            Entry::Occupied(slot) => match (&mut slot.into_mut().change, change) {
                (Change::InsertMessage(header, _), Change::UpdateMessage(new)) => {
                    header.clone_from(new);
                }
                (old, _) => *old = change.clone(),
            },
        }
    }

    pub fn crumble(self) -> impl Iterator<Item = ()> {
        self.0.into_values().map(drop)
    }

    fn get(&self, key: &Key) -> Option<&Change> {
        self.0.get(key).map(|slot| &slot.change)
    }

    pub fn message(&self, serial: Serial) -> Option<&Change> {
        self.get(&Key::Message(serial))
    }

    pub fn meta(&self) -> Option<Meta> {
        match self.get(&Key::Meta)? {
            Change::Meta(meta) => Some(*meta),
            _ => None,
        }
    }

    /// The deletions, or the others.
    pub fn changes(&self, deletes: bool) -> impl Iterator<Item = &Change> {
        let all = self.0.values().map(|slot| &slot.change);
        all.filter(move |change| (effect_of(change) == Effect::Delete) == deletes)
    }

    pub fn hides(&self, table: Table, row: &impl Row) -> bool {
        match Key::of_row(table, row).ok().and_then(|key| self.get(&key)) {
            Some(Change::UpdateMessage(_)) => table == Table::Message,
            found => found.is_some(),
        }
    }

    pub fn load(
        &self,
        below: impl FnOnce(&mut dyn FnMut(Record) -> model::Result<()>) -> Result<()>,
        visit: &mut dyn FnMut(Record) -> model::Result<()>,
    ) -> Result<()> {
        if self.0.is_empty() {
            return below(visit);
        }
        let mut own = self.0.iter().peekable();
        below(&mut |record| {
            let (key, mut is_hidden) = (Key::of_record(&record), false);
            // The key of a damaged row may be wrong, and so out of order.
            if matches!(record, Record::DamagedMessage(_)) {
                is_hidden = self.0.contains_key(&key);
            } else {
                while let Some((found, slot)) = own.next_if(|(found, _)| **found <= key) {
                    is_hidden = *found == key;
                    record_of(&slot.change).map_or(Ok(()), &mut *visit)?;
                }
            }
            if is_hidden { Ok(()) } else { visit(record) }
        })?;
        let mut rest = own.filter_map(|(_, slot)| record_of(&slot.change));
        rest.try_for_each(visit).map_err(damaged)
    }
}
