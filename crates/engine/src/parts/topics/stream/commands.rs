//! Runs a stream's commands, and acknowledges them.

use atmiq_proto::{
    model::{Acks, Command, Deletion, ErrorKind, Name, Result, Stats, invalid},
    wire::{Authorship, Numbered, Outcomes, StreamReply, Ticket},
};

use super::{Deleting, Stream};
use crate::{
    core::{Caller, Core, ReplyTo},
    parts::topics::stored::PublisherRecord,
    record::BodySource,
};

const MAX_SUBSCRIPTIONS: usize = 1024;

impl Core {
    pub(in crate::parts::topics) fn run_commands(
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
        let ticket = Ticket::of(&numbered);
        if stream.name.is_some() && ticket.sequence.is_some() {
            stream.fingerprint = numbered.fingerprint();
        }
        let Numbered {
            id,
            sequence,
            acks,
            command,
        } = numbered;
        stream
            .outbox
            .events
            .extend(ticket.ack(Acks::RECEIVED, |_| {}));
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
        let processed = ticket.ack(Acks::PROCESSED, |ack| {
            (ack.subscription, ack.status) = (subscription, result.clone().map(drop));
            ack.max_backlog = result.clone().ok().flatten();
        });
        stream.outbox.events.extend(processed);
        result.map(drop)
    }

    /// Records and acknowledges a command that writes.
    pub(super) fn conclude(
        &mut self,
        stream: &mut Stream,
        ticket: Ticket,
        result: Result<Option<Stats>>,
    ) -> Result<()> {
        // A refusal uses its sequence id up too, so that it is not sent again for ever.
        if let Some((name, sequence)) = stream.name.clone().zip(ticket.sequence) {
            let fresh = || PublisherRecord {
                name: name.clone(),
                sequence: 0,
                position: None,
                outcomes: Outcomes::default(),
                history: Authorship::default(),
                account: stream.caller.rights.account().clone(),
            };
            let record = self
                .topics
                .publishers
                .entry(name.clone())
                .or_insert_with(fresh);
            if sequence > record.sequence {
                if std::mem::take(&mut stream.has_new_frame) {
                    let outcomes = std::mem::take(&mut record.outcomes);
                    if std::mem::take(&mut stream.has_new_logon) {
                        (record.history).pass_to(stream.author, record.sequence, outcomes);
                    }
                    record.history.begin_frame(sequence);
                }
                (record.sequence, record.position) = (sequence, stream.position);
                record.history.add(stream.fingerprint);
                record.outcomes.add(sequence, &result);
                self.topics.changed_publishers.insert(name);
            }
        }
        let bookmark = stream.position.map(|position| self.bookmark(position));
        stream
            .run
            .conclude(ticket, &result, bookmark, &mut stream.outbox.events);
        result.map(drop)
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
