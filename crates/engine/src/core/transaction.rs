//! What all transactions share: who is in them, and what they hold.
//!
//! Work stays in memory until commit or prepare, so a restart discards it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
    time::Duration,
};

use atmiq_proto::{
    self,
    model::{Account, Error, ErrorKind, Result, Serial, Timestamp, TransactionId},
    xa::Xid,
};

use super::{Branch, Caller, Core, SessionId, Tick, Timer, Timers};
use crate::{config::Config, hash::HashMap};

/// Counted for each enqueue, so that empty messages cannot fill memory either.
const BYTES_PER_MESSAGE: u64 = 512;

const MAX_PER_SESSION: usize = 1024;

/// Prepared branches outlive their clients.
const MAX_OPEN: usize = 100_000;

/// How many transactions of the largest size may be in memory together.
const MAX_LARGEST: u64 = 4;

/// How a session stands to a transaction.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Its work belongs to the transaction.
    Active,
    /// Its work belongs to the transaction, which it was called into and cannot end.
    Guest,
    /// It alone may resume.
    Suspended,
    /// Any session may resume in its place.
    Migrating,
    /// It has finished its work.
    Ended,
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    /// `None` once the session has gone.
    pub session: Option<SessionId>,
    pub role: Role,
}

/// The messages that a transaction holds.
#[derive(Default)]
pub(crate) struct Work {
    pub enqueued: Vec<Serial>,
    pub dequeued: Vec<Serial>,
    /// How many things the parts keep for it.
    items: usize,
    /// Whether a part has work in it that no other transaction can take over.
    pub is_bound: bool,
    pub(super) bytes: u64,
    /// Disk room for the enqueued messages.
    cost_to_store: u64,
    /// Disk room for what is written only at the end.
    pub cost_to_end: u64,
    /// More disk room, should it be prepared.
    pub cost_to_prepare: u64,
    /// Whether the enqueued messages are in the store, as they are after prepare.
    pub is_stored: bool,
}

impl Work {
    pub fn add_enqueued(&mut self, message: Serial, size: u32, disk_cost: u64) {
        self.enqueued.push(message);
        self.cost_to_store += disk_cost;
        self.bytes += u64::from(size) + BYTES_PER_MESSAGE;
    }

    /// Counts something that a part keeps for the transaction.
    pub fn add_item(&mut self, bytes: u64, disk_cost: u64) {
        self.items += 1;
        self.bytes += bytes + BYTES_PER_MESSAGE;
        self.cost_to_end += disk_cost;
    }

    /// The room on disk that it has been promised and has not yet used.
    pub fn disk_cost(&self) -> u64 {
        self.cost_to_end
            + if self.is_stored {
                0
            } else {
                self.cost_to_store
            }
    }

    pub fn is_empty(&self) -> bool {
        self.messages().next().is_none() && !self.has_items()
    }

    pub fn has_items(&self) -> bool {
        self.items > 0
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.enqueued.extend(other.enqueued);
        self.dequeued.extend(other.dequeued);
        self.items += other.items;
        self.is_bound |= other.is_bound;
        self.cost_to_prepare += other.cost_to_prepare;
        self.bytes += other.bytes;
        self.cost_to_store += other.cost_to_store;
        self.cost_to_end += other.cost_to_end;
    }

    pub fn messages(&self) -> impl Iterator<Item = &Serial> {
        self.enqueued.iter().chain(&self.dequeued)
    }
}

pub(crate) struct Transaction {
    /// The label of the client that began it.
    pub owner: Arc<str>,
    pub account: Account,
    pub began_at: Timestamp,
    pub members: Vec<Member>,
    pub work: Work,
    pub abort_only: bool,
    /// The end of the time that its client asked for.
    pub deadline: Option<Tick>,
    /// When it is rolled back: the deadline, or sooner if it is left alone.
    timer: Option<Tick>,

    /// Set if another coordinator decides how it ends.
    pub branch: Option<Branch>,
    /// Whether a part does, and so it needs no client.
    pub is_own: bool,
    /// Work that a part has begun in it and not finished. It cannot commit until then.
    pub unfinished: usize,
    /// Whether its client cannot tell if all its work is volatile.
    pub has_indirect_work: bool,
}

