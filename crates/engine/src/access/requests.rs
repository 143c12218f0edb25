//! Whether a caller has each right that a request says it needs.

use atmiq_proto::{
    model::{Command, Deletion, ErrorKind, Name, QueuePath, Result, Topics},
    wire::{Ending, Feed, FeedTarget, Owned, Right},
};

use crate::config::{Object, Permission::*, Rights};
use crate::{Caller, Engine};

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

/// A daemon that cannot use its store has no `engine`, and still knows its administrators.
pub fn check_right(engine: Option<&Engine>, caller: &Caller, right: Right) -> Result<()> {
    let rights = &caller.rights;
    let engine =
        engine.ok_or_else(|| ErrorKind::Storage.because("the daemon cannot use its store"));
    match right {
        Right::Administer => rights.check(Administer, Object::Daemon),
        Right::Named(permission, name) => rights.check(permission, Object::Named(name)),
        Right::Any(permission) => rights.check_some(permission),
        Right::Queue(permission, queue) => engine?.check_queue(rights, permission, queue),
        Right::Enqueue(queue, content) => engine?.check_enqueue(rights, queue, content),
        Right::Intake(permission, sequencer) => {
            let engine = engine?;
            engine.check_queue(rights, permission, engine.intake_of(sequencer)?)
        }
        Right::Sequence(sequencer, content) => {
            let engine = engine?;
            engine.check_enqueue(rights, engine.intake_of(sequencer)?, content)
        }
        Right::Offer(service) => match engine?.servers.withholds(caller.session, service) {
            true => Ok(()),
            false => rights.check(Advertise, named(service)),
        },
        Right::Feed(feed) => engine?.check_feed(rights, feed),
        Right::Member(id) => engine?.check_member(caller, id),
        Right::Own(thing) => engine?.check_owner_of(rights, thing),
    }
}

impl Engine {
    fn check_owner_of(&self, rights: &Rights, thing: Owned) -> Result<()> {
        match thing {
            // A report on an open transaction, as from a service, has no effect.
            Owned::Decision(id) if self.transactions.contains_key(&id.serial) => Ok(()),
            Owned::Transaction(id) | Owned::Decision(id) => self.check_transaction(rights, id),
            Owned::Branch(xid) => self.check_branch(rights, xid),
            Owned::Publisher(name) => self.check_publisher_name(rights, name),
            Owned::Feed(handle) => self.check_feed_owner(rights, handle),
            Owned::Bookmarks(key) => self.check_bookmarks_owner(rights, key),
            Owned::BookmarkStore(store) => self.check_store_owners(rights, store),
        }
    }

    fn intake_of(&self, name: &Name) -> Result<&QueuePath> {
        let unknown = || ErrorKind::UnknownQueue.because(format!("no sequencer {name}"));
        Ok(&self.config.sequencers.get(name).ok_or_else(unknown)?.intake)
    }

    pub(crate) fn check_ending(&self, rights: &Rights, ending: &Ending) -> Result<()> {
        match ending {
            Ending::Return(_) => Ok(()),
            Ending::Forward(service, ..) => rights.check(Call, named(service)),
        }
    }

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
            Command::Consume { queue, .. } => self.check_queue(rights, Dequeue, queue),
            // Only the stream's own leases and subscriptions.
            Command::Acknowledge { .. } | Command::Unsubscribe(_) => Ok(()),
        }
    }

    pub(crate) fn check_feed(&self, rights: &Rights, feed: &Feed) -> Result<()> {
        check_topics(rights, &feed.topics)?;
        match &feed.target {
            FeedTarget::Queue(path, options) => self.check_enqueue(rights, path, &options.content),
            FeedTarget::Service { name, .. } => rights.check(Call, named(name)),
        }
    }
}
