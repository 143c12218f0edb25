//! Getting events, waiting for them, and acknowledging them.

use std::collections::BTreeSet;

use atmiq_proto::{
    format::event::{Code, Event, Queued, Verdict},
    model::{CorrelationId, Durability, ErrorKind, Serial},
    wire::{Acknowledgement, BrokerReply, Incoming, Reply},
};

use super::{Broker, Handle, requests::reply};
use crate::{
    core::{Core, Observed, ReplyTo, State, holds},
    record::BodySource,
};

/// A reply takes no further event that would bring it past this.
const REPLY_BYTES: u64 = 512 << 10;

/// What an event adds to a reply, besides its body.
const EVENT_OVERHEAD: u64 = 32;

/// How far a sharer looks past events that it may not have yet.
const MAX_SKIPPED: usize = 4096;

/// Each costs some steps, and a reply is made in one turn.
const REPLY_EVENTS: usize = 1024;

enum Taken {
    /// With what the reply will have observed.
    Events(Vec<Incoming>, Observed),
    /// Their bodies are being read.
    Cold,
}

fn size_in_reply(core: &Core, message: Serial) -> u64 {
    u64::from(core.messages[&message].size) + EVENT_OVERHEAD
}

/// Gives `None` for a message that is no event, which it sets aside.
fn read_event(
    core: &mut Core,
    message: Serial,
    source: &mut dyn BodySource,
) -> Verdict<Option<Incoming>> {
    let body = match core.load_body(message, source) {
        Err(cause) if cause.kind() == ErrorKind::Damaged => return Ok(None),
        body => body?,
    };
    core.budget.scan(body.content.data.len());
    let queued = postcard::from_bytes::<Queued>(&body.content.data).ok();
    let Some(queued) = queued.filter(|queued| Event::from_bytes(&queued.event).is_ok()) else {
        let id = core.message_id(message);
        tracing::error!(%id, "a message in a Broker client's queue is no event, and was set aside");
        core.set_state(message, State::Damaged);
        return Ok(None);
    };
    let is_volatile = core.messages[&message].durability == Durability::Volatile;
    Ok(Some(Incoming {
        event: queued.event,
        receipt: if is_volatile { 0 } else { message.0 },
        subscription_ids: queued.subscription_ids,
    }))
}

impl Handle {
    /// Puts what is unacknowledged back in the queue.
    pub fn release(&mut self, core: &mut Core) {
        let held = std::mem::take(&mut self.unacknowledged);
        holds::release_all(core, self.queue, held.iter().collect());
    }

    pub fn resend(
        &self,
        core: &mut Core,
        receipts: Vec<i64>,
        source: &mut dyn BodySource,
    ) -> Verdict<BrokerReply> {
        (self.unacknowledged).choose(core, None, &Acknowledgement::Only(receipts.clone()))?;
        let sizes = receipts.iter().map(|&one| size_in_reply(core, Serial(one)));
        if sizes.sum::<u64>() > core.config.max_message_size + EVENT_OVERHEAD {
            return Err(Code::OutOfRange.because("together the events pass max_message_size"));
        }
        let read = |receipt| {
            read_event(core, Serial(receipt), source)?
                .ok_or_else(|| Code::Corrupt.because(format!("event {receipt} is damaged")))
        };
        let events: Verdict<_> = receipts.into_iter().map(read).collect();
        events.map(BrokerReply::Events)
    }
}

impl Broker {
    /// Passes over what the handle does not hold.
    pub(super) fn acknowledge(
        &mut self,
        core: &mut Core,
        handle: Serial,
        transaction: Option<Serial>,
        messages: impl Iterator<Item = Serial>,
    ) {
        let is_ordered = self.client_of(handle).orders_sharers();
        let handle = self.handle_mut(handle);
        for message in messages.filter(|&message| handle.unacknowledged.remove(message)) {
            match transaction {
                Some(_) => core.lock(message, transaction),
                None => core.remove(message),
            }
            (handle.acknowledging).extend(transaction.filter(|_| is_ordered).map(|_| message));
        }
    }

    /// Answers the waits that can now be answered, as far as the budget allows.
    pub fn settle(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        self.orphans.clear(core, &self.clients);
        while let Some(serial) = self.woken.pop_first() {
            if self.handles.contains_key(&serial) {
                self.wake(core, serial, source);
            }
            if core.should_yield() {
                break;
            }
        }
    }

    fn wake(&mut self, core: &mut Core, serial: Serial, source: &mut dyn BodySource) {
        let Handle { get, watch, .. } = self.handle_mut(serial);
        let (get, watch) = (get.take(), watch.take());
        if let Some((to, max)) = get.filter(|&(to, _)| core.parked.remove(to))
            && let Err(refusal) = self.get(core, serial, (to, max, true), None, source)
        {
            core.answer(to, Ok(reply(Err(refusal)).into()));
        }
        if let Some(to) = watch.filter(|&to| core.parked.remove(to))
            && let Err(refusal) = self.watch(core, serial, to)
        {
            core.answer(to, Ok(reply(Err(refusal)).into()));
        }
    }

