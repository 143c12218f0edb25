//! Taking in a store's messages at the start, with the indexes built in bulk.

use super::{Core, Event, Slot, groups, holds};
use crate::record::{Header, QueueId};

impl Core {
    /// Adds a stored message that nobody holds.
    pub(crate) fn load_message(&mut self, header: Header) {
        let serial = header.serial;
        let mut slot = Slot::new(header, self.now);
        let (queue, space) = self.catalog.queue_and_space(slot.queue);
        slot.state = slot.state_at(self.now.tick);
        queue.add_usage(space, &slot);
        queue.arrivals.add(slot.first_due());
        queue.load(serial, &slot);
        self.slot_bytes += slot.footprint() + queue.memory_per_message();
        self.unsettled_groups.note(queue, &slot);
        groups::set_parked_hold(self, serial, &slot, true);
        self.messages.insert(serial, slot);
    }

    /// Must come between the last [`Core::load_message`] and any change to those messages.
    pub(crate) fn finish_loading(&mut self) {
        for (&id, queue) in &mut self.catalog.queues {
            queue.finish_loading();
            queue.mind_timer(id, &mut self.timers);
        }
    }

    /// Tells of what was loaded, and lets nobody see what has expired meanwhile.
    pub(crate) fn announce_loaded(&mut self) {
        let filled = self.catalog.queues.iter();
        let filled = filled.filter(|(_, queue)| queue.depth() > 0);
        let mut ids: Vec<QueueId> = filled.map(|(&id, _)| id).collect();
        ids.sort_unstable();
        for id in ids {
            if (self.catalog.queue(id).wakes_at).is_some_and(|at| at <= self.now.tick) {
                holds::catch_up_if_budget_allows(self, id);
            }
            self.events.emit(Event::Arrived(id));
        }
    }
}
