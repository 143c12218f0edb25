//! Replacing an HL7 batch in the intake queue with its messages, where each can wait for room.
//! That is one transaction, which may take several turns.

use std::sync::Arc;

use atmiq_proto::model::{Result, Serial};
use bytes::Bytes;

use super::step::must_pause;
use crate::{
    core::{Cause, Core, Labels, Place},
    record::{Body, Header},
};

pub(super) struct Unpacking {
    transaction: Serial,
    header: Header,
    body: Arc<Body>,
    parts: Vec<Bytes>,
}

impl Unpacking {
    pub fn begin(core: &mut Core, batch: Serial, body: &Arc<Body>, parts: &[&[u8]]) -> Self {
        let transaction = core.open_own_transaction(Arc::clone(&body.sender));
        let header = core.messages[&batch].header(batch);
        core.lock(batch, Some(transaction));
        let part = |part: &&[u8]| body.content.data.slice_ref(part);
        Self {
            transaction,
            header,
            body: Arc::clone(body),
            parts: parts.iter().map(part).collect(),
        }
    }

    /// Says whether it is over.
    pub fn advance(&mut self, core: &mut Core) -> Result<bool> {
        // An operator may have rolled it back.
        if !core.transactions.contains_key(&self.transaction) {
            return Ok(true);
        }
        let mut done = 0;
        // At the top of a queue, the newest is first.
        while let Some(part) = self.parts.last() {
            if must_pause(core, done) {
                return Ok(false);
            }
            let serial = core.new_serial();
            let place = Place {
                top: true,
                ..Place::in_order(self.header.priority, serial)
            };
            let header = Header {
                serial,
                size: part.len() as u32,
                place: Some(place),
                // A group would keep them in the order in which they are made.
                labels: Labels::of(&self.body.content, None, None),
                ..self.header.clone()
            };
            let mut body = Body::clone(&self.body);
            body.content.data = part.clone();
            core.stage(self.transaction, header, body)?;
            self.parts.pop();
            done += 1;
        }
        core.commit(self.transaction);
        Ok(true)
    }

    pub fn give_up(self, core: &mut Core) {
        if core.transactions.contains_key(&self.transaction) {
            core.abort(self.transaction, Cause::Asked);
        }
    }
}
