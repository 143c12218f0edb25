//! An engine on a virtual clock, over a store that is a few maps.

use std::{path::Path, sync::Arc, time::Duration};

use atmiq_proto::{
    format::text::TextFile,
    model::{NewMessage, QueueStatus, Result, Timestamp},
    wire::{Reply, Request, request},
};

use super::memory_store::MemoryStore;
use crate::{
    admin::queues::list_queues,
    config::{Config, Reload},
    *,
};

fn restore(store: &MemoryStore, config: &Arc<Config>, now: Now) -> Engine {
    let mut restorer = Restorer::new(Arc::clone(config), store.meta(), now);
    (store.contents()).for_each(|record| restorer.add(record).unwrap());
    restorer.finish(false)
}

pub struct Rig {
    pub engine: Engine,
    pub disk: MemoryStore,
    pub now: Now,
    /// How many batches had changes.
    pub syncs: usize,
}

impl Rig {
    pub fn new(config: Config) -> Self {
        let disk = MemoryStore::default();
        let now = Now {
            tick: Tick(0),
            wall: Timestamp::from_unix_seconds(1_000_000),
        };
        let mut rig = Self {
            engine: restore(&disk, &Arc::new(config), now),
            disk,
            now,
            syncs: 0,
        };
        rig.commit();
        rig
    }

    pub fn configured(toml: &str) -> Self {
        let file = TextFile::decode(Path::new("atmiq.toml"), toml.as_bytes()).unwrap();
        Self::new(Config::from_file(Some(&file), &[]).unwrap())
    }

    pub fn reload(&mut self, config: Config) {
        let reload = Reload::new(&self.engine.core.config, config);
        self.engine.reconfigure(reload);
    }

    pub fn put(&mut self, message: NewMessage) -> Result<Reply> {
        let request = request::Enqueue {
            transaction: None,
            queue: "QSPACE/Q".parse().unwrap(),
            message: Box::new(message),
        };
        self.call(99, request).result
    }

    pub fn status(&self, queue: &str) -> Option<QueueStatus> {
        let mut all = list_queues(&self.engine.core, None).into_iter();
        all.find(|status| status.queue.as_str() == queue)
    }

    pub fn depth(&self, queue: &str) -> u64 {
        self.status(queue).map_or(0, |status| status.depth)
    }

    pub fn with_defaults() -> Self {
        Self::new(Config::load(None, &[]).unwrap())
    }

    pub fn send(&mut self, session: SessionId, request: impl Into<Request>) {
        let label = "tester".into();
        self.engine.handle(
            &Caller::unlimited(session, label),
            0,
            request.into(),
            self.now,
            &mut self.disk,
        );
    }

    pub fn commit(&mut self) -> Vec<Output> {
        let write = |changes: &[Change]| {
            self.syncs += usize::from(!changes.is_empty());
            changes
                .iter()
                .cloned()
                .for_each(|change| self.disk.apply(change));
            assert!(
                !self.disk.has_dropped_entries,
                "topics are tested on the real store"
            );
            Ok::<_, atmiq_proto::model::Error>(())
        };
        self.engine.take_batch().commit(write).unwrap()
    }

    /// Sends a request that is answered at once, and commits.
    pub fn call(&mut self, session: SessionId, request: impl Into<Request>) -> Output {
        self.send(session, request);
        let mut outputs = self.commit().into_iter();
        outputs.find(|output| output.to.session == session).unwrap()
    }

    pub fn pass(&mut self, span: Duration) {
        self.now = Now {
            tick: self.now.tick.after(span),
            wall: self.now.wall.after(span),
        };
        self.engine.advance(self.now, &mut self.disk);
    }

    pub fn disconnect(&mut self, session: SessionId) {
        self.engine.disconnect(session, self.now, &mut self.disk);
    }

    /// Loses all that is not committed. The steady clock starts over.
    pub fn restart(&mut self) {
        self.now.tick = Tick(0);
        self.engine = restore(&self.disk, &self.engine.core.config, self.now);
        self.commit();
    }
}
