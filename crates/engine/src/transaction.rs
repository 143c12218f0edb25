//! What all transactions share: who is in them, what they hold, and how they end.
//!
//! Work stays in memory until commit or prepare, so a restart rolls it back by knowing
//! nothing of it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use atmiq_proto::{
    model::{
        Account, Durability, Error, ErrorKind, Publication, Result, Serial, Timestamp,
        TransactionId,
    },
    xa::{
        Participant,
        abi::{XA_RBCOMMFAIL, XA_RBTIMEOUT},
    },
};

use super::{
    Caller, Engine, SessionId, Tick, Timer, branch::Branch, calls::Holders,
    disk::cost_of_publication, forward::Forward, topics::TopicWork,
};

/// Counted for each enqueue, so that empty messages cannot fill memory either.
const BYTES_PER_MESSAGE: u64 = 512;

const MAX_PER_SESSION: usize = 1024;

/// Prepared branches outlive their clients.
const MAX_OPEN: usize = 100_000;

/// How many transactions of the largest size may be in memory together.
const MAX_LARGEST: u64 = 4;

/// How a session stands to a transaction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Its work belongs to the transaction.
    Active,
    /// Its work belongs to the transaction, as that of a service that was called in it.
    Serving,
    /// It alone may resume.
    Suspended,
    /// Any session may resume in its place.
    Migrating,
    /// It has finished its work.
    Ended,
}

#[derive(Clone, Copy)]
pub(super) struct Member {
    /// `None` once the session has gone.
    pub session: Option<SessionId>,
    pub role: Role,
}

/// The messages that a transaction holds.
#[derive(Default)]
pub(super) struct Work {
    pub enqueued: Vec<Serial>,
    pub dequeued: Vec<Serial>,
    pub topics: TopicWork,
    bytes: u64,
    /// Disk room for the enqueued messages.
    cost_to_store: u64,
    /// Disk room for what is written only at the end.
    pub cost_to_end: u64,
    /// Whether the enqueued messages are in the store, as they are after prepare.
    pub is_stored: bool,
}

impl Work {
    pub fn add_enqueued(&mut self, message: Serial, size: u32, disk_cost: u64) {
        self.enqueued.push(message);
        self.cost_to_store += disk_cost;
        self.bytes += u64::from(size) + BYTES_PER_MESSAGE;
    }

    pub fn add_publication(&mut self, publication: Publication) {
        self.bytes += publication.data.len() as u64 + BYTES_PER_MESSAGE;
        self.cost_to_end += cost_of_publication(&publication);
        self.topics.publications.push(publication);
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
        self.messages().next().is_none() && self.topics.is_empty()
    }

    /// Takes on what `other` has enqueued and published.
    pub fn absorb(&mut self, other: Self) {
        self.enqueued.extend(other.enqueued);
        self.topics.publications.extend(other.topics.publications);
        self.topics.numbers.extend(other.topics.numbers);
        self.bytes += other.bytes;
        self.cost_to_store += other.cost_to_store;
        self.cost_to_end += other.cost_to_end;
    }

    pub fn messages(&self) -> impl Iterator<Item = &Serial> {
        self.enqueued.iter().chain(&self.dequeued)
    }
}

pub(super) struct Transaction {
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
    /// Prepared branches in other resources, left for the resolvers to finish.
    pub enlisted: Vec<Participant>,
    /// Set if another coordinator decides how it ends.
    pub branch: Option<Branch>,
    /// Set if the engine does, for an automatic queue.
    pub forward: Option<Forward>,
    /// Calls to services that have not ended.
    pub calls: BTreeSet<Serial>,
    /// The servers that hold unprepared branches of it.
    pub holders: Holders,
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
            enlisted: Vec::new(),
            branch,
            forward: None,
            calls: BTreeSet::new(),
            holders: Holders::default(),
            has_indirect_work: false,
        }
    }

    pub fn can_commit(&self) -> bool {
        !self.abort_only && self.calls.is_empty()
    }

    pub fn role_of(&self, session: SessionId) -> Option<Role> {
        let member = self.members.iter().find(|m| m.session == Some(session));
        member.map(|member| member.role)
    }

    pub fn has(&self, role: Role) -> bool {
        self.members.iter().any(|member| member.role == role)
    }

    fn sessions(&self) -> Vec<SessionId> {
        self.members
            .iter()
            .filter_map(|member| member.session)
            .collect()
    }
}

