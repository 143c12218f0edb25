//! Calls that await an answer. One that is not here has had it, or its client has left.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeBounds,
};

use atmiq_proto::{
    model::{ErrorKind, Result, Serial},
    wire::Reply,
};

use super::{Core, Event, ReplyTo, SessionId};

const MAX_PER_SESSION: usize = 64;

#[derive(Default)]
pub(crate) struct Parked {
    calls: BTreeMap<ReplyTo, Wait>,
    readers_are_held: bool,
    /// Those that are to be asked again. Some may have left.
    held: BTreeSet<ReplyTo>,
    /// Whether the present request has failed only because a queue is held.
    pub(super) has_met_hold: bool,
}

struct Wait {
    /// Its end cuts the wait short.
    transaction: Option<Serial>,
    is_held_reader: bool,
}

impl Parked {
    pub fn add(&mut self, to: ReplyTo) -> Result<()> {
        self.insert(to, None, false)
    }

    /// The call fails if `transaction` ends first.
    pub fn add_in(&mut self, to: ReplyTo, transaction: Option<Serial>) -> Result<()> {
        self.insert(to, transaction, false)
    }

    /// The client is told to ask again when a hold ends.
    pub fn add_held_reader(&mut self, to: ReplyTo, transaction: Option<Serial>) -> Result<()> {
        self.insert(to, transaction, true)?;
        self.held.insert(to);
        Ok(())
    }

    pub fn contains(&self, to: ReplyTo) -> bool {
        self.calls.contains_key(&to)
    }

    /// Says whether it was parked, and so is the caller's to answer.
    pub fn remove(&mut self, to: ReplyTo) -> bool {
        self.calls.remove(&to).is_some()
    }

    /// Keeps everyone from reading queues, while withheld work may be about to appear.
    pub fn hold_readers(&mut self) {
        self.readers_are_held = true;
    }

    pub fn readers_are_held(&self) -> bool {
        self.readers_are_held
    }

    fn insert(
        &mut self,
        to: ReplyTo,
        transaction: Option<Serial>,
        is_held_reader: bool,
    ) -> Result<()> {
        let others = self.calls.range(ReplyTo::all_of(to.session));
        if self.calls.contains_key(&to) || others.count() >= MAX_PER_SESSION {
            return Err(ErrorKind::Protocol.because(format!(
                "a client may have {MAX_PER_SESSION} calls waiting, each with its own id"
            )));
        }
        self.calls.insert(
            to,
            Wait {
                transaction,
                is_held_reader,
            },
        );
        Ok(())
    }

    fn take(
        &mut self,
        range: impl RangeBounds<ReplyTo>,
        is_picked: impl Fn(&Wait) -> bool,
    ) -> Vec<ReplyTo> {
        let picked = self.calls.extract_if(range, |_, wait| is_picked(wait));
        picked.map(|(to, _)| to).collect()
    }
}

impl Core {
    pub fn answer_parked(&mut self, to: Option<ReplyTo>, reply: Reply) {
        if let Some(to) = to.filter(|&to| self.parked.remove(to)) {
            self.answer(to, Ok(reply.into()));
        }
    }

    /// Gives the calls that were parked in `range`, unanswered.
    pub fn unpark_all(&mut self, range: impl RangeBounds<ReplyTo>) -> Vec<ReplyTo> {
        let calls = self.parked.take(range, |_| true);
        (calls.iter()).for_each(|&to| self.events.emit(Event::Interrupted(to)));
        calls
    }

    /// Ends the calls that `session` has parked in a transaction.
    pub fn fail_waiters(&mut self, session: SessionId, serial: Serial, kind: ErrorKind) {
        let cause = match kind {
            ErrorKind::TimedOut => "the transaction timed out while the call waited",
            _ => "the transaction ended while the call waited",
        };
        let own = ReplyTo::all_of(session);
        for to in self
            .parked
            .take(own, |wait| wait.transaction == Some(serial))
        {
            self.events.emit(Event::Interrupted(to));
            self.answer(to, Err(kind.because(cause)));
        }
    }

    pub fn resume_readers(&mut self) {
        self.parked.readers_are_held = false;
        self.ask_held_requests_again();
        self.events.emit(Event::ReadersResumed);
    }

    pub(super) fn ask_held_requests_again(&mut self) {
        for to in std::mem::take(&mut self.parked.held) {
            for to in self.parked.take(to..=to, |wait| wait.is_held_reader) {
                self.answer(to, Ok(Reply::Again.into()));
            }
        }
    }
}
