//! Publishing and delivering: all events of a call, or none.

use std::sync::Arc;

use atmiq_proto::{
    format::event::{Code, Date, Event, Queued, TypeDef, Value, Verdict, mark_of},
    model::{
        BufferType, Durability, Expiry, Name, NewMessage, Publication, QueuePath, Serial, Space,
        When,
    },
    wire::Outgoing,
};
use bytes::Bytes;

use super::{BrokerClient, PublishNumber, SPACE, clients::client_id};
use crate::{
    config::{Object, Permission},
    core::{Caller, Core},
    record::{Change, StateRecord},
};

impl Core {
    pub(super) fn send_events(
        &mut self,
        caller: &Caller,
        hold: Serial,
        transaction: Option<Serial>,
        to: Option<&str>,
        events: Vec<Outgoing>,
    ) -> Verdict<()> {
        let to = to.map(client_id).transpose()?;
        let publisher = self.broker.holds[&hold].client.clone();
        let (events, number) = self.vet_events(caller, hold, transaction, to.as_ref(), events)?;
        if events.is_empty() {
            return Ok(());
        }
        self.all_or_none(caller, transaction, |core, trial| {
            for event in &events {
                core.fan_out(caller, trial, &publisher, to.as_ref(), event)?;
            }
            let client = publisher;
            let number = number.map(|number| PublishNumber { client, number });
            core.work_mut(trial).topics.numbers.extend(number);
            Ok(())
        })
    }

    /// Gives the events that are not duplicates, stamped, and the new highest publish number.
    fn vet_events(
        &self,
        caller: &Caller,
        hold: Serial,
        transaction: Option<Serial>,
        to: Option<&Name>,
        events: Vec<Outgoing>,
    ) -> Verdict<(Vec<Event>, Option<i64>)> {
        let client = self.broker.client_of(hold);
        let id = &client.record.id;
        let (own, undecided) = match events.iter().any(|event| event.number != 0) {
            true => self.pending_numbers(id, transaction),
            false => (0, 0),
        };
        let before = self.broker.last_number(id).max(own);
        let (mut fresh, mut highest) = (Vec::new(), before);
        for Outgoing { event, number } in events {
            let mut event = self.vet_event(caller, client, &event)?;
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
            let now = Value::Date(Date::from_unix_millis(self.now.wall.unix_micros() / 1000));
            event.clear_broker_fields();
            event.stamp("pubId", Some(Value::text(id.as_str())));
            event.stamp("destId", to.map(|to| Value::text(to.as_str())));
            event.stamp("pubSeqn", (number > 0).then_some(Value::Long(number)));
            event.stamp("recvTime", Some(now.clone()));
            event.stamp("enqueueTime", Some(now));
            fresh.push(event);
        }
        Ok((fresh, (highest > before).then_some(highest)))
    }

    /// The client's highest publish number in this transaction, and in all other open ones.
    fn pending_numbers(&self, client: &Name, transaction: Option<Serial>) -> (i64, i64) {
        let (mut own, mut others) = (0, 0);
        for (&serial, open) in self.transactions.iter() {
            let highest = if Some(serial) == transaction {
                &mut own
            } else {
                &mut others
            };
            let numbers = open.work.topics.numbers.iter();
            for pending in numbers.filter(|pending| pending.client == *client) {
                *highest = pending.number.max(*highest);
            }
        }
        (own, others)
    }

    fn vet_event(&self, caller: &Caller, client: &BrokerClient, bytes: &[u8]) -> Verdict<Event> {
        let invalid =
            |bad: atmiq_proto::format::event::Refusal| Code::InvalidEvent.because(bad.message);
        let event = Event::from_bytes(bytes).map_err(invalid)?;
        let name = &event.type_name;
        let definition = self.event_type(name).map_err(|bad| match bad.code {
            Code::UnknownEventType => bad,
            _ => invalid(bad),
        })?;
        if !self.group_of(client)?.can_publish(name) {
            return Err(
                Code::NoPermission.because(format!("the client's group may not publish {name}"))
            );
        }
        caller
            .rights
            .check(Permission::Publish, Object::Named(name))?;
        event.validate(definition).map_err(invalid)?;
        Ok(event)
    }

    /// Each client that gets the event, with the ids of its subscriptions that match.
    fn recipients(
        &self,
        event: &Event,
        definition: &TypeDef,
        to: Option<&Name>,
    ) -> Vec<(Name, Vec<i32>)> {
        // One whose group is gone stays in, so that the publish fails and does not pass it over.
        let is_allowed = |client: &&BrokerClient| {
            let group = self.group_of(client).ok();
            client.may_receive(&event.type_name)
                && group.is_none_or(|group| group.can_subscribe(&event.type_name))
        };
        if let Some(id) = to {
            let client = self.broker.clients.get(id).filter(is_allowed);
            let taker = client.filter(|client| client.takes_delivery(event, definition));
            return taker
                .map(|_| (id.clone(), Vec::new()))
                .into_iter()
                .collect();
        }
        let matching = |as_dead_letter| -> Vec<_> {
            let clients = self.broker.clients.values();
            clients
                .map(|client| {
                    (
                        client,
                        client.matching_ids(event, definition, as_dead_letter),
                    )
                })
                .filter(|(client, ids)| !ids.is_empty() && is_allowed(client))
                .map(|(client, ids)| (client.record.id.clone(), ids))
                .collect()
        };
        Some(matching(false))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| matching(true))
    }

    fn fan_out(
        &mut self,
        caller: &Caller,
        trial: Serial,
        publisher: &Name,
        to: Option<&Name>,
        event: &Event,
    ) -> Verdict<()> {
        let config = Arc::clone(&self.config);
        let definition = &config.broker.types[&event.type_name];
        let bytes = Bytes::from(event.to_bytes());
        for (id, subscription_ids) in self.recipients(event, definition, to) {
            let group = self.group_of(&self.broker.clients[&id]).map_err(|cause| {
                Code::BrokerFailure.because(format!("client {id} cannot take the event: {cause}"))
            })?;
            let is_guaranteed = definition.is_guaranteed && group.is_guaranteed;
            let queued = Queued {
                subscription_ids,
                event: bytes.clone(),
            };
            let message = NewMessage {
                correlation: mark_of(publisher),
                expiry: (definition.time_to_live)
                    .map_or(Expiry::QueueDefault, |span| Expiry::When(When::After(span))),
                durability: Some(match is_guaranteed {
                    true => Durability::Persistent,
                    false => Durability::Volatile,
                }),
                ..NewMessage::new(postcard::to_stdvec(&queued).expect("bytes and numbers encode"))
            };
            self.client_queue(&id);
            let path = QueuePath {
                space: Space::Named(SPACE.parse()?),
                queue: id,
            };
            self.enqueue(caller, Some(self.transaction_id(trial)), &path, message)?;
        }
        // Writing it as JSON is dear, so only a topic that was asked for gets it.
        let topic = event.type_name.parse::<Name>().ok();
        if let Some(topic) = topic.filter(|topic| to.is_none() && self.is_wanted_topic(topic)) {
            let publication =
                self.vet(Publication::new(topic, BufferType::Json, event.to_json()))?;
            self.stage(trial, publication, true, None)?;
        }
        Ok(())
    }

    pub(crate) fn record_publish_number(&mut self, record: PublishNumber) {
        let broker = &mut self.broker;
        if broker.clients.contains_key(&record.client)
            && record.number > broker.last_number(&record.client)
        {
            broker.restore_number(record.clone());
            let record = StateRecord::PublishNumber(record);
            self.batch.push(Change::PutState(Arc::new(record)));
        }
    }
}
