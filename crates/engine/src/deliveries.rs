//! Dequeues outside a transaction, from the reply until the reader is known to have it.
//!
//! The dequeue's one sync marks the message's row. It is deleted once the reader has shown that
//! it read the reply, and unmarked if it says that it did not. If nobody says, the message goes
//! to the error queue.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use atmiq_proto::{
    model::{DeliveryId, Durability, Serial},
    wire::{Reply, Request, Settled},
};

use super::{
    Answer, Body, Change, Engine, Header, History, QueueId, Receipt, ReplyTo, SessionId, Tick,
    Timer, lifecycle::State,
};

/// The reader of a dequeue that named none. Nobody can ask about it.
pub(super) const ANONYMOUS: u64 = 0;

const REASON: &str = "possibly delivered: its reader was lost before it could confirm";

/// A crash before the row is deleted leaves its message in doubt, so an idle daemon does not wait
/// long for a commit to ride with.
const DELETE_WITHIN: Duration = Duration::from_millis(100);

/// How long a message is kept for a network reader that has been told of it.
const OFFER_LASTS: Duration = Duration::from_secs(2);

/// How long a reader's word still takes a message out of the error queue.
const LATE_WORD_COUNTS: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy)]
enum Stage {
    Sent(ReplyTo),
    /// Its reader has until then to say.
    InDoubt(Tick),
    /// Its messages are in this error queue. It is forgotten then.
    SetAside(Tick, QueueId),
}

struct Delivery {
    /// As they were before the dequeue, with the bodies that the store cannot give.
    messages: Vec<(Header, Option<Arc<Body>>)>,
    stage: Stage,
}

#[derive(Default)]
pub(super) struct Deliveries {
    all: BTreeMap<DeliveryId, Delivery>,
    sent: BTreeMap<ReplyTo, DeliveryId>,
    /// Locked messages that wait for their reader to ask again, and until when.
    offers: BTreeMap<ReplyTo, (Serial, Tick)>,
    pub possibly_delivered: u64,
}

impl Deliveries {
    pub fn any_from(&self, queue: QueueId) -> bool {
        self.all.values().any(|delivery| delivery.is_from(queue))
    }

    pub fn offered(&self) -> impl Iterator<Item = Serial> {
        self.offers.values().map(|&(message, _)| message)
    }

    fn take(&mut self, id: DeliveryId) -> Option<Delivery> {
        let delivery = self.all.remove(&id)?;
        if let Stage::Sent(to) = delivery.stage {
            self.sent.remove(&to);
        }
        Some(delivery)
    }

    fn add(&mut self, id: DeliveryId, stage: Stage, header: Header, body: Option<Arc<Body>>) {
        let messages = Vec::new();
        let delivery = self.all.entry(id).or_insert(Delivery { messages, stage });
        delivery.messages.push((header, body));
    }
}

impl Delivery {
    fn is_from(&self, queue: QueueId) -> bool {
        self.messages
            .iter()
            .any(|(header, _)| header.queue == queue)
    }
}

impl Engine {
    /// Takes a message out of its queue. [`Engine::await_receipt`] must follow.
    pub(super) fn send_to_reader(&mut self, id: DeliveryId, header: Header) {
        let body = self.resident.get(&header.serial).cloned();
        if self.consume(header.serial) == Durability::Persistent {
            let mut marked = header.clone();
            marked.history.get_or_insert_default().delivery = Some(id);
            self.batch.push(Change::UpdateMessage(marked));
            self.batch.handed_over += 1;
            // A mark writes as many pages as a removal may, and a full disk has room for few.
            self.batch.removals += usize::from(self.catalog.disk.is_full());
        }
        let stage = Stage::InDoubt(self.now.tick);
        self.deliveries.add(id, stage, header, body);
    }

    pub(super) fn has_room_to_deliver(&self) -> bool {
        match self.catalog.disk.is_full() {
            true => !self.batch.is_full(),
            false => self.batch.can_hand_over(),
        }
    }

    pub(super) fn await_receipt(&mut self, to: ReplyTo, id: DeliveryId) -> Receipt {
        if let Some(delivery) = self.deliveries.all.get_mut(&id) {
            delivery.stage = Stage::Sent(to);
        }
        // A client that uses a call id twice has read the first reply.
        if let Some(earlier) = self.deliveries.sent.insert(to, id).filter(|&old| old != id) {
            self.confirm_delivery(earlier);
            self.deliveries.sent.insert(to, id);
        }
        Receipt::Taken(id)
    }

    /// A link may have died unnoticed while its reader waited. So that reader is only told to ask
    /// again, and if it does not, the message is certainly undelivered.
    pub(super) fn offer(&mut self, to: ReplyTo, message: Serial) -> Answer {
        self.end_offers(|other, _| other == to);
        let until = self.now.tick.after(OFFER_LASTS);
        self.set_state(message, State::Locked);
        self.deliveries.offers.insert(to, (message, until));
        self.timers.insert((until, Timer::Deliveries));
        Reply::Again.into()
    }

    /// A client makes a call only once it has the reply to its last, or to say that it has not.
    pub(super) fn hear_from_reader(&mut self, to: ReplyTo, request: &Request) {
        if !self.deliveries.offers.is_empty() {
            self.end_offers(|other, _| other.session == to.session);
        }
        if request.is_settlement() {
            return;
        }
        if let Some(next) = request.delivery() {
            self.confirm_before(next);
        }
        let first = *ReplyTo::all_of(to.session).start();
        while let Some((_, &id)) = self.deliveries.sent.range(first..to).next() {
            self.confirm_delivery(id);
        }
    }

