//! The real commit loop in this process, as the fuzzer, the recorder and the simulator run it.

#[path = "../../engine/src/tests/memory_store.rs"]
mod memory_store;

use std::{sync::Arc, time::Duration};

use atmiq_engine::{self as engine, Change, Meta, Now, Record, Tick, config::Config};
use atmiq_proto::{
    model::{self, Timestamp},
    wire::{self, Request},
};
use atmiq_server::CommitLoop;
use atmiq_store::{Store, StoreError};

pub use self::memory_store::MemoryStore;

/// `reload` is given the first configuration.
pub fn start(
    config: &Arc<Config>,
    reload: fn(&Config) -> Config,
    open: impl Fn() -> Result<Box<dyn Store>, StoreError> + 'static,
    now: Now,
) -> Result<CommitLoop, StoreError> {
    let first = Arc::clone(config);
    let reload = move |_: &Config| Ok(reload(&first));
    CommitLoop::start(Arc::clone(config), Arc::new(reload), Box::new(open), now)
}

/// The clocks of a daemon that started at `unix_seconds`.
pub fn clocks(unix_seconds: i64, elapsed: Duration) -> Now {
    Now {
        tick: Tick::default().after(elapsed),
        wall: Timestamp::from_unix_seconds(unix_seconds).after(elapsed),
    }
}

pub fn hello(name: &str) -> Request {
    Request::Hello {
        version: wire::VERSION,
        name: name.to_owned(),
    }
}

impl Store for MemoryStore {
    fn meta(&mut self) -> Result<Meta, StoreError> {
        Ok(MemoryStore::meta(self))
    }

    fn load(&mut self, add: &mut dyn FnMut(Record) -> model::Result<()>) -> Result<(), StoreError> {
        self.contents().for_each(|record| add(record).unwrap());
        Ok(())
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        (changes.iter().cloned()).for_each(|change| self.apply(change));
        Ok(())
    }
}
