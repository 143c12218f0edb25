#![deny(clippy::wildcard_enum_match_arm)]

use crate::{config::Rights, engine::Engine, model::Result, wire::OverviewRequest};

impl Engine {
    pub(super) fn check_overview_request(&self, _: &Rights, _: &OverviewRequest) -> Result<()> {
        todo!()
    }
}
