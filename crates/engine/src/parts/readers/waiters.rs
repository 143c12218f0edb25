//! Dequeues that sleep until a message suits them.

use std::{collections::BTreeMap, iter};

use atmiq_proto::model::{Dequeue, Result, Selector, Serial};

use crate::{
    core::{Core, ReplyTo, SessionId},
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
    lines: BTreeMap<(QueueId, Selector, Ticket), ReplyTo>,
    last_ticket: Ticket,
}

impl Waiters {
    pub fn add(&mut self, core: &mut Core, to: ReplyTo, waiter: Waiter) -> Result<()> {
        core.parked.add_in(to, waiter.transaction)?;
        self.last_ticket += 1;
        self.by_caller.insert(to, (self.last_ticket, waiter));
        let place = (waiter.queue, waiter.options.selector, self.last_ticket);
        self.lines.insert(place, to);
        core.catalog.queue_mut(waiter.queue).waiting += 1;
        Ok(())
    }

    pub fn remove(&mut self, core: &mut Core, to: ReplyTo) -> Option<Waiter> {
        let (ticket, waiter) = self.by_caller.remove(&to)?;
        (self.lines).remove(&(waiter.queue, waiter.options.selector, ticket));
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
        let line = (queue, selector, 0)..=(queue, selector, Ticket::MAX);
        let (&(.., ticket), &to) = self.lines.range(line).next()?;
        Some((ticket, to))
    }

    pub fn heads_of_lines(&self, queue: QueueId) -> impl Iterator<Item = (Ticket, ReplyTo)> {
        let first_from = move |selector, ticket| {
            let next = self.lines.range((queue, selector, ticket)..).next();
            next.filter(|((own, ..), _)| *own == queue)
        };
        // No selector sorts before `Next`.
        let heads = iter::successors(
            first_from(Selector::Next, 0),
            move |((_, selector, _), _)| first_from(*selector, Ticket::MAX),
        );
        heads.map(|(&(.., ticket), &to)| (ticket, to))
    }

    pub fn of(&self, session: SessionId) -> impl Iterator<Item = (ReplyTo, &Waiter)> {
        let range = self.by_caller.range(ReplyTo::all_of(session));
        range.map(|(&to, (_, waiter))| (to, waiter))
    }
}
