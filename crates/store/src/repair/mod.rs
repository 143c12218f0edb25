//! Checking a store that no daemon is using, and copying what is sound in it to a new one.

mod inspect;
mod inventory;
mod pages;

use std::path::Path;

use atmiq_engine::Change;
use atmiq_proto::model::StoreId;

pub use self::inventory::Report;
use self::{inspect::inspect, inventory::Inventory};
use crate::{SqliteStore, Store, StoreError};

const CHANGES_PER_COMMIT: usize = 20_000;
const BYTES_PER_COMMIT: u64 = 16 << 20;

pub fn check(database: &Path) -> Result<Report, StoreError> {
    let mut discard = |_| Ok(());
    let mut inventory = Inventory::new(&mut discard);
    inspect(database, &mut inventory)?;
    inventory.finish(StoreId([0; 16]))
}

/// `copy` must not exist yet.
pub fn salvage(database: &Path, copy: &Path) -> Result<Report, StoreError> {
    let mut store = SqliteStore::open(copy)?;
    let fresh = store.meta()?.store;
    let (mut batch, mut bytes) = (Vec::new(), 0);
    let mut keep = |change: Change| {
        bytes += match &change {
            Change::InsertMessage(header, _) => header.size.into(),
            Change::AppendEntry(entry) | Change::InsertRecord(entry) => entry.size(),
            _ => 0,
        };
        batch.push(change);
        if batch.len() >= CHANGES_PER_COMMIT || bytes >= BYTES_PER_COMMIT {
            bytes = 0;
            store.commit(&std::mem::take(&mut batch))?;
        }
        Ok(())
    };
    let mut inventory = Inventory::new(&mut keep);
    inspect(database, &mut inventory)?;
    let report = inventory.finish(fresh)?;
    store.commit(&batch).map(|()| report)
}
