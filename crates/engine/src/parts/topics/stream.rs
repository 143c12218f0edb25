//! A client's stream: its logon, and what ends its subscriptions.

mod commands;
mod delete;
mod fetch;

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{Error, ErrorKind, Event, Name, Result, Serial, invalid},
    wire::{AckRun, Author, Events, StreamReply, Ticket},
};

use super::{Interest, TopicRecord, leases::Consumer, query::Scan, subscription::Open};
use crate::{
    config::{Object, Permission},
    core::{Caller, Core, ReplyTo, SessionId},
};

const MAX_PUBLISHERS: usize = 100_000;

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
    author: Author,
    /// Until a write since the logon has been recorded.
    has_new_logon: bool,
    /// Of the write at hand.
    fingerprint: u32,
    /// Until a write of the frame at hand has been recorded.
    has_new_frame: bool,
    /// The position of its last publish or delete.
    position: Option<Serial>,
    pub subscriptions: BTreeMap<Name, Open>,
    pub consumers: BTreeMap<Name, Consumer>,
    /// The subscription that the last fetch stopped at, so that each gets its turn.
    last_served: Option<Name>,
    outbox: Events,
    run: AckRun,
    fetch: Option<ReplyTo>,
    deleting: Option<Deleting>,
}

impl Stream {
    pub fn is_waiting(&self) -> bool {
        self.fetch.is_some() || self.deleting.is_some()
    }
}

fn evicted() -> Error {
    ErrorKind::Conflict.because("another client has logged on under this name")
}

impl Core {
    pub(super) fn log_on(
        &mut self,
        caller: &Caller,
        name: Option<Name>,
        author: Author,
    ) -> Result<StreamReply> {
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
                .filter(|to| self.unpark(*to))
                .collect::<Vec<_>>()
            {
                self.answer(to, Err(evicted()));
            }
            (stream.is_evicted, stream.name) = (true, None);
            self.topics.streams.insert(stream.caller.session, stream);
        }
        self.close_stream(caller.session);
        let (sequence, position, outcomes, history) = known
            .map(|known| {
                (
                    known.sequence,
                    known.position,
                    known.outcomes,
                    known.history,
                )
            })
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
                author,
                has_new_logon: true,
                fingerprint: 0,
                has_new_frame: false,
                position,
                subscriptions: BTreeMap::new(),
                consumers: BTreeMap::new(),
                last_served: None,
                outbox: Events::default(),
                run: AckRun::default(),
                fetch: None,
                deleting: None,
            },
        );
        Ok(StreamReply::LoggedOn {
            sequence,
            bookmark: position.map(|position| self.bookmark(position)),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            outcomes,
            history,
        })
    }

    pub(crate) fn leave_topics(&mut self, session: SessionId) {
        self.close_stream(session);
    }

    pub(crate) fn stir_stream(&mut self, session: SessionId) {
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
        stream.outbox.events.extend(stream.run.end());
        let subscriptions = stream.subscriptions.iter();
        let positions = subscriptions
            .map(|(id, open)| (id.clone(), open.resume_position().map(|p| self.bookmark(p))));
        stream.outbox.positions = positions
            .chain(stream.consumers.keys().map(|id| (id.clone(), None)))
            .collect();
        StreamReply::Events(std::mem::take(&mut stream.outbox))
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
        for (_, open) in subscriptions {
            self.release_events(&open.interest);
            if let Some(selection) = open.selection {
                self.close_scan(&selection.scan);
            }
        }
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
    pub(crate) fn enforce_on_stream(&mut self, caller: &Caller) {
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
                    engine
                        .catalog
                        .check_right_by_id(rights, Permission::Dequeue, consumer.queue),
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

    /// Ends each subscription that would miss what has just been trimmed from `topic`.
    pub(super) fn end_overtaken(&mut self, topic: &TopicRecord) {
        let mut ended = Vec::new();
        for (&session, stream) in &self.topics.streams {
            for (id, open) in &stream.subscriptions {
                ended.extend(open.loss_in(topic).map(|loss| (session, id.clone(), loss)));
            }
        }
        for (session, id, loss) in ended {
            self.topics.stirred.insert(session);
            let _ = self.with_stream(session, |engine, stream| {
                engine.end_subscription(stream, id, loss);
                Ok(None)
            });
        }
    }
}
