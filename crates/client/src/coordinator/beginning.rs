//! Telling the daemon that a transaction begins. A client that runs one after another is given
//! their ids ahead, and does not wait for an answer.

use std::time::{Duration, Instant};

use atmiq_proto::{
    model::{Result, TransactionId},
    wire::{RESERVED_IDS, request},
};

use crate::{Session, session::ConnectionId};

/// For this long, a commit vouches that the daemon is well and will let another transaction begin.
const COMMIT_VOUCHES_FOR: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Beginnings {
    /// Set if the last transaction committed.
    last_commit: Option<(ConnectionId, Instant)>,
    /// The next reserved id, and how many there are with it.
    reserved: Option<(TransactionId, u32)>,
}

impl Beginnings {
    pub fn note_commit(&mut self, home: &Session) {
        self.last_commit = Some((home.last_connection(), Instant::now()));
    }

    pub fn begin(&mut self, home: &mut Session, begin: request::Begin) -> Result<TransactionId> {
        let reserved = self.reserved.take();
        let is_in_a_run = self.last_commit.take().is_some_and(|(connection, at)| {
            at.elapsed() < COMMIT_VOUCHES_FOR && home.holds(connection) && home.is_connected()
        });
        if !is_in_a_run {
            return home.ask(begin);
        }
        let (id, count) = match reserved {
            Some(reserved) => reserved,
            None => (home.ask(request::ReserveIds)?, RESERVED_IDS),
        };
        home.post(request::BeginReserved { id, begin })?;
        let mut next = id;
        next.serial.0 += 1;
        self.reserved = (count > 1).then_some((next, count - 1));
        Ok(id)
    }
}
