//! `[topic.NAME]` and `[subscription.NAME]`.

use std::time::Duration;

use atmiq_proto::{
    format::record::{Condition, KeyFields, TopicPattern},
    model::{Feed, FeedTarget, Name, Result, Topics, invalid},
};
use serde::Deserialize;

use super::{
    file::set,
    values::{OrNone, Size, Span},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicConfig {
    /// Whether a table covers it: its own, or `@`.
    pub is_configured: bool,
    /// Set for a keyed topic. With no fields, its publishers give the keys.
    pub key: Option<KeyFields>,
    pub max_age: Option<Duration>,
    pub max_bytes: Option<u64>,
    pub expire_after: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [topic.orders]")]
pub(super) struct TopicTable {
    key: Option<Vec<String>>,
    max_age: Option<OrNone<Span>>,
    max_bytes: Option<OrNone<Size>>,
    expire_after: Option<OrNone<Span>>,
}

impl TopicTable {
    pub fn to_config(&self, defaults: &TopicConfig) -> Result<TopicConfig> {
        let mut topic = defaults.clone();
        topic.is_configured = true;
        set(
            &mut topic.key,
            self.key.as_deref().map(KeyFields::parse).transpose()?,
            Some,
        );
        set(&mut topic.max_age, self.max_age, |age| {
            age.0.map(|span| span.0)
        });
        set(&mut topic.max_bytes, self.max_bytes, |bytes| {
            bytes.0.map(|size| size.0)
        });
        set(&mut topic.expire_after, self.expire_after, |after| {
            after.0.map(|span| span.0)
        });
        if [topic.max_age, topic.expire_after].contains(&Some(Duration::ZERO)) {
            return Err(invalid(
                "a time of 0 would discard everything; write \"none\" to keep it",
            ));
        }
        if self.expire_after.is_some_and(|after| after.0.is_some()) && topic.key.is_none() {
            return Err(invalid(
                "expire_after is for keyed topics; max_age limits the log",
            ));
        }
        Ok(topic)
    }
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as [subscription.billing]"
)]
pub(super) struct SubscriptionTable {
    topic: Option<Name>,
    pattern: Option<String>,
    filter: Option<String>,
    to: String,
}

impl SubscriptionTable {
    pub fn to_feed(&self) -> Result<Feed> {
        let topics = match (&self.topic, &self.pattern) {
            (Some(name), None) => Topics::Named(name.clone()),
            (None, Some(pattern)) => {
                TopicPattern::compile(pattern).map(|_| Topics::Matching(pattern.clone()))?
            }
            _ => return Err(invalid("give one of `topic` and `pattern`")),
        };
        let filter = self.filter.as_deref().map(Into::into);
        filter.as_ref().map(Condition::compile).transpose()?;
        let target = FeedTarget::Queue(self.to.parse()?, Box::default());
        Ok(Feed {
            topics,
            filter,
            target,
        })
    }
}
