//! One bounded step of a sequencer's own work: its outbox, its intake queue and its timers.

use atmiq_proto::model::Result;

use super::{Sequencer, delivery::configured_queue, notice::GapCause, record::Item};
use crate::{
    config::OnGap,
    core::{Core, Tick},
    record::BodySource,
};

const TIMEOUTS_PER_STEP: usize = 256;

impl Sequencer {
    pub fn step(&mut self, core: &mut Core, bodies: &mut dyn BodySource) {
        let was_blocked = self.obstacle().is_some();
        self.shared.now = core.now;
        let shared = &mut self.shared;
        shared.memory.prune(core.now, &mut shared.records);
        // The intake queue goes before the timers, as it may have what a stream waits for.
        self.outbox_obstacle = self.empty_outbox(core, bodies).err();
        self.other_obstacle = self.read_intake(core, bodies).err();
        let due = self.shared.outbox.len();
        if let Err(cause) = self.end_overdue_waits(core) {
            self.other_obstacle = Some(cause);
        }
        if self.shared.outbox.len() > due && self.outbox_obstacle.is_none() {
            self.outbox_obstacle = self.empty_outbox(core, bodies).err();
        }
        self.has_more_work |= self.outbox_obstacle.is_none() && !self.shared.outbox.is_empty();
        if let Some(cause) = self.obstacle().filter(|_| !was_blocked) {
            tracing::warn!(sequencer = %self.shared.name(), "messages must wait: {cause}");
        }
        self.store(core);
    }

    fn end_overdue_waits(&mut self, core: &mut Core) -> Result<()> {
        for _ in 0..TIMEOUTS_PER_STEP {
            let overdue = self
                .first_overdue()
                .filter(|(end, ..)| !self.is_behind(core, *end));
            let Some((_, name, thread)) = overdue else {
                return Ok(());
            };
            self.check_room_to_let_go(core, &name)?;
            self.change(&name, |stream, shared| {
                stream.stop_waiting(thread, GapCause::Timeout, shared)
            });
        }
        self.has_more_work = true;
        Ok(())
    }

    /// Whether the sequencer itself may be keeping out what a wait that ended at `end` is for.
    fn is_behind(&self, core: &Core, end: Tick) -> bool {
        let config = &self.shared.config;
        let came_in_time = |message| {
            let arrival = core.messages[&message].header(message).enqueued_at;
            core.now.wall.since(arrival) >= core.now.tick.since(end)
        };
        let unread = core
            .catalog
            .queue(configured_queue(core, &config.intake))
            .first_ready();
        // At `max_held`, only the end of a wait can move the intake queue on.
        let has_backlog = unread.is_some_and(came_in_time) && self.check_room_to_hold(core).is_ok();
        config.on_gap == OnGap::Release && (self.outbox_obstacle.is_some() || has_backlog)
    }

    /// Adds to the batch all that a sequencer has decided.
    pub fn store(&mut self, core: &mut Core) {
        self.send_notices(core);
        let shared = &mut self.shared;
        if shared.counters != shared.stored_counters {
            shared.stored_counters = shared.counters;
            shared.records.put(Item::Counters(shared.counters));
        }
        for change in shared.records.changes.drain(..) {
            core.batch.push(change);
        }
    }
}