pub(super) fn ended(kind: ErrorKind) -> Error {
    kind.because(
        "the transaction was rolled back: it timed out, an operator ended it, \
         or one of its clients or the daemon went away",
    )
}

impl Engine {
    pub(super) fn open_transaction(
        &mut self,
        caller: &Caller,
        timeout: Option<Duration>,
        branch: Option<Branch>,
    ) -> Result<Serial> {
        if self.transactions_of(caller.session).count() >= MAX_PER_SESSION {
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
        let mut transaction = Transaction::new(Arc::clone(&caller.label), self.now.wall, branch);
        transaction.account = caller.rights.account().clone();
        transaction.deadline = timeout.map(|timeout| self.now.tick.after(timeout));
        self.transactions.insert(serial, transaction);
        self.set_role(serial, caller.session, Role::Active);
        Ok(serial)
    }

    pub(super) fn transaction_id(&self, serial: Serial) -> TransactionId {
        let store = self.meta.store;
        TransactionId { store, serial }
    }

    pub(super) fn transaction_mut(&mut self, serial: Serial) -> &mut Transaction {
        let transaction = self.transactions.get_mut(&serial);
        transaction.expect("checked when the request arrived")
    }

    pub(super) fn live(&self, id: TransactionId) -> Option<Serial> {
        (id.store == self.meta.store && self.transactions.contains_key(&id.serial))
            .then_some(id.serial)
    }

    pub(super) fn attached(
        &self,
        session: SessionId,
        id: TransactionId,
        if_gone: ErrorKind,
    ) -> Result<Serial> {
        let serial = self.live(id).ok_or_else(|| ended(if_gone))?;
        let transaction = &self.transactions[&serial];
        if transaction
            .branch
            .as_ref()
            .is_some_and(Branch::is_rolled_back)
        {
            return Err(ended(if_gone));
        }
        if !matches!(
            transaction.role_of(session),
            Some(Role::Active | Role::Serving)
        ) {
            return Err(ErrorKind::WrongState.because("this client is not in that transaction"));
        }
        Ok(serial)
    }

    /// The transaction that a request's work belongs to, if it names one.
    pub(super) fn joined(
        &self,
        session: SessionId,
        id: Option<TransactionId>,
    ) -> Result<Option<Serial>> {
        id.map(|id| self.attached(session, id, ErrorKind::TransactionEnded))
            .transpose()
    }

    pub(super) fn check_transaction_room(
        &mut self,
        serial: Option<Serial>,
        size: u32,
    ) -> Result<()> {
        self.check_transaction_size(serial, size.into())?;
        serial.map_or(Ok(()), |_| {
            self.check_uncommitted_room(u64::from(size) + BYTES_PER_MESSAGE)
        })
    }

    fn check_transaction_size(&self, serial: Option<Serial>, size: u64) -> Result<()> {
        let max = self.config.max_transaction_size;
        match serial.map(|serial| self.transactions[&serial].work.bytes) {
            Some(bytes) if bytes + size > max => Err(ErrorKind::Full.because(format!(
                "the transaction is full: max_transaction_size is {max}"
            ))),
            _ => Ok(()),
        }
    }

    /// Adds up what all transactions hold only when it could be too much.
    fn check_uncommitted_room(&mut self, bytes: u64) -> Result<()> {
        let max = self.config.max_transaction_size.saturating_mul(MAX_LARGEST);
        if self.catalog.uncommitted_at_most + bytes > max {
            let works = self
                .transactions
                .values()
                .map(|transaction| &transaction.work);
            self.catalog.uncommitted_at_most = works
                .filter(|work| !work.is_stored)
                .map(|work| work.bytes)
                .sum();
        }
        if self.catalog.uncommitted_at_most + bytes > max {
            return Err(ErrorKind::Full.because(format!("open transactions hold {MAX_LARGEST} times max_transaction_size between them; see `atmiq tx list`")));
        }
        self.catalog.uncommitted_at_most += bytes;
        Ok(())
    }

    pub(super) fn check_room_to_absorb(&self, serial: Option<Serial>, other: Serial) -> Result<()> {
        self.check_transaction_size(serial, self.transactions[&other].work.bytes)
    }

    pub(super) fn set_role(&mut self, serial: Serial, session: SessionId, role: Role) {
        if !matches!(role, Role::Active | Role::Serving) {
            self.fail_waiters(session, serial, ErrorKind::TransactionEnded);
        }
        let session = Some(session);
        self.change_members(serial, |members| {
            members.retain(|member| member.session != session);
            members.push(Member { session, role });
        });
    }

    /// Makes `session` active in place of a suspended member. Says whether there was one.
    pub(super) fn take_over(&mut self, serial: Serial, session: SessionId) -> bool {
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
    pub(super) fn change_members(&mut self, serial: Serial, change: impl FnOnce(&mut Vec<Member>)) {
        self.unlink(serial);
        let (now, config) = (self.now.tick, Arc::clone(&self.config));
        let transaction = self.transaction_mut(serial);
        change(&mut transaction.members);
        let sessions = transaction.sessions();
        let is_idle_branch = transaction.branch.is_some() && !transaction.has(Role::Active);
        // Another product's server may well stop between its reply and the commit. A client of
        // ours prepares its own branches.
        let outlives_clients = transaction.forward.is_some()
            || (transaction.branch.as_ref()).is_some_and(|branch| branch.xid.as_ours().is_none());
        let ends = [
            transaction.deadline,
            (sessions.is_empty() && !outlives_clients).then(|| now.after(config.handover_timeout)),
            is_idle_branch.then(|| now.after(config.idle_branch_timeout)),
        ];
        let is_stored = transaction.branch.as_ref().is_some_and(Branch::is_stored);
        let timer = ends.into_iter().flatten().min().filter(|_| !is_stored);
        transaction.timer = timer;
        self.memberships
            .extend(sessions.into_iter().map(|session| (session, serial)));
        self.timers
            .extend(timer.map(|tick| (tick, Timer::TransactionTimeout(serial))));
    }

    pub(super) fn time_out(&mut self, serial: Serial) {
        let transaction = &self.transactions[&serial];
        if transaction
            .branch
            .as_ref()
            .is_some_and(Branch::is_rolled_back)
        {
            return drop(self.close(serial));
        }
        if transaction.forward.is_some() {
            self.evict(serial);
            return self.abort_forward(serial, "the call timed out");
        }
        let (id, owner) = (self.transaction_id(serial), &*transaction.owner);
        tracing::warn!(%id, owner, "a transaction timed out and was rolled back");
        self.fail_all_waiters(serial, ErrorKind::TimedOut);
        self.evict(serial);
        self.abort(serial, XA_RBTIMEOUT);
    }

    /// Rolls back what a departed client was in. What it had let go of lasts a little longer.
    pub(super) fn abandon_transactions(&mut self, session: SessionId) {
        for serial in self.transactions_of(session).collect::<Vec<_>>() {
            let Some(role) = self.transactions.get(&serial).map(|t| t.role_of(session)) else {
                continue;
            };
            self.change_members(serial, |members| {
                members.retain_mut(|member| {
                    member
                        .session
                        .take_if(|&mut other| other == session)
                        .is_none()
                        || member.role == Role::Migrating
                });
            });
            if matches!(role, Some(Role::Active | Role::Serving | Role::Suspended)) {
                self.abort(serial, XA_RBCOMMFAIL);
            }
        }
    }

    /// Rolls back a transaction that is not prepared. A foreign coordinator is told `reason`.
    pub(super) fn abort(&mut self, serial: Serial, reason: i32) {
        // Its timeout goes with it, so nothing else would end a statement that is blocked.
        if self.transactions[&serial].has(Role::Serving) {
            self.evict(serial);
        }
        if self.transactions[&serial].branch.is_some() {
            return self.doom_branch(serial, reason);
        }
        if self.transactions[&serial].forward.is_some() {
            return self.abort_forward(serial, "its transaction was rolled back");
        }
        let mut transaction = self.close(serial);
        self.undo(std::mem::take(&mut transaction.work));
        self.decide_to_roll_back(serial, transaction);
    }

    /// Takes the transaction off the books.
    pub(super) fn close(&mut self, serial: Serial) -> Transaction {
        self.fail_all_waiters(serial, ErrorKind::TransactionEnded);
        self.release_holders(serial);
        self.unlink(serial);
        let transaction = self.transactions.remove(&serial).expect("just unlinked");
        if let Some(branch) = &transaction.branch {
            self.branches.remove(&branch.xid);
        }
        transaction
    }

    pub(super) fn is_persistent(&self, message: &Serial) -> bool {
        self.messages[message].durability == Durability::Persistent
    }

    /// Writes the messages that `work` has enqueued, and leaves them hidden.
    pub(super) fn store_work(&mut self, work: &mut Work) {
        work.is_stored = true;
        for &message in &work.enqueued {
            self.store_message(message);
        }
    }

    pub(super) fn persistent_among(&self, messages: &[Serial]) -> Vec<Serial> {
        let all = messages.iter().copied();
        all.filter(|message| self.is_persistent(message)).collect()
    }

    pub(super) fn apply(&mut self, work: Work) {
        self.commit_topic_work(work.topics);
        work.dequeued
            .into_iter()
            .for_each(|message| self.remove(message));
        for message in work.enqueued {
            match work.is_stored {
                true => self.reveal(message),
                false => self.publish(message),
            }
        }
    }

    pub(super) fn undo(&mut self, work: Work) {
        self.release_topic_work(&work.topics);
        for message in work.enqueued {
            match work.is_stored {
                true => self.remove(message),
                false => drop(self.discard(message)),
            }
        }
        work.dequeued
            .into_iter()
            .for_each(|message| self.return_rolled_back(message));
    }

    /// Ends every dequeue and call that waits in the transaction.
    pub(super) fn fail_all_waiters(&mut self, serial: Serial, kind: ErrorKind) {
        self.drop_calls(serial, kind);
        for session in self.transactions[&serial].sessions() {
            self.fail_waiters(session, serial, kind);
        }
    }

    pub(super) fn fail_waiters(&mut self, session: SessionId, serial: Serial, kind: ErrorKind) {
        let cause = match kind {
            ErrorKind::TimedOut => "the transaction timed out while the call waited",
            _ => "the transaction ended while the call waited",
        };
        for to in self.leave_recheck(session, serial) {
            self.answer(to, Err(kind.because(cause)));
        }
        for to in self
            .waiters
            .remove_if(session, |w| w.transaction == Some(serial))
        {
            self.answer(to, Err(kind.because(cause)));
        }
    }

    pub(super) fn transactions_of(&self, session: SessionId) -> impl Iterator<Item = Serial> {
        let range = (session, Serial(i64::MIN))..=(session, Serial(i64::MAX));
        self.memberships.range(range).map(|&(_, serial)| serial)
    }

    fn unlink(&mut self, serial: Serial) {
        let transaction = &self.transactions[&serial];
        for session in transaction
            .members
            .iter()
            .filter_map(|member| member.session)
        {
            self.memberships.remove(&(session, serial));
        }
        if let Some(tick) = transaction.timer {
            self.timers
                .remove(&(tick, Timer::TransactionTimeout(serial)));
        }
    }
}
