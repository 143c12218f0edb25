//! Dequeues outside a transaction, from the reply until the reader is known to have it.
//!
//! The dequeue's one sync marks the message's row. It is deleted once the reader has shown that
//! it read the reply, and unmarked if it says that it did not. If nobody says, the message goes
//! to the error queue.

use std::{collections::BTreeMap, ops::RangeBounds, sync::Arc, time::Duration};

use atmiq_proto::{
    model::{DeliveryId, Durability, Serial},
    wire::{Reply, Request, Settled},
};

use crate::{
    core::{Answer, Core, Receipt, ReplyTo, SessionId, Tick, Timers, groups, retry},
    record::{Body, Change, Header, History, QueueId},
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

impl Stage {
    /// A message that may yet come back to its place keeps the next of its group waiting.
    fn set_hold(self, core: &mut Core, header: &Header, holds: bool) {
        if !matches!(self, Self::SetAside(..)) {
            groups::set_delivery_hold(core, header, holds);
        }
    }
}

/// What may have lasted long enough.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Offer(ReplyTo),
    Stage(DeliveryId),
}

struct Delivery {
    /// As they were before the dequeue, with the bodies that the store cannot give.
    messages: Vec<(Header, Option<Arc<Body>>)>,
    stage: Stage,
}

#[derive(Default)]
pub(crate) struct Deliveries {
    all: BTreeMap<DeliveryId, Delivery>,
    sent: BTreeMap<ReplyTo, DeliveryId>,
    /// Locked messages that wait for their reader to ask again, and until when.
    offers: BTreeMap<ReplyTo, (Serial, Tick)>,
    timers: Timers<Timer>,
    pub(super) possibly_delivered: u64,
}

impl Delivery {
    fn is_from(&self, queue: QueueId) -> bool {
        self.messages
            .iter()
            .any(|(header, _)| header.queue == queue)
    }
}

impl Deliveries {
    pub(super) fn offered(&self) -> impl Iterator<Item = Serial> {
        self.offers.values().map(|&(message, _)| message)
    }

    fn take(&mut self, core: &mut Core, id: DeliveryId) -> Option<Delivery> {
        let delivery = self.all.remove(&id)?;
        if let Stage::Sent(to) = delivery.stage {
            self.sent.remove(&to);
        }
        for (header, _) in &delivery.messages {
            core.catalog.queue_mut(header.queue).in_delivery -= 1;
            delivery.stage.set_hold(core, header, false);
        }
        Some(delivery)
    }

    fn add(
        &mut self,
        core: &mut Core,
        id: DeliveryId,
        stage: Stage,
        header: Header,
        body: Option<Arc<Body>>,
    ) {
        core.catalog.queue_mut(header.queue).in_delivery += 1;
        stage.set_hold(core, &header, true);
        let messages = Vec::new();
        let delivery = self.all.entry(id).or_insert(Delivery { messages, stage });
        delivery.messages.push((header, body));
    }

    /// Takes a message out of its queue. [`Self::await_receipt`] must follow.
    pub(super) fn send(&mut self, core: &mut Core, id: DeliveryId, message: Serial) {
        let header = core.messages[&message].header(message);
        let body = core.resident.get(&header.serial).cloned();
        if core.consume(header.serial) == Durability::Persistent {
            let mut marked = header.clone();
            marked.history.get_or_insert_default().delivery = Some(id);
            core.batch.push(Change::UpdateMessage(marked));
            core.batch.handed_over += 1;
        }
        let stage = Stage::InDoubt(core.now.tick);
        self.add(core, id, stage, header, body);
    }

    pub(super) fn await_receipt(
        &mut self,
        core: &mut Core,
        to: ReplyTo,
        id: DeliveryId,
    ) -> Receipt {
        if let Some(delivery) = self.all.get_mut(&id) {
            delivery.stage = Stage::Sent(to);
        }
        // A client that uses a call id twice has read the first reply.
        if let Some(earlier) = self.sent.insert(to, id).filter(|&old| old != id) {
            self.confirm(core, earlier);
            self.sent.insert(to, id);
        }
        Receipt::Taken(id)
    }

