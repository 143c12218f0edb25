//! What the core tells the parts.

use std::collections::VecDeque;

use atmiq_proto::model::Serial;

use super::{ReplyTo, SessionId};
use crate::record::QueueId;

/// It is heard after the fact, so what it names may be gone.
///
/// A transaction ends with exactly one of `Committed`, `RolledBack`, `Merged` and `Withheld`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    /// A message became ready, blocked or delayed, a pause ended, or the queue's settings changed.
    Arrived(QueueId),
    /// This message arrived in a queue that has dequeues waiting.
    Awaited(Serial),
    /// A ready message was locked or removed.
    Taken(QueueId),
    /// A message left, a reserved place was freed, or the queue's settings changed.
    Room(QueueId),
    /// A pause or a hold ended, or a strictly ordered queue can give its next message.
    Unpaused(QueueId),
    /// A full disk may have room.
    DiskRoom,
    /// Queues may be read again, after readers were held.
    ReadersResumed,
    /// Some bodies that were being read have come.
    Fetched,
    /// A parked call ended with its transaction or its session.
    Interrupted(ReplyTo),
    /// The session's transactions are rolled back next.
    Disconnected(SessionId),
    /// An XA branch is stored. `Committed` or `RolledBack` follows, perhaps after a restart.
    Prepared(Serial),
    Committed(Serial),
    RolledBack {
        transaction: Serial,
        cause: Cause,
        /// Whether another coordinator decides how it ends.
        is_branch: bool,
        /// Whether a guest was at work in it.
        had_guests: bool,
    },
    Merged {
        from: Serial,
        into: Serial,
    },
    /// It has committed, and its work waits. `Released` or `Discarded` follows, perhaps after a
    /// restart.
    Withheld(Serial),
    Released(Serial),
    Discarded(Serial),
}

/// Why a transaction was rolled back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// By its client or its coordinator.
    Asked,
    TimedOut,
    /// By an operator.
    Forced,
    ClientLost,
    /// Some of its work failed.
    Refused,
    DiskFull,
}

/// The events that the parts have yet to hear, oldest first.
#[derive(Default)]
pub(crate) struct Events(VecDeque<Event>);

impl Events {
    /// A large commit says the same of each message, and once is enough.
    pub fn emit(&mut self, event: Event) {
        if self.0.back() != Some(&event) {
            self.0.push_back(event);
        }
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.0.pop_front()
    }

    pub(super) fn shrink(&mut self) {
        self.0.shrink_to(1024);
    }
}
