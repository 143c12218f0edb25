//! Choosing a message for a dequeue, at once or when one arrives.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use atmiq_proto::{
    model::{DeliveryId, ErrorKind, Message, Principal, Result, Selector, Serial},
    wire::{Reply, request},
};

use super::{Readers, deliveries::ANONYMOUS, waiters::Waiter};
use crate::{
    config::Permission,
    core::{Answer, Caller, Core, Found, Lookup, Observed, ReplyTo, Search, chunks, holds},
    record::{BodySource, QueueId},
};

/// The most that one reply holds in bodies, unless its first is larger by itself.
const MAX_REPLY_BYTES: u64 = 4 << 20;
const MAX_REPLY_MESSAGES: usize = 256;

impl Readers {
    /// Unless it is refused, it is answered from here, now or later.
    pub(crate) fn dequeue(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        request: request::Dequeue,
        bodies: &mut dyn BodySource,
    ) -> Result<()> {
        let (path, options) = (&request.queue, request.options);
        let lookup = core.catalog.look_up(path)?;
        let transaction = core.transactions.joined(to.session, request.transaction)?;
        transaction.map_or(Ok(()), |serial| chunks::check_room_to_dequeue(core, serial))?;
        // The right to look makes no queue.
        if matches!(lookup, Lookup::Creatable(_)) {
            (core.catalog).check_right(&caller.rights, Permission::Dequeue, path)?;
        }
        let queue = core.open_queue(lookup, &path.queue);
        holds::require_settled(core, queue)?;
        let waiter = Waiter {
            queue,
            transaction,
            search: self.search_for(core, queue, &options.selector)?,
            options,
            is_remote: matches!(caller.principal, Principal::Network(_)),
        };
        match select_with_bodies(core, &waiter, bodies)? {
            Found::Message(serial) => {
                let result = self.serve_reader(core, to, serial, &waiter, bodies);
                answer_reader(core, to, &waiter, serial, result);
            }
            Found::Nothing if !waiter.options.wait => report_absence(core, to, &waiter),
            found => {
                self.waiters.add(core, to, waiter)?;
                self.come_back_to(to, found);
            }
        }
        Ok(())
    }

    fn search_for(
        &self,
        core: &mut Core,
        queue: QueueId,
        selector: &Selector,
    ) -> Result<Option<Rc<RefCell<Search>>>> {
        let Selector::Matching(filter) = selector else {
            return Ok(None);
        };
        Ok(match self.waiters.first_in_line(queue, selector.clone()) {
            Some((_, earlier)) => self.waiters.get(earlier).search.clone(),
            None => Some(Rc::new(Search::new(core, queue, filter)?.into())),
        })
    }

    /// Has a waiter that was given no message tried again, unless it waits for one to arrive.
    fn come_back_to(&mut self, to: ReplyTo, found: Found) {
        match found {
            Found::Fetching => _ = self.fetching.insert(to),
            Found::Unfinished => _ = self.searching.insert(to),
            Found::Message(_) | Found::Nothing => {}
        }
    }

