#![deny(clippy::wildcard_enum_match_arm)]

use crate::{config::Rights, engine::Engine, model::Result, wire::QueueRequest};

impl Engine {
    pub(super) fn check_queue_request(&self, _: &Rights, _: &QueueRequest) -> Result<()> {
        todo!()
    }
}
