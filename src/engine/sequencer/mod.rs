//! Sequencers: stages that put messages back in order and set repeats aside.

use serde::{Deserialize, Serialize};

use super::{BodySource, Caller, Engine, QueueId};
use crate::{
    model::Result,
    wire::{Reply, SequencerRequest},
};

pub(super) const SPACE: &str = "SEQUENCER";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SequencerRecord {}

impl SequencerRecord {
    pub fn key(&self) -> String {
        match *self {}
    }
}

#[derive(Default)]
pub(super) struct Sequencers {}

impl Sequencers {
    pub fn restore(&mut self, record: SequencerRecord) -> Result<()> {
        match record {}
    }
    pub fn stir(&mut self) {}
    pub fn has_work(&self) -> bool {
        false
    }
    pub fn note_message_in(&mut self, _queue: QueueId) {}
    pub fn note_room(&mut self) {}
}

impl Engine {
    pub(super) fn sequencer_request(
        &mut self,
        _: &Caller,
        request: SequencerRequest,
        _: &mut dyn BodySource,
    ) -> Result<Reply> {
        Err(crate::model::ErrorKind::WrongState.because(format!(
            "no sequencer runs: {}",
            request.content().is_some()
        )))
    }
    pub(super) fn run_sequencers(&mut self, _: &mut dyn BodySource) {}
    pub(super) fn configure_sequencers(&mut self) {}
}
