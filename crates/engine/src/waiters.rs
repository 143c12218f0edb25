//! Dequeues that sleep until a message suits them.

use std::collections::BTreeMap;

use atmiq_proto::model::{Dequeue, ErrorKind, Result, Selector, Serial};

use super::{QueueId, ReplyTo, SessionId};
use crate::hash::HashMap;

const MAX_PER_SESSION: usize = 64;

/// Whether a session that has `count` calls waiting may add one.
pub(super) fn check_room(count: usize, id_is_taken: bool) -> Result<()> {
    if id_is_taken || count >= MAX_PER_SESSION {
        return Err(ErrorKind::Protocol.because(format!(
            "a client may have {MAX_PER_SESSION} calls waiting, each with its own id"
        )));
    }
    Ok(())
}

/// A place in line: lower came earlier.
type Ticket = u64;

#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub queue: QueueId,
    pub transaction: Option<Serial>,
    pub options: Dequeue,
    pub is_remote: bool,
}

impl Waiter {
    /// Whether no rollback can return what it is given.
    pub fn takes_at_once(&self) -> bool {
        self.transaction.is_none() && !self.options.peek
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    by_caller: BTreeMap<ReplyTo, (Ticket, Waiter)>,
    lines: HashMap<(QueueId, Selector), BTreeMap<Ticket, ReplyTo>>,
    counts: HashMap<QueueId, u64>,
    last_ticket: Ticket,
}

impl Waiters {
    pub fn add(&mut self, to: ReplyTo, waiter: Waiter) -> Result<()> {
        check_room(
            self.of(to.session).count(),
            self.by_caller.contains_key(&to),
        )?;
        self.last_ticket += 1;
        self.by_caller.insert(to, (self.last_ticket, waiter));
        let line = self.lines.entry((waiter.queue, waiter.options.selector));
        line.or_default().insert(self.last_ticket, to);
        *self.counts.entry(waiter.queue).or_default() += 1;
        Ok(())
    }

    pub fn remove(&mut self, to: ReplyTo) -> Option<Waiter> {
        let (ticket, waiter) = self.by_caller.remove(&to)?;
        let key = (waiter.queue, waiter.options.selector);
        let line = self.lines.get_mut(&key)?;
        line.remove(&ticket);
        if line.is_empty() {
            self.lines.remove(&key);
        }
        *self.counts.get_mut(&waiter.queue)? -= 1;
        Some(waiter)
    }

    pub fn count(&self, queue: QueueId) -> u64 {
        self.counts.get(&queue).copied().unwrap_or(0)
    }

    pub fn get(&self, to: ReplyTo) -> Waiter {
        self.by_caller[&to].1
    }

    /// Who has waited longest for what `selector` picks.
    pub fn first_in_line(&self, queue: QueueId, selector: Selector) -> Option<(Ticket, ReplyTo)> {
        let (&ticket, &to) = self.lines.get(&(queue, selector))?.first_key_value()?;
        Some((ticket, to))
    }

    pub fn heads_of_lines(&self, queue: QueueId) -> impl Iterator<Item = (Ticket, ReplyTo)> {
        let lines = self.lines.keys().filter(move |(own, _)| *own == queue);
        lines.filter_map(|&(queue, selector)| self.first_in_line(queue, selector))
    }

    pub fn remove_session(&mut self, session: SessionId) {
        self.remove_if(session, |_| true);
    }

    /// Removes the session's waiters that `condition` picks, and says who they were.
    pub fn remove_if(
        &mut self,
        session: SessionId,
        condition: impl Fn(&Waiter) -> bool,
    ) -> Vec<ReplyTo> {
        let picked = self.of(session).filter(|(_, waiter)| condition(waiter));
        let picked: Vec<_> = picked.map(|(to, _)| to).collect();
        for &to in &picked {
            self.remove(to);
        }
        picked
    }

    pub fn into_callers(self) -> impl Iterator<Item = ReplyTo> {
        self.by_caller.into_keys()
    }

    pub fn of(&self, session: SessionId) -> impl Iterator<Item = (ReplyTo, &Waiter)> {
        let range = self.by_caller.range(ReplyTo::all_of(session));
        range.map(|(&to, (_, waiter))| (to, waiter))
    }
}
