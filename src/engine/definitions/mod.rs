//! Queues that an operator makes, changes, pauses and deletes.

use super::{Caller, Engine};
use crate::{
    model::Result,
    wire::{QueueRequest, Reply},
};

impl Engine {
    pub(super) fn queue_request(&mut self, _: &Caller, _: QueueRequest) -> Result<Reply> {
        todo!()
    }
}
