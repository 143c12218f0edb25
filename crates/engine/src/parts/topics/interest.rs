//! Which entries a subscription or a feed wants.

use atmiq_proto::{
    format::record::{Condition, Document, TopicPattern},
    model::{Filter, Name, Result, Topics},
};

use crate::config::{Object, Permission, Rights};

pub(super) struct Interest {
    pub name: Option<Name>,
    pattern: Option<TopicPattern>,
    condition: Option<Condition>,
    /// It covers no topic that these do not allow.
    pub reader: Rights,
}

impl Interest {
    pub fn compile(topics: &Topics, filter: Option<&Filter>, reader: Rights) -> Result<Self> {
        let (name, pattern) = match topics {
            Topics::Named(name) => (Some(name.clone()), None),
            Topics::Matching(pattern) => (None, Some(TopicPattern::compile(pattern)?)),
        };
        let condition = filter.map(Condition::compile).transpose()?;
        Ok(Self {
            name,
            pattern,
            condition,
            reader,
        })
    }

    pub fn covers(&self, topic: &Name) -> bool {
        let matches = |pattern: &TopicPattern| pattern.matches(topic.as_str());
        (self.name.as_ref() == Some(topic) || self.pattern.as_ref().is_some_and(matches))
            && (self.reader).allow(Permission::Subscribe, Object::Named(topic.as_str()))
    }

    pub fn passes(&self, body: &Document) -> bool {
        (self.condition.as_ref()).is_none_or(|condition| condition.holds(body))
    }

    pub fn describe(&self) -> String {
        let pattern = (self.pattern.as_ref()).map(|pattern| format!("/{}/", pattern.source));
        (self.name.as_ref().map(Name::to_string).or(pattern)).unwrap_or_default()
    }
}
