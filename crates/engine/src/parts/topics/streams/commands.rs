//! Runs a stream's commands, and acknowledges them.

use atmiq_proto::{
    model::{
        Acks, Command, Deletion, ErrorKind, Name, Numbered, Publication, Result, Stats, invalid,
    },
    wire::{AskedAcks, StreamReply},
};

use super::{AT_ONCE, Context, Stream, leases::Consumer, subscription::Open};
use crate::{
    core::ReplyTo,
    parts::topics::{access::check_command, publish::vet},
};

const MAX_SUBSCRIPTIONS: usize = 1024;

impl Stream {
    pub fn run_commands(
        &mut self,
        cx: &mut Context,
        to: ReplyTo,
        commands: Vec<Numbered>,
    ) -> Result<Option<StreamReply>> {
        let takes_long = |n: &Numbered| matches!(n.command, Command::Delete(_, Deletion::Where(_)));
        if self.deleting.is_some() || (commands.len() > 1 && commands.iter().any(takes_long)) {
            return Err(ErrorKind::Protocol.because("a delete by filter must be sent alone"));
        }
        self.writer.has_new_frame = true;
        for (place, numbered) in (0..).zip(commands) {
            if let Err(error) = self.run_command(cx, to, numbered) {
                self.outbox.failures.push((place, error));
            }
        }
        if self.deleting.is_none() {
            return Ok(Some(self.take_events(cx)));
        }
        self.wake_at = Some(AT_ONCE);
        Ok(None)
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
                let stats = permitted.and_then(|()| self.end_leases(cx.core, &bookmarks, cancel));
                return self.conclude(cx, asked, stats.map(Some));
            }
            Command::Subscribe(wanted) => {
                let id = wanted.id.clone();
                let opened = (permitted.and(self.check_room_for(&id)))
                    .and_then(|()| Open::new(cx, self.caller.rights.clone(), asked, wanted))
                    .map(|open| self.subscriptions.insert(id.clone(), open).and(None));
                (Some(id), opened)
            }
            Command::Consume {
                id,
                queue,
                max_backlog,
                lease,
            } => {
                let opened = (permitted.and(self.check_room_for(&id)))
                    .and_then(|()| Consumer::open(cx.core, &queue, max_backlog, lease));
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
    pub fn conclude(
        &mut self,
        cx: &mut Context,
        asked: AskedAcks,
        result: Result<Option<Stats>>,
    ) -> Result<()> {
        if let Some(sequence) = asked.sequence {
            (cx.log.publishers).record(&self.caller, &mut self.writer, sequence, &result);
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
