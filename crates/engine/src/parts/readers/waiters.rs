//! Dequeues that sleep until a message suits them.

use std::{cell::RefCell, collections::BTreeMap, iter, rc::Rc};

use atmiq_proto::{
    format::record::HeaderKey,
    model::{Dequeue, Result, Selector, Serial},
};

use crate::{
    core::{Core, ReplyTo, Search, SessionId},
    record::QueueId,
};

/// A place in line: lower came earlier.
type Ticket = u64;

/// With no key, any message may suit.
type Interest = (QueueId, Option<HeaderKey>, Ticket);

#[derive(Clone)]
pub(super) struct Waiter {
    pub queue: QueueId,
    pub transaction: Option<Serial>,
    pub options: Dequeue,
    pub is_remote: bool,
    /// Set if it selects by a filter. All who wait with that filter share it.
    pub search: Option<Rc<RefCell<Search>>>,
}

impl Waiter {
    /// Whether no rollback can return what it is given.
    pub fn takes_at_once(&self) -> bool {
        self.transaction.is_none() && !self.options.peek
    }

    /// Its entries among those who search.
    fn interests(&self, ticket: Ticket) -> Vec<Interest> {
        let Some(search) = &self.search else {
            return Vec::new();
        };
        let entry = |key| (self.queue, key, ticket);
        match search.borrow().matcher.keys() {
            Some(keys) => keys.iter().map(|&key| entry(Some(key))).collect(),
            None => vec![entry(None)],
        }
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    by_caller: BTreeMap<ReplyTo, (Ticket, Waiter)>,
    lines: BTreeMap<(QueueId, Selector, Ticket), ReplyTo>,
    searchers: BTreeMap<Interest, ReplyTo>,
    last_ticket: Ticket,
}

impl Waiters {
    pub fn add(&mut self, core: &mut Core, to: ReplyTo, waiter: Waiter) -> Result<()> {
        core.parked.add_in(to, waiter.transaction)?;
        self.last_ticket += 1;
        let (queue, ticket) = (waiter.queue, self.last_ticket);
        (self.lines).insert((queue, waiter.options.selector.clone(), ticket), to);
        (self.searchers).extend(waiter.interests(ticket).into_iter().map(|it| (it, to)));
        self.by_caller.insert(to, (ticket, waiter));
        core.catalog.queue_mut(queue).waiting += 1;
        Ok(())
    }

    pub fn remove(&mut self, core: &mut Core, to: ReplyTo) {
        let Some((ticket, waiter)) = self.by_caller.remove(&to) else {
            return;
        };
        (waiter.interests(ticket).iter()).for_each(|it| _ = self.searchers.remove(it));
        (self.lines).remove(&(waiter.queue, waiter.options.selector, ticket));
        core.catalog.queue_mut(waiter.queue).waiting -= 1;
        core.parked.remove(to);
    }

    pub fn callers(&self) -> impl Iterator<Item = ReplyTo> {
        self.by_caller.keys().copied()
    }

    pub fn place_of(&self, to: ReplyTo) -> Option<(Ticket, ReplyTo)> {
        Some((self.by_caller.get(&to)?.0, to))
    }

    pub fn get(&self, to: ReplyTo) -> &Waiter {
        &self.by_caller[&to].1
    }

    /// Who has waited longest for what `selector` picks.
    pub fn first_in_line(&self, queue: QueueId, selector: Selector) -> Option<(Ticket, ReplyTo)> {
        let line = (queue, selector.clone(), 0)..=(queue, selector, Ticket::MAX);
        let (&(.., ticket), &to) = self.lines.range(line).next()?;
        Some((ticket, to))
    }

    pub fn has_searchers(&self) -> bool {
        !self.searchers.is_empty()
    }

    /// Those whose filters ask for that header, or with `None` for none.
    pub fn searching_for(
        &self,
        queue: QueueId,
        key: Option<HeaderKey>,
    ) -> impl Iterator<Item = (Ticket, ReplyTo)> {
        let range = (self.searchers).range((queue, key, 0)..=(queue, key, Ticket::MAX));
        range.map(|(&(.., ticket), &to)| (ticket, to))
    }

    pub fn heads_of_lines(&self, queue: QueueId) -> impl Iterator<Item = (Ticket, ReplyTo)> {
        let first_from = move |selector, ticket| {
            let next = self.lines.range((queue, selector, ticket)..).next();
            next.filter(|((own, ..), _)| *own == queue)
        };
        // No selector sorts before `Next`.
        let heads = iter::successors(
            first_from(Selector::Next, 0),
            move |((_, selector, _), _)| first_from(selector.clone(), Ticket::MAX),
        );
        heads.map(|(&(.., ticket), &to)| (ticket, to))
    }

    pub fn of(&self, session: SessionId) -> impl Iterator<Item = (ReplyTo, &Waiter)> {
        let range = self.by_caller.range(ReplyTo::all_of(session));
        range.map(|(&to, (_, waiter))| (to, waiter))
    }
}
