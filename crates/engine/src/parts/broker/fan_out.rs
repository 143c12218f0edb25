//! One event on its way to its recipients' queues.

use atmiq_proto::{
    format::event::{Code, Event, Queued, TypeDef, Verdict, mark_of},
    model::{Durability, Expiry, Name, NewMessage, QueuePath, Serial, Space, When},
};
use bytes::Bytes;

use super::{Broker, Client, SPACE, queues, rights::event_type, send::Sender};
use crate::core::{Core, Entrance};

pub(super) struct FanOut {
    pub event: Event,
    bytes: Bytes,
    /// The last subscriber that it has met.
    reached: Option<Name>,
    has_recipient: bool,
    /// Whether nobody wanted it, so that it is now offered to those who ask for such events.
    is_dead_letter: bool,
    /// The last body, for the next recipient whose subscriptions have the same ids.
    body: Option<(Vec<i32>, Bytes)>,
}

impl FanOut {
    pub fn new(event: Event) -> Self {
        Self {
            bytes: event.to_bytes().into(),
            event,
            reached: None,
            has_recipient: false,
            is_dead_letter: false,
            body: None,
        }
    }

    /// Enqueues in `trial` as far as the budget allows, and says whether that was for all.
    pub fn advance(
        &mut self,
        core: &mut Core,
        broker: &Broker,
        from: &Sender,
        trial: Serial,
    ) -> Verdict<bool> {
        let config = core.config.clone();
        let definition = event_type(&config, &self.event.type_name)?;
        let covering = broker.subscribers.covering(&self.event.type_name);
        if let Some(id) = &from.destination {
            if let Some(client) = broker.clients.get(id)
                && client.may_receive(&config, &self.event.type_name)
                && client.takes_delivery(&covering.places(id), &self.event, definition)
            {
                self.enqueue(core, from, trial, (client, Vec::new()), definition)?;
            }
            return Ok(true);
        }
        let reached = self.reached.take();
        let (mut last, mut has_met_any) = (reached.as_ref(), false);
        loop {
            let Some(id) = covering.client_after(last) else {
                if self.has_recipient || std::mem::replace(&mut self.is_dead_letter, true) {
                    return Ok(true);
                }
                last = None;
                continue;
            };
            if std::mem::replace(&mut has_met_any, true) && core.should_yield() {
                self.reached = last.cloned();
                return Ok(false);
            }
            last = Some(id);
            let (client, places) = (&broker.clients[id], covering.places(id));
            for &place in &places {
                core.budget.scan(
                    client.filters[place]
                        .as_ref()
                        .map_or(0, |_| self.bytes.len()),
                );
            }
            let ids = client.matching_ids(&places, &self.event, definition, self.is_dead_letter);
            if !ids.is_empty() && client.may_receive(&config, &self.event.type_name) {
                self.has_recipient = true;
                self.enqueue(core, from, trial, (client, ids), definition)?;
            }
        }
    }

    fn enqueue(
        &mut self,
        core: &mut Core,
        from: &Sender,
        trial: Serial,
        (client, subscription_ids): (&Client, Vec<i32>),
        definition: &TypeDef,
    ) -> Verdict<()> {
        let id = &client.record.id;
        let group = client.group(&core.config).map_err(|cause| {
            Code::BrokerFailure.because(format!("client {id} cannot take the event: {cause}"))
        })?;
        let durability = match definition.is_guaranteed && group.is_guaranteed {
            true => Durability::Persistent,
            false => Durability::Volatile,
        };
        self.body.take_if(|(ids, _)| *ids != subscription_ids);
        let (_, body) = self.body.get_or_insert_with(|| {
            let queued = Queued {
                subscription_ids,
                event: self.bytes.clone(),
            };
            core.budget.scan(self.bytes.len());
            let body = postcard::to_stdvec(&queued).expect("bytes and numbers encode");
            (queued.subscription_ids, body.into())
        });
        let message = NewMessage {
            correlation: mark_of(&from.client),
            expiry: (definition.time_to_live)
                .map_or(Expiry::QueueDefault, |span| Expiry::When(When::After(span))),
            durability: Some(durability),
            ..NewMessage::new(body.clone())
        };
        queues::open(core, id);
        let path = QueuePath {
            space: Space::Named(SPACE.parse()?),
            queue: id.clone(),
        };
        core.budget.step(1);
        core.check_content(&message.content)?;
        let trial = Some(core.transaction_id(trial));
        core.enqueue(&from.caller, trial, &path, message, Entrance::Accepted)?;
        Ok(())
    }
}
