//! A server's work in its callers' transactions. It holds its branches between calls, unprepared.

use atmiq_proto::{
    model::{Error, ErrorKind, TransactionId},
    wire::{Ending, Fault, Job, Response, request},
    xa::{Participant, abi::TMSUCCESS},
};

use super::{
    Coordinator,
    transaction::{Owner, Transaction},
};
use crate::{session::transaction_lost, xa::forbids_joining};

fn lost_branches() -> Error {
    ErrorKind::TransactionEnded
        .because("the server no longer has its earlier work in the transaction")
}

impl Coordinator {
    /// A failure dooms the transaction, and the server then runs no service.
    pub(crate) fn enter_job(&mut self, job: &Job) {
        let held = job.transaction.and_then(|(id, _)| self.take_held(id));
        for switch in &self.resources.switches {
            switch.limit_lock_waits(!self.held.is_empty());
        }
        let Some((id, time_left)) = job.transaction else {
            return;
        };
        let mut transaction = self.entered(id, Owner::Caller, time_left);
        transaction.ends_with_job = job.is_last;
        match held {
            Some(held) => transaction.branches = held.branches,
            None if job.is_continued => transaction.doom(&lost_branches()),
            None => {}
        }
        self.resources.working_outside.clear();
        self.transaction = Some(transaction);
        if self.enter_thread().is_err()
            && let Some(transaction) = &mut self.transaction
        {
            transaction.fault = match job.is_continued {
                true => Fault::ResourceLost,
                false => Fault::ResourceDown,
            };
        }
    }

    /// Undoes what a service left behind, so that the next starts clean. Says what was wrong.
    pub(crate) fn clean_up_job(&mut self) -> Option<String> {
        let mut mistake = self.own_transaction().is_ok().then(|| {
            let fate = (self.rollback().err())
                .map_or("it was rolled back".to_owned(), |error| error.to_string());
            format!("the service left a transaction of its own open, so {fate}")
        });
        if let Some(index) = self.suspended.iter().position(|t| t.owner == Owner::Caller) {
            self.transaction = Some(self.suspended.remove(index));
            mistake =
                Some("the service suspended its caller's transaction and did not resume it".into());
        }
        self.discard_replies(true);
        mistake
    }

    /// Leaves the caller's transaction. After a failure too, this server holds on to its branches:
    /// a caller that passed TPNOABORT may yet commit that work.
    pub(crate) fn leave_job(&mut self, ending: Ending) -> request::Finish {
        self.end_branches(TMSUCCESS);
        let is_last = matches!(ending, Ending::Return(_))
            && (self.transaction.as_ref()).is_some_and(|t| t.ends_with_job);
        let is_wanted = !is_last || matches!(ending, Ending::Return(Response::Success(_)));
        let mut finish = request::Finish {
            ending,
            doom: None,
            holds: false,
            prepared: Vec::new(),
        };
        if is_wanted && is_last {
            finish.prepared = self.prepare_for_daemon();
        } else if is_wanted && forbids_joining() {
            self.enlist_branches();
        }
        let Some(mut transaction) = self.transaction.take() else {
            return finish;
        };
        finish.doom = transaction.take_doom();
        finish.holds = is_wanted && finish.doom.is_none() && !transaction.branches.is_empty();
        if finish.holds {
            self.held.push(transaction);
        } else if let Err(damage) = self.roll_back_branches(transaction) {
            finish.doom = Some(damage.into());
        }
        finish
    }

    /// Prepares this server's branches and lets go of them, or dooms the transaction.
    fn prepare_for_daemon(&mut self) -> Vec<Participant> {
        let prepared = self.prepare_branches();
        if prepared.is_empty() {
            return prepared;
        }
        // With no daemon to end them, they would keep their locks.
        if self.is_lost() || !self.routing.home.is_connected() {
            self.doom(&transaction_lost());
            return Vec::new();
        }
        self.transaction.iter_mut().for_each(|t| t.branches.clear());
        prepared
    }

    pub(crate) fn held(&self) -> Vec<TransactionId> {
        self.held.iter().map(|held| held.id).collect()
    }

    fn take_held(&mut self, id: TransactionId) -> Option<Transaction> {
        self.held.extract_if(.., |t| t.id == id).next()
    }

    pub(crate) fn roll_back_held(&mut self, condition: impl Fn(TransactionId) -> bool) {
        let ended = self.held.extract_if(.., |t| condition(t.id));
        for transaction in ended.collect::<Vec<_>>() {
            // The daemon has been told of a resource that did otherwise.
            let _ = self.roll_back_branches(transaction);
        }
    }

    /// Prepares the branches that this server holds, so that they can commit without it.
    pub(crate) fn hand_over_held(&mut self) {
        self.held().into_iter().for_each(|id| self.vote(id));
    }

    pub(crate) fn vote(&mut self, id: TransactionId) {
        self.transaction = self.take_held(id);
        let prepared = self.prepare_branches();
        let mut transaction = self.transaction.take();
        let doom = (transaction.as_mut())
            .map_or_else(|| Some(lost_branches().into()), Transaction::take_doom);
        let is_doomed = doom.is_some();
        let answer = self.routing.home.ask(request::Vote {
            transaction: id,
            prepared,
            doom,
        });
        let is_refused = (answer.as_ref()).is_err_and(|e| e.kind() == ErrorKind::TransactionEnded);
        if answer.is_err() && !is_refused {
            // The vote may have decided a commit, so only the resolvers can tell what to do.
            self.routing.home.disconnect();
        }
        if let Some(transaction) = transaction.filter(|_| is_doomed || is_refused) {
            let _ = self.roll_back_branches(transaction);
        }
    }
}
