//! Hands the messages of a frame to a sequencer, and words the reply.

use std::{
    cell::LazyCell,
    fmt::Display,
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::Duration,
};

use atmiq_client::Client;
use atmiq_proto::{
    format::hl7::{Ack, Acking, Batch, MAX_MESSAGES_IN_FRAME, Message, Stamp, Verdict},
    model::{Error, ErrorKind, Name, Result, Timestamp},
};

use crate::edge::is_daemon_gone;

const ROOM_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Intake<'a, F> {
    pub sequencer: &'a Name,
    pub acking: Acking,
    /// Made for the first message, so that a health check costs the daemon nothing.
    pub client: LazyCell<Client, F>,
}

impl<F: FnOnce() -> Client> Intake<'_, F> {
    /// Gives the reply, if one was asked for. Fails only if the daemon has gone.
    pub fn take(&mut self, frame: &[u8]) -> Result<Option<Vec<u8>>> {
        let batch = match Batch::in_frame(frame, MAX_MESSAGES_IN_FRAME) {
            Ok(batch) => batch,
            Err(problem) => return Ok(self.refuse(frame, problem)),
        };
        let mut acks = Vec::new();
        for (_, message) in &batch.messages {
            let ack = self.submit(message)?;
            acks.extend(self.answer(&ack, message));
        }
        Ok(batch.reply(&acks, stamp()))
    }

    pub fn refuse(&self, received: &[u8], problem: impl Display) -> Option<Vec<u8>> {
        self.answer(&Ack::negative(Verdict::Unreadable, problem), received)
    }

    fn answer(&self, ack: &Ack, received: &[u8]) -> Option<Vec<u8>> {
        if ack.verdict != Verdict::Accepted {
            tracing::warn!("refused a message: {}", ack.text);
        }
        ack.answer(received, self.acking, stamp())
    }

    fn submit(&mut self, bytes: &[u8]) -> Result<Ack> {
        let message = match Message::parse(bytes) {
            Ok(message) => message,
            Err(problem) => return Ok(Ack::negative(Verdict::Unreadable, problem)),
        };
        let client = &mut *self.client;
        // Any other failure will meet the message itself, which may have to wait it out.
        if !message.has_usual_fields()
            && let Err(problem) = client.admin().check_fields(self.sequencer, bytes)
            && problem.kind() == ErrorKind::InvalidArgument
        {
            return Ok(Ack::negative(Verdict::Unreadable, problem));
        }
        let mut offer = || client.sequence(self.sequencer, bytes.to_vec());
        let mut result = offer();
        // A sender that hears no refusal will not send it again, so the connection waits.
        let must_wait =
            |error: &Error| error.kind() == ErrorKind::Full && !message.hears_refusals(self.acking);
        if let Some(error) = result.as_ref().err().filter(|error| must_wait(error)) {
            tracing::warn!("a message that asks for no ack must wait: {error}");
        }
        while result.as_ref().is_err_and(must_wait) {
            thread::sleep(ROOM_PAUSE);
            result = offer();
        }
        match result {
            Ok(outcome) => Ok(Ack {
                verdict: Verdict::Accepted,
                text: String::new(),
                number: outcome.ack_number,
            }),
            Err(error) if is_daemon_gone(&error) => Err(error),
            Err(error) => Ok(refusal(&error)),
        }
    }
}

fn refusal(error: &Error) -> Ack {
    match error.kind() {
        ErrorKind::InvalidArgument => Ack::negative(Verdict::Invalid, error),
        kind if kind.outcome_is_unknown() => {
            tracing::warn!("cannot tell whether a message was stored: {error}");
            let advice = "it may not have been stored; send it again";
            Ack::negative(Verdict::Unavailable, advice)
        }
        _ => Ack::negative(Verdict::Unavailable, error),
    }
}

/// Serials follow the clock, so that a restart repeats none.
fn stamp() -> Stamp {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let time = Timestamp::now();
    NEXT.fetch_max(time.unix_micros().unsigned_abs(), Ordering::Relaxed);
    Stamp {
        time,
        serial: NEXT.fetch_add(1, Ordering::Relaxed),
    }
}
