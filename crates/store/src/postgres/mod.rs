//! A store in PostgreSQL, which several daemons may name: one serves, and the others stand by.

mod cache;
mod candidate;
mod cell;
mod connect;
mod heartbeat;
mod lease;
mod overlap;
mod password;
mod pooler;
mod read;
mod schema;
mod session;
mod snapshot;
mod tls;
mod topics;
mod trust;
mod verifier;
mod write;

#[cfg(test)]
mod tests;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use atmiq_engine::{
    Change, Meta, PassedOver, Record,
    config::{StoreHost, StoreUrl},
};
use atmiq_proto::model;

use self::{
    cache::Bodies,
    heartbeat::LeaseState,
    overlap::{Write, Writer},
    session::{Interrupt, Session, Step},
};
pub use self::{
    candidate::{Candidate, Purpose, Wait},
    lease::Lease,
};
use crate::{BodyReader, Export, Result, Store, Wake, Wakeup, rows::decode};

/// An entry may hold two bodies, and PostgreSQL takes at most 1 GiB in a statement.
pub const LARGEST_POSTGRES_MESSAGE: u64 = 256 << 20;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct PostgresStore {
    candidate: Candidate,
    host: StoreHost,
    /// The writer has it during a commit that was begun.
    session: Option<Session>,
    /// For reads meanwhile. It is tried once, at the first need.
    second: Option<Option<Session>>,
    writer: Option<Writer>,
    write: Option<Write>,
    wakeup: Option<Wakeup>,
    interrupt: Interrupt,
    is_stopping: Arc<AtomicBool>,
    epoch: i64,
    lease_state: Arc<LeaseState>,
    bodies: Bodies,
    passed_over: Vec<PassedOver>,
    watched_at: Instant,
}

impl PostgresStore {
    /// While it has a seal, which says why, no daemon serves it.
    pub fn set_seal(&mut self, seal: Option<&str>) -> Result<()> {
        let step = Step {
            sql: write::SEAL,
            columns: vec![vec![seal.into()]],
        };
        let epoch = self.epoch;
        self.session().transact(epoch, &[step], 0)
    }

    fn session(&mut self) -> &mut Session {
        self.session.as_mut().expect("no commit is under way")
    }
}

impl Drop for PostgresStore {
    fn drop(&mut self) {
        self.hurry();
    }
}

impl Store for PostgresStore {
    fn meta(&mut self) -> Result<Meta> {
        let found = self.session().query("SELECT * FROM meta", &[])?;
        (schema::only(&found).and_then(decode::meta))
            .map_err(|error| error.within("the meta table"))
    }

    fn load(&mut self, visit: &mut dyn FnMut(Record) -> model::Result<()>) -> Result<()> {
        self.read_records(visit)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<()> {
        self.lease_state.check()?;
        if changes.is_empty() {
            if self.watched_at.elapsed() < WATCH_INTERVAL {
                return self.session().check();
            }
            self.watched_at = Instant::now();
            return self.session().check_idle();
        }
        let epoch = self.epoch;
        write::commit(self.session(), epoch, changes)?;
        self.bodies.follow(changes);
        Ok(())
    }

    fn begin_commit(&mut self, changes: &[Change]) -> Result<()> {
        self.lease_state.check()?;
        self.begin_write(changes)?;
        self.bodies.follow(changes);
        Ok(())
    }

    fn poll_commit(&mut self) -> Result<bool> {
        self.end_write(false)
    }

    fn await_commit(&mut self) -> Result<()> {
        self.end_write(true).map(drop)
    }

    fn set_wakeup(&mut self, wakeup: Wakeup) {
        self.wakeup = Some(wakeup);
    }

    fn body_reader(&mut self) -> Option<BodyReader> {
        Some(read::body_reader(self.session_opener()))
    }

    fn hurry(&mut self) {
        self.is_stopping.store(true, SeqCst);
    }

    fn fence(&mut self) -> Result<()> {
        let epoch = self.epoch;
        write::commit(self.session(), epoch, &[])
    }

    fn forget_cached(&mut self) {
        self.bodies = Bodies::default();
    }

    fn back_up(&mut self, wake: Wake) -> Result<Arc<Export>> {
        let url = StoreUrl::clone(&self.candidate.url);
        Export::start(wake, move |sink| snapshot::read(&url, sink))
    }

    fn watch_interval(&self) -> Option<Duration> {
        Some(WATCH_INTERVAL)
    }
}