impl Transaction {
    pub fn new(owner: Arc<str>, began_at: Timestamp, branch: Option<Branch>) -> Self {
        Self {
            owner,
            account: Account::Daemon,
            began_at,
            members: Vec::new(),
            work: Work::default(),
            abort_only: false,
            deadline: None,
            timer: None,
            branch,
            is_own: false,
            unfinished: 0,
            has_indirect_work: false,
        }
    }

    pub fn can_commit(&self) -> bool {
        !self.abort_only && self.unfinished == 0
    }

    pub fn role_of(&self, session: SessionId) -> Option<Role> {
        let member = self.members.iter().find(|m| m.session == Some(session));
        member.map(|member| member.role)
    }

    pub fn has(&self, role: Role) -> bool {
        self.members.iter().any(|member| member.role == role)
    }

    pub fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.members.iter().filter_map(|member| member.session)
    }

    /// Whether it is a branch that is rolled back, and stays only to say so.
    pub fn is_doomed(&self) -> bool {
        self.branch.as_ref().is_some_and(Branch::is_rolled_back)
    }

    pub fn is_stored(&self) -> bool {
        self.branch.as_ref().is_some_and(Branch::is_stored)
    }
}

/// The open and prepared transactions, by serial, with their indexes.
#[derive(Default)]
pub(crate) struct Transactions {
    pub(super) open: HashMap<Serial, Transaction>,
    pub(super) memberships: BTreeSet<(SessionId, Serial)>,
    pub branches: BTreeMap<Xid, Serial>,
    /// The work of those that have committed, until it is released.
    pub withheld: HashMap<Serial, Work>,
    /// No less than the bytes that unprepared transactions hold.
    uncommitted_at_most: u64,
}

impl Deref for Transactions {
    type Target = HashMap<Serial, Transaction>;

    fn deref(&self) -> &Self::Target {
        &self.open
    }
}

