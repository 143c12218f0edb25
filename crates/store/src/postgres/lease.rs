//! The time for which one process holds the store.

use std::{cell::Cell, rc::Rc, sync::Arc};

use super::{
    Candidate, PostgresStore, Result,
    heartbeat::Heartbeat,
    schema,
    session::{Interrupt, Session},
};
use crate::StoreError;

/// Dropping it and its store closes their sessions, at which a standby takes over.
pub struct Lease {
    candidate: Candidate,
    /// The session that took over, and its epoch.
    first: Cell<Option<(Session, i64)>>,
    heartbeat: Heartbeat,
}

impl Lease {
    pub(super) fn begin(candidate: Candidate, session: Session, epoch: i64) -> Result<Self> {
        Ok(Self {
            heartbeat: Heartbeat::start(&candidate.url, &candidate.id)?,
            first: Cell::new(Some((session, epoch))),
            candidate,
        })
    }

    /// Fails with an error that [ends the lease](StoreError::ends_lease) if another daemon
    /// has taken over, or may have.
    pub fn open(&self) -> Result<PostgresStore> {
        let lease_state = Arc::clone(&self.heartbeat.lease_state);
        lease_state.check()?;
        let (shared, stop) = (Arc::clone(&lease_state), self.candidate.interrupt());
        let interrupt: Interrupt = Rc::new(move |waited| shared.check().and(stop(waited)));
        let (mut session, epoch) = match self.first.take() {
            Some(first) => first,
            None => self.reclaim(Rc::clone(&interrupt))?,
        };
        session.set_interrupt(interrupt);
        let is_stopping = Rc::clone(&self.candidate.is_stopping);
        let url = Rc::clone(&self.candidate.url);
        Ok(PostgresStore::new(
            url,
            session,
            epoch,
            lease_state,
            is_stopping,
        ))
    }

    /// A new epoch shuts out the batch that failed, which may still be on its way.
    fn reclaim(&self, interrupt: Interrupt) -> Result<(Session, i64)> {
        let candidate = &self.candidate;
        let mut session = candidate.connect(interrupt)?;
        if !schema::exists(&mut session, &candidate.url)? {
            return Err(StoreError::LeaseExpired);
        }
        match candidate.claim(&mut session, None) {
            Ok(epoch) => Ok((session, epoch)),
            // Its standby may have been promoted, and have another daemon.
            Err(StoreError::Silent(_)) => Err(StoreError::LeaseExpired),
            Err(cause) => Err(cause),
        }
    }
}
