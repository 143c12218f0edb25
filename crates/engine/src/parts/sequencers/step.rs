//! One bounded step of a sequencer's own work: its outbox, its intake queue and its timers.

use atmiq_proto::{
    format::hl7::Batch,
    model::{Result, Serial},
};

use super::{
    Sequencer,
    delivery::{Parcel, configured_queue, load_parcel, may_pass},
    notice::GapCause,
    reading::unreadable,
    record::Key,
    unpacking::Unpacking,
};
use crate::{
    config::OnGap,
    core::{Core, Tick},
    record::BodySource,
};

/// However little of the turn is left, so that a short run leaves in one commit.
pub(super) const LEAST_PER_STEP: usize = 16;

/// Whether a loop that has done so many pieces leaves the rest to a later turn.
pub(super) fn must_pause(core: &Core, done: usize) -> bool {
    done >= LEAST_PER_STEP && core.should_yield()
}

impl Sequencer {
    pub fn step(&mut self, core: &mut Core, bodies: &mut dyn BodySource) {
        let was_blocked = self.obstacle().is_some();
        self.shared.now = core.now;
        (self.outbox_obstacle, self.other_obstacle) = (None, None);
        self.awaits_bodies = false;
        self.continue_release(core);
        self.empty_outbox(core, bodies);
        // The intake queue goes before the timers, as it may have what a stream waits for.
        self.other_obstacle = self.read_intake(core, bodies).err();
        if let Err(cause) = self.end_overdue_waits(core, bodies) {
            self.other_obstacle = Some(cause);
        }
        self.prune(core);
        self.has_more_work |=
            self.outbox_obstacle.is_none() && !self.awaits_bodies && !self.shared.outbox.is_empty();
        match self.is_releasing() {
            true => self.has_more_work = true,
            false => self.dismiss_waiters(core),
        }
        if let Some(cause) = self.obstacle().filter(|_| !was_blocked) {
            tracing::warn!(sequencer = %self.shared.name, "messages must wait: {cause}");
        }
        self.store(core);
    }

    /// Whether a release is under way, and only needs more turns.
    pub fn is_releasing(&self) -> bool {
        self.releasing.is_some() && self.release_obstacle.is_none()
    }

    /// Sends on what one decision has let go, ahead of the next.
    pub fn follow_up(&mut self, core: &mut Core, bodies: &mut dyn BodySource) {
        self.send_notices(core);
        self.shared.write(core);
        self.empty_outbox(core, bodies);
    }

    /// Whether the next decision waits for a later step.
    fn pauses(&mut self, core: &Core, done: usize) -> bool {
        self.has_more_work |= must_pause(core, done);
        self.releasing.is_some() || must_pause(core, done)
    }

    fn prune(&mut self, core: &mut Core) {
        let mut done = 0;
        while let Some(order) = self.shared.memory.prune(core.now) {
            self.shared.delete(Key::Seen(order));
            self.shared.write(core);
            done += 1;
            if must_pause(core, done) {
                return self.has_more_work = true;
            }
        }
    }

    fn read_intake(&mut self, core: &mut Core, bodies: &mut dyn BodySource) -> Result<()> {
        let intake = configured_queue(core, &self.shared.config.intake);
        for done in 0.. {
            if let Some(unpacking) = &mut self.unpacking {
                if !unpacking.advance(core)? {
                    self.has_more_work = true;
                    break;
                }
                self.unpacking = None;
            }
            let next = core.catalog.queue(intake).next_to_deliver();
            let Some(message) = next.filter(|_| !self.pauses(core, done)) else {
                break;
            };
            if !core.has_bodies(&[message], bodies) {
                self.awaits_bodies = true;
                break;
            }
            let parcel = load_parcel(core, message, bodies);
            match parcel.and_then(|parcel| self.take_in(core, message, &parcel)) {
                Ok(()) => {}
                Err(cause) if may_pass(&cause) => return Err(cause),
                Err(cause) => {
                    self.shared.secure_records(core)?;
                    self.move_to_errors(core, message, &cause.to_string());
                }
            }
            self.follow_up(core, bodies);
        }
        Ok(())
    }

    fn take_in(&mut self, core: &mut Core, message: Serial, parcel: &Parcel) -> Result<()> {
        if self.shared.config.fields.is_hl7
            && let Some(parts) = Batch::parts_of(&parcel.body.content.data).map_err(unreadable)?
        {
            self.unpacking = Some(Unpacking::begin(core, message, &parcel.body, &parts));
            return Ok(());
        }
        self.accept(core, parcel).map(|_| core.remove(message))
    }

    fn end_overdue_waits(&mut self, core: &mut Core, bodies: &mut dyn BodySource) -> Result<()> {
        for done in 0.. {
            let overdue = self.first_overdue();
            let overdue = overdue.filter(|(end, ..)| !self.is_behind(core, *end));
            let Some((_, name, thread)) = overdue.filter(|_| !self.pauses(core, done)) else {
                break;
            };
            self.shared.secure_records(core)?;
            self.stop_waiting(core, &name, thread, GapCause::Timeout);
            self.follow_up(core, bodies);
        }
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
        let is_arriving = self.unpacking.is_some() || intake.is_held();
        let has_unread = is_arriving || intake.first_ready().is_some_and(came_in_time);
        // At `max_held`, only the end of a wait can move the intake queue on.
        let has_backlog = has_unread && self.check_room_to_hold(core).is_ok();
        config.on_gap == OnGap::Release && (self.outbox_obstacle.is_some() || has_backlog)
    }
}