    /// A link may have died unnoticed while its reader waited. So that reader is only told to ask
    /// again, and if it does not, the message is certainly undelivered.
    pub(super) fn offer(&mut self, core: &mut Core, to: ReplyTo, message: Serial) -> Answer {
        self.end_offers(core, to..=to);
        let until = core.now.tick.after(OFFER_LASTS);
        core.lock(message, None);
        self.offers.insert(to, (message, until));
        self.timers.set(until, Timer::Offer(to));
        Reply::Again.into()
    }

    pub(crate) fn settle(&mut self, core: &mut Core, last: DeliveryId, received: bool) -> Reply {
        self.confirm_before(core, last);
        let mut returned = false;
        match received {
            _ if last.reader == ANONYMOUS => {}
            true => self.confirm(core, last),
            false => returned = self.put_back(core, last),
        }
        Reply::Settled(Settled { returned })
    }

    fn confirm_before(&mut self, core: &mut Core, next: DeliveryId) {
        let earlier = DeliveryId { number: 0, ..next }..next;
        while next.reader != ANONYMOUS
            && let Some((&id, _)) = self.all.range(earlier.clone()).next()
        {
            self.confirm(core, id);
        }
    }

    pub(crate) fn confirm(&mut self, core: &mut Core, id: DeliveryId) {
        let Some(Delivery { messages, stage }) = self.take(core, id) else {
            return;
        };
        for (header, _) in messages {
            match stage {
                Stage::SetAside(_, queue) if is_untouched(core, header.serial, queue) => {
                    let id = core.message_id(header.serial);
                    tracing::info!(%id, "a reader has confirmed a message, so it left the error queue");
                    core.remove(header.serial);
                }
                Stage::SetAside(..) => {}
                _ if header.durability == Durability::Volatile => {}
                _ => {
                    core.delete_later(header.serial);
                    // A reader that has left is not there to confirm again after a crash.
                    let has_left = matches!(stage, Stage::InDoubt(_));
                    core.write_within(if has_left {
                        Duration::ZERO
                    } else {
                        DELETE_WITHIN
                    });
                }
            }
        }
    }

    /// Says whether its messages are now back in their places.
    pub(crate) fn put_back(&mut self, core: &mut Core, id: DeliveryId) -> bool {
        let Some(Delivery { messages, stage }) = self.take(core, id) else {
            return false;
        };
        for (header, body) in messages {
            match stage {
                Stage::SetAside(_, queue) if is_untouched(core, header.serial, queue) => {
                    retry::rewrite(core, header);
                }
                Stage::SetAside(..) => {}
                _ => {
                    if header.durability == Durability::Persistent {
                        core.batch.push(Change::UpdateMessage(header.clone()));
                    }
                    let message = readmit(core, header, body);
                    core.release(message);
                }
            }
        }
        true
    }

    pub(super) fn lose_reader(&mut self, core: &mut Core, session: SessionId) {
        self.end_offers(core, ReplyTo::all_of(session));
        let until = core.now.tick.after(core.config.handover_timeout);
        let Self { all, sent, .. } = self;
        for (_, id) in sent.extract_if(ReplyTo::all_of(session), |_, _| true) {
            all.entry(id)
                .and_modify(|delivery| delivery.stage = Stage::InDoubt(until));
            self.timers.set(until, Timer::Stage(id));
        }
    }

    /// Gives the header back, unless its message was on its way to a reader.
    pub(crate) fn restore(&mut self, core: &mut Core, mut header: Header) -> Option<Header> {
        let history = header.history.as_mut();
        let Some(id) = history.and_then(|history| history.delivery.take()) else {
            return Some(header);
        };
        header.history.take_if(|rest| *rest == History::default());
        let until = core.now.tick.after(core.config.handover_timeout);
        self.add(core, id, Stage::InDoubt(until), header, None);
        self.timers.set(until, Timer::Stage(id));
        None
    }

