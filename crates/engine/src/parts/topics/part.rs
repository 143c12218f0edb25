//! Topics as the engine sees them.

use atmiq_proto::{
    model::{Name, Publication, Result, Serial, TransactionStatus},
    wire::TopicRequest,
};

use crate::{
    core::{Answer, Caller, Core, Event, ReplyTo},
    parts::{Part, services::Services},
    record::BodySource,
};

#[derive(Default)]
pub(crate) struct Topics;

/// Feeds call services from within the core.
fn lend<T>(core: &mut Core, services: &mut Services, work: impl FnOnce(&mut Core) -> T) -> T {
    std::mem::swap(&mut core.lent_services, services);
    core.hear_services();
    let result = work(core);
    std::mem::swap(&mut core.lent_services, services);
    result
}

impl Topics {
    pub fn handle(
        &mut self,
        core: &mut Core,
        services: &mut Services,
        caller: &Caller,
        to: ReplyTo,
        request: TopicRequest,
        source: &mut dyn BodySource,
    ) -> Result<Option<Answer>> {
        lend(core, services, |core| {
            core.topic_request(caller, to, request, source)
        })
    }

    pub fn settle(
        &mut self,
        core: &mut Core,
        services: &mut Services,
        source: &mut dyn BodySource,
    ) {
        lend(core, services, |core| core.append_committed(source));
        core.note_passed_over(source);
    }

    pub fn post(
        &mut self,
        core: &mut Core,
        services: &mut Services,
        publication: Publication,
        source: &mut dyn BodySource,
    ) -> Result<i64> {
        lend(core, services, |core| {
            core.post_publication(0, None, publication, source)
        })
    }

    pub fn is_wanted(&self, core: &Core, topic: &Name) -> bool {
        core.is_wanted_topic(topic)
    }

    pub fn stage_event(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        event: Publication,
    ) -> Result<()> {
        let event = core.vet(event)?;
        core.stage(transaction, event, true, None)
    }

    /// Says whether it had any work.
    pub fn run_background(
        &mut self,
        core: &mut Core,
        services: &mut Services,
        source: &mut dyn BodySource,
    ) -> bool {
        lend(core, services, |core| core.run_background(source))
    }
}

impl Part for Topics {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Arrived(queue) => core.topics.note_message_in(queue),
            Event::Room(_) | Event::DiskRoom => core.topics.note_room(),
            Event::Disconnected(session) => core.leave_topics(session),
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, _: bool) {
        core.configure_topics();
        core.revise_feed_rights();
    }

    fn seal(&mut self, core: &mut Core) {
        core.seal_topics();
    }

    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        core.enforce_on_stream(caller);
    }

    fn describe_transaction(&self, core: &Core, status: &mut TransactionStatus) {
        let (all, serial) = (&core.transactions, status.id.serial);
        let work = all
            .get(&serial)
            .map(|open| &open.work)
            .or(all.withheld.get(&serial));
        status.publishes = work.map_or(0, |work| work.topics.publications.len() as u64);
    }
}
