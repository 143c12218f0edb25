//! Being a server: taking a job, working in its caller's transaction, and finishing it.

use std::{
    sync::atomic::AtomicBool,
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Result, TransactionId},
    wire::{Doom, Ending, Fault, Job, Response, Task, request},
    xa::abi::TMSUCCESS,
};

use super::{
    Client,
    connection::Patience,
    transaction::{Director, Transaction},
};

/// Set once a server is to stop. The signal that says so must not fail the service's own calls.
pub static STOPPING: AtomicBool = AtomicBool::new(false);

fn lost_branches() -> Error {
    ErrorKind::TransactionEnded
        .because("the server no longer has its earlier work in the transaction")
}

impl Client {
    /// Tells the daemon what this client now offers, if it does not know.
    pub fn advertise(&mut self, services: Vec<Name>) -> Result<()> {
        self.forget_parent();
        if self.advertised.as_ref() != Some(&services) {
            if services.is_empty() && !self.in_transaction() {
                self.hand_over_held();
            }
            let request = request::Advertise(services.clone());
            self.ask(request, self.steady_patience())?;
            self.advertised = Some(services);
        }
        Ok(())
    }

    /// Waits for a job and enters its transaction. A signal ends the wait.
    /// Call [`Client::advertise`] before each, in case the daemon is a new one.
    pub fn next_job(&mut self, timeout: Duration) -> Result<Job> {
        let patience = Patience {
            interruptible: true,
            ..Patience::until(Some(Instant::now() + timeout))
        };
        let job = loop {
            let request = request::NextJob {
                has_resources: self.resources.may_prepare(),
                holding: self.resources.held.iter().map(|held| held.id).collect(),
            };
            match self.ask(request, patience) {
                Ok(Task::Job(job)) => break *job,
                Ok(Task::Prepare(id)) => self.vote(id),
                Ok(Task::RollBack(id)) => self.roll_back_held(|held| held == id),

                Err(error) => {
                    if !matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) {
                        self.advertised = None;
                        self.roll_back_held(|_| true);
                    }
                    return Err(error);
                }
            }
        };
        let held = job.transaction.and_then(|(id, _)| self.take_held(id));
        for switch in &self.resources.switches {
            switch.limit_lock_waits(!self.resources.held.is_empty());
        }
        if let Some((id, time_left)) = job.transaction {
            let mut transaction = Transaction::new(id, Director::Caller, time_left);
            transaction.ends_with_job = job.is_last;
            match held {
                Some(held) => transaction.branches = held.branches,
                None if job.is_continued => transaction.doom(&lost_branches()),
                None => {}
            }
            self.resources.working_outside.clear();
            self.transaction = Some(transaction);
            // A failure dooms the transaction, and the server then runs no service.
            if self.enter_thread().is_err()
                && let Some(transaction) = &mut self.transaction
            {
                transaction.fault = match job.is_continued {
                    true => Fault::ResourceLost,
                    false => Fault::ResourceDown,
                };
            }
        }
        Ok(job)
    }

    fn take_held(&mut self, id: TransactionId) -> Option<Transaction> {
        self.resources.held.extract_if(.., |t| t.id == id).next()
    }

    fn roll_back_held(&mut self, condition: impl Fn(TransactionId) -> bool) {
        let ended = self.resources.held.extract_if(.., |t| condition(t.id));
        for transaction in ended.collect::<Vec<_>>() {
            // The daemon has been told of a resource that did otherwise.
            let _ = self.roll_back_branches(transaction);
        }
    }

    /// Prepares the branches that this server holds, so that they can commit without it.
    pub(super) fn hand_over_held(&mut self) {
        while let Some(id) = self.resources.held.first().map(|held| held.id) {
            self.vote(id);
        }
    }

    fn vote(&mut self, id: TransactionId) {
        self.transaction = self.take_held(id);
        let prepared = self.prepare_branches();
        let mut transaction = self.transaction.take();
        let doom = (transaction.as_mut())
            .map_or_else(|| Some(lost_branches().into()), Transaction::take_doom);
        let is_doomed = doom.is_some();
        let vote = request::Vote {
            transaction: id,
            prepared,
            doom,
        };
        let answer = self.ask(vote, self.steady_patience());
        let is_refused = (answer.as_ref()).is_err_and(|e| e.kind() == ErrorKind::TransactionEnded);
        if answer.is_err() && !is_refused {
            // The vote may have decided a commit, so only the resolvers can tell what to do.
            self.drop_connection();
        }
        if let Some(transaction) = transaction.filter(|_| is_doomed || is_refused) {
            let _ = self.roll_back_branches(transaction);
        }
    }

    /// Why the job's transaction could not be entered, if it could not.
    pub fn doom(&self) -> Option<&str> {
        self.current()?.abort_only.as_deref()
    }

    /// Leaves the caller's transaction, and replies.
    /// The next job starts from a clean state, whatever the service left behind.
    pub fn finish_job(&mut self, mut ending: Ending) -> Result<()> {
        self.forget_parent();
        let broken =
            |cause: &str| Ending::Return(Response::Error(ErrorKind::ServiceError.because(cause)));
        if self.require_own_transaction().is_ok() {
            let fate = (self.rollback().err())
                .map_or("it was rolled back".to_owned(), |error| error.to_string());
            ending = broken(&format!(
                "the service left a transaction of its own open, so {fate}"
            ));
        }
        let mut suspended = self.resources.suspended.iter();
        if let Some(index) = suspended.position(|t| t.director == Director::Caller) {
            self.transaction = Some(self.resources.suspended.remove(index));
            ending = broken("the service suspended its caller's transaction and did not resume it");
        }
        self.discard_replies(true);
        if let Some(Err(refusal)) = ending.content().map(|content| self.check_content(content)) {
            ending = broken(&format!("the service's reply cannot be sent: {refusal}"));
        }
        let (doom, holds) = self.leave_job_transaction(&ending);
        let request = request::Finish {
            ending,
            doom,
            holds,
        };
        let finished = self.ask(request, self.steady_patience());
        if finished.is_err() {
            // So that the caller hears at once.
            self.drop_connection();
            self.roll_back_held(|_| true);
        }
        finished
    }

    /// Says why the transaction cannot commit, if so, and whether this server holds branches of it.
    /// After a failure it does too: a caller that passed TPNOABORT may yet commit that work.
    fn leave_job_transaction(&mut self, ending: &Ending) -> (Option<Doom>, bool) {
        self.end_branches(TMSUCCESS);
        let is_last = matches!(ending, Ending::Return(_))
            && (self.transaction.as_ref()).is_some_and(|t| t.ends_with_job);
        let is_wanted = !is_last || matches!(ending, Ending::Return(Response::Success(_)));
        if is_wanted && (is_last || super::selection::forbids_joining()) {
            self.enlist_branches();
        }
        let Some(mut transaction) = self.transaction.take() else {
            return (None, false);
        };
        let doom = transaction.take_doom();
        if is_wanted && doom.is_none() && !transaction.branches.is_empty() {
            self.resources.held.push(transaction);
            return (None, true);
        }
        let undone = self.roll_back_branches(transaction);
        (undone.err().map(Doom::from).or(doom), false)
    }

    pub(super) fn check_content(&self, content: &atmiq_proto::model::Content) -> Result<()> {
        self.connection
            .as_ref()
            .map_or(Ok(()), |connection| connection.check_content(content))
    }
}
