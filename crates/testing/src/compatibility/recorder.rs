//! The engine and a real store, on a clock that stands still.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use atmiq_engine::{Now, SessionId, Tick, config::Config};
use atmiq_proto::{
    model::{Principal, Result, StoreId, Timestamp},
    wire::{Reply, Request},
};
use atmiq_server::CommitLoop;
use atmiq_store::{Options, SqliteStore, Store};

use super::recorded;

/// In the year 2200, so that nothing stored falls due when a real daemon opens it.
const WALL_SECONDS: i64 = 7_258_118_400;

pub(super) struct Recorder {
    core: CommitLoop,
    sessions: BTreeSet<SessionId>,
    pub transcript: Vec<(SessionId, Request, Result<Reply>)>,
}

fn now() -> Now {
    Now {
        tick: Tick(0),
        wall: Timestamp::from_unix_seconds(WALL_SECONDS),
    }
}

impl Recorder {
    pub fn open(database: &Path) -> Self {
        let load = || Config::load(Some(&recorded("atmiq.toml")), &[]);
        let database = database.to_owned();
        let options = Options {
            id: Some(StoreId([7; 16])),
            ..Options::default()
        };
        let open =
            move || Ok(Box::new(SqliteStore::open_with(&database, &options)?) as Box<dyn Store>);
        Self {
            core: CommitLoop::start(
                Arc::new(load().unwrap()),
                Box::new(load),
                Box::new(open),
                now(),
            )
            .unwrap(),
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
        let name = "recorder".to_owned();
        self.call(
            session,
            Request::Hello {
                version: atmiq_proto::wire::VERSION,
                name,
            },
        );
    }

    pub fn stop(self) {
        self.core.stop(now());
    }
}
