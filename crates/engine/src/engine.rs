//! The core and its parts, put together. A new part is added to the list here, to
//! `route` for its requests, and to `restore` and `record` for what it stores.

use std::{rc::Rc, time::Duration};

use atmiq_proto::{
    model::{Error, ErrorKind, Serial},
    wire::{CallId, POSTED, Reply, Request, Shows},
};

use crate::{
    admin::{configuration::Revising, definitions::check_definitions},
    config::Reload,
    core::{
        Batch, Caller, Core, Event, Now, Observed, Output, Receipt, ReplyTo, Room, SessionId,
        Spent, Tick, check_invariants, chunks, groups, holds, observed, outcomes,
    },
    parts::{
        Part, broker::Broker, coordinator::Coordinator, listed::Listed, readers::Readers,
        sequencers::Sequencers, services::Services, thresholds::Thresholds, topics::Topics,
    },
    record::{Body, BodySource},
    test_mode,
};

/// Mostly for the system calls that close its connection.
const STEPS_PER_DEPARTURE: usize = 64;

/// Declares the engine from one list, so that no part can be left out of a call to all.
macro_rules! engine_of {
    ($($name:ident: $part:ty,)*) => {
        pub struct Engine {
            pub(crate) core: Core,
            $(pub(crate) $name: $part,)*
        }

        const PART_COUNT: usize = [$(stringify!($name)),*].len();

        impl Engine {
            pub(crate) fn new(core: Core) -> Self {
                Self { core, $($name: Default::default()),* }
            }

            pub(crate) fn parts(&self) -> [&dyn Part; PART_COUNT] {
                [$(&self.$name),*]
            }

            fn core_and_parts(&mut self) -> (&mut Core, [&mut dyn Part; PART_COUNT]) {
                (&mut self.core, [$(&mut self.$name),*])
            }

            // These two run for every request, so they name each part and can be inlined.
            fn tell_parts(&mut self, event: Event) {
                $(self.$name.on(&mut self.core, event);)*
            }

            /// When [`Engine::advance`] or [`Engine::run_background`] next has work.
            pub fn next_deadline(&self) -> Option<Tick> {
                let mut next = self.core.next_deadline();
                $(if let Some(at) = self.$name.next_deadline(self.core.now.tick) {
                    next = Some(next.map_or(at, |next| next.min(at)));
                })*
                next
            }
        }
    };
}

// They hear each event in this order.
engine_of! {
    revising: Revising,
    listed: Listed,
    readers: Readers,
    topics: Topics,
    services: Services,
    coordinator: Coordinator,
    broker: Broker,
    sequencers: Sequencers,
    thresholds: Thresholds,
}

impl Engine {
    /// Tells every part of what has happened, and of what that leads to.
    #[inline]
    pub(crate) fn deliver_events(&mut self) {
        groups::settle(&mut self.core);
        while let Some(event) = self.core.events.pop() {
            self.tell_parts(event);
            groups::settle(&mut self.core);
        }
    }

    /// Each part has heard of all that came before its turn.
    pub(crate) fn for_each_part(&mut self, mut action: impl FnMut(&mut dyn Part, &mut Core)) {
        for index in 0..PART_COUNT {
            self.deliver_events();
            let (core, parts) = self.core_and_parts();
            action(parts[index], core);
        }
        self.deliver_events();
    }

    fn settle(&mut self, source: &mut dyn BodySource) {
        self.end_step(Shows::Everything, source);
    }

    /// Hands what the step made available to those who wait for it.
    fn end_step(&mut self, shows: Shows, source: &mut dyn BodySource) {
        let source = &mut self.core.budget.meter(source);
        self.deliver_events();
        self.topics
            .settle(&mut self.core, &mut self.services, source);
        self.deliver_events();
        self.sequencers.settle(&mut self.core, source);
        self.settle_readers(source);
        self.services.settle(&mut self.core, source);
        self.settle_readers(source);
        self.broker.settle(&mut self.core, source);
        self.deliver_events();
        // Late, so that a message that went straight to its reader crosses no threshold.
        self.thresholds.settle(&mut self.core, |core, event| {
            self.topics.post(core, event, source)
        });
        self.deliver_events();
        // What has committed since must be in the same batch.
        self.topics
            .settle(&mut self.core, &mut self.services, source);
        self.settle_readers(source);
        observed::end_step(&mut self.core, shows);
        if test_mode::checks_each_step() {
            self.check_invariants();
        }
    }

    pub(crate) fn check_invariants(&self) {
        let mut locked = Vec::new();
        (self.parts().iter()).for_each(|part| part.check(&self.core, &mut locked));
        check_invariants(&self.core, locked);
    }

    #[inline]
    fn settle_readers(&mut self, source: &mut dyn BodySource) {
        self.deliver_events();
        if self.readers.has_work() {
            self.readers.settle(&mut self.core, source);
            self.deliver_events();
        }
    }

