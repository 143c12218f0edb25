//! What a client subscribes to, and which events match.

use atmiq_proto::{
    self,
    format::{
        event::{Code, Event, EventSubscription, TypeDef, Verdict, check_type_name},
        expression::{Unit, broker::EventFilter},
    },
    model::Serial,
};

use super::BrokerClient;
use crate::{
    config::{Object, Permission},
    core::{Caller, Core},
};

/// A client's subscriptions must fit in one reply.
const MAX_BYTES_PER_CLIENT: usize = 512 << 10;

/// No wildcard covers these.
const RESERVED_SCOPES: [&str; 2] = ["Broker::Trace", "Broker::Activity"];

/// The compiled filter of the subscription at the same place in the client's record.
pub(super) struct Subscribed(Option<EventFilter>);

impl Subscribed {
    pub fn compile(subscription: &EventSubscription) -> Verdict<Self> {
        let parse = |text| match subscription.matches_characters {
            true => EventFilter::parse(text),
            false => EventFilter::parse_for(text, Unit::Byte),
        };
        let filter = subscription.filter.as_deref().map(parse);
        let invalid = |bad: atmiq_proto::format::event::Refusal| {
            Code::InvalidSubscription.because(bad.message)
        };
        filter.transpose().map(Self).map_err(invalid)
    }
}

fn covers(wanted: &str, name: &str) -> bool {
    match wanted.strip_suffix('*') {
        Some(prefix) => {
            name.starts_with(prefix) && !RESERVED_SCOPES.iter().any(|s| name.starts_with(s))
        }
        None => wanted == name,
    }
}

fn weight(subscription: &EventSubscription) -> usize {
    16 + subscription.type_name.len() + subscription.filter.as_ref().map_or(0, String::len)
}

impl BrokerClient {
    /// Each subscription to the event's type: its id, its filter, and whether the event passes.
    /// A fault in a filter is no match.
    fn tried_on<'a>(
        &'a self,
        event: &'a Event,
        definition: &'a TypeDef,
    ) -> impl Iterator<Item = (i32, Option<&'a EventFilter>, bool)> {
        let all = self.record.subscriptions.iter().zip(&self.subscribed);
        all.filter(|(subscription, _)| covers(&subscription.type_name, &event.type_name))
            .map(|(subscription, Subscribed(filter))| {
                let holds = |filter: &EventFilter| filter.matches(event, Some(definition));
                let passes = filter
                    .as_ref()
                    .is_none_or(|filter| holds(filter) == Ok(true));
                (subscription.id, filter.as_ref(), passes)
            })
    }

    pub(super) fn matching_ids(
        &self,
        event: &Event,
        definition: &TypeDef,
        as_dead_letter: bool,
    ) -> Vec<i32> {
        let is_match = |filter: Option<&EventFilter>, passes| {
            passes && filter.is_some_and(|filter| filter.dead_letter_only) == as_dead_letter
        };
        let tried = self.tried_on(event, definition);
        tried
            .filter_map(|(id, filter, passes)| is_match(filter, passes).then_some(id))
            .collect()
    }

    /// A delivered event needs no subscription, unless some ask to filter such events too.
    pub(super) fn takes_delivery(&self, event: &Event, definition: &TypeDef) -> bool {
        let tried = self.tried_on(event, definition);
        let verdicts = tried.filter(|(_, filter, _)| filter.is_some_and(|f| f.include_deliver));
        verdicts.map(|(.., passes)| passes).max().unwrap_or(true)
    }
}

impl Core {
    pub(super) fn event_type(&self, name: &str) -> Verdict<&TypeDef> {
        check_type_name(name)?;
        self.config.broker.types.get(name).ok_or_else(|| {
            Code::UnknownEventType.because(format!("event type {name} is not defined"))
        })
    }

    pub(super) fn add_subscriptions(
        &mut self,
        caller: &Caller,
        hold: Serial,
        wanted: Vec<EventSubscription>,
    ) -> Verdict<()> {
        let client = self.broker.client_of(hold);
        let mut all = client.record.subscriptions.clone();
        let mut bytes: usize = all.iter().map(weight).sum();
        let mut compiled = Vec::new();
        for subscription in wanted {
            let filter = self.vet_subscription(client, &subscription)?;
            match subscription.type_name.as_str() {
                name if name.ends_with('*') => caller.rights.check_some(Permission::Subscribe)?,
                name => caller
                    .rights
                    .check(Permission::Subscribe, Object::Named(name))?,
            }
            if !all.iter().any(|other| other.is_same(&subscription)) {
                bytes += weight(&subscription);
                all.push(subscription);
                compiled.push(filter);
            }
            if bytes > MAX_BYTES_PER_CLIENT {
                return Err(Code::OutOfRange.because(format!(
                    "a client's subscriptions have at most {MAX_BYTES_PER_CLIENT} bytes"
                )));
            }
        }
        self.change_client(&client.record.id.clone(), |client| {
            client.record.subscriptions = all;
            client.subscribed.extend(compiled);
        });
        Ok(())
    }

    fn vet_subscription(
        &self,
        client: &BrokerClient,
        wanted: &EventSubscription,
    ) -> Verdict<Subscribed> {
        let name = &wanted.type_name;
        if wanted.id < 0 {
            return Err(Code::OutOfRange.because("a subscription's id is negative"));
        }
        let compiled = Subscribed::compile(wanted)?;
        match (name.strip_suffix('*'), &compiled.0) {
            (Some(prefix), _) if prefix.contains('*') => {
                Err(Code::InvalidSubscription.because("a wildcard is one * at the end"))
            }
            (Some(_), Some(filter)) if !filter.uses_only_envelope() => {
                Err(Code::InvalidSubscription
                    .because("the filter of a wildcard may use only envelope fields"))
            }
            (Some(_), _) => Ok(compiled),
            (None, filter) => {
                let definition = self.event_type(name)?;
                if let Some(path) = filter
                    .as_ref()
                    .and_then(|filter| filter.undeclared_field(definition))
                {
                    return Err(
                        Code::InvalidSubscription.because(format!("{name} has no field {path}"))
                    );
                }
                if !self.group_of(client)?.can_subscribe(name) {
                    return Err(Code::NoPermission
                        .because(format!("the client's group may not subscribe to {name}")));
                }
                Ok(compiled)
            }
        }
    }

    pub(super) fn cancel_subscriptions(
        &mut self,
        hold: Serial,
        unwanted: &[EventSubscription],
    ) -> Verdict<()> {
        let record = &self.broker.client_of(hold).record;
        let place_of = |unwanted: &EventSubscription| {
            let place = record
                .subscriptions
                .iter()
                .position(|s| s.is_same(unwanted));
            place.ok_or_else(|| {
                let name = &unwanted.type_name;
                Code::InvalidSubscription.because(format!(
                    "there is no subscription to {name} with that filter"
                ))
            })
        };
        let places: std::collections::BTreeSet<_> =
            unwanted.iter().map(place_of).collect::<Verdict<_>>()?;
        self.change_client(&record.id.clone(), |client| {
            for &place in places.iter().rev() {
                client.record.subscriptions.remove(place);
                client.subscribed.remove(place);
            }
        });
        Ok(())
    }
}
