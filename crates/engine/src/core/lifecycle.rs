//! The states of a message, and every move between them.
//!
//! ```text
//! admit ─▶ Uncommitted ─ publish ─▶ Delayed ─ due ─▶ Ready ─ lock ─▶ Locked ─ remove ─▶
//!                                                      ▲──── release ───┘
//! ```
//!
//! A message with a group is `Blocked` in place of `Ready`, until it is its turn.

use std::sync::Arc;

use atmiq_proto::model::{Durability, ErrorKind, Message, MessageId, Result, Serial};

use super::{Core, Event, Mark, Now, Slot, State, chunks, groups, retry, traffic::Traffic, unique};
use crate::record::{Body, BodySource, Change, Header, QueueId};

impl Core {
    /// Counts a message against its queue, unseen as yet. `body` is `None` if it is stored.
    pub(crate) fn admit(&mut self, header: Header, body: Option<Arc<Body>>) -> Serial {
        self.admit_at(self.now, header, body)
    }

    /// `now` pins the message's times to the steady clock.
    pub(crate) fn admit_at(&mut self, now: Now, header: Header, body: Option<Arc<Body>>) -> Serial {
        let serial = header.serial;
        let slot = Slot::new(header, now);
        let (queue, space) = self.catalog.queue_and_space(slot.queue);
        queue.add_usage(space, &slot);
        queue.enter(serial, &slot);
        if let Some(body) = body {
            self.resident.insert(serial, body);
        }
        self.slot_bytes += slot.footprint() + queue.memory_per_message();
        groups::set_parked_hold(self, serial, &slot, true);
        self.messages.insert(serial, slot);
        self.budget.step(1);
        serial
    }

    /// Stores an admitted message and lets readers see it.
    pub(crate) fn publish(&mut self, serial: Serial) {
        self.store_message(serial);
        self.reveal(serial);
    }

    /// Lets readers see a message that is new to its queue.
    pub(crate) fn reveal(&mut self, serial: Serial) {
        let now = self.now.tick;
        self.traffic_of(serial).enqueued.count(now);
        self.release(serial);
    }

    pub(crate) fn traffic_of(&mut self, message: Serial) -> &mut Traffic {
        &mut self
            .catalog
            .queue_mut(self.messages[&message].queue)
            .traffic
    }

    pub(crate) fn store_message(&mut self, serial: Serial) {
        let slot = &self.messages[&serial];
        if slot.durability == Durability::Persistent {
            let (header, body) = (slot.header(serial), Arc::clone(&self.resident[&serial]));
            let has_unique_id = header.unique_id().is_some();
            self.batch.push(Change::InsertMessage(header, body));
            if has_unique_id {
                unique::store(self, serial);
            }
        }
    }

    /// Puts a message in the state that the time calls for: expired, delayed or ready.
    pub(crate) fn release(&mut self, serial: Serial) {
        let slot = &self.messages[&serial];
        if slot.is_expired(self.now.tick) {
            return self.expire(serial);
        }
        make_available(self, serial, slot.state_at(self.now.tick));
    }

    pub(crate) fn expire(&mut self, serial: Serial) {
        tracing::debug!(id = %self.message_id(serial), "a message expired");
        self.traffic_of(serial).expired += 1;
        let queue = self.catalog.queue(self.messages[&serial].queue);
        match queue.config.expired_to.clone() {
            Some(name) => retry::move_expired(self, serial, &name),
            None => self.purge(serial),
        }
    }

    pub(crate) fn set_state(&mut self, serial: Serial, state: State) {
        let slot = self.messages.get_mut(&serial).expect("it was admitted");
        let queue = self.catalog.queue_mut(slot.queue);
        queue.leave(serial, slot);
        match (slot.state, state) {
            (State::Uncommitted, State::Uncommitted) => {}
            (State::Uncommitted, _) => queue.arrivals.add(slot.first_due()),
            (_, State::Uncommitted) => queue.arrivals.subtract(slot.first_due()),
            _ => {}
        }
        if std::mem::replace(&mut slot.state, state) == State::Ready {
            self.events.emit(Event::Taken(slot.queue));
        }
        queue.enter(serial, slot);
        queue.mind_timer(slot.queue, &mut self.timers);
        self.unsettled_groups.note(queue, slot);
        self.budget.step(slot.steps_to_index());
    }

    /// Hides a message from other readers. With no `transaction`, the caller must release or remove it.
    pub(crate) fn lock(&mut self, serial: Serial, transaction: Option<Serial>) {
        self.set_state(serial, State::Locked);
        if let Some(transaction) = transaction {
            self.transactions
                .work_mut(transaction)
                .dequeued
                .push(serial);
            chunks::spill_if_oversized(self, transaction);
        }
    }

