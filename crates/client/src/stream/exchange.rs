//! A stream's exchanges with the daemon, and how it takes up where it was after losing one.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{
        Acks, Bookmark, Command, Content, Error, ErrorKind, Event, Name, Numbered, Result, Start,
    },
    wire::{Events, StreamReply, request, unexpected_reply},
};

use super::{BATCH_BYTES, Stream, batch_len, lost_acks::acks_of, subscription_fed_by};
use crate::session::CallLimits;

const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

fn forgotten() -> Error {
    ErrorKind::NoDaemon.because("the daemon has lost this stream")
}

impl Stream {
    /// Sends a request, logging on again as often as that takes, and queues the events.
    /// With `wait`, that is the deadline of the request itself.
    pub(super) fn exchange(
        &mut self,
        mut request: impl FnMut(&VecDeque<Numbered>) -> request::Stream,
        wait: Option<Option<Instant>>,
    ) -> Result<Events> {
        let mut give_up_at = None;
        loop {
            let is_logged_on = self.logged_on_at.is_some_and(|id| self.session.holds(id));
            let logon = if is_logged_on {
                Ok(())
            } else {
                // Left half done, it would lose the subscriptions that were not opened again.
                self.log_on()
                    .and_then(|_| self.resubscribe())
                    .inspect_err(|_| self.logged_on_at = None)
            };
            let mut last_sent = None;
            let answer = logon.and_then(|()| {
                let request = request(&self.unsent);
                if let request::Stream::Commands(all) = &request {
                    last_sent = all.iter().filter_map(|numbered| numbered.sequence).max();
                }
                if let Some(refusal) = self.refuse_oversized(&request) {
                    return Ok(StreamReply::Events(refusal));
                }
                let limits = wait.map_or(self.session.default_limits(), CallLimits::until);
                self.session.ask_within(request, limits)
            });
            let was_sent = last_sent.is_some();
            if let (Some(sequence), Err(error)) = (last_sent, &answer)
                && (error.kind().outcome_is_unknown() || error.kind() == ErrorKind::TimedOut)
            {
                self.unanswered_through = sequence;
            }
            let error = match answer {
                Ok(StreamReply::Events(mut reply)) => {
                    self.take_in(std::mem::take(&mut reply.events));
                    self.track(&reply.positions);
                    return Ok(reply);
                }
                Ok(_) => forgotten(),
                // Without a name, sending again could double them.
                Err(error)
                    if was_sent && self.name.is_none() && error.kind().outcome_is_unknown() =>
                {
                    self.unsent.drain(..batch_len(&self.unsent, self.frame_len));
                    return Err(error);
                }
                Err(error)
                    if error.kind() == ErrorKind::NoDaemon || error.kind().outcome_is_unknown() =>
                {
                    error
                }
                Err(error) => {
                    // A delete by filter may still be running. The next logon stops it, or learns how it ended.
                    self.logged_on_at
                        .take_if(|_| was_sent && error.kind() == ErrorKind::TimedOut);
                    return Err(error);
                }
            };
            self.logged_on_at = None;
            let limit = *give_up_at.get_or_insert_with(|| self.session.default_limits().deadline);
            if limit
                .into_iter()
                .chain(wait.flatten())
                .any(|limit| limit <= Instant::now())
            {
                return Err(error);
            }
            std::thread::sleep(RECONNECT_PAUSE);
        }
    }

    /// Answers in the daemon's place for a publish whose frame would get the client cut off.
    /// Such a publish is always sent alone.
    fn refuse_oversized(&self, request: &request::Stream) -> Option<Events> {
        let request::Stream::Commands(commands) = request else {
            return None;
        };
        let [numbered] = &commands[..] else {
            return None;
        };
        let Command::Publish(publication) = &numbered.command else {
            return None;
        };
        let (data, key) = (&publication.data, &publication.key);
        let refusal = if key.as_ref().is_some_and(|key| key.len() > BATCH_BYTES) {
            ErrorKind::InvalidArgument.because("the key is too long")
        } else {
            let content = (data.len() > BATCH_BYTES)
                .then(|| Content::new(publication.buffer_type, data.clone()))?;
            self.session.check_content(&content).err()?
        };
        Some(Events {
            events: acks_of([(numbered, Err(refusal.clone()))], None),
            failures: vec![(0, refusal)],
            left: 0,
            positions: self
                .subscriptions
                .keys()
                .map(|id| (id.clone(), None))
                .collect(),
        })
    }

