//! One request and its one answer, through timeouts, signals and the daemon's death.

use std::time::{Duration, Instant};

use atmiq_proto::{
    model::{Error, ErrorKind, LARGEST_MESSAGE, Result},
    wire::{self, CONNECTION, POSTED, Reply, ReplyFrame, Request, unexpected_reply},
};

use super::{CallLimits, Connection, Failure, connection::Connected};
use crate::transport::{Waiter, Wake};

/// How long a client that has given up waits to hear whether its request took effect.
pub(crate) const VERDICT_WAIT: Duration = Duration::from_secs(3);

/// More than a ring, so that such a reply is still partly unread when its length is known.
const LARGE_REPLY: usize = 256 << 10;

/// One call in progress.
pub(super) struct Exchange<'a> {
    connection: &'a mut Connection,
    request: &'a Request,
    limits: CallLimits,
    /// Where the request lies in the stream.
    request_start: u64,
    request_end: u64,
    /// How many writes have carried some of the request, or what follows it.
    writes: usize,
    waiter: Waiter,
    wake_at: Option<Instant>,
    /// What it means to reach `wake_at`.
    too_slow: ErrorKind,
    /// Why the client no longer wants the request done, once it has told the daemon so.
    given_up: Option<ErrorKind>,
    /// Memory set aside for the bodies of a large reply, as decoding cannot fail for want of it.
    room_to_decode: Vec<u8>,
}

impl<'a> Exchange<'a> {
    /// The connection's outbox ends with `request`.
    pub fn new(
        connection: &'a mut Connection,
        request: &'a Request,
        request_start: u64,
        limits: CallLimits,
    ) -> Self {
        let (take_by, too_slow) = limits.to_be_taken();
        Self {
            request,
            limits,
            request_end: connection.link.sent() + connection.outbox.len() as u64,
            request_start,
            writes: 0,
            waiter: Waiter::new(connection.bell.clone()),
            wake_at: take_by,
            too_slow,
            given_up: None,
            room_to_decode: Vec::new(),
            connection,
        }
    }

    pub fn run(mut self) -> Connected<Result<Reply>> {
        let mut closed = false;
        loop {
            if let Some(answer) = self.receive()? {
                return Ok(answer);
            }
            if closed {
                return Err(self.lost_daemon());
            }
            self.check_heartbeat()?;
            let has_more = self.send()?;
            let reason = match self.wait(has_more) {
                Wake::Closed => {
                    closed = true;
                    continue;
                }
                // A dead daemon is not a slow one.
                Wake::TimedOut if self.connection.is_closed() => {
                    closed = true;
                    continue;
                }
                Wake::TimedOut => self.too_slow,
                Wake::Interrupted if self.heeds_signals() => ErrorKind::Interrupted,
                Wake::Interrupted | Wake::Changed => continue,
            };
            if let Some(answer) = self.give_up(reason)? {
                return Ok(answer);
            }
        }
    }

    /// Pings a daemon that has been quiet, and gives up on one that stays so.
    fn check_heartbeat(&mut self) -> Connected<()> {
        let Some(heartbeat) = &mut self.connection.heartbeat else {
            return Ok(());
        };
        if heartbeat.has_stopped() {
            return Err(
                match self.withdraw() || self.connection.link.reachable() < self.request_end {
                    true => Failure::NotTaken,
                    false => stopped_answering().into(),
                },
            );
        }
        // Any sooner, and the request could no longer be withdrawn.
        if self.connection.link.taken() >= self.request_end && heartbeat.take_ping() {
            (self.connection.outbox).push(&(CONNECTION, Request::Cancel), None)?;
        }
        Ok(())
    }

