//! A client's stream: its logon, its commands and their acks, and its fetches.

use std::collections::BTreeMap;

use super::{
    EntryKind, Interest,
    leases::Consumer,
    query::Scan,
    reply,
    stored::PublisherRecord,
    subscription::{Open, overtaken},
};
use crate::{
    config::{Object, Permission, Rights},
    engine::{BodySource, Caller, Engine, ReplyTo, SessionId},
    format::record::Document,
    model::{
        Ack, Acks, Command, Deletion, Error, ErrorKind, Event, Name, Result, Serial, Stats, Topics,
        invalid,
    },
    wire::{Events, Numbered, Outcomes, StreamReply},
};

const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_PUBLISHERS: usize = 100_000;

/// A fetch takes no further page once it has this much.
const FETCH_BYTES: usize = 1 << 20;

/// What a command's acks are made from.
#[derive(Clone, Copy)]
struct Ticket {
    id: Option<u64>,
    sequence: Option<u64>,
    acks: Acks,
}

struct Deleting {
    to: ReplyTo,
    ticket: Ticket,
    interest: Interest,
    scan: Scan,
}

pub(super) struct Stream {
    pub caller: Caller,
    name: Option<Name>,
    is_evicted: bool,
    /// Until a write of the frame at hand has been recorded.
    has_new_frame: bool,
    /// The position of its last publish or delete.
    position: Option<Serial>,
    subscriptions: BTreeMap<Name, Open>,
    pub consumers: BTreeMap<Name, Consumer>,
    /// The subscription that the last fetch stopped at, so that each gets its turn.
    last_served: Option<Name>,
    outbox: Events,
    /// The end of a run of successes that one `persisted` ack will cover.
    run: Option<Ack>,
    fetch: Option<ReplyTo>,
    deleting: Option<Deleting>,
}

impl Stream {
    pub fn is_waiting(&self) -> bool {
        self.fetch.is_some() || self.deleting.is_some()
    }

    fn acknowledge(&mut self, ticket: Ticket, kind: Acks, fill: impl FnOnce(&mut Ack)) {
        if ticket.acks.has(kind) {
            let mut ack = Ack {
                sequence: ticket.sequence,
                ..Ack::new(kind, ticket.id)
            };
            fill(&mut ack);
            self.outbox.events.push(Event::Ack(Box::new(ack)));
        }
    }

    fn end_run(&mut self) {
        self.outbox
            .events
            .extend(self.run.take().map(|ack| Event::Ack(Box::new(ack))));
    }
}

fn evicted() -> Error {
    ErrorKind::Conflict.because("another client has logged on under this name")
}

impl Engine {
    pub(super) fn log_on(&mut self, caller: &Caller, name: Option<Name>) -> Result<StreamReply> {
        let topics = &mut self.topics;
        let holder = name
            .as_ref()
            .and_then(|name| topics.logged_on.get(name))
            .copied();
        let holder = holder.filter(|&holder| holder != caller.session);
        let known = name
            .as_ref()
            .and_then(|name| topics.publishers.get(name))
            .cloned();
        if name.is_some() && known.is_none() && topics.publishers.len() >= MAX_PUBLISHERS {
            return Err(
                ErrorKind::Full.because(format!("there are {MAX_PUBLISHERS} publishers already"))
            );
        }
        if let Some(mut stream) = holder.and_then(|holder| self.close_stream(holder)) {
            let waiting = [
                stream.fetch.take(),
                stream.deleting.take().map(|deleting| deleting.to),
            ];
            for to in waiting
                .into_iter()
                .flatten()
                .filter(|to| self.parked.remove(to))
                .collect::<Vec<_>>()
            {
                self.answer(to, Err(evicted()));
            }
            (stream.is_evicted, stream.name) = (true, None);
            self.topics.streams.insert(stream.caller.session, stream);
        }
        self.close_stream(caller.session);
        let (sequence, position, outcomes) = known
            .map(|known| (known.sequence, known.position, known.outcomes))
            .unwrap_or_default();
        self.topics
            .logged_on
            .extend(name.clone().map(|name| (name, caller.session)));
        self.topics.streams.insert(
            caller.session,
            Stream {
                caller: caller.clone(),
                name,
                is_evicted: false,
                has_new_frame: false,
                position,
                subscriptions: BTreeMap::new(),
                consumers: BTreeMap::new(),
                last_served: None,
                outbox: Events::default(),
                run: None,
                fetch: None,
                deleting: None,
            },
        );
        Ok(StreamReply::LoggedOn {
            sequence,
            bookmark: position.map(|position| self.bookmark(position)),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            outcomes,
        })
    }

