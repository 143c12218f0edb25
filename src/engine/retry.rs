//! Messages that fail: tries, waits, and error queues.

use super::{Change, Engine, Header, History, QueueId, catalog::Lookup};
use crate::{
    config::Automation,
    model::{Durability, MAX_REASON_CHARS, Name, Serial},
};

impl Engine {
    /// Counts a failed forward, and hides the message until the next is due.
    pub(super) fn retry_later(&mut self, message: Serial, reason: &str) {
        let mut header = self.count_failure(message, reason);
        let attempts = header
            .history
            .as_ref()
            .map_or(0, |history| history.attempts);
        let wait = self.catalog.queue(header.queue).config.wait_after(attempts);
        tracing::debug!(id = %self.message_id(message), attempts, reason, "a forward failed");
        if !wait.is_zero() {
            header.not_before = Some(self.now.wall.after(wait));
        }
        self.rewrite(header);
    }

    /// Returns a message whose dequeue was rolled back, or sets it aside if that keeps happening.
    pub(super) fn return_rolled_back(&mut self, message: Serial) {
        const REASON: &str = "its dequeue was rolled back";
        let slot = &self.messages[&message];
        match self.catalog.queue(slot.queue).config.max_rollbacks {
            None => self.release(message),
            Some(most) if slot.attempts().saturating_add(1) < most => {
                let header = self.count_failure(message, REASON);
                self.rewrite(header);
            }
            Some(_) => {
                let error_queue = self.error_queue(message);
                self.give_up_on(message, error_queue, REASON.to_owned());
            }
        }
    }

    /// Moves a message, with its id and control block, to where it waits for an operator.
    pub(super) fn give_up_on(&mut self, message: Serial, error_queue: QueueId, reason: String) {
        let header = self.count_failure(message, &reason);
        let (from, to) = (
            self.catalog.describe(header.queue),
            self.catalog.describe(error_queue),
        );
        let tries = header
            .history
            .as_ref()
            .map_or(0, |history| history.attempts);
        tracing::warn!(id = %self.message_id(message), from, to, tries, reason, "gave up on a message");
        let history = header.history.map(|history| History {
            attempts: 0,
            origin: history
                .origin
                .or_else(|| Some(self.catalog.queue(header.queue).name.clone())),
            reason: history.reason,
        });
        self.rewrite(Header {
            queue: error_queue,
            not_before: self
                .catalog
                .queue(error_queue)
                .config
                .first_due(None, self.now.wall),
            expires_at: None,
            place: None,
            history,
            ..header
        });
    }

    /// Its queue's error queue; or the space's, for one that has been through that before, so
    /// that no message goes round for ever.
    pub(super) fn error_queue(&mut self, message: Serial) -> QueueId {
        let slot = &self.messages[&message];
        let (origin, was_moved) = (slot.queue, slot.was_moved());
        let queue = self.catalog.queue(origin);
        let space = &self.catalog.spaces[queue.space].config;
        let is_last_stop = |name: &Name| {
            let config = space.queue(name);
            config.automation == Automation::Manual && config.max_rollbacks.is_none()
        };
        let own = queue.config.error_queue.clone();
        match own.filter(|name| *name != queue.name && (!was_moved || is_last_stop(name))) {
            Some(name) => self.open_sibling(origin, &name),
            None => self.space_error_queue(origin),
        }
    }

    pub(super) fn space_error_queue(&mut self, origin: QueueId) -> QueueId {
        let space = &self.catalog.spaces[self.catalog.queue(origin).space];
        self.open_sibling(origin, &space.config.error_queue.clone())
    }

    /// No limit on making queues may cost a message its last resort.
    fn open_sibling(&mut self, origin: QueueId, name: &Name) -> QueueId {
        let space = self.catalog.queue(origin).space;
        let existing = self.catalog.spaces[space].queues.get(name).copied();
        self.open_queue(
            existing.map_or(Lookup::Creatable(space), Lookup::Existing),
            name,
        )
    }

    fn count_failure(&mut self, message: Serial, reason: &str) -> Header {
        self.traffic_of(message).failures += 1;
        let mut header = self.messages[&message].header(message);
        let history = header.history.get_or_insert_default();
        history.attempts = history.attempts.saturating_add(1);
        history.reason = reason.chars().take(MAX_REASON_CHARS).collect();
        header
    }

    /// Replaces a stored message's header, and releases it.
    pub(super) fn rewrite(&mut self, header: Header) {
        let body = self.resident.get(&header.serial).cloned();
        let old = self.discard(header.serial);
        if header.durability == Durability::Persistent {
            self.batch.push(Change::UpdateMessage(header.clone()));
        }
        let serial = self.admit(header, body);
        let slot = self.messages.get_mut(&serial).expect("just admitted");
        slot.keep_deadlines_of(&old);
        match slot.queue == old.queue {
            true => self.release(serial),
            false => self.reveal(serial),
        }
    }
}
