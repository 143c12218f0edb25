//! Clients' streams: their logons, and what ends their subscriptions.

mod commands;
mod delete;
mod fetch;
mod focus;
mod leases;
mod query;
mod scan;
mod subscription;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::{
    model::{Author, Error, ErrorKind, Event, Name, Result, Serial},
    wire::{AckRun, Events, StreamReply, request},
};

pub(super) use self::scan::unreleased;
use self::{
    delete::Deleting,
    fetch::Outbox,
    leases::{Consumer, Holders, Lease},
    subscription::Open,
    waits::{Wait, Waits},
};
use super::{AT_ONCE, Context, Log, Role, TopicId, access::check_name, log::Writer};
use crate::{
    config::{Permission, Rights},
    core::{Caller, Core, ReplyTo, SessionId, Tick, Timers},
    hash::HashMap,
    record::QueueId,
};

#[derive(Default)]
pub(super) struct Streams {
    pub all: BTreeMap<SessionId, Stream>,
    by_name: HashMap<Name, SessionId>,
    waits: Waits,
    /// Queues that streams wait for, and that may have a message.
    supplied: BTreeSet<QueueId>,
    /// When each stream's first lease may run out.
    lease_ends: Timers<SessionId>,
    holders: Holders,
}

pub(super) struct Stream {
    pub caller: Caller,
    pub subscriptions: BTreeMap<Name, Open>,
    pub consumers: BTreeMap<Name, Consumer>,
    /// By message.
    leases: BTreeMap<Serial, Lease>,
    holders: Holders,
    /// No later than the end of any.
    first_lease_end: Option<Tick>,
    /// Its entry in `lease_ends`.
    lease_timer: Option<Tick>,
    writer: Writer,
    is_evicted: bool,
    /// The subscription that the last fetch stopped at, so that each gets its turn.
    last_served: Option<Name>,
    outbox: Outbox,
    run: AckRun,
    fetch: Option<ReplyTo>,
    deleting: Option<Deleting>,
    /// What the step at hand has found that it must wait for.
    waits: Vec<Wait>,
}

fn evicted() -> Error {
    ErrorKind::Conflict.because("another client has logged on under this name")
}

impl Streams {
    /// Gives `None` if the request waits. `feed` is called after each command.
    pub fn handle(
        &mut self,
        cx: &mut Context,
        caller: &Caller,
        to: ReplyTo,
        request: request::Stream,
        feed: &mut dyn FnMut(&mut Context),
    ) -> Result<Option<StreamReply>> {
        use request::Stream::*;
        let reply = match (request, self.all.get_mut(&to.session)) {
            (Logon(name), _) => self.log_on(cx, caller, name, Author::Unmarked),
            (LogonWithStore(name, store), _) => {
                self.log_on(cx, caller, Some(name), Author::Store(store))
            }
            (_, None) => return Ok(Some(StreamReply::NotLoggedOn)),
            (_, Some(stream)) if stream.is_evicted => return Err(evicted()),
            (Commands(commands), Some(stream)) => stream.run_commands(cx, to, commands, feed),
            (Fetch { wait }, Some(stream)) => Ok(stream.fetch(cx, to, wait)),
        };
        self.plan(to.session);
        // A call of its own that waits meanwhile has not had that step.
        let other =
            (self.all.get(&to.session)).and_then(|it| it.waiting_calls().find(|it| *it != to));
        if other.is_some() {
            self.waits.wake(to.session, cx.core.now.tick);
        }
        if matches!(reply, Ok(None)) {
            cx.core.parked.add(to)?;
        }
        reply
    }

    /// When [`Self::serve`] or [`Self::expire_leases`] next has work.
    pub fn next_deadline(&self) -> Option<Tick> {
        let supply = self.supplied.first().map(|_| AT_ONCE);
        let all = [supply, self.waits.next_deadline(), self.lease_ends.next()];
        all.into_iter().flatten().min()
    }

