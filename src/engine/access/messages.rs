#![deny(clippy::wildcard_enum_match_arm)]

use crate::{config::Rights, engine::Engine, model::Result, wire::MessageRequest};

impl Engine {
    pub(super) fn check_message_request(&self, _: &Rights, _: &MessageRequest) -> Result<()> {
        todo!()
    }
}
