//! Getting and acknowledging events. A receipt number is the message's serial.

use std::collections::BTreeSet;

use atmiq_proto::{
    format::event::{Code, Event, Queued, Refusal, Verdict},
    model::{CorrelationId, Durability, ErrorKind, Serial},
    wire::{Acknowledgement, BrokerReply, Incoming},
};

use super::{Broker, Handle, requests::reply};
use crate::{
    core::{Core, ReplyTo, State},
    hash::HashSet,
    record::BodySource,
};

/// A reply takes no further event that would bring it past this.
const REPLY_BYTES: u64 = 512 << 10;

/// What an event adds to a reply, besides its body.
const EVENT_OVERHEAD: u64 = 32;

/// How far a sharer looks past events that it may not have yet.
const MAX_SKIPPED: usize = 4096;

fn not_held(receipt: i64) -> Refusal {
    Code::InvalidAcknowledgement.because(format!(
        "no event with receipt number {receipt} awaits this client's acknowledgement"
    ))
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
    /// The messages that `which` names. What the transaction has acknowledged may be named again.
    pub fn choose(
        &self,
        core: &Core,
        transaction: Option<Serial>,
        which: &Acknowledgement,
    ) -> Verdict<HashSet<Serial>> {
        let held = &self.unacknowledged;
        let mut taken =
            (transaction.iter()).flat_map(|it| core.transactions[it].work.all_dequeued());
        match *which {
            Acknowledgement::Nothing => Ok(HashSet::default()),
            Acknowledgement::Everything => Ok(held.iter().copied().collect()),
            Acknowledgement::Through(receipt) => {
                match held.iter().position(|message| message.0 == receipt) {
                    Some(place) => Ok(held[..=place].iter().copied().collect()),
                    None if taken.any(|message| message.0 == receipt) => Ok(HashSet::default()),
                    None => Err(not_held(receipt)),
                }
            }
            Acknowledgement::Only(ref receipts) => {
                let known: HashSet<_> = held.iter().chain(taken).collect();
                let find = |&receipt| match known.contains(&Serial(receipt)) {
                    true => Ok(Serial(receipt)),
                    false => Err(not_held(receipt)),
                };
                receipts.iter().map(find).collect()
            }
        }
    }

    pub fn acknowledge(
        &mut self,
        core: &mut Core,
        transaction: Option<Serial>,
        chosen: HashSet<Serial>,
    ) {
        let messages = (self.unacknowledged).extract_if(.., |message| chosen.contains(message));
        let Some(transaction) = transaction else {
            return messages.for_each(|message| core.remove(message));
        };
        (self.acknowledging).retain(|message| core.messages.contains_key(message));
        for message in messages {
            self.acknowledging.push(message);
            core.lock(message, Some(transaction));
        }
    }

    /// Puts what is unacknowledged back in the queue.
    pub fn release(&mut self, core: &mut Core) {
        for message in self.unacknowledged.drain(..) {
            core.release(message);
        }
    }

    pub fn resend(
        &self,
        core: &mut Core,
        receipts: Vec<i64>,
        source: &mut dyn BodySource,
    ) -> Verdict<BrokerReply> {
        self.choose(core, None, &Acknowledgement::Only(receipts.clone()))?;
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
    /// Answers the gets that can now be answered.
    pub fn settle(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        self.orphans.clear(core, &self.clients);
        while let Some(serial) = self.woken.pop_first() {
            let get = self.handles.get_mut(&serial).and_then(|one| one.get.take());
            let Some((to, max)) = get.filter(|&(to, _)| core.parked.contains(to)) else {
                continue;
            };
            match self.take_ready(core, serial, max, source) {
                Ok(events) if events.is_empty() => self.await_events(serial, to, max),
                result => core.answer_parked(Some(to), reply(result.map(BrokerReply::Events))),
            }
        }
    }

    /// Gives `None` if `waiter` has to wait.
    pub(super) fn get(
        &mut self,
        core: &mut Core,
        handle: Serial,
        max: u32,
        waiter: Option<ReplyTo>,
        source: &mut dyn BodySource,
    ) -> Verdict<Option<BrokerReply>> {
        let events = self.take_ready(core, handle, max, source)?;
        let Some(to) = waiter.filter(|_| events.is_empty() && max > 0) else {
            return Ok(Some(BrokerReply::Events(events)));
        };
        if (self.handles[&handle].get).is_some_and(|(other, _)| core.parked.contains(other)) {
            return Err(Code::BadState.because("another get waits on this handle"));
        }
        core.parked.add(to)?;
        self.await_events(handle, to, max);
        Ok(None)
    }

    fn await_events(&mut self, serial: Serial, to: ReplyTo, max: u32) {
        let handle = self.handle_mut(serial);
        handle.get = Some((to, max));
        let queue = handle.queue;
        self.waiting.entry(queue).or_default().insert(serial);
    }

    /// The publishers of whom another sharer has an event in hand.
    fn blocked_publishers(&self, core: &Core, handle: Serial) -> BTreeSet<Option<CorrelationId>> {
        let client = self.client_of(handle);
        let is_ordered = client.record.settings.keeps_publisher_order;
        let others = (client.handles.iter()).filter(|&&other| is_ordered && other != handle);
        others
            .map(|other| &self.handles[other])
            .flat_map(|other| other.unacknowledged.iter().chain(&other.acknowledging))
            .filter_map(|message| core.messages.get(message))
            .filter(|slot| slot.state == State::Locked)
            .map(|slot| slot.correlation())
            .collect()
    }

    fn take_ready(
        &mut self,
        core: &mut Core,
        handle: Serial,
        max: u32,
        source: &mut dyn BodySource,
    ) -> Verdict<Vec<Incoming>> {
        let queue = self.handles[&handle].queue;
        let blocked = self.blocked_publishers(core, handle);
        let next_free = |core: &Core| {
            let mut ready = core.catalog.queue(queue).deliverable().take(MAX_SKIPPED);
            ready.find(|message| !blocked.contains(&core.messages[message].correlation()))
        };
        let (mut events, mut bytes) = (Vec::new(), 0);
        while events.len() < max as usize
            && let Some(message) = next_free(core)
        {
            bytes += size_in_reply(core, message);
            if bytes > REPLY_BYTES && !events.is_empty() {
                break;
            }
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
                // It may be back from a rollback, and is no longer that sharer's.
                for sharer in self.client_of(handle).handles.clone() {
                    (self.handle_mut(sharer).acknowledging).retain(|&other| other != message);
                }
                self.handle_mut(handle).unacknowledged.push(message);
            }
            events.push(event);
        }
        Ok(events)
    }
}
