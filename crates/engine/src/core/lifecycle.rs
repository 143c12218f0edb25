//! The states of a message, and every move between them.
//!
//! ```text
//! admit ─▶ Uncommitted ─ publish ─▶ Delayed ─ due ─▶ Ready ─ lock ─▶ Locked ─ remove ─▶
//!                                                      ▲──── release ───┘
//! ```

use std::sync::Arc;

use atmiq_proto::model::{Durability, ErrorKind, Message, MessageId, Result, Serial};

use super::{Core, Event, Mark, Now, Slot, State, clock::Deadline, traffic::Traffic};
use crate::{
    config::QueueConfig,
    record::{Body, BodySource, Change, Header, QueueId},
};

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
        queue.usage.add(slot.size);
        queue.given_up += u64::from(slot.was_moved());
        space.usage.add(slot.size);
        if slot.durability == Durability::Volatile {
            space.volatile_bytes += u64::from(slot.size);
        }
        self.resident.extend(body.map(|body| (serial, body)));
        self.messages.insert(serial, slot);
        self.index(serial);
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
            let body = Arc::clone(&self.resident[&serial]);
            self.batch
                .push(Change::InsertMessage(slot.header(serial), body));
        }
    }

    /// Puts a message in the state that the time calls for: expired, delayed or ready.
    pub(crate) fn release(&mut self, serial: Serial) {
        let slot = &self.messages[&serial];
        let has_passed = |deadline: Deadline| deadline.tick <= self.now.tick;
        if slot.expires_at().is_some_and(has_passed) {
            return self.expire(serial);
        }
        let is_due = slot.not_before().is_none_or(has_passed);
        let queue = slot.queue;
        self.set_state(serial, if is_due { State::Ready } else { State::Delayed });
        self.unsynced.mark(Mark::Message(serial));
        self.events.emit(Event::Arrived(queue));
        if self.catalog.queue(queue).waiting > 0 {
            self.events.emit(Event::Awaited(serial));
        }
    }

    pub(crate) fn expire(&mut self, serial: Serial) {
        tracing::debug!(id = %self.message_id(serial), "a message expired");
        self.traffic_of(serial).expired += 1;
        if self.discard(serial).durability == Durability::Persistent {
            self.disk.expired.push(serial);
        }
    }

    /// Any number can expire at once, and a full disk has room to remove only so many at a time.
    /// One that is still stored at a restart expires again.
    pub(crate) fn delete_expired(&mut self) {
        if self.disk.expired.is_empty() {
            return;
        }
        let kept = self
            .disk
            .expired
            .len()
            .saturating_sub(self.batch.removals_left());
        for serial in self.disk.expired.drain(kept..) {
            self.batch.push(Change::DeleteMessage(serial));
        }
        if self.disk.expired.is_empty() {
            self.disk.expired.shrink_to(Change::RESERVED_REMOVALS);
        }
    }

    pub(crate) fn set_state(&mut self, serial: Serial, state: State) {
        self.unindex(serial);
        let slot = self.messages.get_mut(&serial).expect("just indexed");
        let arrivals = &mut self.catalog.queue_mut(slot.queue).arrivals;
        match (slot.state, state) {
            (State::Uncommitted, State::Uncommitted) => {}
            (State::Uncommitted, _) => arrivals.add(slot.first_due()),
            (_, State::Uncommitted) => arrivals.subtract(slot.first_due()),
            _ => {}
        }
        slot.state = state;
        self.index(serial);
    }

    /// Hides a message from other readers. With no `transaction`, the caller must release or remove it.
    pub(crate) fn lock(&mut self, serial: Serial, transaction: Option<Serial>) {
        self.set_state(serial, State::Locked);
        if let Some(transaction) = transaction {
            self.transactions
                .work_mut(transaction)
                .dequeued
                .push(serial);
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

    /// Like [`Core::remove`], for one of many that need not all go in the same commit.
    pub(crate) fn purge(&mut self, serial: Serial) {
        if self.discard(serial).durability == Durability::Persistent {
            self.batch.push_separable(Change::DeleteMessage(serial));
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
        self.unindex(serial);
        self.resident.remove(&serial);
        let slot = self.messages.swap_remove(&serial).expect("just indexed");
        let (queue, space) = self.catalog.queue_and_space(slot.queue);

        queue.usage.subtract(slot.size);
        if slot.state != State::Uncommitted {
            queue.arrivals.subtract(slot.first_due());
        }
        queue.given_up -= u64::from(slot.was_moved());
        space.usage.subtract(slot.size);
        if slot.durability == Durability::Volatile {
            space.volatile_bytes -= u64::from(slot.size);
        }
        slot
    }

    /// Gives a queue new settings, and sorts it anew if they change its order.
    pub(crate) fn configure_queue(&mut self, id: QueueId, config: QueueConfig) {
        let old = &self.catalog.queue(id).config;
        let mut messages = Vec::new();
        if (old.mode, old.order) != (config.mode, config.order) {
            let own = self.messages.iter().filter(|(_, slot)| slot.queue == id);
            messages.extend(own.map(|(&serial, _)| serial));
        }
        messages.iter().for_each(|&serial| self.unindex(serial));
        self.catalog.queue_mut(id).config = config;
        messages.iter().for_each(|&serial| self.index(serial));
    }

    fn index(&mut self, serial: Serial) {
        self.budget.step(1);
        let slot = &self.messages[&serial];
        let queue = self.catalog.queue_mut(slot.queue);
        let rank = slot.rank(serial, &queue.config);
        queue.enter(serial, slot.state, rank, slot.correlation());
        slot.timers(serial)
            .for_each(|(at, timer)| self.timers.set(at, timer));
    }

    fn unindex(&mut self, serial: Serial) {
        let slot = &self.messages[&serial];
        let queue = self.catalog.queue_mut(slot.queue);
        let rank = slot.rank(serial, &queue.config);
        if slot.state == State::Ready {
            self.events.emit(Event::Taken(slot.queue));
        }
        queue.leave(serial, slot.state, rank, slot.correlation());

        slot.timers(serial)
            .for_each(|(at, timer)| self.timers.cancel(at, timer));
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

    pub(crate) fn message(&self, header: &Header, body: &Body) -> Message {
        Message {
            id: self.message_id(header.serial),
            content: body.content.clone(),
            sender: body.sender.to_string(),
            correlation: header.correlation,
            priority: header.priority,
            durability: header.durability,
            enqueued_at: header.enqueued_at,
            not_before: header.not_before,
            expires_at: header.expires_at,
            failures: header
                .history
                .as_ref()
                .map_or(0, |history| history.attempts),
            failure_reason: header
                .history
                .as_ref()
                .map(|history| history.reason.clone()),
            failed_in: header
                .history
                .as_ref()
                .and_then(|history| history.origin.clone()),
        }
    }
}