    pub(in crate::engine) fn leave_topics(&mut self, session: SessionId) {
        self.close_stream(session);
    }

    pub(in crate::engine) fn stir_stream(&mut self, session: SessionId) {
        self.topics.stirred.insert(session);
    }

    fn close_stream(&mut self, session: SessionId) -> Option<Stream> {
        let mut stream = self.topics.streams.remove(&session)?;
        stream
            .name
            .as_ref()
            .map(|name| self.topics.logged_on.remove(name));
        stream
            .deleting
            .iter()
            .for_each(|deleting| self.close_scan(&deleting.scan));
        let _ = self.unsubscribe(&mut stream, None);
        Some(stream)
    }

    /// Runs `action` on a session's stream, which is out of the map meanwhile.
    fn with_stream(
        &mut self,
        session: SessionId,
        action: impl FnOnce(&mut Self, &mut Stream) -> Result<Option<StreamReply>>,
    ) -> Result<Option<StreamReply>> {
        let Some(mut stream) = self.topics.streams.remove(&session) else {
            return Ok(Some(StreamReply::NotLoggedOn));
        };
        let result = if stream.is_evicted {
            Err(evicted())
        } else {
            action(self, &mut stream)
        };
        self.topics.streams.insert(session, stream);
        result
    }

    fn take_events(&self, stream: &mut Stream) -> StreamReply {
        stream.end_run();
        let subscriptions = stream.subscriptions.iter();
        let positions = subscriptions
            .map(|(id, open)| (id.clone(), open.resume_position().map(|p| self.bookmark(p))));
        stream.outbox.positions = positions
            .chain(stream.consumers.keys().map(|id| (id.clone(), None)))
            .collect();
        StreamReply::Events(std::mem::take(&mut stream.outbox))
    }

    pub(super) fn run_commands(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        commands: Vec<Numbered>,
        source: &mut dyn BodySource,
    ) -> Result<Option<StreamReply>> {
        self.with_stream(caller.session, |engine, stream| {
            let takes_long =
                |n: &Numbered| matches!(n.command, Command::Delete(_, Deletion::Where(_)));
            if stream.deleting.is_some() || (commands.len() > 1 && commands.iter().any(takes_long))
            {
                return Err(ErrorKind::Protocol.because("a delete by filter must be sent alone"));
            }
            stream.has_new_frame = true;
            for (place, numbered) in (0..).zip(commands) {
                if let Err(error) = engine.run_command(stream, to, numbered, source) {
                    stream.outbox.failures.push((place, error));
                }
            }
            if stream.deleting.is_none() {
                return Ok(Some(engine.take_events(stream)));
            }
            engine.topics.stirred.insert(to.session);
            engine.park(to).map(|()| None)
        })
    }

    fn run_command(
        &mut self,
        stream: &mut Stream,
        to: ReplyTo,
        numbered: Numbered,
        source: &mut dyn BodySource,
    ) -> Result<()> {
        let Numbered {
            id,
            sequence,
            acks,
            command,
        } = numbered;
        let ticket = Ticket { id, sequence, acks };
        stream.acknowledge(ticket, Acks::RECEIVED, |_| {});
        let highest = stream
            .name
            .as_ref()
            .and_then(|name| self.topics.publishers.get(name));
        if let Some((sequence, highest)) = sequence
            .zip(highest)
            .filter(|(s, known)| *s <= known.sequence)
        {
            let cause = format!(
                "sequence id {sequence} is a duplicate: the last was {}",
                highest.sequence
            );
            return self.conclude(stream, ticket, Err(ErrorKind::Duplicate.because(cause)));
        }
        let rights = &stream.caller.rights.clone();
        let permitted = self
            .check_command(rights, &command)
            .inspect_err(|refusal| self.note_refusal(refusal));
        let (subscription, result) = match command {
            Command::Publish(publication) => {
                let position = permitted
                    .and_then(|()| self.vet(publication))
                    .and_then(|vetted| self.append(vetted, source));
                let result = position.map(|position| stream.position = Some(position));
                return self.conclude(stream, ticket, result.map(|()| None));
            }
            Command::Delete(topic, deletion) => {
                return match permitted
                    .and_then(|()| self.start_delete(stream, topic, deletion, source))
                {
                    Ok((interest, scan)) if interest.condition.is_some() => {
                        stream.deleting = Some(Deleting {
                            to,
                            ticket,
                            interest,
                            scan,
                        });
                        Ok(())
                    }
                    started => {
                        let stats = started
                            .inspect(|(_, scan)| self.close_scan(scan))
                            .map(|(_, scan)| Some(scan.stats));
                        self.conclude(stream, ticket, stats)
                    }
                };
            }
            Command::Acknowledge { bookmarks, cancel } => {
                let stats = permitted.and_then(|()| self.end_leases(stream, &bookmarks, cancel));
                return self.conclude(stream, ticket, stats.map(Some));
            }
            Command::Subscribe(wanted) => {
                let name = wanted.id.clone();
                let opened = permitted
                    .and_then(|()| check_id(stream, &name))
                    .and_then(|()| self.open_subscription(rights, id, acks, wanted, source));
                (
                    Some(name.clone()),
                    opened.map(|open| stream.subscriptions.insert(name, open).and(None)),
                )
            }
            Command::Consume {
                id: name,
                queue,
                max_backlog,
                lease,
            } => {
                let opened = permitted
                    .and_then(|()| check_id(stream, &name))
                    .and_then(|()| self.open_consumer(stream, &name, &queue, max_backlog, lease));
                (Some(name), opened.map(Some))
            }
            Command::Unsubscribe(which) => (
                None,
                permitted
                    .and_then(|()| self.unsubscribe(stream, which.as_ref()))
                    .map(|()| None),
            ),
        };
        stream.acknowledge(ticket, Acks::PROCESSED, |ack| {
            (ack.subscription, ack.status) = (subscription, result.clone().map(drop));
            ack.max_backlog = result.clone().ok().flatten();
        });
        result.map(drop)
    }

