//! Publishing, delivering and acknowledging: all that a call names, or none of it.
//!
//! The work is done in a trial transaction, so a large call can take many turns and still appear
//! at once.

use std::vec;

use atmiq_proto::{
    format::event::{Code, Date, Event, Refusal, Value, Verdict},
    model::{BufferType, ErrorKind, Name, Publication, Serial},
    wire::{Outgoing, Reply},
};

use super::{
    Broker, Client, PublishNumber, fan_out::FanOut, handle_is_gone, requests::reply,
    rights::event_type,
};
use crate::{
    config::{Config, Object, Permission},
    core::{Caller, Cause, Core, ReplyTo, ended},
    parts::topics::Topics,
};

/// So many are acknowledged in one piece.
pub(super) const ACKNOWLEDGED_AT_ONCE: usize = 256;

/// Who sends, through which client, in which transaction, and to whom.
pub(super) struct Sender {
    pub caller: Caller,
    pub handle: Serial,
    pub client: Name,
    pub transaction: Option<Serial>,
    /// `None` publishes.
    pub destination: Option<Name>,
}

/// An event, and whether it is new. A duplicate is only checked.
type Marked = (Outgoing, bool);

/// A call that is under way.
pub(super) struct Sending {
    from: Sender,
    trial: Option<Serial>,
    events: vec::IntoIter<Marked>,
    fan_out: Option<FanOut>,
    acknowledged: vec::IntoIter<Serial>,
    /// Whether they are so many that they too go through the trial.
    has_many_acknowledged: bool,
}

/// One that goes on in the background, and its answer if it succeeds.
pub(super) struct LongCall(Sending, ReplyTo, Reply);

impl Client {
    fn check_event(&self, config: &Config, caller: &Caller, bytes: &[u8]) -> Verdict<Event> {
        let invalid = |bad: Refusal| match bad.code {
            Code::UnknownEventType => bad,
            _ => Code::InvalidEvent.because(bad.message),
        };
        let event = Event::from_bytes(bytes).map_err(invalid)?;
        let name = &event.type_name;
        let definition = event_type(config, name).map_err(invalid)?;
        if !self.group(config)?.can_publish(name) {
            let problem = format!("the client's group may not publish {name}");
            return Err(Code::NoPermission.because(problem));
        }
        (caller.rights).check(Permission::Publish, Object::Named(name))?;
        event.validate(definition).map_err(invalid)?;
        Ok(event)
    }
}

impl Sending {
    fn open_trial(&mut self, core: &mut Core) -> Verdict<Serial> {
        let trial =
            (self.trial).map_or_else(|| core.open_transaction(&self.from.caller, None), Ok)?;
        Ok(*self.trial.insert(trial))
    }

    fn end_trial(&mut self, core: &mut Core) -> Verdict<()> {
        let (trial, outer) = (self.trial.take(), self.from.transaction);
        Ok(trial.map_or(Ok(()), |trial| core.accept_trial(trial, outer))?)
    }

    fn give_up(self, core: &mut Core) {
        if let Some(trial) = self.trial.filter(|it| core.transactions.contains_key(it)) {
            core.abort(trial, Cause::Refused);
        }
    }

    fn stamp(&self, core: &Core, event: &mut Event, number: i64) {
        let now = Value::Date(Date::from_unix_millis(core.now.wall.unix_micros() / 1000));
        let to = self.from.destination.as_ref();
        event.clear_broker_fields();
        event.stamp("pubId", Some(Value::text(self.from.client.as_str())));
        event.stamp("destId", to.map(|to| Value::text(to.as_str())));
        event.stamp("pubSeqn", (number > 0).then_some(Value::Long(number)));
        event.stamp("recvTime", Some(now.clone()));
        event.stamp("enqueueTime", Some(now));
    }
}

impl Broker {
    /// Gives `success` if it is done, and otherwise answers `to` later.
    pub(super) fn send(
        &mut self,
        (core, topics): (&mut Core, &mut Topics),
        from: Sender,
        (events, acknowledged): (Vec<Outgoing>, Vec<Serial>),
        (to, success): (ReplyTo, Reply),
    ) -> Verdict<Option<Reply>> {
        let (events, number) = self.mark_duplicates(&from, events)?;
        let mut call = Sending {
            from,
            trial: None,
            events: events.into_iter(),
            fan_out: None,
            has_many_acknowledged: acknowledged.len() > ACKNOWLEDGED_AT_ONCE,
            acknowledged: acknowledged.into_iter(),
        };
        let mut begin = || {
            if let Some(number) = number {
                let (trial, client) = (call.open_trial(core)?, call.from.client.clone());
                (self.numbers).add(core, trial, PublishNumber { client, number })?;
            }
            let is_done = self.advance(core, topics, &mut call)?;
            if !is_done {
                core.parked.add_in(to, call.from.transaction)?;
            }
            Ok(is_done)
        };
        match begin() {
            Ok(true) => return Ok(Some(success)),
            Ok(false) => self.long_calls.push_back(LongCall(call, to, success)),
            Err(refusal) => {
                call.give_up(core);
                return Err(refusal);
            }
        }
        Ok(None)
    }