    /// Serves the dequeues that were waiting for what this step made available, oldest first.
    pub(crate) fn settle(&mut self, core: &mut Core, bodies: &mut dyn BodySource) {
        let (mut candidates, mut sought) = (BTreeSet::new(), BTreeSet::new());
        for serial in std::mem::take(&mut self.awaited) {
            let Some(slot) = core.messages.get(&serial) else {
                continue;
            };
            let selectors = [Selector::Next, Selector::Id(core.message_id(serial))];
            let selectors = selectors
                .into_iter()
                .chain(slot.correlation().cloned().map(Selector::Correlation));
            candidates.extend(selectors.filter_map(|s| self.waiters.first_in_line(slot.queue, s)));
            if self.waiters.has_searchers() {
                let keys = slot.header_keys().iter().copied().map(Some).chain([None]);
                sought.extend(keys.map(|key| (slot.queue, key)));
            }
        }
        for (queue, key) in sought {
            let searchers = self.waiters.searching_for(queue, key);
            candidates.extend(searchers.inspect(|_| core.budget.step(1)));
        }
        for queue in std::mem::take(&mut self.unpaused) {
            let heads = self.waiters.heads_of_lines(queue);
            candidates.extend(heads.inspect(|_| core.budget.step(1)));
        }
        let resumed = std::mem::take(&mut self.resumed).into_iter();
        candidates.extend(resumed.filter_map(|to| self.waiters.place_of(to)));
        while let Some((_, to)) = candidates.pop_first() {
            let waiter = self.waiters.get(to).clone();
            match select_with_bodies(core, &waiter, bodies) {
                Ok(Found::Message(serial)) => {
                    self.waiters.remove(core, to);
                    let may_be_gone = waiter.is_remote && waiter.options.wait;
                    let result = match may_be_gone && waiter.takes_at_once() {
                        true => Ok(self.deliveries.offer(core, to, serial)),
                        false => self.serve_reader(core, to, serial, &waiter, bodies),
                    };
                    answer_reader(core, to, &waiter, serial, result);
                }
                Ok(Found::Nothing) if !waiter.options.wait => {
                    if core.catalog.queue(waiter.queue).is_held() {
                        self.fetching.insert(to);
                        continue;
                    }
                    self.waiters.remove(core, to);
                    report_absence(core, to, &waiter);
                }
                Ok(found) => {
                    self.come_back_to(to, found);
                    continue;
                }
                Err(cause) => {
                    self.waiters.remove(core, to);
                    core.answer(to, Err(cause));
                }
            }
            candidates.extend((self.waiters).first_in_line(waiter.queue, waiter.options.selector));
        }
    }

    fn hand_over(
        &mut self,
        core: &mut Core,
        serial: Serial,
        reader: &Waiter,
        delivery: DeliveryId,
        bodies: &mut dyn BodySource,
    ) -> Result<Message> {
        let body = core.load_body(serial, bodies)?;
        let found = body.content.buffer_type;
        if let Some(required) = reader.options.require_type.filter(|&type_| type_ != found) {
            return Err(ErrorKind::WrongType.because(format!(
                "the message is {}, not {}; it stays queued",
                found.name(),
                required.name()
            )));
        }
        let mut message = core.message(serial, &body);
        // It may have come back from a C server in its short form.
        if let Selector::Correlation(id) = &reader.options.selector
            && id.is_long()
        {
            message.correlation = Some(id.clone());
        }
        if reader.options.short_names {
            self.short_names.shorten(core, &mut message.content);
        }
        match reader.transaction {
            _ if reader.options.peek => {}
            Some(transaction) => core.lock(serial, Some(transaction)),
            None => self.deliveries.send(core, delivery, serial),
        }
        Ok(message)
    }

    /// Hands over `first`, and as many more as the reader asked for.
    fn serve_reader(
        &mut self,
        core: &mut Core,
        to: ReplyTo,
        first: Serial,
        reader: &Waiter,
        bodies: &mut dyn BodySource,
    ) -> Result<Answer> {
        let delivery = reader.options.delivery.unwrap_or(DeliveryId {
            reader: ANONYMOUS,
            number: first.0 as u64,
        });
        let message = self.hand_over(core, first, reader, delivery, bodies)?;
        let receipt =
            (reader.takes_at_once()).then(|| self.deliveries.await_receipt(core, to, delivery));
        let Some(limit) = reader.options.batch.filter(|_| !reader.options.peek) else {
            let reply = Reply::Message(Box::new(message));
            return Ok(Answer { reply, receipt });
        };
        let max_count = limit.messages.min(MAX_REPLY_MESSAGES);
        let mut bytes_left = limit.bytes.min(MAX_REPLY_BYTES);
        let (mut messages, mut next) = (Vec::new(), Some(message));
        while let Some(message) = next {
            bytes_left = bytes_left.saturating_sub(message.content.size() as u64);
            messages.push(message);
            let has_room = reader.transaction.is_some() || !core.batch.is_full();
            if !has_room || messages.len() >= max_count {
                break;
            }
            // One that cannot be handed over ends the batch, and costs it nothing.
            let Ok(Found::Message(found)) = select(core, reader, bodies) else {
                break;
            };
            next = Some(found)
                .filter(|next| u64::from(core.messages[next].size) <= bytes_left)
                .and_then(|next| self.hand_over(core, next, reader, delivery, bodies).ok());
        }
        let reply = Reply::Messages(messages);
        Ok(Answer { reply, receipt })
    }
}