    /// Runs one request. Unless it waits, its reply is ready or in the batch.
    pub fn handle(
        &mut self,
        caller: &Caller,
        call: CallId,
        request: Request,
        now: Now,
        source: &mut dyn BodySource,
    ) {
        // The last step ended settled, so most requests need only the new time.
        match self.next_deadline() {
            Some(deadline) if deadline <= now.tick => self.advance(now, source),
            _ => self.core.advance(now),
        }
        let to = ReplyTo {
            session: caller.session,
            call,
        };
        self.core.budget.step(1);
        let metered = &mut self.core.budget.meter(source);
        let (shows, marks) = (
            observed::shown_by(&self.core, &request),
            observed::begin_routing(&self.core),
        );
        let must_spill = self.core.batch.is_wide();
        let joined = must_spill.then(|| request.nature().joins.transaction());
        let routed = self.route(caller, to, request, metered);
        if let Some(transaction) = joined.flatten() {
            chunks::spill_now(&mut self.core, transaction);
        }
        let result = holds::wait_if_held(&mut self.core, to, routed).transpose();
        if let Some(result) = result.filter(|result| call != POSTED || result.is_err()) {
            let outcome = result.as_ref().map(|it| &it.reply).map_err(Error::kind);
            let observed = Observed::by_request(shows, outcome);
            self.core.answer_observing(to, result, observed);
        }
        observed::end_routing(&mut self.core, shows, marks);
        self.end_step(shows, source);
    }

    /// Does what has fallen due.
    pub fn advance(&mut self, now: Now, source: &mut dyn BodySource) {
        self.core.advance(now);
        self.for_each_part(|part, core| part.advance(core));
        self.settle(source);
    }

    /// Does one bounded step of each long task. The caller runs it once for each batch, so that
    /// these never crowd out other work.
    pub fn run_background(&mut self, source: &mut dyn BodySource) {
        if self.core.run_background() {
            self.settle(source);
        }
        self.core.budget.begin_share();
        self.core.batch.begin_share();
        let metered = &mut self.core.budget.meter(source);
        let core = &mut self.core;
        if self.readers.run_background()
            | self.broker.run_background(core, &mut self.topics)
            | self.revising.run_background(core)
            | self.listed.run_background(core)
            | self.sequencers.run_background(core, metered)
            | self
                .topics
                .run_background(core, &mut self.services, metered)
        {
            self.settle(source);
        }
    }

    /// The bodies to read beside the loop. [`Engine::receive_bodies`] must follow.
    pub fn take_wanted_bodies(&mut self) -> Vec<Serial> {
        std::mem::take(&mut self.core.fetches.wanted)
    }

    pub fn wants_bodies(&self) -> bool {
        !self.core.fetches.wanted.is_empty()
    }

    /// `bodies` are those of `asked` that could be read.
    pub fn receive_bodies(
        &mut self,
        asked: &[Serial],
        bodies: Vec<(Serial, Body)>,
        now: Now,
        source: &mut dyn BodySource,
    ) {
        self.core.receive_bodies(asked, bodies);
        self.advance(now, source);
    }

    /// Ends what a departed client held.
    pub fn disconnect(&mut self, session: SessionId, now: Now, source: &mut dyn BodySource) {
        self.core.budget.step(STEPS_PER_DEPARTURE);
        self.core.unpark_all(ReplyTo::all_of(session));
        self.advance(now, source);
        self.core.events.emit(Event::Disconnected(session));
        self.deliver_events();
        self.core.abandon_transactions(session);
        self.settle(source);
    }

    /// Ends what a client is waiting for or following that its new rights do not allow.
    pub fn enforce(&mut self, caller: &Caller, source: &mut dyn BodySource) {
        self.for_each_part(|part, core| part.enforce(core, caller));
        self.settle(source);
    }

    /// Why the caller of the last [`Engine::handle`] or [`Engine::enforce`] was refused.
    pub fn take_refusals(&mut self) -> Vec<String> {
        std::mem::take(&mut self.core.refusals)
    }

    /// Notes that the client has read the reply that carried `receipt`.
    pub fn reply_was_read(&mut self, receipt: Receipt) {
        match receipt {
            Receipt::Outcome(transaction) => outcomes::forget_outcome(&mut self.core, transaction),
            Receipt::Job(call) => self.services.job_was_read(&mut self.core, call),
            Receipt::Taken(id) => self.readers.deliveries.confirm(&mut self.core, id),
        }
        self.deliver_events();
    }

    /// Notes that the client left and never will read the reply that carried `receipt`.
    pub fn reply_was_lost(&mut self, receipt: Receipt, now: Now, source: &mut dyn BodySource) {
        self.advance(now, source);
        let core = &mut self.core;
        match receipt {
            Receipt::Taken(id) => _ = self.readers.deliveries.put_back(core, id),
            Receipt::Job(call) => self.services.job_was_lost(core, call),
            Receipt::Outcome(_) => {}
        }
        self.settle(source);
    }

