//! The rights that feeds and a stream's commands need.

use atmiq_proto::model::{Command, Deletion, Feed, FeedTarget, Name, Result, Topics};

use crate::{
    access::check_enqueue,
    config::{Object, Permission, Permission::*, Rights},
    core::Core,
};

pub(super) fn check_name(rights: &Rights, permission: Permission, name: &Name) -> Result<()> {
    rights.check(permission, Object::Named(name.as_str()))
}

/// Of those that match a pattern, only the permitted ones are delivered.
fn check_topics(rights: &Rights, topics: &Topics) -> Result<()> {
    match topics {
        Topics::Named(topic) => check_name(rights, Subscribe, topic),
        Topics::Matching(_) => rights.check_some(Subscribe),
    }
}

pub(crate) fn check_feed(core: &Core, rights: &Rights, feed: &Feed) -> Result<()> {
    check_topics(rights, &feed.topics)?;
    match &feed.target {
        FeedTarget::Queue(path, options) => check_enqueue(core, rights, path, &options.content),
        FeedTarget::Service { name, .. } => check_name(rights, Call, name),
    }
}

pub(super) fn check_command(core: &Core, rights: &Rights, command: &Command) -> Result<()> {
    match command {
        _ if rights.is_unlimited() => Ok(()),
        Command::Publish(publication) => check_name(rights, Publish, &publication.topic),
        Command::Delete(topic, Deletion::Keys(_) | Deletion::Like(..)) => {
            check_name(rights, Publish, topic)
        }
        // Its counts tell what the records hold.
        Command::Delete(topic, Deletion::Where(_)) => {
            check_name(rights, Publish, topic).and(check_name(rights, Subscribe, topic))
        }
        Command::Subscribe(subscription) => check_topics(rights, &subscription.topics),
        Command::Consume { queue, .. } => core.catalog.check_right(rights, Dequeue, queue),
        // Only the stream's own leases and subscriptions.
        Command::Acknowledge { .. }
        | Command::Extend(..)
        | Command::Reject(..)
        | Command::Unsubscribe(_) => Ok(()),
    }
}
