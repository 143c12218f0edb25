//! Being a server: taking a job, working in its caller's transaction, and finishing it.

use std::{
    sync::atomic::AtomicBool,
    time::{Duration, Instant},
};

use super::{
    Client,
    connection::Patience,
    transaction::{Director, Transaction},
    unexpected_reply,
};
use crate::{
    model::{ErrorKind, Name, Result},
    wire::{Ending, Job, Reply, Request, Response, ServiceRequest},
};

/// Set once a server is to stop. The signal that says so must not fail the service's own calls.
pub(crate) static STOPPING: AtomicBool = AtomicBool::new(false);

impl Client {
    /// Tells the daemon what this client now offers, if it does not know.
    pub(crate) fn advertise(&mut self, services: Vec<Name>) -> Result<()> {
        self.forget_parent();
        if self.advertised.as_ref() != Some(&services) {
            let request = Request::Service(ServiceRequest::Advertise(services.clone()));
            self.call(&request, self.steady_patience())?;
            self.advertised = Some(services);
        }
        Ok(())
    }

    /// Waits for a job and enters its transaction. A signal ends the wait.
    /// Call [`Client::advertise`] before each, in case the daemon is a new one.
    pub(crate) fn next_job(&mut self, timeout: Duration) -> Result<Job> {
        let patience = Patience {
            interruptible: true,
            ..Patience::until(Some(Instant::now() + timeout))
        };
        let has_resources = self.resources.may_prepare();
        let job = match self.call(
            &Request::Service(ServiceRequest::Next { has_resources }),
            patience,
        ) {
            Ok(Reply::Job(job)) => *job,
            Ok(_) => return Err(unexpected_reply()),
            Err(error) => {
                if !matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) {
                    self.advertised = None;
                }
                return Err(error);
            }
        };
        if let Some((id, time_left)) = job.transaction {
            self.resources.working_outside.clear();
            self.transaction = Some(Transaction::new(id, Director::Caller, time_left));
            // A failure dooms the transaction, and the server then runs no service.
            let _ = self.enter_thread();
        }
        Ok(job)
    }

    /// Why the job's transaction could not be entered, if it could not.
    pub(crate) fn doom(&self) -> Option<&str> {
        self.current()?.abort_only.as_deref()
    }

    /// Leaves the caller's transaction, with this server's branches prepared, and replies.
    /// The next job starts from a clean state, whatever the service left behind.
    pub(crate) fn finish_job(&mut self, mut ending: Ending) -> Result<()> {
        self.forget_parent();
        let broken =
            |cause: &str| Ending::Return(Response::Error(ErrorKind::ServiceError.because(cause)));
        if self.rollback().is_ok() {
            ending =
                broken("the service left a transaction of its own open, so it was rolled back");
        }
        let mut suspended = self.resources.suspended.iter();
        if let Some(index) = suspended.position(|t| t.director == Director::Caller) {
            self.transaction = Some(self.resources.suspended.remove(index));
            ending = broken("the service suspended its caller's transaction and did not resume it");
        }
        self.discard_replies(true);
        let request = |ending, doom| {
            Request::Service(ServiceRequest::Finish {
                ending: Box::new(ending),
                doom,
            })
        };
        if let Some(Err(refusal)) = request(ending.clone(), None)
            .content()
            .map(|c| self.check_content(c))
        {
            ending = broken(&format!("the service's reply cannot be sent: {refusal}"));
        }

        // After a failure too: a caller that passed TPNOABORT may yet commit this work.
        self.enlist_branches();
        let mut doom = None;
        if let Some(mut transaction) = self.transaction.take() {
            doom = transaction.abort_only.take();
            let _ = self.roll_back_branches(transaction);
        }
        let finished = self.call(&request(ending, doom), self.steady_patience());
        if finished.is_err() {
            // So that the caller hears at once.
            self.drop_connection();
        }
        finished.map(drop)
    }

    pub(super) fn check_content(&self, content: &crate::model::Content) -> Result<()> {
        self.connection
            .as_ref()
            .map_or(Ok(()), |connection| connection.check_content(content))
    }
}