    /// Takes a message out of its queue and out of the store.
    pub(crate) fn remove(&mut self, serial: Serial) {
        if self.consume(serial) == Durability::Persistent {
            self.batch.push(Change::DeleteMessage(serial));
        }
    }

    /// Takes a message out of its queue, and leaves its row to the caller.
    pub(crate) fn consume(&mut self, serial: Serial) -> Durability {
        let slot = self.discard(serial);
        if slot.state != State::Uncommitted {
            let queue = self.catalog.queue_mut(slot.queue);
            queue.traffic.dequeued.count(self.now.tick);
        }
        slot.durability
    }

    /// Like [`Core::remove`], for one that no reader has taken.
    pub(crate) fn purge(&mut self, serial: Serial) {
        if self.discard(serial).durability == Durability::Persistent {
            self.batch.push(Change::DeleteMessage(serial));
        }
    }

    /// Takes a message out of memory only.
    pub(super) fn discard(&mut self, serial: Serial) -> Slot {
        let slot = self.take_back(serial);
        self.unsynced.mark(Mark::Queue(slot.queue));
        self.events.emit(Event::Room(slot.queue));
        slot
    }

    /// Undoes [`Core::admit`]. It made no room that was not there before, so nobody is told.
    pub(crate) fn take_back(&mut self, serial: Serial) -> Slot {
        self.resident.remove(&serial);
        let slot = self.messages.remove(&serial).expect("it was admitted");
        let (queue, space) = self.catalog.queue_and_space(slot.queue);
        queue.leave(serial, &slot);
        queue.mind_timer(slot.queue, &mut self.timers);
        queue.subtract_usage(space, &slot);
        if slot.state != State::Uncommitted {
            queue.arrivals.subtract(slot.first_due());
        }
        if slot.state == State::Ready {
            self.events.emit(Event::Taken(slot.queue));
        }
        self.slot_bytes -= slot.footprint() + queue.memory_per_message();
        self.unsettled_groups.note(queue, &slot);
        groups::set_parked_hold(self, serial, &slot, false);
        self.budget.step(slot.steps_to_index());
        slot
    }

    pub(crate) fn find_by_id(&self, queue: QueueId, id: MessageId) -> Option<Serial> {
        let serial = id.serial_in(self.meta.store)?;
        (self.messages.get(&serial)?.queue == queue).then_some(serial)
    }

    /// Sets the message aside if its body is lost, so that it blocks nobody.
    pub(crate) fn load_body(
        &mut self,
        serial: Serial,
        bodies: &mut dyn BodySource,
    ) -> Result<Arc<Body>> {
        if let Some(body) =
            (self.resident.get(&serial).cloned()).or_else(|| self.fetches.take(serial))
        {
            return Ok(body);
        }
        bodies.body(serial).map(Arc::new).map_err(|cause| {
            let id = self.message_id(serial);
            let queue = self.catalog.describe(self.messages[&serial].queue);
            tracing::error!(%id, queue, "cannot read a message: {cause}");
            if cause.kind() != ErrorKind::Damaged {
                return cause;
            }
            self.set_state(serial, State::Damaged);
            ErrorKind::Damaged.because(format!(
                "message {id} in {queue} is damaged and was set aside: {cause}"
            ))
        })
    }

    /// As a reader gets it.
    pub(crate) fn message(&self, serial: Serial, body: &Body) -> Message {
        let slot = &self.messages[&serial];
        let (failures, failure_reason) = slot.failures();
        Message {
            id: self.message_id(serial),
            content: body.content.clone(),
            sender: body.sender.to_string(),
            correlation: slot.correlation().cloned(),
            group: slot.group().map(Into::into),
            unique_id: slot.unique_id().map(Into::into),
            priority: slot.priority,
            durability: slot.durability,
            enqueued_at: slot.enqueued_at,
            not_before: slot.not_before().map(|deadline| deadline.wall),
            expires_at: slot.expires_at().map(|deadline| deadline.wall),
            failures,
            failure_reason: failure_reason.map(Into::into),
            failed_in: slot.history().and_then(|history| history.origin.clone()),
        }
    }
}

/// `state` is one in which readers may ask for it.
pub(super) fn make_available(core: &mut Core, serial: Serial, state: State) {
    core.set_state(serial, state);
    let queue = core.messages[&serial].queue;
    core.unsynced.mark(Mark::Message(serial));
    core.events.emit(Event::Arrived(queue));
    if core.catalog.queue(queue).waiting > 0 {
        core.events.emit(Event::Awaited(serial));
    }
}