    /// Gives a step to each waiting request that may be able to get on, as far as the budget goes.
    pub fn serve(&mut self, cx: &mut Context) {
        self.serve_consumers(cx);
        let due = self.waits.due(cx.core.now.tick);
        for session in due.take(cx.core.budget.rows_left()).collect::<Vec<_>>() {
            self.step(cx, session);
            if cx.core.should_yield() {
                return;
            }
        }
    }

    /// Only as many as there are messages for.
    fn serve_consumers(&mut self, cx: &mut Context) {
        while let Some(&queue) = self.supplied.first() {
            let mut from = 0;
            while let Some(session) = self.waits.first_for(Wait::Message(queue), from)
                && (cx.core.catalog.queues.get(&queue))
                    .is_some_and(|it| it.next_to_deliver().is_some())
            {
                self.step(cx, session);
                if cx.core.should_yield() {
                    return;
                }
                from = session + 1;
            }
            self.supplied.remove(&queue);
        }
    }

    fn step(&mut self, cx: &mut Context, session: SessionId) {
        cx.core.budget.step(1);
        if let Some(stream) = self.all.get_mut(&session) {
            stream.step_delete(cx);
            stream.step_fetch(cx);
        }
        self.plan(session);
    }

    /// Notes what the stream waits for, after a step.
    fn plan(&mut self, session: SessionId) {
        let Some(stream) = self.all.get_mut(&session) else {
            return self.waits.set(session, Vec::new());
        };
        let mut waits = std::mem::take(&mut stream.waits);
        if stream.fetch.is_some() {
            waits.extend(stream.awaited_messages());
        } else if stream.deleting.is_none() {
            waits.clear();
        }
        self.waits.set(session, waits);
        if stream.lease_timer != stream.first_lease_end {
            let old = std::mem::replace(&mut stream.lease_timer, stream.first_lease_end);
            (old.into_iter()).for_each(|tick| self.lease_ends.cancel(tick, session));
            (stream.lease_timer.into_iter()).for_each(|tick| self.lease_ends.set(tick, session));
        }
    }

    pub fn expire_leases(&mut self, core: &mut Core) {
        while let Some(session) = self.lease_ends.pop_due(core.now.tick) {
            let stream = self.all.get_mut(&session).expect("its timer goes with it");
            stream.expire_leases(core);
            self.plan(session);
            // That makes room, even if the messages never become ready again.
            self.waits.wake(session, core.now.tick);
            if core.should_yield() {
                return;
            }
        }
    }

    /// The batch has written to these topics. The log ended at `before`.
    pub fn hear_of_commit(&mut self, core: &Core, log: &Log, topics: &[TopicId], before: Serial) {
        self.waits.wake_all(Wait::Commit, core.now.tick);
        for &topic in topics {
            for (session, id) in log.followers.of(&log.topics.get(topic).name, &core.budget) {
                let stream = self
                    .all
                    .get_mut(session)
                    .expect("followers go with their streams");
                (stream
                    .subscriptions
                    .get_mut(id)
                    .expect("and with their subscriptions"))
                .hear_of_entries(before);
                if stream.fetch.is_some() {
                    self.waits.wake(*session, core.now.tick);
                }
            }
        }
    }

    pub fn hear_of_release(&mut self, now: Tick) {
        self.waits.wake_all(Wait::Release, now);
    }

    pub fn hear_of_bodies(&mut self, now: Tick) {
        self.waits.wake_all(Wait::Body, now);
    }

    pub fn hear_of_message(&mut self, queue: QueueId, now: Tick) {
        self.waits.wake_all(Wait::Match(queue), now);
        if self.waits.first_for(Wait::Message(queue), 0).is_some() {
            self.supplied.insert(queue);
        }
    }