    /// Acknowledges a command that writes. Only a delete has `stats`.
    fn conclude(
        &mut self,
        stream: &mut Stream,
        ticket: Ticket,
        result: Result<Option<Stats>>,
    ) -> Result<()> {
        let status = result.clone().map(drop);
        // A refusal uses its sequence id up too, so that it is not sent again for ever.
        if let Some((name, sequence)) = stream.name.clone().zip(ticket.sequence) {
            let fresh = || PublisherRecord {
                name: name.clone(),
                sequence: 0,
                position: None,
                outcomes: Outcomes::default(),
                account: stream.caller.rights.account().clone(),
            };
            let record = self
                .topics
                .publishers
                .entry(name.clone())
                .or_insert_with(fresh);
            if sequence > record.sequence {
                (record.sequence, record.position) = (sequence, stream.position);
                if std::mem::take(&mut stream.has_new_frame) {
                    record.outcomes = Outcomes::default();
                }
                record.outcomes.add(sequence, &result);
                self.topics.changed_publishers.insert(name);
            }
        }
        let bookmark = stream.position.map(|position| self.bookmark(position));
        let fill = |ack: &mut Ack| (ack.status, ack.bookmark) = (status.clone(), bookmark);
        stream.acknowledge(ticket, Acks::PROCESSED, fill);
        if status.is_err() || result != Ok(None) {
            stream.end_run();
            stream.acknowledge(ticket, Acks::PERSISTED, fill);
        } else if ticket.acks.has(Acks::PERSISTED) {
            let command = ticket.id.filter(|_| stream.run.is_none());
            stream.run = Some(Ack {
                sequence: ticket.sequence,
                bookmark,
                ..Ack::new(Acks::PERSISTED, command)
            });
        }
        if let Ok(Some(stats)) = result {
            stream.acknowledge(ticket, Acks::COMPLETED, fill);
            stream.acknowledge(ticket, Acks::STATS, |ack| ack.stats = Some(stats));
        }
        status
    }

    /// A delete by key is done here. One by filter has a condition, and its scan still to make.
    fn start_delete(
        &mut self,
        stream: &mut Stream,
        topic: Name,
        deletion: Deletion,
        source: &mut dyn BodySource,
    ) -> Result<(Interest, Scan)> {
        let (keys, filter) = match deletion {
            Deletion::Keys(keys) => (keys, None),
            Deletion::Where(filter) => (Vec::new(), Some(filter)),
            Deletion::Like(buffer_type, data) => {
                let fields = self
                    .config
                    .topic(&topic)
                    .key
                    .as_ref()
                    .filter(|fields| !fields.is_empty());
                let fields =
                    fields.ok_or_else(|| invalid(format!("topic {topic} has no key fields")))?;
                (
                    vec![fields.key_of(&Document::new(buffer_type, &data))?],
                    None,
                )
            }
        };
        let id = self.topics.by_name.get(&topic).copied();
        let interest =
            Interest::compile(&Topics::Named(topic), filter.as_ref(), Rights::UNLIMITED)?;
        let mut scan = self.open_scan(&interest, Vec::new())?;
        for (key, id) in keys.iter().zip(id.into_iter().cycle()) {
            let deleted = self.delete_record(id, key, None, EntryKind::Deleted, source);
            if let Some(position) = deleted.inspect_err(|_| self.close_scan(&scan))? {
                stream.position = Some(position);
                let count = scan.stats.records_deleted + 1;
                (
                    scan.stats.topic_matches,
                    scan.stats.matches,
                    scan.stats.records_deleted,
                ) = (count, count, count);
            }
        }
        Ok((interest, scan))
    }

