//! The queue that a sequencer reads.

use std::sync::Arc;

use atmiq_proto::{
    format::hl7::Batch,
    model::{Result, Serial},
};

use super::{
    delivery::{Parcel, configured_queue, load_parcel, may_pass},
    reading::unreadable,
    sequencer::Sequencer,
};
use crate::{
    core::{Core, Place, cost_of_row},
    record::{Body, BodySource, Header},
};

const INTAKE_PER_STEP: usize = 256;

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
    pub fn read_intake(&mut self, core: &mut Core, bodies: &mut dyn BodySource) -> Result<()> {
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
}