    fn wait(&mut self, has_more: bool) -> Wake {
        let heeds_signals = self.heeds_signals();
        let Connection {
            link,
            heartbeat,
            poller,
            ..
        } = &mut *self.connection;
        let mut wait =
            |link: &mut _, until| (self.waiter).wait(link, poller, has_more, until, heeds_signals);
        let Some(heartbeat) = heartbeat else {
            return wait(link, self.wake_at);
        };
        let (began, taken) = (Instant::now(), link.taken());
        let step_ends = began + heartbeat.step();
        let is_last_step = self.wake_at.is_some_and(|at| at <= step_ends);
        let until = self.wake_at.filter(|_| is_last_step).unwrap_or(step_ends);
        let wake = wait(link, Some(until));
        heartbeat.note_wait(began.elapsed());
        // Room in a full socket or ring means that someone is reading.
        if link.taken() > taken || (has_more && !link.is_local() && wake == Wake::Changed) {
            heartbeat.note_life();
        }
        match wake {
            Wake::TimedOut if !is_last_step => Wake::Changed,
            wake => wake,
        }
    }

    /// Takes the request back, if the daemon has surely seen none of it.
    fn withdraw(&mut self) -> bool {
        let link = &mut self.connection.link;
        let len = link.sent().saturating_sub(self.request_start) as usize;
        self.writes == 0 || (self.writes == 1 && link.withdraw(len))
    }

    fn heeds_signals(&self) -> bool {
        self.limits.interruptible
            && self.given_up.is_none()
            && (!self.connection.stop.is_set() || self.request.needs_advertisement())
    }

    /// Says whether some is left to send.
    fn send(&mut self) -> Result<bool> {
        let Connection { link, outbox, .. } = &mut *self.connection;
        let len = link.send(outbox)?;
        self.writes += usize::from(len > 0 && link.sent() > self.request_start);
        Ok(!outbox.is_empty() || link.has_backlog())
    }

    /// Takes all the memory for a large reply before reading its end. Without that memory the
    /// connection ends, and the daemon takes back the message that was not read.
    fn read(&mut self) -> Result<()> {
        let Connection { link, decoder, .. } = &mut *self.connection;
        let arrived = link.input_len();
        decoder.make_room(arrived)?;
        link.read(decoder.input())?;
        if arrived > 0 {
            self.connection.note_life();
        }
        let decoder = &mut self.connection.decoder;
        // A verdict that is on its way may take long, and may carry a message.
        if arrived > 0 && self.given_up.is_some() && decoder.missing_len() > 0 {
            self.wake_at = Some(Instant::now() + VERDICT_WAIT);
        }
        let Some(len) = decoder.announced_len().filter(|&len| len > LARGE_REPLY) else {
            return Ok(());
        };
        if decoder.missing_len() == 0 {
            self.room_to_decode = Vec::new();
            return Ok(());
        }
        decoder.make_room(decoder.missing_len())?;
        match self.request.gets_one_body() {
            // That is not copied.
            true => Ok(()),
            false => wire::reserve(&mut self.room_to_decode, len),
        }
    }

    fn receive(&mut self) -> Connected<Option<Result<Reply>>> {
        self.read().map_err(|cause| self.unreadable(cause))?;
        loop {
            let decoder = &mut self.connection.decoder;
            match decoder.next::<ReplyFrame>(2 * LARGEST_MESSAGE)? {
                None => return Ok(None),
                Some((CONNECTION, Ok(Reply::Done))) => self.connection.note_life(),
                Some((CONNECTION, Ok(Reply::Recall))) => self.connection.is_recalled = true,
                Some((CONNECTION, Ok(Reply::Retry))) => return Err(Failure::NotTaken),
                Some((CONNECTION, Err(refusal))) => return Err(refusal.into()),
                Some((POSTED, Err(failure))) => self.connection.posted_failure = Some(failure),
                Some((call, _))
                    if self
                        .connection
                        .watch
                        .take_if(|it| it.call == call)
                        .is_some() => {}
                Some((call, answer)) if call == self.connection.last_call => {
                    self.connection.note_life();
                    self.connection.last_answered = call;
                    return Ok(Some(self.interpret(answer)?));
                }
                Some(_) => return Err(unexpected_reply().into()),
            }
        }
    }

    fn unreadable(&self, cause: Error) -> Failure {
        let link = &self.connection.link;
        let lost = |kind: ErrorKind| kind.because(format!("the reply is lost: {cause}")).into();
        match (self.request, cause.kind()) {
            _ if !link.is_local() && link.reachable() < self.request_end => Failure::NotTaken,
            (Request::Service(_), ErrorKind::Os) => lost(ErrorKind::ServiceError),
            // The daemon cannot tell that it was not read, so it may take nothing back.
            (_, ErrorKind::Os) if !link.is_local() => lost(ErrorKind::DaemonLost),
            _ => cause.into(),
        }
    }