impl Transactions {
    pub fn get_mut(&mut self, serial: &Serial) -> Option<&mut Transaction> {
        self.open.get_mut(serial)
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

    pub(crate) fn of(&self, session: SessionId) -> impl Iterator<Item = Serial> {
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
            return Err(ErrorKind::Full.because(format!("open transactions hold {MAX_LARGEST} times max_transaction_size between them; see `atmiq tx list`")));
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

impl Core {
    pub(crate) fn open_transaction(
        &mut self,
        caller: &Caller,
        timeout: Option<Duration>,
    ) -> Result<Serial> {
        if self.transactions.of(caller.session).count() >= MAX_PER_SESSION {
            return Err(ErrorKind::Full.because(format!(
                "a client may have {MAX_PER_SESSION} transactions open"
            )));
        }
        if self.transactions.len() >= MAX_OPEN {
            return Err(ErrorKind::Full.because(format!(
                "the daemon has {MAX_OPEN} transactions open or prepared; see `atmiq tx list`"
            )));
        }
        let serial = self.new_serial();
        let mut transaction = Transaction::new(Arc::clone(&caller.label), self.now.wall, None);
        transaction.account = caller.rights.account().clone();
        transaction.deadline = timeout.map(|timeout| self.now.tick.after(timeout));
        self.transactions.open.insert(serial, transaction);
        self.set_role(serial, caller.session, Role::Active);
        Ok(serial)
    }

    /// Opens a transaction that no client directs. The caller ends it.
    pub(crate) fn open_own_transaction(&mut self, owner: Arc<str>) -> Serial {
        let serial = self.new_serial();
        let mut transaction = Transaction::new(owner, self.now.wall, None);
        transaction.is_own = true;
        self.transactions.open.insert(serial, transaction);
        serial
    }

    pub(crate) fn set_deadline(&mut self, serial: Serial, deadline: Option<Tick>) {
        self.transaction_mut(serial).deadline = deadline;
        self.change_members(serial, |_| {});
    }

    /// Whether the transaction is open, prepared or withheld.
    pub(crate) fn has_work(&self, serial: Serial) -> bool {
        self.transactions.contains_key(&serial) || self.transactions.withheld.contains_key(&serial)
    }

    /// Of a transaction that is open, prepared or withheld.
    pub(crate) fn work_mut(&mut self, serial: Serial) -> &mut Work {
        let Transactions { open, withheld, .. } = &mut self.transactions;
        let work = open.get_mut(&serial).map(|open| &mut open.work);
        work.or_else(|| withheld.get_mut(&serial))
            .expect("checked when the request arrived")
    }

    pub(crate) fn transaction_id(&self, serial: Serial) -> TransactionId {
        let store = self.meta.store;
        TransactionId { store, serial }
    }

    pub(crate) fn transaction_mut(&mut self, serial: Serial) -> &mut Transaction {
        let transaction = self.transactions.get_mut(&serial);
        transaction.expect("checked when the request arrived")
    }

    pub(crate) fn live(&self, id: TransactionId) -> Option<Serial> {
        (id.store == self.meta.store && self.transactions.contains_key(&id.serial))
            .then_some(id.serial)
    }

    pub(crate) fn attached(
        &self,
        session: SessionId,
        id: TransactionId,
        if_gone: ErrorKind,
    ) -> Result<Serial> {
        let serial = self.live(id).ok_or_else(|| ended(if_gone))?;
        let transaction = &self.transactions[&serial];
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
    pub(crate) fn joined(
        &self,
        session: SessionId,
        id: Option<TransactionId>,
    ) -> Result<Option<Serial>> {
        id.map(|id| self.attached(session, id, ErrorKind::TransactionEnded))
            .transpose()
    }

    pub(crate) fn check_transaction_room(
        &mut self,
        serial: Option<Serial>,
        size: u32,
    ) -> Result<()> {
        self.transactions
            .check_size(&self.config, serial, size.into())?;
        serial.map_or(Ok(()), |_| {
            self.transactions
                .check_uncommitted_room(&self.config, u64::from(size) + BYTES_PER_MESSAGE)
        })
    }

    pub(crate) fn set_role(&mut self, serial: Serial, session: SessionId, role: Role) {
        if !matches!(role, Role::Active | Role::Guest) {
            self.fail_waiters(session, serial, ErrorKind::TransactionEnded);
        }
        let session = Some(session);
        self.change_members(serial, |members| {
            members.retain(|member| member.session != session);
            members.push(Member { session, role });
        });
    }

    /// Makes `session` active in place of a suspended member. Says whether there was one.
    pub(crate) fn take_over(&mut self, serial: Serial, session: SessionId) -> bool {
        let transaction = &self.transactions[&serial];
        if !matches!(
            transaction.role_of(session),
            Some(Role::Suspended | Role::Migrating)
        ) {
            let mut members = transaction.members.iter();
            let Some(index) = members.position(|member| member.role == Role::Migrating) else {
                return false;
            };
            self.change_members(serial, |members| _ = members.remove(index));
        }
        self.set_role(serial, session, Role::Active);
        true
    }

    /// The one place where members change, so that the index and the timer follow them.
    pub(crate) fn change_members(&mut self, serial: Serial, change: impl FnOnce(&mut Vec<Member>)) {
        self.transactions.unlink(serial, &mut self.timers);
        let Transactions {
            open, memberships, ..
        } = &mut self.transactions;
        let transaction = open.get_mut(&serial).expect("just unlinked");
        change(&mut transaction.members);
        let (now, config) = (self.now.tick, &self.config);
        let is_idle_branch = transaction.branch.is_some() && !transaction.has(Role::Active);
        // Another product's server may well stop between its reply and the commit. A client of
        // ours prepares its own branches.
        let outlives_clients = transaction.is_own
            || (transaction.branch.as_ref()).is_some_and(|branch| branch.xid.as_ours().is_none());
        let is_deserted = transaction.sessions().next().is_none() && !outlives_clients;
        let ends = [
            transaction.deadline,
            is_deserted.then(|| now.after(config.handover_timeout)),
            is_idle_branch.then(|| now.after(config.idle_branch_timeout)),
        ];
        let end = ends.into_iter().flatten().min();
        transaction.timer = end.filter(|_| !transaction.is_stored());
        memberships.extend(transaction.sessions().map(|session| (session, serial)));
        if let Some(tick) = transaction.timer {
            self.timers.set(tick, Timer::TransactionTimeout(serial));
        }
    }
}
