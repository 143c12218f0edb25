//! What a client subscribes to, and which events match.

use std::collections::BTreeSet;

use atmiq_proto::format::{
    event::{Code, Event, EventSubscription, TypeDef, Verdict},
    expression::{Unit, broker::EventFilter},
};

use super::{Client, rights::event_type};
use crate::{
    config::{Config, Object, Permission},
    core::{Caller, Core},
};

/// A client's subscriptions must fit in one reply.
const MAX_BYTES_PER_CLIENT: usize = 512 << 10;

/// No wildcard covers these.
const RESERVED_SCOPES: [&str; 2] = ["Broker::Trace", "Broker::Activity"];

pub(super) type Filter = Option<EventFilter>;

pub(super) fn compile(subscription: &EventSubscription) -> Verdict<Filter> {
    let parse = |text| match subscription.matches_characters {
        true => EventFilter::parse(text),
        false => EventFilter::parse_for(text, Unit::Byte),
    };
    let filter = subscription.filter.as_deref().map(parse).transpose();
    filter.map_err(|bad| Code::InvalidSubscription.because(bad.message))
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

impl Client {
    /// Each subscription to the event's type: its id, its filter, and whether the event passes.
    /// A fault in a filter is no match.
    fn tried_on<'a>(
        &'a self,
        event: &'a Event,
        definition: &'a TypeDef,
    ) -> impl Iterator<Item = (i32, Option<&'a EventFilter>, bool)> {
        let all = self.record.subscriptions.iter().zip(&self.filters);
        all.filter(|(subscription, _)| covers(&subscription.type_name, &event.type_name))
            .map(|(subscription, filter)| {
                let filter = filter.as_ref();
                let passes = filter.is_none_or(|f| f.matches(event, Some(definition)) == Ok(true));
                (subscription.id, filter, passes)
            })
    }

    pub fn matching_ids(
        &self,
        event: &Event,
        definition: &TypeDef,
        is_dead_letter: bool,
    ) -> Vec<i32> {
        let matching = self
            .tried_on(event, definition)
            .filter(|&(_, filter, passes)| {
                passes && filter.is_some_and(|filter| filter.dead_letter_only) == is_dead_letter
            });
        matching.map(|(id, ..)| id).collect()
    }

    /// A delivered event needs no subscription, unless some ask to filter such events too.
    pub fn takes_delivery(&self, event: &Event, definition: &TypeDef) -> bool {
        let tried = self.tried_on(event, definition);
        let verdicts = tried.filter(|(_, filter, _)| filter.is_some_and(|f| f.include_deliver));
        verdicts.map(|(.., passes)| passes).max().unwrap_or(true)
    }

    pub fn subscribe(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        wanted: Vec<EventSubscription>,
    ) -> Verdict<()> {
        let mut all = self.record.subscriptions.clone();
        let mut bytes: usize = all.iter().map(weight).sum();
        let mut filters = Vec::new();
        for subscription in wanted {
            let filter = self.check_subscription(&core.config, caller, &subscription)?;
            if !all.iter().any(|other| other.is_same(&subscription)) {
                bytes += weight(&subscription);
                all.push(subscription);
                filters.push(filter);
            }
            if bytes > MAX_BYTES_PER_CLIENT {
                return Err(Code::OutOfRange.because(format!(
                    "a client's subscriptions have at most {MAX_BYTES_PER_CLIENT} bytes"
                )));
            }
        }
        self.record.subscriptions = all;
        self.filters.extend(filters);
        self.store(core);
        Ok(())
    }

    fn check_subscription(
        &self,
        config: &Config,
        caller: &Caller,
        wanted: &EventSubscription,
    ) -> Verdict<Filter> {
        let (name, rights) = (&wanted.type_name, &caller.rights);
        let invalid = |problem: &str| Err(Code::InvalidSubscription.because(problem));
        if wanted.id < 0 {
            return Err(Code::OutOfRange.because("a subscription's id is negative"));
        }
        let filter = compile(wanted)?;
        match (name.strip_suffix('*'), filter.as_ref()) {
            (Some(prefix), _) if prefix.contains('*') => {
                return invalid("a wildcard is one * at the end");
            }
            (Some(_), Some(filter)) if !filter.uses_only_envelope() => {
                return invalid("the filter of a wildcard may use only envelope fields");
            }
            (Some(_), _) => rights.check_some(Permission::Subscribe)?,
            (None, filter) => {
                let definition = event_type(config, name)?;
                if let Some(path) = filter.and_then(|filter| filter.undeclared_field(definition)) {
                    return invalid(&format!("{name} has no field {path}"));
                }
                if !self.group(config)?.can_subscribe(name) {
                    let problem = format!("the client's group may not subscribe to {name}");
                    return Err(Code::NoPermission.because(problem));
                }
                rights.check(Permission::Subscribe, Object::Named(name))?;
            }
        }
        Ok(filter)
    }

    pub fn unsubscribe(&mut self, core: &mut Core, unwanted: &[EventSubscription]) -> Verdict<()> {
        let all = &self.record.subscriptions;
        let place_of = |unwanted: &EventSubscription| {
            let place = all.iter().position(|one| one.is_same(unwanted));
            place.ok_or_else(|| {
                let name = &unwanted.type_name;
                let problem = format!("there is no subscription to {name} with that filter");
                Code::InvalidSubscription.because(problem)
            })
        };
        let places: Verdict<BTreeSet<_>> = unwanted.iter().map(place_of).collect();
        for place in places?.into_iter().rev() {
            self.record.subscriptions.remove(place);
            self.filters.remove(place);
        }
        self.store(core);
        Ok(())
    }
}
