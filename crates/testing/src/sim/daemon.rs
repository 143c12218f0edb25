//! The real commit loop and store, on the simulated disk.

use std::{
    cell::RefCell,
    path::Path,
    rc::Rc,
    sync::{Arc, LazyLock},
};

use atmiq_engine::config::Config;
use atmiq_server::Core;
use atmiq_store::{SqliteStore, Store, StoreError};

use super::{
    client::Scene,
    disk::{self, Disk},
    flaws::Flaw,
    pick,
};

pub const STORE_FILE: &str = "/atmiq.db";

static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/sim/workloads/atmiq.toml");
    let config = Config::load(Some(Path::new(path)), &[]);
    Arc::new(config.unwrap_or_else(|mistake| panic!("{mistake}")))
});

pub fn start(
    disk: &Rc<RefCell<Disk>>,
    scene: &Rc<Scene>,
    flaw: Option<Flaw>,
) -> Result<Core, StoreError> {
    atmiq_engine::test_mode::turn_on();
    let vfs = disk::mount(Rc::clone(disk));
    let (now, disk, scene) = (scene.now(), Rc::clone(disk), Rc::clone(scene));
    let open = move || -> Result<Box<dyn Store>, StoreError> {
        disk.borrow_mut().is_recovering = true;
        scene.note_recovery();
        let store = SqliteStore::open(Path::new(STORE_FILE), Some(vfs))?;
        // A small cache makes a small store read from the disk, and spill in mid-transaction.
        (store.database()).pragma_update(None, "cache_size", pick(&[2, 20, 2000]))?;
        match flaw {
            Some(flaw) => flaw.spoil(store),
            None => Ok(Box::new(store)),
        }
    };
    let reload = || Ok(Config::clone(&CONFIG));
    Core::start(Arc::clone(&CONFIG), Box::new(reload), Box::new(open), now)
}