    fn take_in(&mut self, events: Vec<Event>) {
        for event in &events {
            let (id, is_querying) = match event {
                Event::GroupBegin(id) => (id, true),
                Event::GroupEnd(id) => (id, false),
                Event::Ack(ack) if ack.kind == Acks::COMPLETED => {
                    // It must not come again after a reconnection.
                    let open = ack
                        .subscription
                        .as_ref()
                        .and_then(|id| self.subscriptions.get_mut(id));
                    open.into_iter()
                        .for_each(|(numbered, _)| numbered.acks.0 &= !Acks::COMPLETED.0);
                    continue;
                }
                _ => continue,
            };
            self.subscriptions
                .entry(id.clone())
                .and_modify(|open| open.1 = is_querying);
        }
        self.events.extend(events);
    }

    pub(super) fn track(&mut self, positions: &[(Name, Option<Bookmark>)]) {
        let positions: BTreeMap<_, _> = positions.iter().cloned().collect();
        self.subscriptions.retain(|id, (numbered, _)| {
            if let (Command::Subscribe(subscription), Some(&Some(position))) =
                (&mut numbered.command, positions.get(id))
            {
                subscription.start = Some(Start::After(position));
            }
            positions.contains_key(id)
        });
    }

    /// Gives the daemon's version.
    pub(super) fn log_on(&mut self) -> Result<String> {
        let logon = match (self.name.clone(), self.store.id()) {
            (Some(name), Some(store)) => request::Stream::LogonWithStore(name, store),
            (name, _) => request::Stream::Logon(name),
        };
        let reply = self.session.ask(logon)?;
        let StreamReply::LoggedOn {
            sequence,
            bookmark,
            version,
            outcomes,
            history,
        } = reply
        else {
            return Err(unexpected_reply());
        };
        self.logged_on_at = Some(self.session.last_connection());
        // What arrived though its reply did not is no duplicate, as far as the caller goes.
        let before = std::mem::replace(&mut self.last_persisted, (sequence, bookmark)).0;
        let unanswered = std::mem::take(&mut self.unanswered_through);
        let may_have_arrived = |n: &Numbered| {
            let is_leftover = n.id.is_none();
            n.sequence
                .is_some_and(|s| s <= sequence && (is_leftover || (before < s && s <= unanswered)))
        };
        let (passed, rest): (Vec<_>, _) = self.unsent.drain(..).partition(may_have_arrived);
        self.unsent = rest.into();
        let fates = history.fates((sequence, outcomes), self.store.id(), &passed);
        self.events
            .extend(acks_of(passed.iter().zip(fates.clone()), bookmark));
        let last = passed.last().and_then(|write| write.sequence);
        for (write, fate) in passed.into_iter().zip(fates) {
            if let Err(error) = fate {
                self.fail(write, error);
            }
        }
        self.settle_through(last).map(|()| version)
    }

    fn resubscribe(&mut self) -> Result<()> {
        for (id, (mut numbered, is_querying)) in self.subscriptions.clone() {
            numbered.acks.0 &= !(Acks::RECEIVED | Acks::PROCESSED).0;
            if matches!(numbered.command, Command::Consume { .. }) {
                // Their leases ended with the connection, so they will come again.
                self.events
                    .retain(|event| subscription_fed_by(event) != Some(&id));
            }
            let refusal = match is_querying {
                true => Some(
                    ErrorKind::DaemonLost
                        .because("the connection was lost in the middle of the query"),
                ),
                false => match self
                    .session
                    .ask(request::Stream::Commands(vec![numbered]))?
                {
                    StreamReply::Events(events) => {
                        events.failures.into_iter().next().map(|(_, error)| error)
                    }
                    _ => return Err(forgotten()),
                },
            };
            if let Some(error) = refusal {
                self.subscriptions.remove(&id);
                self.events.push_back(Event::Ended(id, error));
            }
        }
        Ok(())
    }
}
