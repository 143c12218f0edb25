//! The engine and a real store, on a clock that stands still.

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use atmiq_engine::{Now, SessionId, config::Config};
use atmiq_proto::{
    model::{Principal, Result, StoreId},
    wire::{Reply, Request},
};
use atmiq_server::CommitLoop;
use atmiq_store::{Options, SqliteStore, Store};

use super::recorded;
use crate::rig;

/// In the year 2200, so that nothing stored falls due when a real daemon opens it.
const WALL_SECONDS: i64 = 7_258_118_400;

pub(super) struct Recorder {
    core: CommitLoop,
    sessions: BTreeSet<SessionId>,
    pub transcript: Vec<(SessionId, Request, Result<Reply>)>,
}

fn now() -> Now {
    rig::clocks(WALL_SECONDS, Duration::ZERO)
}

impl Recorder {
    pub fn open(database: &Path) -> Self {
        let config = Arc::new(Config::load(Some(&recorded("atmiq.toml")), &[]).unwrap());
        let database = database.to_owned();
        let options = Options {
            id: Some(StoreId([7; 16])),
            ..Options::default()
        };
        let open =
            move || Ok(Box::new(SqliteStore::open_with(&database, &options)?) as Box<dyn Store>);
        Self {
            core: rig::start(&config, Config::clone, open, now()).unwrap(),
            sessions: BTreeSet::new(),
            transcript: Vec::new(),
        }
    }

    /// The request must not wait. Its reply is never reported as read, so outcomes stay stored.
    pub fn send(&mut self, session: SessionId, request: impl Into<Request>) -> Result<Reply> {
        let request: Request = request.into();
        if self.sessions.insert(session) {
            self.core
                .connect(session, Principal::root(), "uid=1000,pid=1".to_owned());
        }
        self.core.handle(session, 1, request.clone(), now());
        let mut outputs = self.core.drain(now());
        assert_eq!(outputs.len(), 1, "{request:?}");
        let answer = outputs.remove(0).result;
        self.transcript.push((session, request, answer.clone()));
        answer
    }

    #[track_caller]
    pub fn call(&mut self, session: SessionId, request: impl Into<Request>) -> Reply {
        self.send(session, request).unwrap()
    }

    pub fn greet(&mut self, session: SessionId) {
        self.call(session, rig::hello("recorder"));
    }

    pub fn stop(self) {
        self.core.stop(now());
    }
}
