//! Checking a store that no daemon is using, and copying what is sound in it to a new one.

mod inspect;
mod inventory;
mod pages;

use std::path::Path;

use atmiq_proto::model::StoreId;

pub use self::inventory::Report;
use self::{inspect::inspect, inventory::Inventory};
use crate::{SqliteStore, Store, StoreError, copy::Batcher};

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
    let mut batcher = Batcher::new(&mut store);
    let mut keep = |change| batcher.push(change);
    let mut inventory = Inventory::new(&mut keep);
    inspect(database, &mut inventory)?;
    let report = inventory.finish(fresh)?;
    batcher.commit().map(|()| report)
}
