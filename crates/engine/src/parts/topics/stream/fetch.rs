//! Fills a stream's outbox from its subscriptions, when its client asks.

use atmiq_proto::{
    model::{Ack, Acks, Event, Name, Result},
    wire::StreamReply,
};

use super::Stream;
use crate::{
    core::{Caller, Core, ReplyTo},
    parts::topics::reply,
    record::BodySource,
};

/// A fetch takes no further page once it has this much.
const FETCH_BYTES: usize = 1 << 20;

impl Core {
    pub(in crate::parts::topics) fn fetch(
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

    pub(in crate::parts::topics) fn serve_streams(&mut self, source: &mut dyn BodySource) {
        for session in std::mem::take(&mut self.topics.stirred) {
            if self.batch.is_full() {
                self.topics.stirred.insert(session);
                continue;
            }
            let _ = self.with_stream(session, |engine, stream| {
                engine.step_delete(stream, source);
                stream.fetch.take_if(|to| !engine.is_parked(*to));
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
