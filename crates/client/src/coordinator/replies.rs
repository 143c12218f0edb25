//! Services' replies that have yet to be collected. A transaction that has any cannot commit.

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{Error, ErrorKind, Result, TransactionId},
    wire::{Descriptor, request},
};

use super::Coordinator;
use crate::{Session, session::ConnectionId};

/// XATMI's MAX_ASYNC_CALLS.
const MAX_PENDING: Descriptor = 16_384;

#[derive(Default)]
pub(crate) struct Replies {
    pub pending: BTreeMap<Descriptor, Pending>,
    last: Descriptor,
}

#[derive(Clone, Copy)]
pub(crate) struct Pending {
    pub transaction: Option<TransactionId>,
    pub no_abort: bool,
    /// The one that would bring it.
    pub connection: ConnectionId,
}

impl Pending {
    pub fn is_in(&self, transaction: Option<TransactionId>) -> bool {
        transaction.is_some() && self.transaction == transaction
    }
}

fn not_expected() -> Error {
    ErrorKind::BadDescriptor.because("no such reply is expected")
}

impl Replies {
    pub(super) fn any_in(&self, transaction: TransactionId) -> bool {
        self.pending.values().any(|p| p.is_in(Some(transaction)))
    }

    /// Goes round, so that a stale descriptor is unlikely to name a new call.
    pub fn next_free(&mut self) -> Result<Descriptor> {
        let mut candidates = (self.last + 1..=MAX_PENDING).chain(1..=self.last);
        let free = candidates.find(|descriptor| !self.pending.contains_key(descriptor));
        self.last = free.ok_or_else(|| {
            ErrorKind::Busy.because(format!("{MAX_PENDING} replies are waiting to be collected"))
        })?;
        Ok(self.last)
    }

    /// The one that is wanted, or all. There is at least one.
    pub fn matching(&self, wanted: Option<Descriptor>) -> Result<Vec<(Descriptor, Pending)>> {
        let range = wanted.map_or(1..=MAX_PENDING, |descriptor| descriptor..=descriptor);
        let found: Vec<_> = self.pending.range(range).map(|(&d, &p)| (d, p)).collect();
        Some(found)
            .filter(|all| !all.is_empty())
            .ok_or_else(not_expected)
    }

    /// The service still runs.
    pub fn discard(&mut self, descriptor: Descriptor, home: &mut Session) -> Result<()> {
        let pending = self.pending.remove(&descriptor).ok_or_else(not_expected)?;
        if home.holds(pending.connection) {
            let _ = home.ask(request::Discard(descriptor));
        }
        Ok(())
    }
}

impl Coordinator {
    /// Gives up replies, of the current transaction or all. If the transaction had any, it is doomed.
    pub(super) fn discard_replies(&mut self, all: bool) {
        let current = self.transaction_id();
        let mut discarded = Vec::new();
        for (&descriptor, pending) in &self.replies.pending {
            discarded.extend((all || pending.is_in(current)).then_some(descriptor));
        }
        if current.is_some_and(|id| self.replies.any_in(id)) {
            self.doom(&ErrorKind::WrongState.because("a service's reply was not collected"));
        }
        for descriptor in discarded {
            let _ = self.replies.discard(descriptor, &mut self.routing.home);
        }
    }
}
