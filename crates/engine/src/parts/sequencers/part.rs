//! The sequencers as the engine sees them.

use atmiq_proto::{
    model::Result,
    wire::{Reply, SequencerRequest},
};

use crate::{
    core::{Caller, Core, Event},
    parts::Part,
    record::BodySource,
};

#[derive(Default)]
pub(crate) struct Sequencers;

impl Sequencers {
    pub fn handle(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        request: SequencerRequest,
        source: &mut dyn BodySource,
    ) -> Result<Reply> {
        core.sequencer_request(caller, request, source)
    }

    pub fn settle(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        core.run_sequencers(source);
    }
}

impl Part for Sequencers {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Arrived(queue) => core.sequencers.note_message_in(queue),
            Event::Room(_) | Event::DiskRoom => core.sequencers.note_room(),
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, _: bool) {
        core.configure_sequencers();
    }
}
