//! Clients' streams: their logons, and what ends their subscriptions.

mod commands;
mod delete;
mod fetch;
mod focus;
mod leases;
mod query;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::{
    model::{Author, Error, ErrorKind, Event, Name, Result, Serial},
    wire::{AckRun, Events, StreamReply, request},
};

pub(super) use self::query::unreleased;
use self::{delete::Deleting, leases::Consumer, subscription::Open};
use super::{AT_ONCE, Context, Log, Role, access::check_name, log::Writer};
use crate::{
    config::{Permission, Rights},
    core::{Caller, Core, ReplyTo, SessionId, Tick, Timers},
    hash::HashMap,
    record::QueueId,
};

#[derive(Default)]
pub(super) struct Streams {
    pub all: HashMap<SessionId, Stream>,
    by_name: HashMap<Name, SessionId>,
    /// When each waiting request may be able to get on.
    pub timers: Timers<SessionId>,
    /// Each stream that has waited for a queue.
    queues: BTreeSet<(QueueId, SessionId)>,
}

pub(super) struct Stream {
    pub caller: Caller,
    pub subscriptions: BTreeMap<Name, Open>,
    pub consumers: BTreeMap<Name, Consumer>,
    writer: Writer,
    is_evicted: bool,
    /// The subscription that the last fetch stopped at, so that each gets its turn.
    last_served: Option<Name>,
    outbox: Events,
    run: AckRun,
    fetch: Option<ReplyTo>,
    deleting: Option<Deleting>,
    /// What the step at hand asks of `timers`.
    wake_at: Option<Tick>,
}

fn evicted() -> Error {
    ErrorKind::Conflict.because("another client has logged on under this name")
}

impl Streams {
    /// Gives `None` if the request waits.
    pub fn handle(
        &mut self,
        cx: &mut Context,
        caller: &Caller,
        to: ReplyTo,
        request: request::Stream,
    ) -> Result<Option<StreamReply>> {
        use request::Stream::*;
        let reply = match (request, self.all.get_mut(&to.session)) {
            (Logon(name), _) => self.log_on(cx, caller, name, Author::Unmarked),
            (LogonWithStore(name, store), _) => {
                self.log_on(cx, caller, Some(name), Author::Store(store))
            }
            (_, None) => return Ok(Some(StreamReply::NotLoggedOn)),
            (_, Some(stream)) if stream.is_evicted => return Err(evicted()),
            (Commands(commands), Some(stream)) => stream.run_commands(cx, to, commands),
            (Fetch { wait }, Some(stream)) => Ok(stream.fetch(cx, to, wait)),
        };
        if matches!(reply, Ok(None)) {
            self.plan(to.session);
            cx.core.parked.add(to)?;
        }
        reply
    }

    /// Gives a step to each waiting request that may be able to get on.
    pub fn serve(&mut self, cx: &mut Context) {
        let due = std::iter::from_fn(|| self.timers.pop_due(cx.core.now.tick));
        for session in due.collect::<BTreeSet<_>>() {
            if cx.core.batch.is_full() {
                self.timers.set(AT_ONCE, session);
            } else if let Some(stream) = self.all.get_mut(&session) {
                stream.step_delete(cx);
                stream.step_fetch(cx);
                self.plan(session);
            }
        }
    }

    /// Notes what the stream's request waits for.
    fn plan(&mut self, session: SessionId) {
        let stream = self.all.get_mut(&session).expect("it has just had a step");
        let queues = stream.consumers.values().map(|consumer| consumer.queue);
        self.queues.extend(queues.map(|queue| (queue, session)));
        if let Some(tick) = stream.wake_at.take() {
            self.timers.set(tick, session);
        }
    }

    pub fn wake_waiting(&mut self) {
        for (&session, stream) in &self.all {
            if stream.fetch.is_some() || stream.deleting.is_some() {
                self.timers.set(AT_ONCE, session);
            }
        }
    }