    /// Adds a reply that the caller has made, so that it too waits for what it observed.
    pub fn send(&mut self, to: ReplyTo, reply: Reply) {
        self.core.answer(to, Ok(reply.into()));
        observed::end_step(&mut self.core, Shows::Everything);
    }

    /// Whether the batch holds enough that it should be committed before more is added.
    pub fn batch_is_full(&self) -> bool {
        self.core.budget.is_spent() || self.core.batch.is_full()
    }

    /// Renews the budget, and says what the turn has spent. [`Engine::take_batch`] does so too.
    pub fn end_turn(&mut self) -> Spent {
        self.core.budget.end_turn()
    }

    pub fn last_turn(&self) -> Spent {
        self.core.budget.last_turn()
    }

    /// All the work since the engine started.
    pub fn spent(&self) -> Spent {
        self.core.budget.spent()
    }

    /// How many changes the batch has. With any, it will cost a sync.
    pub fn change_count(&self) -> usize {
        self.core.batch.len()
    }

    /// Whether there is reason to take the batch.
    pub fn needs_batch(&self) -> bool {
        self.core.unsynced.needs_batch() || self.core.batch.has_changes()
    }

    pub fn has_ready_outputs(&self) -> bool {
        self.core.unsynced.has_ready()
    }

    /// Moves to `outputs` those that have observed only what is durable.
    pub fn take_ready_outputs(&mut self, outputs: &mut Vec<Output>) {
        observed::take_ready(&mut self.core, outputs);
    }

    /// Says that another daemon may take the store. Whatever vouches for it then waits for a batch.
    pub fn share_store(&mut self) {
        self.core.unsynced.is_shared = true;
    }

    /// Puts in the batch what would otherwise wait for a commit to ride with.
    pub fn write_deferred(&mut self) {
        self.core.write_deferred();
    }

    /// Hands over the batch, once the last is durable. Unless the caller makes this one durable
    /// too, it must drop the engine. Meanwhile the engine works on, and reads must show its changes.
    pub fn take_batch(&mut self) -> Batch {
        self.for_each_part(|part, core| part.seal(core));
        self.core.take_batch()
    }

    /// The batch that was last taken is durable, and its outputs have been passed on.
    pub fn batch_is_durable(&mut self) {
        observed::end_write(&mut self.core);
    }

    pub fn use_room(&mut self, room: Option<Rc<dyn Room>>) {
        self.core.use_room(room);
    }

    /// Lets go of room that is only secured, and says how much is promised.
    pub fn yield_room(&mut self) -> u64 {
        self.core.yield_room()
    }

    /// Refuses a configuration under which stored settings would stop being used, or that there is
    /// no room for.
    pub fn check_reload(&mut self, reload: &Reload) -> std::result::Result<(), String> {
        check_definitions(&self.core, reload)?;
        Listed::check_reload(&mut self.core, reload)
            .and_then(|()| Topics::check_reload(&mut self.core, reload))
            .map_err(|cause| format!("there is no room for what it adds: {cause}"))
    }

    /// Puts new definitions in force. No queue or space goes away.
    pub fn reconfigure(&mut self, reload: Reload) {
        let core = &mut self.core;
        // So that any but a large one is done at once.
        core.budget.begin_share();
        core.batch.begin_share();
        self.revising.reload(core, reload.config, reload.spaces);
        // First, since rights are checked against the spaces that there are.
        self.listed.reload(core, reload.added_queues);
        self.topics
            .reload(core, reload.feeds, reload.changes_rights);
        self.for_each_part(|part, core| part.configure(core, false));
    }

    /// Whether some queues or durable subscriptions have yet to follow the last reload.
    pub fn is_reloading(&self) -> bool {
        !self.revising.is_done() || self.topics.is_reloading()
    }

    /// Starts no forward for a while.
    pub fn hold_forwarding(&mut self, span: Duration) {
        self.services.hold_forwarding(&self.core, span);
    }

    /// Takes back every forward without counting a try, and starts no more, ahead of a clean stop.
    pub fn stop_forwarding(&mut self) {
        self.services.stop_forwarding(&mut self.core);
        self.deliver_events();
    }

    /// Prepares the last batch of a clean stop.
    pub fn wind_down(&mut self) {
        self.for_each_part(|part, core| part.stop(core));
        self.core.write_deferred();
    }

    /// Answers every waiting request, ahead of dropping the engine.
    pub fn dismiss_waiters(&mut self) -> Vec<Output> {
        let dismissed = self.core.unpark_all(..).into_iter();
        let mut answer = |to| match self.cancel(to) {
            true => Err(ErrorKind::DaemonLost
                .because("the daemon stopped during the call; the outcome is unknown")),
            false => Ok(Reply::Retry),
        };
        dismissed.map(|to| Output::new(to, answer(to))).collect()
    }

    /// Says whether a part has begun work on the call.
    pub(crate) fn cancel(&mut self, to: ReplyTo) -> bool {
        let (core, parts) = self.core_and_parts();
        parts.into_iter().any(|part| part.cancel(core, to))
    }
}
