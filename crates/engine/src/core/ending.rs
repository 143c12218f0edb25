//! How a transaction ends: committed, rolled back, merged into another, or withheld.
//!
//! Withheld work has committed, and stays hidden until a part releases it. It is stored like a
//! prepared branch's. Releasing it changes only what can ride with a later commit: after a crash
//! it waits again, and is released again.

use std::time::Duration;

use atmiq_proto::model::{Durability, Error, ErrorKind, Serial};

use super::{
    Caller, Cause, Core, Event, Role, SessionId, State, Timer, Transaction, Work, chunks,
    retry::{self, Rejections},
    unique,
};

/// How long a release waits for a commit to ride with.
const WRITE_WITHIN: Duration = Duration::from_secs(5);

impl Core {
    pub fn commit(&mut self, serial: Serial) {
        let work = self.close(serial).work;
        self.apply(serial, work);
        self.events.emit(Event::Committed(serial));
    }

    /// Rolls back a transaction, unless it is prepared or rolled back already.
    pub fn abort(&mut self, serial: Serial, cause: Cause) {
        let transaction = self.transaction_mut(serial);
        let (is_branch, had_guests) = (transaction.branch.is_some(), transaction.has(Role::Guest));
        if transaction
            .branch
            .as_mut()
            .is_some_and(|branch| !branch.doom(cause))
        {
            return;
        }
        let work = std::mem::take(&mut transaction.work);
        self.interrupt(
            serial,
            match cause {
                Cause::TimedOut => ErrorKind::TimedOut,
                _ => ErrorKind::TransactionEnded,
            },
        );
        if is_branch {
            // Starts the time for which the reason is kept.
            self.change_members(serial, |_| {});
        } else {
            self.close(serial);
        }
        self.undo(serial, work);
        self.events.emit(Event::RolledBack {
            transaction: serial,
            cause,
            is_branch,
            had_guests,
        });
    }

    /// Ends `from`, and gives its work to `into`.
    pub fn merge(&mut self, from: Serial, into: Serial) {
        let work = self.close(from).work;
        self.transactions.work_mut(into).absorb(work);
        chunks::spill_if_oversized(self, into);
        self.events.emit(Event::Merged { from, into });
    }

    /// Runs `work` in a trial transaction. If it succeeds, the trial joins `outer`, or commits.
    pub fn all_or_none<T, E: From<Error>>(
        &mut self,
        caller: &Caller,
        outer: Option<Serial>,
        work: impl FnOnce(&mut Self, Serial) -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        let trial = self.open_transaction(caller, None)?;
        self.transaction_mut(trial).outer = outer;
        let value = work(self, trial).inspect_err(|_| self.abort(trial, Cause::Refused))?;
        self.accept_trial(trial, outer)?;
        Ok(value)
    }

    /// Has a trial join `outer`, or commit. If it does not fit, it is rolled back.
    pub fn accept_trial(&mut self, trial: Serial, outer: Option<Serial>) -> Result<(), Error> {
        let bytes = self.transactions[&trial].work.bytes;
        let fits = self.transactions.check_size(&self.config, outer, bytes);
        match outer {
            _ if fits.is_err() => self.abort(trial, Cause::Refused),
            Some(outer) => self.merge(trial, outer),
            None => self.commit(trial),
        }
        fits
    }

    /// Ends a transaction and stores its work, hidden. The caller records that it waits.
    pub fn withhold(&mut self, serial: Serial) {
        self.store_work(serial);
        let work = self.close(serial).work;
        self.transactions.withheld.insert(serial, work);
        self.events.emit(Event::Withheld(serial));
    }

    /// The stored messages that withheld work has enqueued, and those that it has dequeued.
    pub fn withheld_messages(&self, serial: Serial) -> (Vec<Serial>, Vec<Serial>) {
        self.stored_messages(&self.transactions.withheld[&serial])
    }

    /// Hides and locks again what [`Core::withheld_messages`] gave before a restart.
    pub fn restore_withheld(&mut self, serial: Serial, enqueued: &[Serial], dequeued: &[Serial]) {
        let mut work = Work::default();
        work.is_stored = true;
        self.transactions.withheld.insert(serial, work);
        for (messages, state) in [(enqueued, State::Uncommitted), (dequeued, State::Locked)] {
            for &message in messages {
                // It may have expired, or be damaged.
                if self.messages.contains_key(&message) {
                    self.restore_into(serial, message, state);
                }
            }
        }
    }

    /// Gives a stored message back to the stored work that had enqueued or locked it.
    pub fn restore_into(&mut self, serial: Serial, message: Serial, state: State) {
        if state == State::Locked {
            return self.lock(message, Some(serial));
        }
        self.set_state(message, state);
        self.transactions.work_mut(serial).enqueued.push(message);
    }