    /// Deletes a page of what matched when the delete began, unless it has been replaced since.
    fn step_delete(&mut self, stream: &mut Stream, source: &mut dyn BodySource) {
        let Some(mut job) = stream
            .deleting
            .take_if(|job| job.scan.as_of <= self.topics.durable_head)
        else {
            return;
        };
        let result = job.scan.step(&job.interest, source).and_then(|page| {
            page.iter().try_for_each(|record| {
                let key = record.key.as_deref().unwrap_or_default();
                let deleted = self.delete_record(
                    record.topic,
                    key,
                    Some(record.serial),
                    EntryKind::Deleted,
                    source,
                )?;
                job.scan.stats.records_deleted += u64::from(deleted.is_some());
                stream.position = deleted.or(stream.position);
                Ok(())
            })
        });
        if result.is_ok() && !job.scan.is_over() {
            self.topics.stirred.insert(job.to.session);
            return stream.deleting = Some(job);
        }
        self.close_scan(&job.scan);
        let concluded = self.conclude(stream, job.ticket, result.map(|()| Some(job.scan.stats)));
        stream
            .outbox
            .failures
            .extend(concluded.err().map(|error| (0, error)));
        let events = self.take_events(stream);
        self.answer_parked(Some(job.to), reply(events));
    }

    fn unsubscribe(&mut self, stream: &mut Stream, which: Option<&Name>) -> Result<()> {
        let is_chosen = |id: &Name| which.is_none_or(|which| which == id);
        let subscriptions: Vec<_> = stream
            .subscriptions
            .extract_if(.., |id, _| is_chosen(id))
            .collect();
        let consumers: Vec<_> = stream
            .consumers
            .extract_if(.., |id, _| is_chosen(id))
            .collect();
        if let Some(id) = which.filter(|_| subscriptions.is_empty() && consumers.is_empty()) {
            return Err(invalid(format!("there is no subscription {id}")));
        }
        let selections = subscriptions
            .into_iter()
            .filter_map(|(_, open)| open.selection);
        selections.for_each(|selection| self.close_scan(&selection.scan));
        consumers
            .into_iter()
            .for_each(|(_, consumer)| self.close_consumer(stream, consumer));
        Ok(())
    }

    fn end_subscription(&mut self, stream: &mut Stream, id: Name, cause: Error) {
        let _ = self.unsubscribe(stream, Some(&id));
        stream.outbox.events.push(Event::Ended(id, cause));
    }

    /// Ends what the stream's new rights forbid. A pattern goes on, with the topics that are left.
    pub(in crate::engine) fn enforce_on_stream(&mut self, caller: &Caller) {
        let rights = &caller.rights;
        let _ = self.with_stream(caller.session, |engine, stream| {
            stream.caller.rights = rights.clone();
            let may_read =
                |topic: &Name| rights.check(Permission::Subscribe, Object::Named(topic.as_str()));
            let mut verdicts = Vec::new();
            for (id, open) in &mut stream.subscriptions {
                let verdict = match &open.interest.name {
                    Some(topic) => may_read(topic),
                    // A query has chosen its topics already.
                    None if open.selection.is_some() => {
                        let mut topics = engine
                            .topics
                            .by_name
                            .keys()
                            .filter(|topic| open.interest.covers(topic));
                        topics.try_for_each(may_read)
                    }
                    None => rights.check_some(Permission::Subscribe),
                };
                open.interest.reader = rights.clone();
                verdicts.push((id.clone(), verdict));
            }
            verdicts.extend(stream.consumers.iter().map(|(id, consumer)| {
                (
                    id.clone(),
                    engine.check_queue_by_id(rights, Permission::Dequeue, consumer.queue),
                )
            }));
            for (id, verdict) in verdicts {
                if let Err(refusal) = verdict {
                    engine.note_refusal(&refusal);
                    engine.end_subscription(stream, id, refusal);
                    engine.topics.stirred.insert(caller.session);
                }
            }
            Ok(None)
        });
    }

