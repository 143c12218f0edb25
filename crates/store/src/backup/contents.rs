//! What the rows of a backup mean, and what they come to.

use atmiq_engine::{
    Body, BranchRecord, DecisionRecord, Entry, Meta, QueueRecord, SpaceRecord, StateRecord,
    StoredState,
};
use atmiq_proto::{
    model::{Serial, StoreId, Timestamp},
    xa::Xid,
};

use super::{Result, TABLES};
use crate::rows::{self, Row};

/// A row that has passed its checksum.
pub(super) enum Item {
    Meta(Meta),
    Space(SpaceRecord),
    Queue(QueueRecord),
    Branch(BranchRecord),
    Decision(DecisionRecord),
    Outcome,
    Header,
    Body(Serial, Body),
    Entry(Entry),
    /// With the position at which it was replaced.
    Record(Entry, Option<Serial>),
    State(StateRecord),
}

impl Item {
    pub fn decode(table: usize, row: &impl Row) -> Result<Self> {
        match TABLES[table] {
            "meta" => rows::meta(row).map(Self::Meta),
            "space" => rows::space(row).map(Self::Space),
            "queue" => rows::queue(row).map(Self::Queue),
            "branch" => rows::branch(row).map(Self::Branch),
            "decision" => rows::decision(row).map(Self::Decision),
            "outcome" => rows::outcome(row).map(|_| Self::Outcome),
            "message" => rows::header(row).map(|_| Self::Header),
            "body" => rows::body(row).map(|(serial, body)| Self::Body(serial, body)),
            "log" => rows::entry(row).map(Self::Entry),
            "record" => rows::record(row).map(|(record, until)| Self::Record(record, until)),
            _ => rows::state(row).map(Self::State),
        }
    }
}

/// What a backup holds.
#[derive(Debug)]
pub struct Contents {
    pub store: StoreId,
    pub taken_at: Timestamp,
    /// Of the file.
    pub bytes: u64,
    pub messages: u64,
    /// Of topics' logs.
    pub entries: u64,
    pub records: u64,
    /// Branches that wait for another coordinator.
    pub prepared: Vec<Xid>,
    pub decisions: u64,
    /// Messages, entries and records that were damaged in the store.
    pub left_out: u64,
}

impl Contents {
    pub(super) fn count(&mut self, item: &Item) {
        match item {
            Item::Meta(meta) => self.store = meta.store,
            Item::Branch(branch) if branch.state == StoredState::Prepared => {
                self.prepared.push(branch.xid.clone());
            }
            Item::Decision(_) => self.decisions += 1,
            Item::Header => self.messages += 1,
            Item::Entry(_) => self.entries += 1,
            Item::Record(_, None) => self.records += 1,
            _ => {}
        }
    }
}
