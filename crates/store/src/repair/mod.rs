//! Checking a store that no daemon is using, and copying what is sound in it to a new one.

mod inspect;
mod inventory;

use std::path::Path;

use atmiq_proto::model::StoreId;

pub use self::inventory::Report;
use self::{inspect::inspect, inventory::Inventory};
use crate::{Result, SqliteStore, Store, copy::Batcher};

pub fn check(database: &Path) -> Result<Report> {
    inspect(database, Inventory::new(None))?.finish(StoreId([0; 16]))
}

/// `copy` must not exist yet.
pub fn salvage(database: &Path, copy: &Path) -> Result<Report> {
    let mut store = SqliteStore::open(copy)?;
    let fresh = store.meta()?.store;
    let inventory = inspect(database, Inventory::new(Some(Batcher::new(&mut store))))?;
    let report = inventory.finish(fresh)?;
    store.close(0).map(|()| report)
}
