//! `[topic.NAME]` and `[subscription.NAME]`.

use std::{cell::Cell, collections::BTreeMap, sync::Arc, time::Duration};

use atmiq_proto::{
    format::record::{Condition, KeyFields, TopicPattern},
    model::{self, Feed, FeedTarget, Filter, Name, Topics},
};

use super::{
    Config, DEFAULT_QUEUE,
    entry::{Entry, Result},
    values::{or_none, parsed, plain, size, span, text},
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

impl TopicConfig {
    pub fn has_retention(&self) -> bool {
        self.max_age.is_some() || self.max_bytes.is_some()
    }
}

#[derive(Clone, Debug)]
pub struct FeedConfig {
    pub feed: Feed,
    /// Compiled as the file is read, so that the engine need not.
    pub selector: Selector,
}

impl PartialEq for FeedConfig {
    fn eq(&self, other: &Self) -> bool {
        self.feed == other.feed
    }
}

/// A subscription's topics and filter, compiled.
#[derive(Clone, Debug)]
pub struct Selector {
    pub name: Option<Name>,
    pub pattern: Option<Arc<TopicPattern>>,
    pub condition: Option<Arc<Condition>>,
}

impl Selector {
    pub fn compile(topics: &Topics, filter: Option<&Filter>) -> model::Result<Self> {
        let (name, pattern) = match topics {
            Topics::Named(name) => (Some(name.clone()), None),
            Topics::Matching(pattern) => (None, Some(TopicPattern::compile(pattern)?.into())),
        };
        let condition = filter.map(Condition::compile).transpose()?.map(Arc::new);
        Ok(Self {
            name,
            pattern,
            condition,
        })
    }

    pub fn footprint(&self) -> usize {
        self.pattern.as_ref().map_or(0, |it| it.footprint())
            + self.condition.as_ref().map_or(0, |it| it.footprint())
    }
}

/// The settings of `@`.
pub(super) fn read_default(document: &Entry) -> Result<TopicConfig> {
    let (topics, plain) = (document.at("topic"), TopicConfig::default());
    topics.get_or(DEFAULT_QUEUE, |table| read(&plain, table), plain.clone())
}

pub(super) fn read(default: &TopicConfig, table: &Entry) -> Result<TopicConfig> {
    let mut topic = default.clone();
    table.expect_table("a table such as [topic.orders]")?;
    topic.is_configured = true;
    if let Some(paths) = table.get("key", plain::<Vec<String>>)? {
        topic.key = Some(KeyFields::parse(&paths).map_err(|why| table.mistake(why))?);
    }
    table.set("max_age", &mut topic.max_age, or_none(span))?;
    table.set("max_bytes", &mut topic.max_bytes, or_none(size))?;
    table.set("expire_after", &mut topic.expire_after, or_none(span))?;
    table.check_keys()?;
    if [topic.max_age, topic.expire_after].contains(&Some(Duration::ZERO)) {
        let problem = "a time of 0 would discard everything; write \"none\" to keep it";
        return Err(table.mistake(problem));
    }
    if topic.expire_after.is_some() && topic.key.is_none() {
        return Err(table.mistake("expire_after is for keyed topics; max_age limits the log"));
    }
    Ok(topic)
}

/// Stops compiling at `max_memory`, since the process may not have room for them all.
pub(super) fn read_feeds(
    document: &Entry,
    max_memory: u64,
    former: Option<&Config>,
) -> Result<BTreeMap<Name, FeedConfig>> {
    let used = Cell::new(0);
    document.named("subscription", |name, table| {
        let feed = read_feed(table, former.and_then(|it| it.subscriptions.get(name)))?;
        used.update(|used| used + feed.selector.footprint() as u64);
        if used.get() > max_memory {
            return Err(table.mistake(format!(
                "the subscriptions' patterns and filters take more than max_memory, which is \
                 {max_memory}; a pattern is smaller with [a-z0-9_] than with \\w"
            )));
        }
        Ok(feed)
    })
}

fn read_feed(table: &Entry, former: Option<&FeedConfig>) -> Result<FeedConfig> {
    table.expect_table("a table such as [subscription.billing]")?;
    let name: Option<Name> = table.get("topic", parsed)?;
    let compile = |text: &str| {
        let kept = former.and_then(|it| it.selector.pattern.clone());
        (kept.filter(|it| it.source == text))
            .map_or_else(|| TopicPattern::compile(text).map(Arc::new), Ok)
    };
    let pattern = table.get("pattern", text(compile))?;
    let compile = |text: &str| {
        let filter = Filter::from(text);
        let same = former.filter(|it| it.feed.filter.as_ref() == Some(&filter));
        let kept = same.and_then(|it| it.selector.condition.clone());
        let condition = kept.map_or_else(|| Condition::compile(&filter).map(Arc::new), Ok);
        condition.map(|it| (filter, it))
    };
    let (filter, condition) = table.get("filter", text(compile))?.unzip();
    let target = FeedTarget::Queue(table.require("to", parsed)?, Box::default());
    table.check_keys()?;
    let topics = match (&name, &pattern) {
        (Some(name), None) => Topics::Named(name.clone()),
        (None, Some(pattern)) => Topics::Matching(pattern.source.clone()),
        _ => return Err(table.mistake("give one of `topic` and `pattern`")),
    };
    Ok(FeedConfig {
        feed: Feed {
            topics,
            filter,
            target,
        },
        selector: Selector {
            name,
            pattern,
            condition,
        },
    })
}
