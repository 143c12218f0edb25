//! The queue that a sequencer reads.

use std::sync::Arc;

use atmiq_proto::{
    format::hl7::Batch,
    model::{Result, Serial},
};

use super::{
    delivery::{Parcel, may_pass},
    reading::unreadable,
    stage::Stage,
};
use crate::{
    core::{Core, Place, cost_of_row},
    record::{Body, BodySource, Header},
};

const INTAKE_PER_STEP: usize = 256;

impl Core {
    pub(super) fn read_intake(
        &mut self,
        stage: &mut Stage,
        bodies: &mut dyn BodySource,
    ) -> Result<()> {
        let intake = self.configured_queue(&stage.ledger.config.intake);
        for count in 0.. {
            let Some(message) = self.catalog.queue(intake).next_to_deliver() else {
                break;
            };
            if count == INTAKE_PER_STEP || self.batch.is_full() {
                self.sequencers.stir();
                break;
            }
            let parcel = self.load_parcel(message, bodies);
            match parcel.and_then(|parcel| self.take_in(stage, message, &parcel)) {
                Ok(()) => self.remove(message),
                Err(cause) if may_pass(&cause) => return Err(cause),
                Err(cause) => {
                    self.check_disk_room(cost_of_row(cause.to_string().len()))?;
                    self.move_to_errors(stage, message, &cause.to_string());
                }
            }
            if stage.outbox_obstacle.is_none() {
                stage.outbox_obstacle = self.empty_outbox(stage, bodies).err();
            }
        }
        Ok(())
    }

    fn take_in(&mut self, stage: &mut Stage, message: Serial, parcel: &Parcel) -> Result<()> {
        if stage.ledger.config.fields.is_hl7
            && let Some(parts) = Batch::parts_of(&parcel.body.content.data).map_err(unreadable)?
        {
            return self.unpack(message, &parcel.body, &parts);
        }
        self.accept(stage, parcel).map(drop)
    }

    /// Puts a batch's messages at the head of its queue, where each can wait for room.
    fn unpack(&mut self, batch: Serial, whole: &Body, parts: &[&[u8]]) -> Result<()> {
        self.check_disk_room(parts.iter().map(|part| cost_of_row(part.len())).sum())?;
        // At the top, the newest is first.
        for part in parts.iter().rev() {
            let (serial, shared) = (self.new_serial(), self.messages[&batch].header(batch));
            let place = Place {
                top: true,
                ..Place::in_order(shared.priority, serial)
            };
            let header = Header {
                serial,
                size: part.len() as u32,
                place: Some(place),
                ..shared
            };
            let mut body = whole.clone();
            body.content.data = whole.content.data.slice_ref(part);
            self.admit(header, Some(Arc::new(body)));
            self.publish(serial);
        }
        Ok(())
    }
}
