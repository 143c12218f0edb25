//! The time for which one process holds the store.

use std::{cell::Cell, sync::Arc, time::Instant};

use super::{
    Candidate, PostgresStore, Result,
    heartbeat::{self, LeaseState},
    schema,
    session::{Interrupt, Session},
};
use crate::{StoreError, disk::Background};

/// Dropping it and its store closes their sessions, at which a standby takes over.
pub struct Lease {
    candidate: Candidate,
    /// The session that took over, and its epoch.
    first: Cell<Option<(Session, i64)>>,
    state: Arc<LeaseState>,
    _heartbeat: Background,
}

impl Lease {
    pub(super) fn begin(candidate: Candidate, session: Session, epoch: i64) -> Result<Self> {
        let state = Arc::default();
        Ok(Self {
            _heartbeat: heartbeat::start(&candidate.url, &candidate.id, &state)?,
            state,
            first: Cell::new(Some((session, epoch))),
            candidate,
        })
    }

    /// Fails with an error that [ends the lease](StoreError::ends_lease) if another daemon
    /// has taken over, or may have.
    pub fn open(&self) -> Result<PostgresStore> {
        self.state.check()?;
        let (shared, stop) = (Arc::clone(&self.state), self.candidate.interrupt());
        let interrupt: Interrupt = Arc::new(move |waited| shared.check().and(stop(waited)));
        let (mut session, epoch) = match self.first.take() {
            Some(first) => first,
            None => self.reclaim(Arc::clone(&interrupt))?,
        };
        session.set_interrupt(Arc::clone(&interrupt));
        Ok(PostgresStore {
            candidate: self.candidate.clone(),
            host: session.host().clone(),
            session: Some(session),
            second: None,
            writer: None,
            write: None,
            wakeup: None,
            interrupt,
            is_stopping: Arc::default(),
            epoch,
            lease_state: Arc::clone(&self.state),
            bodies: Default::default(),
            passed_over: Vec::new(),
            watched_at: Instant::now(),
        })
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
