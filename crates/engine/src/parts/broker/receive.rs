//! Getting and acknowledging events. A receipt number is the message's serial.

use std::collections::BTreeSet;

use atmiq_proto::{
    format::event::{Code, Event, Queued, Refusal, Verdict},
    model::{CorrelationId, Durability, ErrorKind, Serial},
    wire::{Acknowledgement, BrokerReply, Incoming},
};

use super::reply;
use crate::{
    core::{Core, ReplyTo, State},
    hash::HashSet,
    record::BodySource,
};

/// A reply takes no further event that would bring it past this.
const REPLY_BYTES: usize = 512 << 10;

/// How far a sharer looks past events that it may not have yet.
const MAX_SKIPPED: usize = 4096;

fn not_held(receipt: i64) -> Refusal {
    Code::InvalidAcknowledgement.because(format!(
        "no event with receipt number {receipt} awaits this client's acknowledgement"
    ))
}

impl Core {
    /// What the transaction has acknowledged already may be named again.
    pub(super) fn choose_acknowledged(
        &self,
        hold: Serial,
        transaction: Option<Serial>,
        which: &Acknowledgement,
    ) -> Verdict<HashSet<Serial>> {
        let held = &self.broker.holds[&hold].unacknowledged;
        let taken = transaction.map_or(&[][..], |serial| &self.transactions[&serial].work.dequeued);
        match *which {
            Acknowledgement::Nothing => Ok(HashSet::default()),
            Acknowledgement::Everything => Ok(held.iter().copied().collect()),
            Acknowledgement::Through(receipt) => {
                match held.iter().position(|message| message.0 == receipt) {
                    Some(place) => Ok(held[..=place].iter().copied().collect()),
                    None if taken.contains(&Serial(receipt)) => Ok(HashSet::default()),
                    None => Err(not_held(receipt)),
                }
            }
            Acknowledgement::Only(ref receipts) => {
                let known: HashSet<_> = held.iter().chain(taken).collect();
                let find = |&receipt| {
                    known
                        .get(&Serial(receipt))
                        .map(|&&message| message)
                        .ok_or_else(|| not_held(receipt))
                };
                receipts.iter().map(find).collect()
            }
        }
    }

    pub(super) fn acknowledge_events(
        &mut self,
        hold: Serial,
        transaction: Option<Serial>,
        chosen: HashSet<Serial>,
    ) {
        let hold = self
            .broker
            .holds
            .get_mut(&hold)
            .expect("checked on arrival");
        let messages: Vec<_> = (hold.unacknowledged)
            .extract_if(.., |message| chosen.contains(message))
            .collect();
        let Some(transaction) = transaction else {
            return messages
                .into_iter()
                .for_each(|message| self.remove(message));
        };
        hold.acknowledging
            .retain(|message| self.messages.contains_key(message));
        hold.acknowledging.extend(&messages);
        self.transaction_mut(transaction)
            .work
            .dequeued
            .extend(messages);
    }

    pub(super) fn release_held(&mut self, hold: Serial) {
        for message in std::mem::take(&mut self.broker.hold_mut(hold).unacknowledged) {
            self.release(message);
        }
    }

    /// Gives `None` if `waiter` has to wait.
    pub(super) fn get_events(
        &mut self,
        hold: Serial,
        max: u32,
        waiter: Option<ReplyTo>,
        source: &mut dyn BodySource,
    ) -> Verdict<Option<BrokerReply>> {
        let events = self.take_ready_events(hold, max, source)?;
        let Some(to) = waiter.filter(|_| events.is_empty() && max > 0) else {
            return Ok(Some(BrokerReply::Events(events)));
        };
        if (self.broker.holds[&hold].get).is_some_and(|(other, _)| self.is_parked(other)) {
            return Err(Code::BadState.because("another get waits on this handle"));
        }
        self.park(to)?;
        self.await_events(hold, to, max);
        Ok(None)
    }

    fn await_events(&mut self, serial: Serial, to: ReplyTo, max: u32) {
        let hold = self.broker.hold_mut(serial);
        hold.get = Some((to, max));
        let queue = hold.queue;
        self.broker.waiting.entry(queue).or_default().insert(serial);
    }

