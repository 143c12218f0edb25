//! Which entries a subscription or a feed wants.

use std::sync::Arc;

use atmiq_proto::{
    format::record::{Condition, Document, TopicPattern},
    model::{Filter, Name, Result, Topics},
};

use crate::{
    config::{Object, Permission, Rights, Selector},
    core::{Budget, Core, Share},
};

/// What a subscription takes besides its pattern and its filter, with its entries in indexes.
const LEAST_FOOTPRINT: usize = 1024;

pub(super) struct Interest {
    pub name: Option<Name>,
    pub pattern: Option<Arc<TopicPattern>>,
    pub condition: Option<Arc<Condition>>,
    /// It covers no topic that these do not allow.
    pub reader: Rights,
    _memory: Share,
}

impl Interest {
    /// For a client, which is refused if there is no memory for it.
    pub fn compile(
        core: &mut Core,
        topics: &Topics,
        filter: Option<&Filter>,
        reader: Rights,
    ) -> Result<Self> {
        let compiled = Selector::compile(topics, filter);
        (core.budget).compile(compiled.as_ref().ok().map(Self::footprint));
        let selector = compiled?;
        Share::check(core, Self::footprint(&selector))?;
        Ok(Self::new(core, selector, reader))
    }

    pub fn new(core: &Core, selector: Selector, reader: Rights) -> Self {
        Self {
            _memory: Share::of(core, Self::footprint(&selector)),
            name: selector.name,
            pattern: selector.pattern,
            condition: selector.condition,
            reader,
        }
    }

    pub fn footprint(selector: &Selector) -> usize {
        Self::footprint_of_all(1, selector.footprint())
    }

    /// Of so many whose selectors take `selectors` together.
    pub fn footprint_of_all(count: usize, selectors: usize) -> usize {
        count * LEAST_FOOTPRINT + selectors
    }

    pub fn covers(&self, topic: &Name) -> bool {
        let matches = |pattern: &Arc<TopicPattern>| pattern.matches(topic.as_str());
        (self.name.as_ref() == Some(topic) || self.pattern.as_ref().is_some_and(matches))
            && (self.reader).allow(Permission::Subscribe, Object::Named(topic.as_str()))
    }

    pub fn passes(&self, body: &Document, budget: &Budget) -> bool {
        self.condition.as_ref().is_none_or(|condition| {
            budget.step(condition.passes() - 1);
            budget.scan(condition.passes() * body.size());
            condition.holds(body)
        })
    }

    pub fn describe(&self) -> String {
        let pattern = (self.pattern.as_ref()).map(|pattern| format!("/{}/", pattern.source));
        (self.name.as_ref().map(Name::to_string).or(pattern)).unwrap_or_default()
    }
}
