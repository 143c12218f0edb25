//! Where a forward's results go. Room is held for them before the service is called.

use std::collections::BTreeSet;

use atmiq_proto::model::{Content, Name, Serial};

use crate::{
    QueueId,
    core::{Core, retry},
};

#[derive(Clone, Copy, Default)]
pub(super) struct Destinations {
    pub reply: Option<QueueId>,
    /// These two are set only for the last try.
    pub failure: Option<QueueId>,
    pub error: Option<QueueId>,
}

/// The queue of that name in `origin`'s space, made if the space allows it.
fn sibling(core: &mut Core, origin: QueueId, name: &Name) -> Option<QueueId> {
    let space = core.catalog.queue(origin).space;
    let lookup = core.catalog.look_up_in(space, name).ok()?;
    Some(core.open_queue(lookup, name))
}

impl Destinations {
    /// Fails with the one that is full.
    pub fn reserve(core: &mut Core, message: Serial, content: &Content) -> Result<Self, QueueId> {
        let slot = &core.messages[&message];
        let (origin, size) = (slot.queue, slot.size);
        let is_last_try =
            slot.attempts().saturating_add(1) >= core.catalog.queue(origin).config.tries;
        let mut destinations = Self::default();
        if let Some(name) = &content.reply_queue {
            let named = sibling(core, origin, name);
            destinations.reply =
                Some(named.unwrap_or_else(|| retry::space_error_queue(core, origin)));
        }
        if is_last_try {
            destinations = destinations.of_last_try(core, message, content);
        }
        let all = destinations.all();
        // The request's own place will come free.
        for &id in all.iter().filter(|&&id| id != origin) {
            let queue = core.catalog.queue(id);
            // The size of a reply is not known yet.
            let size = match Some(id) == destinations.error {
                true => size,
                false => 1,
            };
            // Waiting cannot make an empty queue any roomier.
            let is_in_use = queue.usage.messages + queue.usage.reserved > 0;
            if is_in_use && queue.usage.obstacle(queue.config.limits, size).is_some() {
                tracing::debug!(
                    queue = core.catalog.describe(origin),
                    full = core.catalog.describe(id),
                    "forwarding waits for room"
                );
                return Err(id);
            }
        }
        all.into_iter().for_each(|id| core.reserve_place(id));
        Ok(destinations)
    }

    /// Adds where a failure goes, and holds no room there.
    pub fn of_last_try(self, core: &mut Core, message: Serial, content: &Content) -> Self {
        let slot = &core.messages[&message];
        let (origin, was_moved) = (slot.queue, slot.was_moved());
        let failure = (content.failure_queue.as_ref()).and_then(|name| sibling(core, origin, name));
        Self {
            // A request fails once, and its failure, which has the same control block, never.
            failure: failure.filter(|&queue| queue != origin && !was_moved),
            error: Some(retry::error_queue(core, message)),
            ..self
        }
    }

    pub fn free(self, core: &mut Core) {
        self.all().into_iter().for_each(|id| core.free_place(id));
    }

    fn all(self) -> BTreeSet<QueueId> {
        let all = [self.reply, self.failure, self.error];
        all.into_iter().flatten().collect()
    }
}
