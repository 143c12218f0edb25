//! What stands around the core. A part owns its state, its stored records and its timers. It calls
//! the core's methods, and hears the core's events.
//!
//! Where one part needs another, the engine hands it over, and always in one direction:
//! `broker` and `thresholds` use `topics`, which uses `services`, which uses `coordinator`.

pub(crate) mod broker;
pub(crate) mod coordinator;
pub(crate) mod listed;
pub(crate) mod readers;
pub(crate) mod sequencers;
pub(crate) mod services;
pub(crate) mod thresholds;
pub(crate) mod topics;

use atmiq_proto::{
    model::{Serial, TransactionStatus},
    wire::{ClientEntry, Summary},
};

use crate::{
    core::{Caller, Core, Event, ReplyTo, SessionId, Tick},
    record::QueueId,
};

/// What the engine asks of every part alike. A part's requests, its records and its work after each
/// step have types or neighbours of their own, so the engine calls those methods by name.
#[expect(unused_variables, reason = "the defaults do nothing")]
pub(crate) trait Part {
    fn on(&mut self, core: &mut Core, event: Event) {}

    /// The store has been read, or the configuration has changed.
    fn configure(&mut self, core: &mut Core, is_start: bool) {}

    /// Does what has fallen due. It runs before each batch is taken, and before a request if
    /// any deadline has passed.
    fn advance(&mut self, core: &mut Core) {}

    /// When it next has work, which may be `now`.
    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        None
    }

    /// The batch is about to be made durable.
    fn seal(&mut self, core: &mut Core) {}

    /// A parked call is given up. Says whether work on it has begun even so.
    fn cancel(&mut self, core: &mut Core, to: ReplyTo) -> bool {
        false
    }

    /// Ends what the caller's new rights do not allow.
    fn enforce(&mut self, core: &mut Core, caller: &Caller) {}

    /// Prepares the last batch of a clean stop.
    fn stop(&mut self, core: &mut Core) {}

    /// Why an operator may not delete the queue.
    fn keeps_queue(&self, core: &Core, queue: QueueId) -> Option<&'static str> {
        None
    }

    fn summarize(&self, core: &Core, summary: &mut Summary) {}

    fn describe_client(&self, session: SessionId, entry: &mut ClientEntry) {}

    fn describe_transaction(&self, core: &Core, status: &mut TransactionStatus) {}

    /// Panics if an invariant is broken. Adds the messages that it has locked outside any
    /// transaction.
    fn check(&self, core: &Core, locked: &mut Vec<Serial>) {}
}
