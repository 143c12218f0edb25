//! Clients' queues, and those that outlive their clients.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::{
    format::event::is_mark,
    model::{Name, Result},
    wire::Reply,
};

use super::{Client, SPACE};
use crate::{
    config::{Object, Permission},
    core::{Caller, Core, QueueSpace, ReplyTo, State},
    hash::HashMap,
    record::QueueId,
};

fn space(core: &Core) -> Option<&QueueSpace> {
    Some(&core.catalog.spaces[*core.catalog.space_names.get(SPACE)?])
}

fn is_configured(space: &QueueSpace, queue: &Name) -> bool {
    space.config.queues.contains_key(queue) || space.config.is_error_queue(queue)
}

pub(super) fn find(core: &Core, client: &Name) -> Option<QueueId> {
    space(core)?.queues.get(client).copied()
}

pub(super) fn open(core: &mut Core, client: &Name) -> QueueId {
    let space = core.open_space(SPACE);
    core.open_queue_in(space, client)
}

/// A new client empties the queue of its name and then reads it, and that may be another's.
pub(super) fn check_free(core: &Core, caller: &Caller, id: &Name) -> Result<()> {
    let has_messages = find(core, id).is_some_and(|id| core.catalog.queue(id).usage.messages > 0);
    match space(core).filter(|space| has_messages || is_configured(space, id)) {
        Some(space) => {
            (caller.rights).check(Permission::Dequeue, Object::Queue(&space.record.name, id))
        }
        None => Ok(()),
    }
}

/// What waits until long queues have been cleared, over several turns.
#[derive(Default)]
pub(super) struct Clearings(HashMap<QueueId, Vec<Sequel>>);

pub(super) enum Sequel {
    Answer(ReplyTo, Reply),
    /// The record of a destroyed client, which has a start finish the work.
    Delete(String),
}

impl Clearings {
    pub fn add(&mut self, queue: QueueId, sequel: Sequel) {
        self.0.entry(queue).or_default().push(sequel);
    }

    /// Gives the reply, or keeps it until the queue is clear.
    pub fn answer(
        &mut self,
        core: &mut Core,
        queue: QueueId,
        to: ReplyTo,
        reply: Reply,
    ) -> Result<Option<Reply>> {
        if !core.catalog.queue(queue).is_held() {
            return Ok(Some(reply));
        }
        core.parked.add(to)?;
        self.add(queue, Sequel::Answer(to, reply));
        Ok(None)
    }

    pub fn note_change_in(&mut self, core: &mut Core, queue: QueueId) {
        if self.0.is_empty()
            || core
                .catalog
                .queues
                .get(&queue)
                .is_some_and(|it| it.is_held())
        {
            return;
        }
        for sequel in self.0.remove(&queue).into_iter().flatten() {
            match sequel {
                Sequel::Answer(to, reply) => core.answer_parked(Some(to), reply),
                Sequel::Delete(key) => core.delete_state(key),
            }
        }
    }
}

/// The queues of destroyed clients, in which a transaction still has messages.
#[derive(Default)]
pub(super) struct Orphans {
    all: BTreeSet<QueueId>,
    changed: BTreeSet<QueueId>,
}

impl Orphans {
    pub fn note_change_in(&mut self, queue: QueueId) {
        self.changed.extend(self.all.get(&queue));
    }

    pub fn has_work(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Deletes the queue, now or once it is empty.
    pub fn retire(&mut self, core: &mut Core, queue: QueueId) {
        if core.catalog.queue(queue).usage.messages > 0 || core.catalog.queue(queue).is_held() {
            self.all.insert(queue);
        } else {
            self.all.remove(&queue);
            core.delete_queue_if_unused(queue);
        }
    }

    /// Drops what transactions have since left in them.
    pub fn clear(&mut self, core: &mut Core, clients: &BTreeMap<Name, Client>) {
        while let Some(id) = self.changed.pop_first() {
            let queue = core.catalog.queues.get(&id);
            if queue.is_none_or(|queue| clients.contains_key(&queue.name)) {
                self.all.remove(&id);
            } else if self.all.contains(&id) && !core.catalog.queue(id).is_held() {
                while let Some(message) = core.catalog.queue(id).first_ready()
                    && is_mark(core.messages[&message].correlation())
                {
                    core.purge(message);
                    if core.budget.is_spent() {
                        self.changed.insert(id);
                        return;
                    }
                }
                self.retire(core, id);
            }
        }
    }

    /// After a start, they are those that hold nothing but what prepared branches do.
    pub fn find(&mut self, core: &mut Core, clients: &BTreeMap<Name, Client>) {
        let Some(space) = space(core) else {
            return;
        };
        let is_orphan = |&(name, &id): &(&Name, &QueueId)| {
            let queue = core.catalog.queue(id);
            let in_doubt = queue.count(State::Uncommitted) + queue.count(State::Locked);
            queue.usage.messages == in_doubt
                && !clients.contains_key(name)
                && !is_configured(space, name)
        };
        let orphans = space.queues.iter().filter(is_orphan).map(|(_, &id)| id);
        for queue in orphans.collect::<Vec<_>>() {
            self.retire(core, queue);
        }
    }
}