    /// The subscriptions that read on in the topic.
    pub fn followers(&self, cx: &Context, topic: &Name) -> impl Iterator<Item = &Open> {
        let all = cx.log.followers.of(topic, &cx.core.budget);
        let open = all.map(|(session, id)| &self.all[session].subscriptions[id]);
        open.filter(|open| open.interest.covers(topic))
    }

    /// That of the subscription that has read the least of the topic.
    pub fn earliest_position(&self, cx: &Context, topic: &Name) -> Option<Serial> {
        (self
            .followers(cx, topic)
            .filter_map(|open| open.position_in(cx.log)))
        .min()
    }

    /// The messages under lease.
    pub fn leased(&self) -> impl Iterator<Item = Serial> {
        self.all
            .values()
            .flat_map(|stream| stream.leases.keys().copied())
    }

    /// A name belongs to the account that first used it.
    pub fn check_name_owner(&self, log: &Log, rights: &Rights, name: &Name) -> Result<()> {
        let recorded = log.publishers.get(name).map(|record| &record.account);
        let holder =
            (self.by_name.get(name)).map(|session| self.all[session].caller.rights.account());
        let mut owners = recorded.into_iter().chain(holder);
        owners
            .try_for_each(|owner| rights.check_owner(owner, format_args!("the client name {name}")))
    }

    /// Gives the stream, and those of its calls that may be waiting.
    pub fn close(
        &mut self,
        core: &mut Core,
        log: &mut Log,
        session: SessionId,
    ) -> Option<(Stream, Vec<ReplyTo>)> {
        let mut stream = self.all.remove(&session)?;
        if let Some(name) = stream.writer.name.take() {
            self.by_name.remove(&name);
        }
        if let Some(tick) = stream.lease_timer.take() {
            self.lease_ends.cancel(tick, session);
        }
        self.plan(session);
        let calls = stream.waiting_calls().collect();
        stream.fetch = None;
        if let Some(deleting) = stream.deleting.take() {
            deleting.close(log);
        }
        stream.unsubscribe(core, log, None);
        Some((stream, calls))
    }

    /// Ends the subscriptions that had yet to read what the topic has dropped.
    pub fn end_overtaken(&mut self, core: &mut Core, log: &mut Log, topic: TopicId) {
        let topic = log.topics.get(topic);
        let ended = log
            .followers
            .of(&topic.name, &core.budget)
            .filter_map(|(session, id)| {
                let cause = self.all[session].subscriptions[id].loss_in(topic)?;
                Some((*session, id.clone(), cause))
            });
        let ended = ended.collect();
        self.end_subscriptions(core, log, ended);
    }

    /// Ends each subscription for which `verdict` gives a cause.
    pub fn end_chosen(
        &mut self,
        core: &mut Core,
        log: &mut Log,
        verdict: impl Fn(&Log, &Open) -> Option<Error>,
    ) {
        let mut ended = Vec::new();
        for (&session, stream) in &self.all {
            for (id, open) in &stream.subscriptions {
                ended.extend(verdict(log, open).map(|cause| (session, id.clone(), cause)));
            }
        }
        self.end_subscriptions(core, log, ended);
    }

    fn end_subscriptions(
        &mut self,
        core: &mut Core,
        log: &mut Log,
        ended: Vec<(SessionId, Name, Error)>,
    ) {
        for (session, id, cause) in ended {
            let stream = self.all.get_mut(&session).expect("just listed");
            stream.end_subscription(core, log, id, cause);
            self.waits.wake(session, core.now.tick);
        }
    }

