//! Runs a stream's commands, and acknowledges them.

use atmiq_proto::{
    model::{
        Acks, Command, ErrorKind, Name, Numbered, Publication, Result, Stats, Topics, invalid,
    },
    wire::{AskedAcks, Events, StreamReply},
};

use super::{
    Context, Stream,
    leases::{Consumer, Verdict},
    subscription::Open,
};
use crate::{
    core::ReplyTo,
    parts::topics::{Log, access::check_command, publish::vet},
};

const MAX_SUBSCRIPTIONS: usize = 1024;

/// Whether it must wait until a large commit is all in the log.
fn meets_gate(log: &Log, command: &Command) -> bool {
    log.holds.has_gates()
        && match command {
            Command::Publish(Publication { topic, .. }) | Command::Delete(topic, _) => {
                log.holds.is_gated(topic)
            }
            Command::Subscribe(subscription) => match &subscription.topics {
                Topics::Named(topic) => log.holds.is_gated(topic),
                Topics::Matching(_) => true,
            },
            Command::Consume { .. }
            | Command::Acknowledge { .. }
            | Command::Extend(..)
            | Command::Reject(..)
            | Command::Unsubscribe(_) => false,
        }
}

impl Stream {
    /// Runs the first command, and as many more as the budget allows. The client sends the rest
    /// again. Gives `None` if the first waits.
    pub(super) fn run_commands(
        &mut self,
        cx: &mut Context,
        to: ReplyTo,
        commands: Vec<Numbered>,
        feed: &mut dyn FnMut(&mut Context),
    ) -> Result<Option<StreamReply>> {
        if self.deleting.is_some() {
            return Err(ErrorKind::Protocol.because("the stream's last delete has not ended"));
        }
        if (commands.first()).is_some_and(|first| meets_gate(cx.log, &first.command)) {
            cx.log.holds.wait_at_gate(to);
            return Ok(None);
        }
        self.writer.has_new_frame = true;
        let (mut left, mut failures) = (commands.len() as u32, Vec::new());
        for (place, numbered) in (0..).zip(commands) {
            // A delete may have to wait, so it comes first in its frame.
            let must_be_first = matches!(numbered.command, Command::Delete(..))
                || meets_gate(cx.log, &numbered.command);
            if place > 0 && (must_be_first || cx.core.should_yield()) {
                break;
            }
            left -= 1;
            if let Err(error) = self.run_command(cx, to, numbered) {
                cx.core.budget.step(1);
                failures.push((place, error));
            }
            if let Some(deleting) = &mut self.deleting {
                deleting.left = left;
                return Ok(None);
            }
            feed(cx);
        }
        let events = self.take_events(cx);
        Ok(Some(StreamReply::Events(Events {
            failures,
            left,
            ..events
        })))
    }

    fn run_command(&mut self, cx: &mut Context, to: ReplyTo, numbered: Numbered) -> Result<()> {
        let asked = AskedAcks::of(&numbered);
        if self.writer.name.is_some() && asked.sequence.is_some() {
            self.writer.fingerprint = numbered.fingerprint();
        }
        (self.outbox.events).extend(asked.ack(Acks::RECEIVED, |_| {}));
        if let Err(duplicate) = cx.log.publishers.check_new(&self.writer, numbered.sequence) {
            return self.conclude(cx, asked, Err(duplicate));
        }
        let permitted = check_command(cx.core, &self.caller.rights, &numbered.command)
            .inspect_err(|refusal| cx.core.note_refusal(refusal));
        let (subscription, result) = match numbered.command {
            Command::Publish(publication) => {
                let result = permitted.and_then(|()| self.publish(cx, publication));
                return self.conclude(cx, asked, result.map(|()| None));
            }
            Command::Delete(topic, deletion) => {
                let done = permitted.and_then(|()| self.delete(cx, (to, asked), topic, deletion));
                return (done.transpose())
                    .map_or(Ok(()), |stats| self.conclude(cx, asked, stats.map(Some)));
            }
            Command::Acknowledge { bookmarks, cancel } => {
                let verdict = if cancel {
                    Verdict::Return
                } else {
                    Verdict::Remove
                };
                let stats = permitted.and_then(|()| self.decide(cx.core, &bookmarks, verdict));
                return self.conclude(cx, asked, stats.map(Some));
            }
            Command::Extend(bookmarks, span) => {
                let verdict = Verdict::Extend(span);
                let stats = permitted.and_then(|()| self.decide(cx.core, &bookmarks, verdict));
                return self.conclude(cx, asked, stats.map(Some));
            }
            Command::Reject(bookmarks, rejection) => {
                let stats = (permitted.and(rejection.check()))
                    .and_then(|()| self.decide(cx.core, &bookmarks, Verdict::Reject(&rejection)));
                return self.conclude(cx, asked, stats.map(Some));
            }
            Command::Subscribe(wanted) => {
                let id = wanted.id.clone();
                let opened = (permitted.and(self.check_room_for(&id)))
                    .and_then(|()| Open::new(cx, &self.caller, asked, wanted))
                    .map(|open| self.subscriptions.insert(id.clone(), open).and(None));
                (Some(id), opened)
            }
            Command::Consume {
                id,
                queue,
                max_backlog,
                lease,
                filter,
            } => {
                let opened = (permitted.and(self.check_room_for(&id)))
                    .and_then(|()| Consumer::open(cx.core, &queue, max_backlog, lease, filter));
                let entry = self.consumers.entry(id.clone());
                let granted = opened.map(|it| Some(entry.or_insert(it).max_backlog));
                (Some(id), granted)
            }
            Command::Unsubscribe(Some(id)) if !self.has(&id) => {
                (None, Err(invalid(format!("there is no subscription {id}"))))
            }
            Command::Unsubscribe(which) => {
                self.unsubscribe(cx.core, cx.log, which.as_ref());
                (None, Ok(None))
            }
        };
        let processed = asked.ack(Acks::PROCESSED, |ack| {
            (ack.subscription, ack.status) = (subscription, result.clone().map(drop));
            ack.max_backlog = result.clone().ok().flatten();
        });
        self.outbox.events.extend(processed);
        result.map(drop)
    }

    fn publish(&mut self, cx: &mut Context, publication: Publication) -> Result<()> {
        let publication = vet(cx.core, cx.log, publication)?;
        self.writer.position = Some(cx.publish(publication)?);
        Ok(())
    }

    /// Records and acknowledges a command that writes.
    pub(super) fn conclude(
        &mut self,
        cx: &mut Context,
        asked: AskedAcks,
        result: Result<Option<Stats>>,
    ) -> Result<()> {
        if let Some(sequence) = asked.sequence {
            (cx.log.publishers).record(cx.core, &self.caller, &mut self.writer, sequence, &result);
        }
        let reached = (self.writer.position).map(|position| cx.bookmark(position));
        (self.run).conclude(asked, &result, reached, &mut self.outbox.events);
        result.map(drop)
    }

    fn check_room_for(&self, id: &Name) -> Result<()> {
        if self.has(id) {
            return Err(invalid(format!("subscription {id} exists already")));
        }
        if self.subscriptions.len() + self.consumers.len() >= MAX_SUBSCRIPTIONS {
            return Err(ErrorKind::Full.because(format!(
                "a stream may have {MAX_SUBSCRIPTIONS} subscriptions"
            )));
        }
        Ok(())
    }
}
