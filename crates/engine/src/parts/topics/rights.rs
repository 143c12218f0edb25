//! What each request needs.

use atmiq_proto::{
    model::{Command, Deletion, Name, Result, Topics},
    wire::{Feed, FeedTarget},
};

use crate::{
    access::check_enqueue,
    config::{Object, Permission::*, Rights},
    core::Core,
};

fn named(name: &Name) -> Object<'_> {
    Object::Named(name.as_str())
}

/// Of those that match a pattern, only the permitted ones are delivered.
fn check_topics(rights: &Rights, topics: &Topics) -> Result<()> {
    match topics {
        Topics::Named(topic) => rights.check(Subscribe, named(topic)),
        Topics::Matching(_) => rights.check_some(Subscribe),
    }
}

impl Core {
    pub(crate) fn check_command(&self, rights: &Rights, command: &Command) -> Result<()> {
        match command {
            _ if rights.is_unlimited() => Ok(()),
            Command::Publish(publication) => rights.check(Publish, named(&publication.topic)),
            Command::Delete(topic, Deletion::Keys(_) | Deletion::Like(..)) => {
                rights.check(Publish, named(topic))
            }
            // Its counts tell what the records hold.
            Command::Delete(topic, Deletion::Where(_)) => {
                rights.check(Publish, named(topic))?;
                rights.check(Subscribe, named(topic))
            }
            Command::Subscribe(subscription) => check_topics(rights, &subscription.topics),
            Command::Consume { queue, .. } => self.catalog.check_right(rights, Dequeue, queue),
            // Only the stream's own leases and subscriptions.
            Command::Acknowledge { .. } | Command::Unsubscribe(_) => Ok(()),
        }
    }

    pub(crate) fn check_feed(&self, rights: &Rights, feed: &Feed) -> Result<()> {
        check_topics(rights, &feed.topics)?;
        match &feed.target {
            FeedTarget::Queue(path, options) => check_enqueue(self, rights, path, &options.content),
            FeedTarget::Service { name, .. } => rights.check(Call, named(name)),
        }
    }
}
