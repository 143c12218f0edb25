//! Being a server: offering services, taking a job, and finishing it.

use std::time::Duration;

use atmiq_proto::{
    model::{ErrorKind, Name, Rejection, Result},
    wire::{Ending, Job, Task, request},
};

use crate::{Coordinator, direct::Lent, session::CallLimits};

pub struct Server<'a>(pub(crate) &'a mut Coordinator);

impl Server<'_> {
    /// Tells the daemon what this client now offers, if it does not know.
    pub fn advertise(&mut self, services: Vec<Name>) -> Result<()> {
        let connection = self.0.routing.home.connection();
        if connection.and_then(|open| open.advertised.as_ref()) != Some(&services) {
            // A service that changes them is in a call, which it may yet answer directly.
            self.0.routing.home.set_recalled(true);
            if services.is_empty() && self.0.transaction_id().is_none() {
                self.0.hand_over_held();
            }
            let home = &mut self.0.routing.home;
            home.ask(request::Advertise(services.clone()))?;
            home.set_advertised(Some(services));
        }
        Ok(())
    }

    /// Waits for a job and enters its transaction. A signal ends the wait.
    /// Call [`Server::advertise`] before each, in case the daemon is a new one.
    pub fn next_job(&mut self, timeout: Duration) -> Result<Job> {
        let limits = CallLimits {
            interruptible: true,
            ..CallLimits::within(timeout)
        };
        loop {
            if let Some(lent) = &mut self.0.lent {
                let Some(job) = lent.next_job(&mut self.0.routing.home) else {
                    self.end_loan();
                    // A signal may have ended it.
                    return Err(ErrorKind::Interrupted.because("the server's loan has ended"));
                };
                self.0.enter_job(&job);
                return Ok(job);
            }
            let request = request::NextJob {
                has_resources: self.0.may_prepare(),
                holding: self.0.held(),
            };
            match self.0.routing.home.ask_within(request, limits) {
                Ok(Task::Job(job)) => {
                    self.0.enter_job(&job);
                    return Ok(*job);
                }
                Ok(Task::Loan(loan)) => {
                    self.0.lent = Lent::new(&mut self.0.routing.home, *loan);
                    if self.0.lent.is_none() {
                        self.end_loan();
                    }
                }
                Ok(Task::Prepare(id)) => self.0.vote(id),
                Ok(Task::RollBack(id)) => self.0.roll_back_held(|held| held == id),
                Err(error) => {
                    if !matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) {
                        self.0.routing.home.set_advertised(None);
                        self.0.roll_back_held(|_| true);
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Has the queued message that it is at work on fail, however the job ends.
    pub fn reject_job(&mut self, rejection: Rejection) -> Result<()> {
        self.0.routing.home.ask(request::RejectJob(rejection))
    }

    /// Takes no more calls, from the daemon or directly.
    pub fn retire(&mut self) -> Result<()> {
        if self.0.lent.is_some() {
            self.end_loan();
        }
        self.advertise(Vec::new())
    }

    fn end_loan(&mut self) {
        self.0.lent = None;
        let home = &mut self.0.routing.home;
        if home.connection().is_some() && home.post(request::EndLoan).is_err() {
            home.disconnect();
        }
    }

    /// Leaves the caller's transaction, and replies.
    /// The next job starts from a clean state, whatever the service left behind.
    pub fn finish_job(&mut self, mut ending: Ending) -> Result<()> {
        if let Some(mistake) = self.0.clean_up_job() {
            ending = Ending::failed(mistake);
        } else if let Some(content) = ending.content()
            && let Err(refusal) = self.0.routing.home.check_content(content)
        {
            ending = Ending::unsendable(&refusal);
        }
        let finish = self.0.leave_job(ending);
        if let (Some(lent), Ending::Return(response)) = (&mut self.0.lent, &finish.ending)
            && lent.answer(response)
        {
            return Ok(());
        }
        self.0.lent = None;
        self.0.routing.home.post(finish).inspect_err(|_| {
            // So that the caller hears at once.
            self.0.routing.home.disconnect();
            self.0.roll_back_held(|_| true);
        })
    }
}
