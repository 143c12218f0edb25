//! Permissions on queues themselves.

#![deny(clippy::wildcard_enum_match_arm)]

use atmiq_proto::{
    model::Result,
    wire::{QueueCall, QueueRequest},
};

use crate::{
    Engine,
    config::{Object, Permission::*, Rights},
};

impl Engine {
    pub(super) fn check_queue_request(
        &self,
        rights: &Rights,
        request: &QueueRequest,
    ) -> Result<()> {
        let may = |permission| self.check_queue(rights, permission, &request.queue);
        match request.call {
            QueueCall::Show => may(Enqueue).or(may(Dequeue)).or(may(Administer)),
            // Settings can send messages to any service or queue, as the file can.
            QueueCall::Create(_) | QueueCall::Set(_) => rights.check(Administer, Object::Daemon),
            QueueCall::SetPaused(_) | QueueCall::Delete { .. } => may(Administer),
        }
    }
}