    fn interpret(&mut self, answer: Result<Reply>) -> Result<Result<Reply>> {
        Ok(match (answer, self.given_up) {
            (Ok(Reply::Cancelled | Reply::Retry | Reply::Again), Some(reason)) => {
                Err(nothing_done(reason))
            }
            (Ok(Reply::Abandoned), reason) => {
                Err(still_running(reason.ok_or_else(unexpected_reply)?))
            }
            (Err(error), _) if let Some(cause) = self.connection.posted_failure.take() => {
                Err(error
                    .kind()
                    .because(format!("{error}, after this: {cause}")))
            }
            (answer, _) => answer,
        })
    }

    /// Gives an answer if the call can end now, or sets up the wait for the daemon's verdict.
    fn give_up(&mut self, reason: ErrorKind) -> Connected<Option<Result<Reply>>> {
        if let Some(first_reason) = self.given_up {
            return self.look_again(first_reason);
        }
        if self.withdraw() {
            return Ok(Some(Err(nothing_done(reason))));
        }
        // The daemon has the request. One that cannot wait will be answered soon enough.
        if reason == ErrorKind::WouldBlock {
            (self.wake_at, self.too_slow) = (self.limits.deadline, ErrorKind::TimedOut);
        } else if reason == ErrorKind::TimedOut || self.request.can_wait() {
            if self.request.can_wait() {
                let cancel = (self.connection.last_call, Request::Cancel);
                self.connection.outbox.push(&cancel, None)?;
            }
            self.given_up = Some(reason);
            self.wake_at = Some(Instant::now() + VERDICT_WAIT);
        }
        Ok(None)
    }

    /// Once the time for a verdict is up. It may have come while this process was not running.
    fn look_again(&mut self, reason: ErrorKind) -> Connected<Option<Result<Reply>>> {
        let due = self.wake_at;
        let answer = self.receive()?;
        // An idle server has nothing else to do, and by leaving would fail the job it is given.
        if self.request.needs_advertisement() && !self.connection.stop.is_set() {
            self.wake_at = Some(Instant::now() + VERDICT_WAIT);
        }
        match answer.is_some() || self.wake_at > due {
            true => Ok(answer),
            false => Err(self.stalled(reason).into()),
        }
    }

    /// The error for a daemon that lives but gives no verdict. The connection is then dropped.
    fn stalled(&self, reason: ErrorKind) -> Error {
        if self.connection.link.reachable() < self.request_end {
            return nothing_done(reason);
        }
        stopped_answering()
    }

    fn lost_daemon(&self) -> Failure {
        if self.connection.link.taken() < self.request_end {
            return Failure::NotTaken;
        }
        let cause = match self.connection.link.is_local() {
            true => "the daemon died during the call; the outcome is unknown",
            false => {
                "the connection to the daemon was lost during the call; the outcome is unknown"
            }
        };
        ErrorKind::DaemonLost.because(cause).into()
    }
}

impl Drop for Exchange<'_> {
    /// Nothing of a request outlives its call, as its body may be only lent.
    fn drop(&mut self) {
        let Connection { link, outbox, .. } = &mut *self.connection;
        if link.sent() < self.request_end {
            outbox.truncate(self.request_start.saturating_sub(link.sent()) as usize);
        }
    }
}

fn stopped_answering() -> Error {
    ErrorKind::DaemonLost
        .because("the daemon took the request and stopped answering; the outcome is unknown")
}

pub(crate) fn still_running(reason: ErrorKind) -> Error {
    reason.because("the call was given up, but its service is still running")
}

pub(crate) fn nothing_done(reason: ErrorKind) -> Error {
    reason.because(match reason {
        ErrorKind::Interrupted => "a signal interrupted the call; nothing was done",
        ErrorKind::WouldBlock => "the daemon is not taking requests just now; nothing was done",
        _ => "the call timed out; nothing was done",
    })
}
