//! What each stream waits for, so that a change wakes only those that it concerns.

use std::collections::BTreeSet;

use crate::{
    core::{SessionId, Tick, Timers},
    hash::HashMap,
    record::QueueId,
};

/// Besides a message in one of its topics, which wakes it anyway.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wait {
    Until(Tick),
    /// Any that adds to the log.
    Commit,
    /// Of a hold or a gate.
    Release,
    /// Any, and so each wakes only one.
    Message(QueueId),
    /// One that passes a filter.
    Match(QueueId),
    /// Of a message, from the store.
    Body,
}

#[derive(Default)]
pub(super) struct Waits {
    by_stream: HashMap<SessionId, Vec<Wait>>,
    /// Those that are due take turns, in the order in which they became so.
    timers: Timers<SessionId>,
    others: BTreeSet<(Wait, SessionId)>,
}

impl Waits {
    /// In place of what the stream waited for.
    pub fn set(&mut self, session: SessionId, mut waits: Vec<Wait>) {
        for wait in self.by_stream.remove(&session).into_iter().flatten() {
            match wait {
                Wait::Until(tick) => self.timers.cancel(tick, session),
                _ => _ = self.others.remove(&(wait, session)),
            }
        }
        waits.sort_unstable();
        waits.dedup_by(|later, first| later == first || matches!(later, Wait::Until(_)));
        for &wait in &waits {
            match wait {
                Wait::Until(tick) => self.timers.set(tick, session),
                _ => _ = self.others.insert((wait, session)),
            }
        }
        if !waits.is_empty() {
            self.by_stream.insert(session, waits);
        }
    }

    pub fn wake(&mut self, session: SessionId, now: Tick) {
        let first = self.by_stream.get(&session).and_then(|waits| waits.first());
        if !matches!(first, Some(&Wait::Until(tick)) if tick <= now) {
            self.set(session, vec![Wait::Until(now)]);
        }
    }

    pub fn wake_all(&mut self, wait: Wait, now: Tick) {
        while let Some(session) = self.first_for(wait, 0) {
            self.set(session, vec![Wait::Until(now)]);
        }
    }

    /// The first from this session on that waits for it.
    pub fn first_for(&self, wait: Wait, from: SessionId) -> Option<SessionId> {
        let &(found, session) = self.others.range((wait, from)..).next()?;
        (found == wait).then_some(session)
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        self.timers.next()
    }

    pub fn due(&self, now: Tick) -> impl Iterator<Item = SessionId> {
        let due = self.timers.iter().take_while(move |(tick, _)| *tick <= now);
        due.map(|&(_, session)| session)
    }
}