/// Whether the bodies of `first`, and of the rest of a batch, can be had without waiting.
fn has_bodies(
    core: &mut Core,
    first: Serial,
    reader: &Waiter,
    source: &mut dyn BodySource,
) -> bool {
    let options = &reader.options;
    let Some(limit) =
        (options.batch).filter(|_| options.selector == Selector::Next && !options.peek)
    else {
        return core.has_bodies(&[first], source);
    };
    let mut bytes = 0;
    let ready = core.catalog.queue(reader.queue).ready();
    let batch = ready
        .take(limit.messages.clamp(1, MAX_REPLY_MESSAGES))
        .take_while(|next| {
            bytes += u64::from(core.messages[next].size);
            *next == first || bytes <= limit.bytes.min(MAX_REPLY_BYTES)
        });
    let batch: Vec<_> = batch.collect();
    core.has_bodies(&batch, source)
}

fn answer_reader(
    core: &mut Core,
    to: ReplyTo,
    reader: &Waiter,
    message: Serial,
    result: Result<Answer>,
) {
    // No commit follows a peek, to find out whether the store is still ours.
    let is_peek = reader.options.peek && result.is_ok();
    core.answer_observing(to, result, is_peek.then_some(Observed::Message(message)));
}

fn report_absence(core: &mut Core, to: ReplyTo, Waiter { queue, options, .. }: &Waiter) {
    let is_paused = core.catalog.queue(*queue).definition.is_paused && !options.peek;
    let name = core.catalog.describe(*queue);
    let cause = match options.selector {
        _ if is_paused => format!("queue {name} is paused"),
        Selector::Next => format!("no message is available in {name}"),
        Selector::Correlation(_) => {
            format!("no message with that correlation id is available in {name}")
        }
        Selector::Id(_) => format!("no message with that id is available in {name}"),
        Selector::Matching(_) => {
            format!("no message that passes the filter is available in {name}")
        }
    };
    let absence = Err(ErrorKind::NoMessage.because(cause));
    core.answer_observing(to, absence, Observed::Absence(*queue));
}

fn select_with_bodies(
    core: &mut Core,
    reader: &Waiter,
    source: &mut dyn BodySource,
) -> Result<Found> {
    Ok(match select(core, reader, source)? {
        Found::Message(serial) if !has_bodies(core, serial, reader, source) => Found::Fetching,
        found => found,
    })
}

fn select(core: &mut Core, reader: &Waiter, source: &mut dyn BodySource) -> Result<Found> {
    let (queue, options) = (core.catalog.queue(reader.queue), &reader.options);
    if queue.definition.is_temporary {
        core.catalog.look_up_in(queue.space, &queue.name)?;
    }
    let found = match (&options.selector, &reader.search) {
        _ if queue.is_held() || (queue.definition.is_paused && !options.peek) => None,
        (Selector::Id(id), _) => (core.find_by_id(reader.queue, *id))
            .filter(|serial| core.messages[serial].state.is_available()),
        _ if queue.awaits_outcome() && !options.peek => None,
        (_, Some(search)) => return search.borrow_mut().next(core, source),
        (Selector::Correlation(id), _) => {
            (queue.ready_like(id)).find(|serial| core.messages[serial].correlation() == Some(id))
        }
        _ => queue.first_ready(),
    };
    Ok(found.map_or(Found::Nothing, Found::Message))
}