    /// Ends each subscription that would miss what retention has just taken from `topic`.
    pub(super) fn end_overtaken(&mut self, topic: &Name, through: Serial) {
        let is_overtaken = |open: &Open| {
            open.position.is_some_and(|position| position < through)
                && !open.takes_what_is_there
                && open.interest.covers(topic)
        };
        let mut ended = Vec::new();
        for (&session, stream) in &self.topics.streams {
            let subscriptions = stream
                .subscriptions
                .iter()
                .filter(|(_, open)| is_overtaken(open));
            ended.extend(subscriptions.map(|(id, _)| (session, id.clone())));
        }
        for (session, id) in ended {
            self.topics.stirred.insert(session);
            let _ = self.with_stream(session, |engine, stream| {
                engine.end_subscription(stream, id, overtaken(topic));
                Ok(None)
            });
        }
    }

    pub(super) fn fetch(
        &mut self,
        caller: &Caller,
        to: ReplyTo,
        wait: bool,
        source: &mut dyn BodySource,
    ) -> Result<Option<StreamReply>> {
        self.with_stream(caller.session, |engine, stream| {
            let has_more = engine.gather(stream, source);
            if !wait || !stream.outbox.events.is_empty() {
                return Ok(Some(engine.take_events(stream)));
            }
            engine.topics.stirred.extend(has_more.then_some(to.session));
            stream.fetch = Some(to);
            engine.park(to).map(|()| None)
        })
    }

    pub(super) fn serve_streams(&mut self, source: &mut dyn BodySource) {
        for session in std::mem::take(&mut self.topics.stirred) {
            if self.batch.is_full() {
                self.topics.stirred.insert(session);
                continue;
            }
            let _ = self.with_stream(session, |engine, stream| {
                engine.step_delete(stream, source);
                stream.fetch.take_if(|to| !engine.parked.contains(to));
                let has_more = stream.fetch.is_some() && engine.gather(stream, source);
                match stream.fetch.take_if(|_| !stream.outbox.events.is_empty()) {
                    None => engine.topics.stirred.extend(has_more.then_some(session)),
                    to => {
                        let events = engine.take_events(stream);
                        engine.answer_parked(to, reply(events));
                    }
                }
                Ok(None)
            });
        }
    }

    /// Puts a page of each subscription in the outbox. Says whether any has more to read.
    fn gather(&mut self, stream: &mut Stream, source: &mut dyn BodySource) -> bool {
        // A query's result comes whole, with nothing in between.
        let mut ids: Vec<_> = stream.subscriptions.keys().cloned().collect();
        let turn = ids.partition_point(|id| Some(id) <= stream.last_served.as_ref());
        let is_querying = |id: &Name| {
            stream
                .subscriptions
                .get(id)
                .is_some_and(|open| open.selection.is_some())
        };
        match stream
            .last_served
            .iter()
            .chain(&ids)
            .find(|id| is_querying(id))
            .cloned()
        {
            Some(querying) => ids = vec![querying],
            None => {
                ids.rotate_left(turn);
                self.lease_messages(stream, source)
                    .into_iter()
                    .for_each(|event| stream.outbox.events.push(event));
            }
        }
        let mut has_more = false;
        for id in ids {
            if stream.outbox.size() >= FETCH_BYTES {
                return true;
            }
            let Some(open) = stream.subscriptions.get_mut(&id) else {
                continue;
            };
            self.note_passed_over(source);
            let start = stream.outbox.events.len();
            match self.step_subscription(
                stream.caller.session,
                open,
                &mut stream.outbox.events,
                source,
            ) {
                Ok(_) if open.is_over() => has_more |= stream.subscriptions.remove(&id).is_some(),
                Ok(more) => has_more |= more,
                Err(cause) => self.end_subscription(stream, id.clone(), cause),
            }
            let gaps = self.note_passed_over(source).into_iter().map(|damage| {
                Event::Ack(Box::new(Ack {
                    status: Err(damage),
                    subscription: Some(id.clone()),
                    ..Ack::new(Acks::PROCESSED, None)
                }))
            });
            stream.outbox.events.splice(start..start, gaps);
            stream.last_served = Some(id);
        }
        has_more
    }
}

fn check_id(stream: &Stream, id: &Name) -> Result<()> {
    if stream.subscriptions.contains_key(id) || stream.consumers.contains_key(id) {
        return Err(invalid(format!("subscription {id} exists already")));
    }
    if stream.subscriptions.len() + stream.consumers.len() >= MAX_SUBSCRIPTIONS {
        return Err(ErrorKind::Full.because(format!(
            "a stream may have {MAX_SUBSCRIPTIONS} subscriptions"
        )));
    }
    Ok(())
}
