//! What an operator can see of messages, and do to them.

use super::{BodySource, Caller, Engine};
use crate::{
    model::Result,
    wire::{MessageRequest, Reply},
};

impl Engine {
    pub(super) fn message_request(
        &mut self,
        _: &Caller,
        _: MessageRequest,
        _: &mut dyn BodySource,
    ) -> Result<Reply> {
        todo!()
    }
}
