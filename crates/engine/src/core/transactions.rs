//! The table of transactions: who may do what in each, and how much they hold together.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

use atmiq_proto::{
    model::{Error, ErrorKind, Result, Serial, StoreId, TransactionId},
    xa::Xid,
};

use super::{
    Role, SessionId, Timer, Timers, Transaction, Work, chunks::Ending, work::BYTES_PER_MESSAGE,
};
use crate::{config::Config, hash::HashMap};

/// How many transactions of the largest size may be in memory together.
const MAX_LARGEST: u64 = 4;

/// The open and prepared transactions, by serial, with their indexes.
pub(crate) struct Transactions {
    store: StoreId,
    /// Boxed, so that the table is quick to grow.
    pub(super) open: HashMap<Serial, Box<Transaction>>,
    pub(super) memberships: BTreeSet<(SessionId, Serial)>,
    pub branches: BTreeMap<Xid, Serial>,
    /// The work of those that have committed, until it is released.
    pub withheld: HashMap<Serial, Work>,
    pub(super) endings: BTreeMap<Serial, Ending>,
    /// No less than the bytes that unprepared transactions hold.
    uncommitted_at_most: u64,
}

impl Deref for Transactions {
    type Target = HashMap<Serial, Box<Transaction>>;

    fn deref(&self) -> &Self::Target {
        &self.open
    }
}

impl Transactions {
    pub(super) fn new(store: StoreId) -> Self {
        Self {
            store,
            open: HashMap::default(),
            memberships: BTreeSet::new(),
            branches: BTreeMap::new(),
            withheld: HashMap::default(),
            endings: BTreeMap::new(),
            uncommitted_at_most: 0,
        }
    }

    /// Whether the transaction is open, prepared or withheld.
    pub fn has_work(&self, serial: Serial) -> bool {
        self.open.contains_key(&serial) || self.withheld.contains_key(&serial)
    }

    /// Of a transaction that is open, prepared or withheld.
    pub fn work_mut(&mut self, serial: Serial) -> &mut Work {
        let Self { open, withheld, .. } = self;
        let work = open.get_mut(&serial).map(|open| &mut open.work);
        work.or_else(|| withheld.get_mut(&serial))
            .expect("checked when the request arrived")
    }

    pub fn live(&self, id: TransactionId) -> Option<Serial> {
        (id.store == self.store && self.open.contains_key(&id.serial)).then_some(id.serial)
    }

    pub fn attached(
        &self,
        session: SessionId,
        id: TransactionId,
        if_gone: ErrorKind,
    ) -> Result<Serial> {
        let serial = self.live(id).ok_or_else(|| ended(if_gone))?;
        let transaction = &self.open[&serial];
        if transaction.is_doomed() {
            return Err(ended(if_gone));
        }
        if !matches!(
            transaction.role_of(session),
            Some(Role::Active | Role::Guest)
        ) {
            return Err(ErrorKind::WrongState.because("this client is not in that transaction"));
        }
        Ok(serial)
    }

    /// The transaction that a request's work belongs to, if it names one.
    pub fn joined(&self, session: SessionId, id: Option<TransactionId>) -> Result<Option<Serial>> {
        id.map(|id| self.attached(session, id, ErrorKind::TransactionEnded))
            .transpose()
    }

    pub fn check_room(&mut self, config: &Config, serial: Option<Serial>, size: u32) -> Result<()> {
        self.check_size(config, serial, size.into())?;
        serial.map_or(Ok(()), |_| {
            self.check_uncommitted_room(config, u64::from(size) + BYTES_PER_MESSAGE)
        })
    }

    /// The transaction, if `session` may end or suspend it.
    pub fn directed_by(
        &self,
        session: SessionId,
        id: TransactionId,
        gone: ErrorKind,
    ) -> Result<Serial> {
        let serial = self.attached(session, id, gone)?;
        if self.open[&serial].role_of(session) == Some(Role::Guest) {
            return Err(
                ErrorKind::WrongState.because("a server cannot end its caller's transaction")
            );
        }
        self.require_ours(serial).map(|()| serial)
    }

    pub fn require_ours(&self, serial: Serial) -> Result<()> {
        match self.open[&serial].branch {
            Some(_) => {
                Err(ErrorKind::WrongState.because("another coordinator ends that transaction"))
            }
            None => Ok(()),
        }
    }

    pub fn note_indirect_work(&mut self, transaction: Option<TransactionId>) {
        if let Some(serial) = transaction.and_then(|id| self.live(id)) {
            self.open
                .entry(serial)
                .and_modify(|open| open.has_indirect_work = true);
        }
    }

    pub fn get_mut(&mut self, serial: &Serial) -> Option<&mut Transaction> {
        self.open.get_mut(serial).map(Box::as_mut)
    }

    /// All work that has yet to take effect.
    pub(super) fn pending_work(&self) -> impl Iterator<Item = &Work> {
        let open = self.open.values().map(|open| &open.work);
        open.chain(self.withheld.values())
    }

    /// Takes a transaction out of the index of members, and stops its timer.
    pub(super) fn unlink(&mut self, serial: Serial, timers: &mut Timers<Timer>) {
        let transaction = &self.open[&serial];
        for session in transaction.sessions() {
            self.memberships.remove(&(session, serial));
        }
        if let Some(tick) = transaction.timer {
            timers.cancel(tick, Timer::TransactionTimeout(serial));
        }
    }

    pub fn of(&self, session: SessionId) -> impl Iterator<Item = Serial> {
        let range = (session, Serial(i64::MIN))..=(session, Serial(i64::MAX));
        self.memberships.range(range).map(|&(_, serial)| serial)
    }

    pub(super) fn check_size(
        &self,
        config: &Config,
        serial: Option<Serial>,
        size: u64,
    ) -> Result<()> {
        let max = config.max_transaction_size;
        match serial.map(|serial| self.open[&serial].work.bytes) {
            Some(bytes) if bytes + size > max => Err(ErrorKind::Full.because(format!(
                "the transaction is full: max_transaction_size is {max}"
            ))),
            _ => Ok(()),
        }
    }

    /// Adds up what all transactions hold only when it could be too much.
    fn check_uncommitted_room(&mut self, config: &Config, bytes: u64) -> Result<()> {
        let max = config.max_transaction_size.saturating_mul(MAX_LARGEST);
        if self.uncommitted_at_most + bytes > max {
            let works = self.open.values().map(|transaction| &transaction.work);
            self.uncommitted_at_most = works
                .filter(|work| !work.is_stored)
                .map(|work| work.bytes)
                .sum();
        }
        if self.uncommitted_at_most + bytes > max {
            return Err(ErrorKind::Full.because(format!(
                "open transactions hold {MAX_LARGEST} times max_transaction_size between them; \
                 see `atmiq tx list`"
            )));
        }
        self.uncommitted_at_most += bytes;
        Ok(())
    }
}

pub(crate) fn ended(kind: ErrorKind) -> Error {
    kind.because(
        "the transaction was rolled back: it timed out, an operator ended it, \
         or one of its clients or the daemon went away",
    )
}
