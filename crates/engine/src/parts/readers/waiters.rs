//! Dequeues that sleep until a message suits them.

use std::collections::BTreeMap;

use atmiq_proto::model::{Dequeue, Result, Selector, Serial};

use crate::{
    core::{Core, ReplyTo, SessionId},
    hash::HashMap,
    record::QueueId,
};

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
    last_ticket: Ticket,
}

impl Waiters {
    pub fn add(&mut self, core: &mut Core, to: ReplyTo, waiter: Waiter) -> Result<()> {
        core.parked.add_in(to, waiter.transaction)?;
        self.last_ticket += 1;
        self.by_caller.insert(to, (self.last_ticket, waiter));
        let line = self.lines.entry((waiter.queue, waiter.options.selector));
        line.or_default().insert(self.last_ticket, to);
        core.catalog.queue_mut(waiter.queue).waiting += 1;
        Ok(())
    }

    pub fn remove(&mut self, core: &mut Core, to: ReplyTo) -> Option<Waiter> {
        let (ticket, waiter) = self.by_caller.remove(&to)?;
        let key = (waiter.queue, waiter.options.selector);
        let line = self.lines.get_mut(&key)?;
        line.remove(&ticket);
        if line.is_empty() {
            self.lines.remove(&key);
        }
        core.catalog.queue_mut(waiter.queue).waiting -= 1;
        core.parked.remove(to);
        Some(waiter)
    }

    pub fn callers(&self) -> impl Iterator<Item = ReplyTo> {
        self.by_caller.keys().copied()
    }

    pub fn place_of(&self, to: ReplyTo) -> Option<(Ticket, ReplyTo)> {
        Some((self.by_caller.get(&to)?.0, to))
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

    pub fn of(&self, session: SessionId) -> impl Iterator<Item = (ReplyTo, &Waiter)> {
        let range = self.by_caller.range(ReplyTo::all_of(session));
        range.map(|(&to, (_, waiter))| (to, waiter))
    }
}
