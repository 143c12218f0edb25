//! The Broker as the engine sees it.

use atmiq_proto::{
    model::{Result, Serial},
    wire::BrokerRequest,
};

use crate::{
    core::{Answer, Caller, Core, Event, ReplyTo},
    parts::Part,
    record::{BodySource, QueueId},
};

#[derive(Default)]
pub(crate) struct Broker;

impl Broker {
    pub fn handle(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        request: BrokerRequest,
        source: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        core.broker_request(caller, to, request, source)
    }

    pub fn settle(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        core.serve_gets(source);
    }
}

impl Part for Broker {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Arrived(queue) | Event::Room(queue) => core.broker.note_change_in(queue),
            Event::Disconnected(session) => core.leave_broker(session),
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, is_start: bool) {
        core.revise_client_rights();
        if is_start {
            core.destroy_passing_clients();
        }
    }

    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        core.enforce_on_holds(caller);
    }

    fn keeps_queue(&self, core: &Core, queue: QueueId) -> Option<&'static str> {
        core.is_broker_queue(queue)
            .then_some("it is a Broker client's")
    }

    fn check(&self, core: &Core, locked: &mut Vec<Serial>) {
        locked.extend(core.broker.unacknowledged());
    }
}