    /// Lets a transaction's work take effect, if it is withheld.
    pub fn release_withheld(&mut self, serial: Serial) {
        let Some(mut work) = self.transactions.withheld.remove(&serial) else {
            return;
        };
        if !work.is_empty() {
            self.write_within(WRITE_WITHIN);
        }
        chunks::end_chunks(self, serial, &mut work, true);
        for message in std::mem::take(&mut work.dequeued) {
            if self.consume(message) == Durability::Persistent {
                self.delete_later(message);
            }
        }
        self.apply(serial, work);
        self.events.emit(Event::Released(serial));
    }

    /// Takes a transaction's work back, if it is withheld.
    pub fn discard_withheld(&mut self, serial: Serial) {
        if let Some(work) = self.transactions.withheld.remove(&serial) {
            self.undo(serial, work);
            self.events.emit(Event::Discarded(serial));
        }
    }

    pub(super) fn time_out(&mut self, serial: Serial) {
        let transaction = &self.transactions[&serial];
        if transaction.is_doomed() {
            return drop(self.close(serial));
        }
        if !transaction.is_own {
            let (id, owner) = (self.transaction_id(serial), &*transaction.owner);
            tracing::warn!(%id, owner, "a transaction timed out and was rolled back");
        }
        self.abort(serial, Cause::TimedOut);
    }

    /// Rolls back what a departed client was in. What it had let go of lasts a little longer.
    pub(crate) fn abandon_transactions(&mut self, session: SessionId) {
        for serial in self.transactions.of(session).collect::<Vec<_>>() {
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
            if !matches!(role, Some(Role::Active | Role::Guest | Role::Suspended)) {
                continue;
            }
            if self.budget.is_spent() {
                self.transaction_mut(serial).abort_only = true;
                self.timers.set(self.now.tick, Timer::Abandoned(serial));
            } else {
                self.abort(serial, Cause::ClientLost);
            }
        }
    }

    /// Takes the transaction off the books.
    pub(super) fn close(&mut self, serial: Serial) -> Box<Transaction> {
        self.interrupt(serial, ErrorKind::TransactionEnded);
        self.transactions.unlink(serial, &mut self.timers);
        let transaction = self
            .transactions
            .open
            .remove(&serial)
            .expect("just unlinked");
        if let Some(branch) = &transaction.branch {
            self.transactions.branches.remove(&branch.xid);
        }
        transaction
    }

    /// Ends every call that waits in the transaction.
    fn interrupt(&mut self, serial: Serial, kind: ErrorKind) {
        for index in 0..self.transactions[&serial].members.len() {
            if let Some(session) = self.transactions[&serial].members[index].session {
                self.fail_waiters(session, serial, kind);
            }
        }
    }

    /// Writes the messages that the transaction has enqueued, and leaves them hidden.
    pub(super) fn store_work(&mut self, serial: Serial) {
        let work = self.transactions.work_mut(serial);
        work.is_stored = true;
        for message in work.enqueued.clone() {
            self.store_message(message);
        }
        chunks::keep_chunks(self, serial);
    }

    /// Those that are in no chunk.
    pub(super) fn stored_messages(&self, work: &Work) -> (Vec<Serial>, Vec<Serial>) {
        let [enqueued, dequeued] =
            [&work.enqueued, &work.dequeued].map(|it| self.persistent_among(it));
        (enqueued, dequeued)
    }

    pub(super) fn persistent_among(&self, messages: &[Serial]) -> Vec<Serial> {
        let all = messages.iter().copied();
        all.filter(|message| self.messages[message].is_persistent())
            .collect()
    }

    pub(super) fn apply(&mut self, transaction: Serial, mut work: Work) {
        chunks::end_chunks(self, transaction, &mut work, true);
        self.apply_to(work.enqueued, work.dequeued, work.is_stored);
    }

    pub(super) fn apply_to(
        &mut self,
        enqueued: Vec<Serial>,
        dequeued: Vec<Serial>,
        is_stored: bool,
    ) {
        dequeued
            .into_iter()
            .for_each(|message| self.remove(message));
        for message in enqueued {
            match is_stored {
                true => self.reveal(message),
                false => self.publish(message),
            }
        }
    }

    pub(super) fn undo(&mut self, transaction: Serial, mut work: Work) {
        chunks::end_chunks(self, transaction, &mut work, false);
        self.undo_for(
            work.enqueued,
            work.dequeued,
            work.is_stored,
            &work.rejections,
        );
    }

    pub(super) fn undo_for(
        &mut self,
        enqueued: Vec<Serial>,
        dequeued: Vec<Serial>,
        is_stored: bool,
        rejections: &Rejections,
    ) {
        for message in enqueued {
            unique::take_back(self, message, is_stored);
            match is_stored {
                true => self.remove(message),
                false => drop(self.discard(message)),
            }
        }
        for message in dequeued {
            match rejections.get(&message) {
                Some(rejection) => retry::return_rejected(self, message, rejection),
                None if rejections.is_empty() => retry::return_rolled_back(self, message),
                // Its reader has blamed another.
                None => self.release(message),
            }
        }
    }
}