    pub(crate) fn serve_gets(&mut self, source: &mut dyn BodySource) {
        self.clear_orphans();
        while let Some(hold) = self.broker.stirred.pop_first() {
            let get = self
                .broker
                .holds
                .get_mut(&hold)
                .and_then(|hold| hold.get.take());
            let Some((to, max)) = get.filter(|(to, _)| self.is_parked(*to)) else {
                continue;
            };
            match self.take_ready_events(hold, max, source) {
                Ok(events) if events.is_empty() => self.await_events(hold, to, max),
                result => self.answer_parked(Some(to), reply(result.map(BrokerReply::Events))),
            }
        }
    }

    /// The publishers of whom another sharer has an event in hand.
    fn blocked_publishers(&self, hold: Serial) -> BTreeSet<Option<CorrelationId>> {
        let client = self.broker.client_of(hold);
        let is_ordered = client.record.settings.keeps_publisher_order;
        let others = (client.attachments.iter()).filter(|&&other| is_ordered && other != hold);
        others
            .map(|other| &self.broker.holds[other])
            .flat_map(|other| other.unacknowledged.iter().chain(&other.acknowledging))
            .filter_map(|message| self.messages.get(message))
            .filter(|slot| slot.state == State::Locked)
            .map(|slot| slot.correlation())
            .collect()
    }

    fn take_ready_events(
        &mut self,
        hold: Serial,
        max: u32,
        source: &mut dyn BodySource,
    ) -> Verdict<Vec<Incoming>> {
        let (queue, blocked) = (
            self.broker.holds[&hold].queue,
            self.blocked_publishers(hold),
        );
        let (mut events, mut bytes) = (Vec::new(), 0);
        while events.len() < max as usize {
            let is_free =
                |message: &Serial| !blocked.contains(&self.messages[message].correlation());
            let Some(message) = self
                .catalog
                .queue(queue)
                .deliverable()
                .take(MAX_SKIPPED)
                .find(is_free)
            else {
                break;
            };
            bytes += self.messages[&message].size as usize + 32;
            if bytes > REPLY_BYTES && !events.is_empty() {
                break;
            }
            let event = match self.read_event(message, source) {
                Ok(Some(event)) => event,
                Ok(None) => continue,
                Err(cause) if events.is_empty() => return Err(cause),
                Err(_) => break,
            };
            if event.receipt == 0 {
                self.remove(message);
            } else {
                self.lock(message, None);
                // It is back from a rollback, and no longer that sharer's.
                for sharer in self.broker.client_of(hold).attachments.clone() {
                    self.broker
                        .hold_mut(sharer)
                        .acknowledging
                        .retain(|&other| other != message);
                }
                self.broker.hold_mut(hold).unacknowledged.push(message);
            }
            events.push(event);
        }
        Ok(events)
    }

    /// Gives `None` for a message that is no event, which it sets aside.
    fn read_event(
        &mut self,
        message: Serial,
        source: &mut dyn BodySource,
    ) -> Verdict<Option<Incoming>> {
        let body = match self.load_body(message, source) {
            Err(cause) if cause.kind() == ErrorKind::Damaged => return Ok(None),
            body => body?,
        };
        let queued = postcard::from_bytes::<Queued>(&body.content.data).ok();
        let Some(queued) = queued.filter(|queued| Event::from_bytes(&queued.event).is_ok()) else {
            let id = self.message_id(message);
            tracing::error!(%id, "a message in a Broker client's queue is no event, and was set aside");
            self.set_state(message, State::Damaged);
            return Ok(None);
        };
        let is_volatile = self.messages[&message].durability == Durability::Volatile;
        Ok(Some(Incoming {
            event: queued.event,
            receipt: if is_volatile { 0 } else { message.0 },
            subscription_ids: queued.subscription_ids,
        }))
    }

    pub(super) fn resend(
        &mut self,
        hold: Serial,
        receipts: Vec<i64>,
        source: &mut dyn BodySource,
    ) -> Verdict<BrokerReply> {
        self.choose_acknowledged(hold, None, &Acknowledgement::Only(receipts.clone()))?;
        let size = |&receipt| u64::from(self.messages[&Serial(receipt)].size) + 32;
        if receipts.iter().map(size).sum::<u64>() > self.config.max_message_size + 32 {
            return Err(Code::OutOfRange.because("together the events pass max_message_size"));
        }
        let read = |receipt| {
            self.read_event(Serial(receipt), source)?
                .ok_or_else(|| Code::Corrupt.because(format!("event {receipt} is damaged")))
        };
        receipts
            .into_iter()
            .map(read)
            .collect::<Verdict<_>>()
            .map(BrokerReply::Events)
    }
}
