//! Getting events, and acknowledging them.

use std::{
    sync::{PoisonError, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use atmiq_proto::{
    format::event::{Code, Event, Verdict},
    wire::{Acknowledgement, Incoming, request::ResendEvents},
};

use super::{Handle, LiveEvent, event::receipts, link::Link, lock};

/// The end of a wait. `None` never comes.
#[derive(Clone, Copy)]
pub struct Deadline(pub Option<Instant>);

impl Deadline {
    fn left(self) -> Duration {
        (self.0).map_or(Duration::MAX, |end| {
            end.saturating_duration_since(Instant::now())
        })
    }

    pub(super) fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    pub(super) fn check(self, awaited: &str) -> Verdict<()> {
        match self.has_passed() {
            true => Err(Code::Timeout.because(format!("no {awaited} came in time"))),
            false => Ok(()),
        }
    }
}

struct Getting<'a>(&'a Handle);

impl Drop for Getting<'_> {
    fn drop(&mut self) {
        self.0.getters.fetch_sub(1, SeqCst);
        self.0.note_free();
    }
}

/// The turn to wait at the daemon. Two threads that took it from each other would never sleep.
struct Waiting<'a>(&'a Handle);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let (has_waiter, changed) = &self.0.has_waiter;
        *lock(has_waiter) = false;
        changed.notify_all();
    }
}

impl Handle {
    /// Acknowledges `first`, then waits for events. Gives none only for a `max` of 0.
    pub fn get(&self, first: Acknowledgement, max: u32, end: Deadline) -> Verdict<Vec<LiveEvent>> {
        self.getters.fetch_add(1, SeqCst);
        let _getting = Getting(self);
        let is_automatic = first == Acknowledgement::Everything;
        if !is_automatic && first != Acknowledgement::Nothing {
            self.acknowledge(first)?;
        }
        let most = if self.is_interrupted.load(SeqCst) {
            0
        } else {
            max
        };
        // Look first, so that however short the wait, what is there is found.
        let mut events = self.with_link(|link| match is_automatic {
            true => self.acknowledge_and_get(link, most),
            false => link.get(most, false),
        })?;
        let mut waiting = None;
        while events.is_empty() {
            if self.is_interrupted.swap(false, SeqCst) {
                return Err(Code::Interrupted.because("awInterruptGetEvents was called"));
            } else if max == 0 {
                break;
            }
            end.check("event")?;
            waiting = waiting.or_else(|| self.take_turn_to_wait(end));
            if waiting.is_some() {
                events = self.await_events(max, end)?;
            }
        }
        drop(waiting);
        let events = self.decode(events)?;
        if is_automatic {
            self.take_in_transaction(&events)?;
        }
        Ok(events)
    }

    fn acknowledge_and_get(&self, link: &mut Link, max: u32) -> Verdict<Vec<Incoming>> {
        link.attachment()?;
        // No output hangs on this one, so events of a lost connection simply come again.
        link.held.forget_loss();
        if !link.held.is_empty() && self.is_in_transaction(link)? {
            self.send_on(link, None, Vec::new(), &Acknowledgement::Everything)?;
        }
        link.get(max, !link.held.is_empty())
    }

    fn is_in_transaction(&self, link: &Link) -> Verdict<bool> {
        Ok(link.transaction.is_some() || self.thread.is_open()?)
    }

    fn take_turn_to_wait(&self, end: Deadline) -> Option<Waiting<'_>> {
        let (has_waiter, changed) = &self.has_waiter;
        let must_wait = |has: &mut bool| *has;
        let waited = changed.wait_timeout_while(lock(has_waiter), end.left(), must_wait);
        let (mut has_waiter, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (!std::mem::replace(&mut *has_waiter, true)).then(|| Waiting(self))
    }

    /// Gives none at `end`, at an interruption, or when another thread needs the link.
    fn await_events(&self, max: u32, end: Deadline) -> Verdict<Vec<Incoming>> {
        self.give_way();
        self.with_link(|link| {
            let sleeper = self.sleeper.enlist()?;
            match self.contenders.load(SeqCst) > 0 || self.is_interrupted.load(SeqCst) {
                true => Ok(Vec::new()),
                false => link.await_events(max, end.0, &sleeper),
            }
        })
    }

    /// Ends a get that is waiting, or else the next one.
    pub fn interrupt(&self) {
        self.is_interrupted.store(true, SeqCst);
        self.sleeper.wake_all();
    }

    /// Takes events out of the queue for good.
    pub fn acknowledge(&self, which: Acknowledgement) -> Verdict<()> {
        self.send(None, Vec::new(), which)
    }

    /// Gives these unacknowledged events again: all of them, or an error.
    pub fn resend(&self, receipts: &[i64]) -> Verdict<Vec<LiveEvent>> {
        if receipts.iter().any(|&receipt| receipt < 0) {
            return Err(Code::OutOfRange.because("a receipt number is negative"));
        }
        let resend = |handle| ResendEvents(handle, receipts.to_vec());
        match self.with_link(|link| link.ask(resend))? {
            again if again.len() == receipts.len() => self.decode(again),
            _ => Err(Code::InvalidAcknowledgement.because("not all those events are held")),
        }
    }

    pub(super) fn acknowledge_events(&self, events: &[LiveEvent]) -> Verdict<()> {
        match receipts(events) {
            none if none.is_empty() => Ok(()),
            receipts => self.acknowledge(Acknowledgement::Only(receipts)),
        }
    }

    pub(super) fn decode(&self, events: Vec<Incoming>) -> Verdict<Vec<LiveEvent>> {
        let decode = |incoming: Incoming| {
            let event = Event::from_bytes(&incoming.event)?;
            // An event is still handed over if its type has since been removed.
            let definition = self.definition(&event.type_name).ok();
            Ok(LiveEvent {
                receipt: incoming.receipt,
                subscription_ids: Some(incoming.subscription_ids),
                ..LiveEvent::local(event, definition)
            })
        };
        events.into_iter().map(decode).collect()
    }

    /// Left for the next get to acknowledge, they would share the fate of the next transaction.
    fn take_in_transaction(&self, events: &[LiveEvent]) -> Verdict<()> {
        let receipts = receipts(events);
        self.with_link(|link| {
            if receipts.is_empty() || !self.is_in_transaction(link)? {
                return Ok(());
            }
            self.send_on(link, None, Vec::new(), &Acknowledgement::Only(receipts))
                .inspect_err(|_| link.release())
        })
    }
}
