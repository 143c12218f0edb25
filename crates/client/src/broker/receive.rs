//! Getting events, and acknowledging them.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::{Duration, Instant},
};

use atmiq_proto::{
    format::event::{Code, Event, Verdict},
    wire::{Acknowledgement, Incoming, request::ResendEvents},
};

use super::{Handle, LiveEvent, event::receipts};

/// How long a wait may keep other threads from the handle.
const SLICE: Duration = Duration::from_millis(100);

/// The end of a wait that is spent in slices. `None` never comes.
#[derive(Clone, Copy)]
pub struct Deadline(pub Option<Instant>);

impl Deadline {
    /// The time left, up to `most`.
    pub(super) fn left(self, most: Duration) -> Duration {
        let left = |end: Instant| end.saturating_duration_since(Instant::now()).min(most);
        self.0.map_or(most, left)
    }

    pub(super) fn check(self, awaited: &str) -> Verdict<()> {
        match self.left(Duration::MAX) {
            Duration::ZERO => Err(Code::Timeout.because(format!("no {awaited} came in time"))),
            _ => Ok(()),
        }
    }
}

struct Getting<'a>(&'a AtomicUsize);

impl Drop for Getting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Handle {
    /// Acknowledges `first`, then waits for events. Gives none only for a `max` of 0.
    pub fn get(&self, first: Acknowledgement, max: u32, end: Deadline) -> Verdict<Vec<LiveEvent>> {
        self.getters.fetch_add(1, SeqCst);
        let _getting = Getting(&self.getters);
        let is_automatic = first == Acknowledgement::Everything;
        match first {
            Acknowledgement::Nothing => {}
            // No output hangs on this one, so events of a lost connection simply come again.
            Acknowledgement::Everything => self.with_link(|link| {
                link.attachment()?;
                link.held.forget_loss();
                match link.held.is_empty() {
                    true => Ok(()),
                    false => self.send_on(link, None, Vec::new(), &first),
                }
            })?,
            _ => self.acknowledge(first)?,
        }
        loop {
            if self.is_interrupted.swap(false, SeqCst) {
                return Err(Code::Interrupted.because("awInterruptGetEvents was called"));
            }
            let events = self.fetch(max, end.left(SLICE))?;
            if !events.is_empty() || max == 0 {
                if is_automatic {
                    self.take_in_transaction(&events)?;
                }
                return Ok(events);
            }
            end.check("event")?;
        }
    }

    /// Ends a get that is waiting, or else the next one.
    pub fn interrupt(&self) {
        self.is_interrupted.store(true, SeqCst);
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

    /// Acknowledges nothing, and keeps other threads from the handle for as long as it waits.
    pub(super) fn fetch(&self, max: u32, wait: Duration) -> Verdict<Vec<LiveEvent>> {
        self.give_way();
        self.decode(self.with_link(|link| link.get(max, wait))?)
    }

    fn decode(&self, events: Vec<Incoming>) -> Verdict<Vec<LiveEvent>> {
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
            if receipts.is_empty() || !(link.transaction.is_some() || self.thread.is_open()?) {
                return Ok(());
            }
            self.send_on(link, None, Vec::new(), &Acknowledgement::Only(receipts))
                .inspect_err(|_| link.release())
        })
    }
}