    pub(super) fn settle_deliveries(&mut self, last: DeliveryId, received: bool) -> Reply {
        self.confirm_before(last);
        let mut returned = false;
        match received {
            _ if last.reader == ANONYMOUS => {}
            true => self.confirm_delivery(last),
            false => returned = self.return_delivery(last),
        }
        Reply::Settled(Settled { returned })
    }

    fn confirm_before(&mut self, next: DeliveryId) {
        let earlier = DeliveryId { number: 0, ..next }..next;
        while next.reader != ANONYMOUS
            && let Some((&id, _)) = self.deliveries.all.range(earlier.clone()).next()
        {
            self.confirm_delivery(id);
        }
    }

    pub(super) fn confirm_delivery(&mut self, id: DeliveryId) {
        let Some(Delivery { messages, stage }) = self.deliveries.take(id) else {
            return;
        };
        for (header, _) in messages {
            match stage {
                Stage::SetAside(_, queue) if self.is_untouched(header.serial, queue) => {
                    let id = self.message_id(header.serial);
                    tracing::info!(%id, "a reader has confirmed a message, so it left the error queue");
                    self.remove(header.serial);
                }
                Stage::SetAside(..) => {}
                _ if header.durability == Durability::Volatile => {}
                _ => {
                    self.delete_later(header.serial);
                    // A reader that has left is not there to confirm again after a crash.
                    let has_left = matches!(stage, Stage::InDoubt(_));
                    self.write_within(if has_left {
                        Duration::ZERO
                    } else {
                        DELETE_WITHIN
                    });
                }
            }
        }
    }

    /// Says whether its messages are now back in their places.
    pub(super) fn return_delivery(&mut self, id: DeliveryId) -> bool {
        let Some(Delivery { messages, stage }) = self.deliveries.take(id) else {
            return false;
        };
        for (header, body) in messages {
            match stage {
                Stage::SetAside(_, queue) if self.is_untouched(header.serial, queue) => {
                    self.rewrite(header);
                }
                Stage::SetAside(..) => {}
                _ => {
                    if header.durability == Durability::Persistent {
                        self.batch.push(Change::UpdateMessage(header.clone()));
                    }
                    let message = self.readmit(header, body);
                    self.release(message);
                }
            }
        }
        true
    }

    /// Whether a message that was set aside still lies there.
    fn is_untouched(&self, message: Serial, error_queue: QueueId) -> bool {
        self.messages.get(&message).is_some_and(|slot| {
            slot.queue == error_queue
                && slot.state.is_available()
                && slot
                    .history()
                    .is_some_and(|history| history.reason == REASON)
        })
    }

    pub(super) fn lose_reader(&mut self, session: SessionId) {
        self.end_offers(|to, _| to.session == session);
        let until = self.now.tick.after(self.config.handover_timeout);
        let Deliveries { all, sent, .. } = &mut self.deliveries;
        for (_, id) in sent.extract_if(ReplyTo::all_of(session), |_, _| true) {
            all.entry(id)
                .and_modify(|delivery| delivery.stage = Stage::InDoubt(until));
            self.timers.insert((until, Timer::Deliveries));
        }
    }

    /// Gives the header back, unless its message was on its way to a reader.
    pub(super) fn restore_delivery(&mut self, mut header: Header) -> Option<Header> {
        let history = header.history.as_mut();
        let Some(id) = history.and_then(|history| history.delivery.take()) else {
            return Some(header);
        };
        header.history.take_if(|rest| *rest == History::default());
        let until = self.now.tick.after(self.config.handover_timeout);
        self.deliveries.add(id, Stage::InDoubt(until), header, None);
        self.timers.insert((until, Timer::Deliveries));
        None
    }

    /// Takes them all for received, since no row may outlive its queue.
    pub(super) fn end_deliveries_from(&mut self, queue: QueueId) {
        let all = self.deliveries.all.iter();
        let own = all.filter(|(_, delivery)| delivery.is_from(queue));
        for (id, stage) in own.map(|(&id, d)| (id, d.stage)).collect::<Vec<_>>() {
            match stage {
                Stage::SetAside(..) => drop(self.deliveries.take(id)),
                _ => self.confirm_delivery(id),
            }
        }
        self.write_deferred();
    }

    pub(super) fn review_deliveries(&mut self) {
        let now = self.now.tick;
        self.end_offers(|_, until| until <= now);
        let all = self.deliveries.all.iter();
        for (id, stage) in all.map(|(&id, d)| (id, d.stage)).collect::<Vec<_>>() {
            match stage {
                Stage::InDoubt(until) if until <= now => self.set_delivery_aside(id),
                Stage::SetAside(until, _) if until <= now => drop(self.deliveries.take(id)),
                _ => {}
            }
        }
    }

    fn set_delivery_aside(&mut self, id: DeliveryId) {
        let until = self.now.tick.after(LATE_WORD_COUNTS);
        self.timers.insert((until, Timer::Deliveries));
        for (header, body) in self
            .deliveries
            .take(id)
            .into_iter()
            .flat_map(|d| d.messages)
        {
            // Not the queue's own error queue, which may forward it to a service.
            let queue = self.space_error_queue(header.queue);
            let message = self.readmit(header.clone(), body);
            self.give_up_on(message, queue, REASON.to_owned());
            self.deliveries.possibly_delivered += 1;
            let stage = Stage::SetAside(until, queue);
            self.deliveries.add(id, stage, header, None);
        }
    }

    fn end_offers(&mut self, is_over: impl Fn(ReplyTo, Tick) -> bool) {
        let offers = &mut self.deliveries.offers;
        let over = offers.extract_if(.., |&to, (_, until)| is_over(to, *until));
        for (_, (message, _)) in over.collect::<Vec<_>>() {
            self.release(message);
        }
    }
}