    /// Answers `to`, now or later, unless it fails. `observed` is what the request has besides.
    pub(super) fn get(
        &mut self,
        core: &mut Core,
        serial: Serial,
        (to, max, waits): (ReplyTo, u32, bool),
        observed: Option<Observed>,
        source: &mut dyn BodySource,
    ) -> Verdict<()> {
        match self.take_ready(core, serial, max, source)? {
            Taken::Cold => {
                core.parked.add(to)?;
                self.fetching.push(to);
            }
            Taken::Events(events, _) if events.is_empty() && waits && max > 0 => {
                if (self.handles[&serial].get).is_some_and(|(other, _)| core.parked.contains(other))
                {
                    return Err(Code::BadState.because("another get waits on this handle"));
                }
                core.parked.add(to)?;
                self.await_change(serial).get = Some((to, max));
            }
            Taken::Events(events, shown) => {
                let answer = reply(Ok(BrokerReply::Events(events))).into();
                core.answer_observing(to, Ok(answer), observed.unwrap_or(shown));
            }
        }
        Ok(())
    }

    /// Answers `to` once a get would find an event.
    pub(super) fn watch(&mut self, core: &mut Core, serial: Serial, to: ReplyTo) -> Verdict<()> {
        let earlier = self.handle_mut(serial).watch.take();
        core.answer_parked(earlier, Reply::Done);
        if self.next_ready(core, serial, 1).is_empty() {
            core.parked.add(to)?;
            self.await_change(serial).watch = Some(to);
        } else {
            core.answer_observing(to, Ok(Reply::Done.into()), Observed::Memory);
        }
        Ok(())
    }

    fn await_change(&mut self, serial: Serial) -> &mut Handle {
        let queue = self.handles[&serial].queue;
        self.waiting.entry(queue).or_default().insert(serial);
        self.handle_mut(serial)
    }

    /// The publishers of whom another sharer has an event in hand.
    fn blocked_publishers<'a>(
        &mut self,
        core: &'a Core,
        serial: Serial,
    ) -> BTreeSet<Option<&'a CorrelationId>> {
        let client = &self.clients[&self.handles[&serial].client];
        let mut blocked = BTreeSet::new();
        for &sharer in client.handles.iter().filter(|_| client.orders_sharers()) {
            let handle = self.handles.get_mut(&sharer).expect("its client lists it");
            // One that is back from a rollback is no longer that sharer's.
            let is_locked = |message: &_| {
                core.messages
                    .get(message)
                    .is_some_and(|it| it.state == State::Locked)
            };
            handle.acknowledging.retain(is_locked);
            let held = handle.unacknowledged.iter();
            core.budget
                .step(1 + (held.len() + handle.acknowledging.len()) / 16);
            if sharer != serial {
                let held = held.chain(handle.acknowledging.iter().copied());
                blocked.extend(held.map(|message| core.messages[&message].correlation()));
            }
        }
        blocked
    }

    /// What the handle's next reply would hold.
    fn next_ready(&mut self, core: &Core, serial: Serial, max: u32) -> Vec<Serial> {
        let mut ready = core
            .catalog
            .queue(self.handles[&serial].queue)
            .deliverable()
            .peekable();
        let blocked = match ready.peek() {
            Some(_) => self.blocked_publishers(core, serial),
            None => BTreeSet::new(),
        };
        let (mut chosen, mut bytes, mut skipped) = (Vec::new(), 0, 0);
        for message in ready {
            if chosen.len() == REPLY_EVENTS.min(max as usize) || skipped == MAX_SKIPPED {
                break;
            } else if blocked.contains(&core.messages[&message].correlation()) {
                skipped += 1;
                continue;
            }
            bytes += size_in_reply(core, message);
            if bytes > REPLY_BYTES && !chosen.is_empty() {
                break;
            }
            chosen.push(message);
        }
        core.budget.step(1 + skipped / 16);
        chosen
    }

    fn take_ready(
        &mut self,
        core: &mut Core,
        serial: Serial,
        max: u32,
        source: &mut dyn BodySource,
    ) -> Verdict<Taken> {
        let (mut events, mut observed) =
            (Vec::new(), Observed::Absence(self.handles[&serial].queue));
        while events.is_empty() {
            let chosen = self.next_ready(core, serial, max);
            if chosen.is_empty() {
                break;
            } else if !core.has_bodies(&chosen, source) {
                return Ok(Taken::Cold);
            }
            for message in chosen {
                let event = match read_event(core, message, source) {
                    Ok(Some(event)) => event,
                    Ok(None) => continue,
                    Err(cause) if events.is_empty() => return Err(cause),
                    Err(_) => break,
                };
                if event.receipt == 0 {
                    core.remove(message);
                } else {
                    core.lock(message, None);
                    self.handle_mut(serial).unacknowledged.push(message);
                }
                observed = match events.is_empty() {
                    true => Observed::Message(message),
                    false => Observed::Everything,
                };
                events.push(event);
            }
        }
        Ok(Taken::Events(events, observed))
    }
}
