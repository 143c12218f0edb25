//! What the rows of a backup come to.

use atmiq_engine::StoredState;
use atmiq_proto::{
    model::{StoreId, Timestamp},
    xa::Xid,
};

use crate::rows::Item;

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
            Item::Header(_) => self.messages += 1,
            Item::Entry(_) => self.entries += 1,
            Item::Record(_, None) => self.records += 1,
            _ => {}
        }
    }
}
