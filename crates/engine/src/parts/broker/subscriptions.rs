//! What a client subscribes to, and which events match.

use std::{ops::Deref, rc::Rc};

use atmiq_proto::format::{
    event::{Code, Event, EventSubscription, Refusal, TypeDef, Verdict},
    expression::{Unit, broker::EventFilter},
};

use super::{Client, rights::event_type, subscribers::Subscribers};
use crate::{
    config::{Config, Object, Permission},
    core::{Caller, Core, Share},
    hash::HashSet,
};

/// A client's subscriptions must fit in one reply.
const MAX_BYTES_PER_CLIENT: usize = 512 << 10;

pub(super) struct HeldFilter {
    compiled: EventFilter,
    _memory: Share,
}

impl Deref for HeldFilter {
    type Target = EventFilter;

    fn deref(&self) -> &EventFilter {
        &self.compiled
    }
}

pub(super) type Filter = Option<Rc<HeldFilter>>;

pub(super) type Compiled = Vec<(EventSubscription, Filter)>;

pub(super) fn compile(core: &Core, subscription: &EventSubscription) -> Verdict<Filter> {
    let Some(text) = &subscription.filter else {
        return Ok(None);
    };
    let parsed = match subscription.matches_characters {
        true => EventFilter::parse(text),
        false => EventFilter::parse_for(text, Unit::Byte),
    };
    let compiled = parsed.map_err(|bad| Code::InvalidSubscription.because(bad.message))?;
    let _memory = Share::of(core, compiled.footprint);
    Ok(Some(Rc::new(HeldFilter { compiled, _memory })))
}

/// Compiles more of `wanted` into `done`, which an earlier turn may have begun. Says whether that is all.
pub(super) fn compile_some(
    core: &mut Core,
    wanted: &[EventSubscription],
    done: &mut Compiled,
) -> Verdict<bool> {
    if wanted.iter().map(weight).sum::<usize>() > MAX_BYTES_PER_CLIENT {
        return Err(too_many());
    }
    let same = done
        .iter()
        .zip(wanted)
        .take_while(|((old, _), new)| old == *new);
    done.truncate(same.count());
    for subscription in &wanted[done.len()..] {
        let filter = compile(core, subscription).inspect_err(|_| core.budget.compile(None))?;
        let footprint = filter.as_ref().map_or(0, |filter| filter.footprint);
        core.budget.step(1);
        core.budget.compile(Some(footprint));
        // It is counted already, so this asks only whether that was too much.
        Share::check(core, footprint.min(1))?;
        done.push((subscription.clone(), filter));
        if core.budget.is_spent() {
            break;
        }
    }
    Ok(done.len() == wanted.len())
}

fn too_many() -> Refusal {
    Code::OutOfRange.because(format!(
        "a client's subscriptions have at most {MAX_BYTES_PER_CLIENT} bytes"
    ))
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
    ) -> impl Iterator<Item = (i32, Option<&'a HeldFilter>, bool)> {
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
        wanted: &Compiled,
    ) -> Verdict<Compiled> {
        let mut known: HashSet<_> = self.record.subscriptions.iter().map(identity).collect();
        let mut all = Compiled::from_iter(self.compiled());
        for one @ (subscription, filter) in wanted {
            self.check_subscription(config, caller, subscription, filter)?;
            all.extend(known.insert(identity(subscription)).then(|| one.clone()));
        }
        match all.iter().map(|(one, _)| weight(one)).sum::<usize>() {
            ..=MAX_BYTES_PER_CLIENT => Ok(all),
            _ => Err(too_many()),
        }
    }

    pub fn subscriptions_without(&self, unwanted: &[EventSubscription]) -> Verdict<Compiled> {
        let mut kept: HashSet<_> = self.record.subscriptions.iter().map(identity).collect();
        if let Some(unknown) = unwanted.iter().find(|one| !kept.contains(&identity(one))) {
            let name = &unknown.type_name;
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
        filter: &Filter,
    ) -> Verdict<()> {
        let (name, rights) = (&wanted.type_name, &caller.rights);
        let invalid = |problem: &str| Err(Code::InvalidSubscription.because(problem));
        if wanted.id < 0 {
            return Err(Code::OutOfRange.because("a subscription's id is negative"));
        }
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
        Ok(())
    }
}
