//! Subscribers by topic, so that a publish meets only those that cover its own.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_proto::{format::record::TopicPattern, model::Name};

use super::Interest;
use crate::{core::Budget, hash::HashMap};

/// Of names and their matches together. Past it, all are forgotten.
const MAX_REMEMBERED: usize = 1 << 19;

/// Rises with each new pattern.
type PatternId = u64;

/// It goes by names alone. Rights and filters are for its caller to apply.
pub(super) struct Audience<K> {
    by_name: HashMap<Name, BTreeSet<K>>,
    by_pattern: BTreeMap<PatternId, (Arc<TopicPattern>, BTreeSet<K>)>,
    /// By the pattern's text.
    ids: HashMap<String, PatternId>,
    next_id: PatternId,
    matches: RefCell<Matches>,
}

/// Which patterns each name matches, so that no pair is tried twice.
#[derive(Default)]
struct Matches {
    /// With the first pattern that it has not been tried against.
    by_name: HashMap<Name, (Vec<PatternId>, PatternId)>,
    count: usize,
}

impl<K> Default for Audience<K> {
    fn default() -> Self {
        Self {
            by_name: Default::default(),
            by_pattern: Default::default(),
            ids: Default::default(),
            next_id: 0,
            matches: Default::default(),
        }
    }
}

impl<K: Ord> Audience<K> {
    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty() && self.by_pattern.is_empty()
    }

    pub fn add(&mut self, interest: &Interest, member: K) {
        if let Some(pattern) = &interest.pattern {
            let id = *(self.ids.entry(pattern.source.clone())).or_insert(self.next_id);
            self.next_id = self.next_id.max(id + 1);
            let new = || (Arc::clone(pattern), BTreeSet::new());
            let (kept, members) = self.by_pattern.entry(id).or_insert_with(new);
            // So that it does not keep alive the copy of a member that is being replaced.
            *kept = Arc::clone(pattern);
            members.insert(member);
        } else if let Some(name) = &interest.name {
            self.by_name.entry(name.clone()).or_default().insert(member);
        }
    }

    pub fn remove(&mut self, interest: &Interest, member: &K) {
        let leaves_none = |members: &mut BTreeSet<K>| members.remove(member) && members.is_empty();
        if let Some(pattern) = &interest.pattern
            && let Some(id) = self.ids.get(&pattern.source)
            && (self.by_pattern.get_mut(id)).is_some_and(|(_, members)| leaves_none(members))
        {
            self.by_pattern.remove(id);
            self.ids.remove(&pattern.source);
        } else if let Some(name) = &interest.name
            && self.by_name.get_mut(name).is_some_and(leaves_none)
        {
            self.by_name.remove(name);
        }
    }

    /// Those that name the topic, or have a pattern that it matches.
    pub fn of<'a>(
        &'a self,
        topic: &Name,
        budget: &Budget,
    ) -> impl Iterator<Item = &'a K> + use<'a, K> {
        let patterns = self.patterns_of(topic, budget).into_iter();
        let by_pattern = patterns.flat_map(|id| &self.by_pattern[&id].1);
        let budget = budget.clone();
        let all = self
            .by_name
            .get(topic)
            .into_iter()
            .flatten()
            .chain(by_pattern);
        all.inspect(move |_| budget.step(1))
    }

    fn patterns_of(&self, topic: &Name, budget: &Budget) -> Vec<PatternId> {
        if self.by_pattern.is_empty() {
            return Vec::new();
        }
        let Matches { by_name, count } = &mut *self.matches.borrow_mut();
        if *count > MAX_REMEMBERED {
            (*by_name, *count) = Default::default();
        }
        if !by_name.contains_key(topic) {
            by_name.insert(topic.clone(), Default::default());
            *count += 1;
        }
        let (ids, untried) = by_name.get_mut(topic).expect("just made");
        *count -= ids.len();
        ids.retain(|id| self.by_pattern.contains_key(id));
        for (&id, (pattern, _)) in self.by_pattern.range(*untried..) {
            budget.step(1);
            ids.extend(pattern.matches(topic.as_str()).then_some(id));
        }
        *untried = self.next_id;
        *count += ids.len();
        ids.clone()
    }
}