    /// Takes them all for received, since no row may outlive its queue.
    pub(crate) fn end_all_from(&mut self, core: &mut Core, queue: QueueId) {
        if core.catalog.queue(queue).in_delivery == 0 {
            return;
        }
        core.budget.step(self.all.len() / 8);
        let all = self.all.iter();
        let own = all.filter(|(_, delivery)| delivery.is_from(queue));
        for (id, stage) in own.map(|(&id, d)| (id, d.stage)).collect::<Vec<_>>() {
            match stage {
                Stage::SetAside(..) => drop(self.take(core, id)),
                _ => self.confirm(core, id),
            }
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Tick> {
        self.timers.next()
    }

    /// Deals with what has fallen due, or with a turn's worth of it.
    pub(super) fn advance(&mut self, core: &mut Core) {
        while !core.should_yield()
            && let Some(timer) = self.timers.pop_due(core.now.tick)
        {
            core.budget.step(1);
            match timer {
                Timer::Offer(to) => self.end_offers(core, to..=to),
                Timer::Stage(id) => self.review(core, id),
            }
        }
    }

    fn review(&mut self, core: &mut Core, id: DeliveryId) {
        let now = core.now.tick;
        match self.all.get(&id).map(|delivery| delivery.stage) {
            Some(Stage::InDoubt(until)) if until <= now => self.set_aside(core, id),
            Some(Stage::SetAside(until, _)) if until <= now => drop(self.take(core, id)),
            _ => {}
        }
    }

    fn set_aside(&mut self, core: &mut Core, id: DeliveryId) {
        let until = core.now.tick.after(LATE_WORD_COUNTS);
        self.timers.set(until, Timer::Stage(id));
        for (header, body) in self.take(core, id).into_iter().flat_map(|d| d.messages) {
            // Not the queue's own error queue, which may be automatic.
            let queue = retry::space_error_queue(core, header.queue);
            let message = readmit(core, header.clone(), body);
            retry::give_up_on(core, message, queue, REASON.to_owned());
            self.possibly_delivered += 1;
            let stage = Stage::SetAside(until, queue);
            self.add(core, id, stage, header, None);
        }
    }

    fn end_offers(&mut self, core: &mut Core, readers: impl RangeBounds<ReplyTo>) {
        for (to, (message, until)) in self.offers.extract_if(readers, |_, _| true) {
            self.timers.cancel(until, Timer::Offer(to));
            core.release(message);
        }
    }

    /// A client makes a call only once it has the reply to its last, or to say that it has not.
    pub(crate) fn hear_from_reader(&mut self, core: &mut Core, to: ReplyTo, request: &Request) {
        if !self.offers.is_empty() {
            self.end_offers(core, ReplyTo::all_of(to.session));
        }
        if request.is_settlement() {
            return;
        }
        if let Some(next) = request.delivery() {
            self.confirm_before(core, next);
        }
        let first = *ReplyTo::all_of(to.session).start();
        while let Some((_, &id)) = self.sent.range(first..to).next() {
            self.confirm(core, id);
        }
    }
}

/// Whether a message that was set aside still lies there.
fn is_untouched(core: &Core, message: Serial, error_queue: QueueId) -> bool {
    core.messages.get(&message).is_some_and(|slot| {
        slot.queue == error_queue
            && slot.state.is_available()
            && slot
                .history()
                .is_some_and(|history| history.reason == REASON)
    })
}

/// Gives a message back to its queue, with its times pinned as they were.
fn readmit(core: &mut Core, header: Header, body: Option<Arc<Body>>) -> Serial {
    core.admit_at(core.eras.now_for(header.serial, core.now), header, body)
}
