//! One bounded step of a sequencer's own work: its outbox, its intake queue and its timers.

use std::sync::Arc;

use atmiq_proto::{
    format::hl7::Batch,
    model::{Result, Serial},
};

use super::{
    Sequencer,
    delivery::{Parcel, configured_queue, load_parcel, may_pass},
    notice::GapCause,
    reading::unreadable,
    record::{Item, Key},
};
use crate::{
    config::OnGap,
    core::{Core, Place, Tick, cost_of_row},
    record::{Body, BodySource, Header},
};

const INTAKE_PER_STEP: usize = 256;
const PRUNED_PER_STEP: usize = 256;
const TIMEOUTS_PER_STEP: usize = 256;

/// Puts a batch's messages at the head of its queue, where each can wait for room.
fn unpack(core: &mut Core, batch: Serial, whole: &Body, parts: &[&[u8]]) -> Result<()> {
    core.check_disk_room(parts.iter().map(|part| cost_of_row(part.len())).sum())?;
    // At the top, the newest is first.
    for part in parts.iter().rev() {
        let (serial, outer) = (core.new_serial(), core.messages[&batch].header(batch));
        let place = Place {
            top: true,
            ..Place::in_order(outer.priority, serial)
        };
        let header = Header {
            serial,
            size: part.len() as u32,
            place: Some(place),
            ..outer
        };
        let mut body = whole.clone();
        body.content.data = whole.content.data.slice_ref(part);
        core.admit(header, Some(Arc::new(body)));
        core.publish(serial);
    }
    Ok(())
}

impl Sequencer {
    pub fn step(&mut self, core: &mut Core, bodies: &mut dyn BodySource) {
        let was_blocked = self.obstacle().is_some();
        self.shared.now = core.now;
        for _ in 0..PRUNED_PER_STEP {
            let Some(order) = self.shared.memory.prune(core.now) else {
                break;
            };
            self.shared.delete(Key::Seen(order));
        }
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
            tracing::warn!(sequencer = %self.shared.name, "messages must wait: {cause}");
        }
        self.store(core);
    }

    fn read_intake(&mut self, core: &mut Core, bodies: &mut dyn BodySource) -> Result<()> {
        let intake = configured_queue(core, &self.shared.config.intake);
        for count in 0.. {
            let Some(message) = core.catalog.queue(intake).next_to_deliver() else {
                break;
            };
            if count == INTAKE_PER_STEP || core.batch.is_full() {
                self.has_more_work = true;
                break;
            }
            let parcel = load_parcel(core, message, bodies);
            match parcel.and_then(|parcel| self.take_in(core, message, &parcel)) {
                Ok(()) => core.remove(message),
                Err(cause) if may_pass(&cause) => return Err(cause),
                Err(cause) => {
                    core.check_disk_room(cost_of_row(cause.to_string().len()))?;
                    self.move_to_errors(core, message, &cause.to_string());
                }
            }
            if self.outbox_obstacle.is_none() {
                self.outbox_obstacle = self.empty_outbox(core, bodies).err();
            }
        }
        Ok(())
    }

    fn take_in(&mut self, core: &mut Core, message: Serial, parcel: &Parcel) -> Result<()> {
        if self.shared.config.fields.is_hl7
            && let Some(parts) = Batch::parts_of(&parcel.body.content.data).map_err(unreadable)?
        {
            return unpack(core, message, &parcel.body, &parts);
        }
        self.accept(core, parcel).map(drop)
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
        let intake = core.catalog.queue(configured_queue(core, &config.intake));
        let unread = intake.first_ready();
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
            shared.put(Item::Counters(shared.counters));
        }
        for change in shared.changes.drain(..) {
            core.batch.push(change);
        }
    }
}
