//! Whether a caller has each right that a request says it needs.

use atmiq_proto::{
    model::{ErrorKind, Result},
    wire::{Owned, Right},
};

use super::check_enqueue;
use crate::{
    config::{Object, Permission::*, Rights},
    core::Caller,
    engine::Engine,
    parts::topics::check_feed,
};

/// A daemon that cannot use its store has no `engine`, and still knows its administrators.
pub fn check_right(engine: Option<&Engine>, caller: &Caller, right: Right) -> Result<()> {
    let rights = &caller.rights;
    let engine =
        engine.ok_or_else(|| ErrorKind::Storage.because("the daemon cannot use its store"));
    match right {
        Right::Administer => rights.check(Administer, Object::Daemon),
        Right::Named(permission, name) => rights.check(permission, Object::Named(name)),
        Right::Any(permission) => rights.check_some(permission),
        Right::Queue(permission, queue) => {
            engine?.core.catalog.check_right(rights, permission, queue)
        }
        Right::Enqueue(queue, content) => check_enqueue(&engine?.core, rights, queue, content),
        Right::Intake(permission, name) => {
            let core = &engine?.core;
            (core.catalog).check_right(rights, permission, core.config.intake_of(name)?)
        }
        Right::Sequence(name, content) => {
            let core = &engine?.core;
            check_enqueue(core, rights, core.config.intake_of(name)?, content)
        }
        Right::Offer(service) => match engine?.services.withholds(caller.session, service) {
            true => Ok(()),
            false => rights.check(Advertise, Object::Named(service.as_str())),
        },
        Right::Feed(feed) => check_feed(&engine?.core, rights, feed),
        Right::Member(id) => engine?.check_member(caller, id),
        Right::Own(thing) => engine?.check_owner_of(rights, thing),
    }
}

impl Engine {
    fn check_owner_of(&self, rights: &Rights, thing: Owned) -> Result<()> {
        match thing {
            // A report on an open transaction, as from a service, has no effect.
            Owned::Decision(id) if self.core.transactions.contains_key(&id.serial) => Ok(()),
            Owned::Transaction(id) | Owned::Decision(id) => self.check_transaction(rights, id),
            Owned::Branch(xid) => self.check_branch(rights, xid),
            Owned::Publisher(_)
            | Owned::Feed(_)
            | Owned::Bookmarks(_)
            | Owned::BookmarkStore(_) => self.topics.check_owner(rights, thing),
        }
    }
}