    /// Those of one queue, or of all.
    pub fn wake_consumers(&mut self, queue: Option<QueueId>) {
        let range = (queue.unwrap_or(0), 0)..=(queue.unwrap_or(QueueId::MAX), SessionId::MAX);
        for &(_, session) in self.queues.range(range) {
            self.timers.set(AT_ONCE, session);
        }
    }

    /// That of the subscription that has read the least of the topic.
    pub fn earliest_position(&self, topic: &Name) -> Option<Serial> {
        let open = (self.all.values()).flat_map(|stream| stream.subscriptions.values());
        let readers = open.filter(|open| open.interest.covers(topic));
        readers.filter_map(|open| open.position).min()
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

    pub fn close(&mut self, core: &mut Core, log: &mut Log, session: SessionId) -> Option<Stream> {
        let mut stream = self.all.remove(&session)?;
        if let Some(name) = stream.writer.name.take() {
            self.by_name.remove(&name);
        }
        if let Some(deleting) = &stream.deleting {
            log.snapshots.close(deleting.scan.snapshot);
        }
        self.queues.retain(|&(_, other)| other != session);
        stream.unsubscribe(core, log, None);
        Some(stream)
    }

    /// Ends each subscription for which `verdict` gives a cause.
    pub fn end_subscriptions(
        &mut self,
        core: &mut Core,
        log: &mut Log,
        verdict: impl Fn(&Log, &Open) -> Option<Error>,
    ) {
        for (&session, stream) in &mut self.all {
            let ended = (stream.subscriptions.iter())
                .filter_map(|(id, open)| Some((id.clone(), verdict(log, open)?)));
            for (id, cause) in ended.collect::<Vec<_>>() {
                stream.end_subscription(core, log, id, cause);
                self.timers.set(AT_ONCE, session);
            }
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
                // A query has chosen its topics already.
                None if open.selection.is_some() => (log.topics.all())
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
                self.timers.set(AT_ONCE, caller.session);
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
        if let Some(mut stream) = holder.and_then(|holder| self.close(core, log, holder)) {
            let deleting = stream.deleting.take().map(|deleting| deleting.to);
            for to in stream.fetch.take().into_iter().chain(deleting) {
                if core.parked.remove(to) {
                    core.answer(to, Err(evicted()));
                }
            }
            stream.is_evicted = true;
            self.all.insert(stream.caller.session, stream);
        }
        self.by_name.extend(name.map(|name| (name, caller.session)));
        let stream = Stream {
            caller: caller.clone(),
            subscriptions: BTreeMap::new(),
            consumers: BTreeMap::new(),
            writer,
            is_evicted: false,
            last_served: None,
            outbox: Events::default(),
            run: AckRun::default(),
            fetch: None,
            deleting: None,
            wake_at: None,
        };
        self.all.insert(caller.session, stream);
        Ok(Some(reply))
    }
}

impl Stream {
    fn take_events(&mut self, cx: &Context) -> StreamReply {
        self.outbox.events.extend(self.run.end());
        let resume_at = |open: &Open| Some(cx.bookmark(open.resume_position()?));
        let positions = (self.subscriptions.iter()).map(|(id, open)| (id.clone(), resume_at(open)));
        let consumers = self.consumers.keys().map(|id| (id.clone(), None));
        self.outbox.positions = positions.chain(consumers).collect();
        StreamReply::Events(std::mem::take(&mut self.outbox))
    }

    fn wake_by(&mut self, tick: Option<Tick>) {
        self.wake_at = self.wake_at.into_iter().chain(tick).min();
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
        for (_, consumer) in self.consumers.extract_if(.., |id, _| is_chosen(id)) {
            consumer.close(core);
        }
    }

    fn end_subscription(&mut self, core: &mut Core, log: &mut Log, id: Name, cause: Error) {
        self.unsubscribe(core, log, Some(&id));
        self.outbox.events.push(Event::Ended(id, cause));
    }
}
