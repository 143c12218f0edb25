//! Which entries a subscription or a feed wants.

use std::rc::Rc;

use atmiq_proto::{
    format::record::{Condition, Document, TopicPattern},
    model::{Filter, Name, Result, Topics},
};

use crate::{
    config::{Object, Permission, Rights},
    core::Budget,
};

/// A filter is charged as one more pass over a body for each this many bytes of its text.
const FILTER_BYTES_PER_PASS: usize = 128;

pub(super) struct Interest {
    pub name: Option<Name>,
    pub pattern: Option<Rc<TopicPattern>>,
    pub condition: Option<Condition>,
    passes_per_body: usize,
    /// It covers no topic that these do not allow.
    pub reader: Rights,
}

impl Interest {
    pub fn compile(topics: &Topics, filter: Option<&Filter>, reader: Rights) -> Result<Self> {
        let (name, pattern) = match topics {
            Topics::Named(name) => (Some(name.clone()), None),
            Topics::Matching(pattern) => (None, Some(TopicPattern::compile(pattern)?.into())),
        };
        let condition = filter.map(Condition::compile).transpose()?;
        Ok(Self {
            name,
            pattern,
            condition,
            passes_per_body: 1 + filter.map_or(0, |it| it.text.len() / FILTER_BYTES_PER_PASS),
            reader,
        })
    }

    pub fn covers(&self, topic: &Name) -> bool {
        let matches = |pattern: &Rc<TopicPattern>| pattern.matches(topic.as_str());
        (self.name.as_ref() == Some(topic) || self.pattern.as_ref().is_some_and(matches))
            && (self.reader).allow(Permission::Subscribe, Object::Named(topic.as_str()))
    }

    pub fn passes(&self, body: &Document, budget: &Budget) -> bool {
        self.condition.as_ref().is_none_or(|condition| {
            budget.step(self.passes_per_body - 1);
            budget.scan(self.passes_per_body * body.data.len());
            condition.holds(body)
        })
    }

    pub fn describe(&self) -> String {
        let pattern = (self.pattern.as_ref()).map(|pattern| format!("/{}/", pattern.source));
        (self.name.as_ref().map(Name::to_string).or(pattern)).unwrap_or_default()
    }
}