    /// Gives the next long call its turn, and the others too while the budget lasts.
    pub(super) fn continue_sending(&mut self, core: &mut Core, topics: &mut Topics) {
        while let Some(LongCall(mut call, to, success)) = self.long_calls.pop_front() {
            let has_trial = call
                .trial
                .is_none_or(|it| core.transactions.contains_key(&it));
            let outcome = match has_trial && core.parked.contains(to) {
                false => Err(ended(ErrorKind::TransactionEnded).into()),
                true if !self.handles.contains_key(&call.from.handle) => Err(handle_is_gone()),
                true => self.advance(core, topics, &mut call),
            };
            match outcome {
                Ok(true) => core.answer_parked(Some(to), success),
                Ok(false) => self.long_calls.push_back(LongCall(call, to, success)),
                Err(refusal) => {
                    call.give_up(core);
                    core.answer_parked(Some(to), reply(Err(refusal)));
                }
            }
            if core.should_yield() {
                break;
            }
        }
    }

    /// Says whether the call is done.
    fn advance(
        &mut self,
        core: &mut Core,
        topics: &mut Topics,
        call: &mut Sending,
    ) -> Verdict<bool> {
        while call.fan_out.is_some() || call.events.len() > 0 {
            let is_sent = self.send_next(core, topics, call)?;
            if !is_sent || (call.events.len() > 0 && core.should_yield()) {
                return Ok(false);
            }
        }
        // Whatever can refuse the call comes before the first acknowledgement.
        let holder = match call.from.transaction {
            None if call.has_many_acknowledged => Some(call.open_trial(core)?),
            outer => call.end_trial(core).map(|()| outer)?,
        };
        loop {
            let piece = call.acknowledged.by_ref().take(ACKNOWLEDGED_AT_ONCE);
            self.acknowledge(core, call.from.handle, holder, piece);
            if call.acknowledged.len() == 0 {
                return call.end_trial(core).map(|()| true);
            } else if core.should_yield() {
                return Ok(false);
            }
        }
    }

    /// Works on one event, and says whether that is done.
    fn send_next(&self, core: &mut Core, topics: &mut Topics, call: &mut Sending) -> Verdict<bool> {
        let mut fan_out = match call.fan_out.take() {
            Some(unfinished) => unfinished,
            None => {
                let (Outgoing { event, number }, is_new) = call.events.next().expect("one is left");
                core.budget.scan(event.len());
                let client = &self.clients[&call.from.client];
                let mut event = client.check_event(&core.config, &call.from.caller, &event)?;
                if !is_new {
                    return Ok(true);
                }
                call.stamp(core, &mut event, number);
                core.budget.step(2);
                FanOut::new(event)
            }
        };
        let trial = call.open_trial(core)?;
        if !fan_out.advance(core, self, &call.from, trial)? {
            call.fan_out = Some(fan_out);
            return Ok(false);
        }
        // Writing it as JSON is dear, so only a topic that was asked for gets it.
        if let (None, Ok(topic)) = (&call.from.destination, fan_out.event.type_name.parse())
            && topics.is_wanted(core, &topic)
        {
            let publication = Publication::new(topic, BufferType::Json, fan_out.event.to_json());
            topics.stage_event(core, trial, publication)?;
        }
        Ok(true)
    }

    /// Also gives the new highest publish number.
    fn mark_duplicates(
        &self,
        from: &Sender,
        events: Vec<Outgoing>,
    ) -> Verdict<(Vec<Marked>, Option<i64>)> {
        let (own, undecided) = self.numbers.highest_pending(&from.client, from.transaction);
        let before = self.numbers.last(&from.client).max(own);
        let mut highest = before;
        let mark = |event: Outgoing| match event.number {
            ..0 => Err(Code::OutOfRange.because("a publish number is negative")),
            0 => Ok((event, true)),
            number if number <= highest => Ok((event, false)),
            // To drop it could lose it, and to take it could double it.
            number if number <= undecided => Err(Code::ClientContention.because(format!(
                "an open transaction has reached publish number {undecided}"
            ))),
            number => {
                highest = number;
                Ok((event, true))
            }
        };
        let events = events.into_iter().map(mark).collect::<Verdict<_>>()?;
        Ok((events, (highest > before).then_some(highest)))
    }
}
