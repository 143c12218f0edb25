//! Listings of who and what is using the daemon.

use super::{BodySource, Caller, Engine};
use crate::{
    model::Result,
    wire::{OverviewRequest, Reply},
};

impl Engine {
    pub(super) fn overview_request(
        &mut self,
        _: &Caller,
        _: OverviewRequest,
        _: &mut dyn BodySource,
    ) -> Result<Reply> {
        todo!()
    }
}
