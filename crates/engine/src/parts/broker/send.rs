//! Publishing and delivering: all events of a call, or none.

use atmiq_proto::{
    format::event::{Code, Date, Event, Queued, Refusal, Value, Verdict, mark_of},
    model::{
        BufferType, Durability, Expiry, Name, NewMessage, Publication, QueuePath, Serial, Space,
        When,
    },
    wire::Outgoing,
};
use bytes::Bytes;

use super::{Broker, Client, PublishNumber, SPACE, queues, rights::event_type};
use crate::{
    config::{Config, Object, Permission},
    core::{Caller, Core},
    parts::topics::Topics,
};

/// Who sends, through which client, in which transaction, and to whom.
pub(super) struct Sending<'a> {
    pub caller: &'a Caller,
    pub client: &'a Name,
    pub transaction: Option<Serial>,
    /// `None` publishes.
    pub to: Option<Name>,
}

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

impl Broker {
    pub(super) fn send(
        &mut self,
        core: &mut Core,
        topics: &mut Topics,
        from: Sending,
        events: Vec<Outgoing>,
    ) -> Verdict<()> {
        let (events, number) = self.stamp(core, &from, events)?;
        if events.is_empty() {
            return Ok(());
        }
        core.all_or_none(from.caller, from.transaction, |core, trial| {
            for event in &events {
                self.fan_out(core, &from, trial, event)?;
                // Writing it as JSON is dear, so only a topic that was asked for gets it.
                if let (None, Ok(topic)) = (&from.to, event.type_name.parse())
                    && topics.is_wanted(core, &topic)
                {
                    let publication = Publication::new(topic, BufferType::Json, event.to_json());
                    topics.stage_event(core, trial, publication)?;
                }
            }
            if let Some(number) = number {
                let client = from.client.clone();
                (self.numbers).add(core, trial, PublishNumber { client, number });
            }
            Ok(())
        })
    }

    /// Gives the events that are not duplicates, stamped, and the new highest publish number.
    fn stamp(
        &self,
        core: &Core,
        from: &Sending,
        events: Vec<Outgoing>,
    ) -> Verdict<(Vec<Event>, Option<i64>)> {
        let (own, undecided) = match events.iter().any(|event| event.number != 0) {
            true => self.numbers.highest_pending(from.client, from.transaction),
            false => (0, 0),
        };
        let before = self.numbers.last(from.client).max(own);
        let (mut fresh, mut highest) = (Vec::new(), before);
        let now = Value::Date(Date::from_unix_millis(core.now.wall.unix_micros() / 1000));
        let to = from.to.as_ref().map(|to| Value::text(to.as_str()));
        for Outgoing { event, number } in events {
            let mut event =
                self.clients[from.client].check_event(&core.config, from.caller, &event)?;
            match number {
                ..0 => return Err(Code::OutOfRange.because("a publish number is negative")),
                0 => {}
                _ if number <= highest => continue,
                // To drop it could lose it, and to take it could double it.
                _ if number <= undecided => {
                    return Err(Code::ClientContention.because(format!(
                        "an open transaction has reached publish number {undecided}"
                    )));
                }
                _ => highest = number,
            }
            event.clear_broker_fields();
            event.stamp("pubId", Some(Value::text(from.client.as_str())));
            event.stamp("destId", to.clone());
            event.stamp("pubSeqn", (number > 0).then_some(Value::Long(number)));
            event.stamp("recvTime", Some(now.clone()));
            event.stamp("enqueueTime", Some(now.clone()));
            fresh.push(event);
        }
        Ok((fresh, (highest > before).then_some(highest)))
    }

    /// Each client that gets the event, with the ids of its subscriptions that match.
    fn recipients(
        &self,
        config: &Config,
        event: &Event,
        to: Option<&Name>,
    ) -> Vec<(&Client, Vec<i32>)> {
        let definition = &config.broker.types[&event.type_name];
        let is_allowed = |client: &Client| client.may_receive(config, &event.type_name);
        if let Some(id) = to {
            let client = self.clients.get(id).into_iter();
            let taker =
                client.filter(|one| is_allowed(one) && one.takes_delivery(event, definition));
            return taker.map(|one| (one, Vec::new())).collect();
        }
        let matching = |is_dead_letter| -> Vec<_> {
            (self.clients.values())
                .map(|one| (one, one.matching_ids(event, definition, is_dead_letter)))
                .filter(|(one, ids)| !ids.is_empty() && is_allowed(one))
                .collect()
        };
        Some(matching(false))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| matching(true))
    }

    fn fan_out(
        &self,
        core: &mut Core,
        from: &Sending,
        trial: Serial,
        event: &Event,
    ) -> Verdict<()> {
        let config = core.config.clone();
        let definition = &config.broker.types[&event.type_name];
        let bytes = Bytes::from(event.to_bytes());
        let transaction = Some(core.transaction_id(trial));
        for (client, subscription_ids) in self.recipients(&config, event, from.to.as_ref()) {
            let id = &client.record.id;
            let group = client.group(&config).map_err(|cause| {
                Code::BrokerFailure.because(format!("client {id} cannot take the event: {cause}"))
            })?;
            let queued = Queued {
                subscription_ids,
                event: bytes.clone(),
            };
            let message = NewMessage {
                correlation: mark_of(from.client),
                expiry: (definition.time_to_live)
                    .map_or(Expiry::QueueDefault, |span| Expiry::When(When::After(span))),
                durability: Some(match definition.is_guaranteed && group.is_guaranteed {
                    true => Durability::Persistent,
                    false => Durability::Volatile,
                }),
                ..NewMessage::new(postcard::to_stdvec(&queued).expect("bytes and numbers encode"))
            };
            queues::open(core, id);
            let path = QueuePath {
                space: Space::Named(SPACE.parse()?),
                queue: id.clone(),
            };
            core.enqueue(from.caller, transaction, &path, message)?;
        }
        Ok(())
    }
}
