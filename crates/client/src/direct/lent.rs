//! The server's side: it takes one caller's calls until the daemon wants it back.

use std::time::{Duration, Instant};

use atmiq_proto::{
    model::{ErrorKind, Result},
    wire::{CHANNEL_CAPACITY, Decoder, Job, Loan, Outbox, Response, request::CallService},
};

use super::{IDLE_LIMIT, fits};
use crate::{
    Session,
    session::ConnectionId,
    transport::{Poller, ServerEnd, Wake},
};

/// So that copies of a server share the load, and a server learns that its daemon has gone.
const LONGEST_LOAN: Duration = Duration::from_millis(100);

pub(crate) struct Lent {
    end: ServerEnd,
    outbox: Outbox,
    decoder: Decoder,
    poller: Poller,
    loan: Loan,
    /// The one that the daemon lent.
    connection: ConnectionId,
    ends_at: Instant,
}

impl Lent {
    /// Gives `None` if no channel came with the loan.
    pub fn new(home: &mut Session, loan: Loan) -> Option<Self> {
        home.set_recalled(false);
        Some(Self {
            end: home.take_channel(&loan)?.for_server(),
            outbox: Outbox::default(),
            decoder: Decoder::default(),
            poller: Poller::busy(),
            loan,
            connection: home.last_connection(),
            ends_at: Instant::now() + LONGEST_LOAN,
        })
    }

    /// Gives `None` once the loan is over.
    pub fn next_job(&mut self, home: &mut Session) -> Option<Job> {
        loop {
            self.await_call(home)?;
            self.end.read(self.decoder.input()).ok()?;
            let call = self.decoder.next(CHANNEL_CAPACITY as u64).ok()?;
            // A caller sends one call at a time, whole, though it may take it back.
            let call = call.filter(|_| self.decoder.held() == 0)?;
            match self.job_for(home, call) {
                Ok(job) => return Some(job),
                Err(refusal) => self.answer(&Response::Error(refusal)).then_some(())?,
            }
        }
    }

    /// Says whether it could. If not, the reply must go through the daemon.
    pub fn answer(&mut self, response: &Response) -> bool {
        fits(response) && self.send(Some(response)).is_ok()
    }

    fn send(&mut self, frame: Option<&Response>) -> Result<()> {
        self.outbox.push(&frame, None)?;
        self.end.send(&mut self.outbox)
    }

    fn await_call(&mut self, home: &mut Session) -> Option<()> {
        let now = Instant::now();
        let deadline = self.ends_at.min(now + IDLE_LIMIT);
        let is_wanted_back = |home: &Session| !home.holds(self.connection) || home.has_news();
        loop {
            // In this order, so that no call passes one that was in the daemon's line before it.
            let has_call = self.end.has_input();
            if is_wanted_back(home) || now >= self.ends_at {
                return None;
            } else if has_call {
                return Some(());
            }
            let has_news = || self.end.has_input() || home.has_news();
            if !self.poller.poll(Some(deadline), has_news) {
                let began = Instant::now();
                let wake = home.sleep_beside(|daemon| self.end.sleep(daemon, deadline))?;
                self.poller.note_sleep(began.elapsed());
                if wake != Wake::Changed || Instant::now() >= deadline {
                    return None;
                }
            }
        }
    }

    /// The daemon has not seen the call, so its service and its content are checked here.
    fn job_for(&self, home: &Session, call: CallService) -> Result<Job> {
        if !self.loan.services.contains(&call.service) {
            let cause = format!("the server was not lent for {}", call.service);
            return Err(ErrorKind::PermissionDenied.because(cause));
        }
        home.check_content(&call.content)?;
        Ok(Job {
            service: call.service,
            content: call.content,
            sender: self.loan.sender.clone(),
            priority: call.priority,
            transaction: None,
            expects_reply: true,
            is_continued: false,
            is_last: false,
            failures: None,
        })
    }
}

impl Drop for Lent {
    /// Tells the caller, who would see the channel close only once it slept.
    fn drop(&mut self) {
        if self.end.is_mapped() {
            let _ = self.send(None);
        }
    }
}
