//! Opening a transaction, and the sessions that come and go in it.

use std::{sync::Arc, time::Duration};

use atmiq_proto::model::{ErrorKind, Result, Serial, TransactionId};

use super::{
    Caller, Core, Role, SessionId, Tick, Timer, Transaction, transaction::Member,
    transactions::Transactions,
};

const MAX_PER_SESSION: usize = 1024;

/// Prepared branches outlive their clients.
const MAX_OPEN: usize = 100_000;

impl Core {
    pub(crate) fn open_transaction(
        &mut self,
        caller: &Caller,
        timeout: Option<Duration>,
    ) -> Result<Serial> {
        let serial = self.new_serial();
        (self.open_transaction_as(caller, timeout, serial)).map(|()| serial)
    }

    /// `serial` has been given to nothing else.
    pub(crate) fn open_transaction_as(
        &mut self,
        caller: &Caller,
        timeout: Option<Duration>,
        serial: Serial,
    ) -> Result<()> {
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
        let mut transaction = Transaction::new(Arc::clone(&caller.label), self.now.wall, None);
        transaction.account = caller.rights.account().clone();
        transaction.deadline = timeout.map(|timeout| self.now.tick.after(timeout));
        self.transactions.open.insert(serial, transaction.into());
        self.set_role(serial, caller.session, Role::Active);
        Ok(())
    }

    /// Opens a transaction that no client directs. The caller ends it.
    pub(crate) fn open_own_transaction(&mut self, owner: Arc<str>) -> Serial {
        let serial = self.new_serial();
        let mut transaction = Transaction::new(owner, self.now.wall, None);
        transaction.is_own = true;
        self.transactions.open.insert(serial, transaction.into());
        serial
    }

    pub(crate) fn set_deadline(&mut self, serial: Serial, deadline: Option<Tick>) {
        self.transaction_mut(serial).deadline = deadline;
        self.change_members(serial, |_| {});
    }

    pub(crate) fn transaction_id(&self, serial: Serial) -> TransactionId {
        let store = self.meta.store;
        TransactionId { store, serial }
    }

    pub(crate) fn transaction_mut(&mut self, serial: Serial) -> &mut Transaction {
        let transaction = self.transactions.get_mut(&serial);
        transaction.expect("checked when the request arrived")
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