    /// Ends what a stream's new rights forbid. A pattern goes on, with the topics that are left.
    pub fn enforce(&mut self, core: &mut Core, log: &mut Log, caller: &Caller) {
        let (rights, Some(stream)) = (&caller.rights, self.all.get_mut(&caller.session)) else {
            return;
        };
        stream.caller.rights = rights.clone();
        let may_read = |topic: &Name| check_name(rights, Permission::Subscribe, topic);
        let mut verdicts = Vec::new();
        for (id, open) in &mut stream.subscriptions {
            let verdict = match &open.interest.name {
                Some(topic) => may_read(topic),
                // A query must not leave out part of its answer.
                None if open.selection.is_some() => (log.topics.all_from(0))
                    .filter(|topic| topic.role != Role::Events && open.interest.covers(&topic.name))
                    .try_for_each(|topic| may_read(&topic.name)),
                None => rights.check_some(Permission::Subscribe),
            };
            open.interest.reader = rights.clone();
            verdicts.push((id.clone(), verdict));
        }
        for (id, consumer) in &stream.consumers {
            let verdict =
                (core.catalog).check_right_by_id(rights, Permission::Dequeue, consumer.queue);
            verdicts.push((id.clone(), verdict));
        }
        for (id, verdict) in verdicts {
            if let Err(refusal) = verdict {
                core.note_refusal(&refusal);
                stream.end_subscription(core, log, id, refusal);
                self.waits.wake(caller.session, core.now.tick);
            }
        }
    }

    fn log_on(
        &mut self,
        cx: &mut Context,
        caller: &Caller,
        name: Option<Name>,
        author: Author,
    ) -> Result<Option<StreamReply>> {
        let Context { core, log, .. } = cx;
        let (writer, reply) = log.publishers.log_on(core, name.clone(), author)?;
        self.close(core, log, caller.session);
        let holder = (name.as_ref()).and_then(|name| self.by_name.get(name).copied());
        if let Some((mut stream, calls)) = holder.and_then(|holder| self.close(core, log, holder)) {
            for to in calls {
                if core.parked.remove(to) {
                    core.answer(to, Err(evicted()));
                }
            }
            stream.first_lease_end = None;
            stream.is_evicted = true;
            self.all.insert(stream.caller.session, stream);
        }
        self.by_name.extend(name.map(|name| (name, caller.session)));
        let stream = Stream {
            caller: caller.clone(),
            subscriptions: BTreeMap::new(),
            consumers: BTreeMap::new(),
            leases: BTreeMap::new(),
            holders: self.holders.clone(),
            first_lease_end: None,
            lease_timer: None,
            writer,
            is_evicted: false,
            last_served: None,
            outbox: Outbox::default(),
            run: AckRun::default(),
            fetch: None,
            deleting: None,
            waits: Vec::new(),
        };
        self.all.insert(caller.session, stream);
        Ok(Some(reply))
    }
}

impl Stream {
    fn take_events(&mut self, cx: &Context) -> Events {
        let mut events = std::mem::take(&mut self.outbox).events;
        events.extend(self.run.end());
        let resume_at = |open: &Open| Some(cx.bookmark(open.resume_position(cx.log)?));
        let positions = (self.subscriptions.iter()).map(|(id, open)| (id.clone(), resume_at(open)));
        let consumers = self.consumers.keys().map(|id| (id.clone(), None));
        Events {
            events,
            positions: positions.chain(consumers).collect(),
            ..Events::default()
        }
    }

    fn waiting_calls(&self) -> impl Iterator<Item = ReplyTo> {
        let deleting = self.deleting.as_ref().map(|deleting| deleting.to);
        self.fetch.into_iter().chain(deleting)
    }

    fn has(&self, id: &Name) -> bool {
        self.subscriptions.contains_key(id) || self.consumers.contains_key(id)
    }

    /// Ends one subscription, or all.
    fn unsubscribe(&mut self, core: &mut Core, log: &mut Log, which: Option<&Name>) {
        let is_chosen = |id: &Name| which.is_none_or(|which| which == id);
        for (_, open) in self.subscriptions.extract_if(.., |id, _| is_chosen(id)) {
            open.close(core, log);
        }
        self.close_consumers(core, is_chosen);
    }

    fn end_subscription(&mut self, core: &mut Core, log: &mut Log, id: Name, cause: Error) {
        self.unsubscribe(core, log, Some(&id));
        self.outbox.add(Event::Ended(id, cause));
    }
}
