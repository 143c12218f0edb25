//! A store in PostgreSQL, which several daemons may name: one serves, and the others stand by.

mod cache;
mod candidate;
mod cell;
mod connect;
mod heartbeat;
mod lease;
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
    sync::Arc,
    time::{Duration, Instant},
};

use atmiq_engine::{Change, Meta, PassedOver, Record, config::StoreUrl};
use atmiq_proto::model;

use self::{
    cache::Bodies,
    heartbeat::LeaseState,
    session::{ROWS_PER_SECOND, Session, Step},
};
pub use self::{
    candidate::{Candidate, Purpose, Wait},
    lease::Lease,
};
use crate::{Export, Result, Store, Wake, rows::decode};

/// An entry may hold two bodies, and PostgreSQL takes at most 1 GiB in a statement.
pub const LARGEST_POSTGRES_MESSAGE: u64 = 256 << 20;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct PostgresStore {
    candidate: Candidate,
    session: Session,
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
        self.session.transact(self.epoch, &[step], 0)
    }
}

impl Store for PostgresStore {
    fn meta(&mut self) -> Result<Meta> {
        let found = self.session.query("SELECT * FROM meta", &[])?;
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
                return self.session.check();
            }
            self.watched_at = Instant::now();
            return self.session.check_idle();
        }
        let (steps, seconds) = (write::plan(changes)?, changes.len() / ROWS_PER_SECOND);
        self.session.transact(self.epoch, &steps, seconds)?;
        for change in changes {
            match change {
                Change::InsertMessage(header, body) => {
                    self.bodies.keep(header.serial, Arc::clone(body), false);
                }
                Change::DeleteMessage(serial) => self.bodies.forget(*serial),
                _ => {}
            }
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        self.session.transact(self.epoch, &[], 0)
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
