//! What a client subscribes to, and which events match.

use std::sync::Arc;

use atmiq_proto::format::{
    event::{Code, Event, EventSubscription, TypeDef, Verdict},
    expression::{Unit, broker::EventFilter},
};

use super::{Client, rights::event_type, subscribers::Subscribers};
use crate::{
    config::{Config, Object, Permission},
    core::{Caller, Core},
    hash::HashSet,
};

/// A client's subscriptions must fit in one reply.
const MAX_BYTES_PER_CLIENT: usize = 512 << 10;

pub(super) type Filter = Option<Arc<EventFilter>>;

type Compiled = Vec<(EventSubscription, Filter)>;

pub(super) fn compile(subscription: &EventSubscription) -> Verdict<Filter> {
    let parse = |text| match subscription.matches_characters {
        true => EventFilter::parse(text),
        false => EventFilter::parse_for(text, Unit::Byte),
    };
    let filter = subscription.filter.as_deref().map(parse).transpose();
    let filter = filter.map(|filter| filter.map(Arc::new));
    filter.map_err(|bad| Code::InvalidSubscription.because(bad.message))
}

/// What makes two subscriptions the same.
fn identity(subscription: &EventSubscription) -> (&str, Option<&str>) {
    (&subscription.type_name, subscription.filter.as_deref())
}

fn weight(subscription: &EventSubscription) -> usize {
    16 + subscription.type_name.len() + subscription.filter.as_ref().map_or(0, String::len)
}

impl Client {
    /// Each of the subscriptions at these places: its id, its filter, and whether the event passes.
    /// A fault in a filter is no match.
    fn tried_on<'a>(
        &'a self,
        places: &'a [usize],
        event: &'a Event,
        definition: &'a TypeDef,
    ) -> impl Iterator<Item = (i32, Option<&'a EventFilter>, bool)> {
        places.iter().map(|&place| {
            let filter = self.filters[place].as_deref();
            let passes = filter.is_none_or(|f| f.matches(event, Some(definition)) == Ok(true));
            (self.record.subscriptions[place].id, filter, passes)
        })
    }

    pub fn matching_ids(
        &self,
        places: &[usize],
        event: &Event,
        definition: &TypeDef,
        is_dead_letter: bool,
    ) -> Vec<i32> {
        let matching = (self.tried_on(places, event, definition)).filter(|&(_, filter, passes)| {
            passes && filter.is_some_and(|filter| filter.dead_letter_only) == is_dead_letter
        });
        matching.map(|(id, ..)| id).collect()
    }

    /// A delivered event needs no subscription, unless some ask to filter such events too.
    pub fn takes_delivery(&self, places: &[usize], event: &Event, definition: &TypeDef) -> bool {
        let tried = self.tried_on(places, event, definition);
        let verdicts = tried.filter(|(_, filter, _)| filter.is_some_and(|f| f.include_deliver));
        verdicts.map(|(.., passes)| passes).max().unwrap_or(true)
    }

    fn compiled(&self) -> impl Iterator<Item = (EventSubscription, Filter)> {
        (self.record.subscriptions.iter().cloned()).zip(self.filters.iter().cloned())
    }

    pub fn subscriptions_with(
        &self,
        config: &Config,
        caller: &Caller,
        wanted: Vec<EventSubscription>,
    ) -> Verdict<Compiled> {
        let present = &self.record.subscriptions;
        let mut known: HashSet<_> = present.iter().map(identity).collect();
        let (mut all, mut asked) = (Compiled::from_iter(self.compiled()), 0);
        let mut bytes: usize = present.iter().map(weight).sum();
        for subscription in &wanted {
            let is_new = known.insert(identity(subscription));
            bytes += if is_new { weight(subscription) } else { 0 };
            asked += weight(subscription);
            if bytes.max(asked) > MAX_BYTES_PER_CLIENT {
                return Err(Code::OutOfRange.because(format!(
                    "a client's subscriptions have at most {MAX_BYTES_PER_CLIENT} bytes"
                )));
            }
            let filter = self.check_subscription(config, caller, subscription)?;
            all.extend(is_new.then(|| (subscription.clone(), filter)));
        }
        Ok(all)
    }

    pub fn subscriptions_without(&self, unwanted: &[EventSubscription]) -> Verdict<Compiled> {
        let mut kept: HashSet<_> = self.record.subscriptions.iter().map(identity).collect();
        if let Some(stranger) = unwanted.iter().find(|one| !kept.contains(&identity(one))) {
            let name = &stranger.type_name;
            let problem = format!("there is no subscription to {name} with that filter");
            return Err(Code::InvalidSubscription.because(problem));
        }
        unwanted
            .iter()
            .for_each(|one| _ = kept.remove(&identity(one)));
        Ok(self
            .compiled()
            .filter(|(one, _)| kept.contains(&identity(one)))
            .collect())
    }

    pub fn resubscribe(
        &mut self,
        core: &mut Core,
        index: &mut Subscribers,
        all: Compiled,
    ) -> Verdict<()> {
        core.budget.step(all.len());
        let (subscriptions, filters) = all.into_iter().unzip();
        index.remove(&self.record);
        let changed = self.change(core, |record| record.subscriptions = subscriptions);
        index.add(&self.record);
        changed.map(|()| self.filters = filters)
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
}
