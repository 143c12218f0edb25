//! Making and deleting spaces and queues.

use std::collections::BTreeSet;

use atmiq_proto::model::Name;

use super::{Core, Event, Lookup};
use crate::{
    config::{Automation, SpaceConfig},
    record::{Change, QueueId, QueueRecord, SpaceRecord},
};

const FIRST_SRVID: i16 = 100;

impl Core {
    pub(crate) fn open_queue(&mut self, lookup: Lookup, name: &Name) -> QueueId {
        let space = match lookup {
            Lookup::Existing(id) => return id,
            Lookup::Creatable(space) => space,
        };
        let id = self.catalog.last_queue_id + 1;
        self.catalog.add_queue(id, space, name.clone());
        self.batch.push(Change::InsertQueue(QueueRecord {
            id,
            space: self.catalog.spaces[space].record.name.clone(),
            name: name.clone(),
        }));
        id
    }

    /// Deletes a queue unless it is configured, holds anything, or anything else has its id.
    pub(crate) fn delete_queue_if_unused(&mut self, id: QueueId) {
        let (queue, space) = self.catalog.queue_and_space(id);
        let is_watched = queue.waiting + queue.consumers + queue.in_delivery > 0;
        let config = &space.config;
        // An automatic queue may be waiting for any other in its space.
        let has_automatic =
            config.queues.has_automatic() || config.default_queue.automation != Automation::Manual;
        if is_watched
            || has_automatic
            || queue.usage.messages > 0
            || config.queues.contains_key(&queue.name)
        {
            return;
        }
        self.delete_queue(id);
    }

    /// It must be empty, and nothing else may have its id.
    pub(crate) fn delete_queue(&mut self, id: QueueId) {
        self.write_deferred();
        self.revise_definition(id, |definition| *definition = Default::default());
        self.catalog.hide_queue(id);
        (self.catalog.queue_mut(id)).wake_at(id, None, &mut self.timers);
        if self
            .catalog
            .queues
            .remove(&id)
            .is_some_and(|it| it.is_held())
        {
            self.ask_held_requests_again();
        }
        self.batch.push(Change::DeleteQueue(id));
    }

    /// The queue of that name, made whatever the space's limits say.
    pub fn open_queue_in(&mut self, space: usize, name: &Name) -> QueueId {
        let existing = self.catalog.spaces[space].queues.get(name).copied();
        existing.unwrap_or_else(|| self.open_queue(Lookup::Creatable(space), name))
    }

    /// A space of the daemon's own, made on first use.
    pub fn open_space(&mut self, name: &str) -> usize {
        self.catalog
            .space_names
            .get(name)
            .copied()
            .unwrap_or_else(|| {
                let index =
                    self.add_space(name.parse().expect("a valid name"), SpaceConfig::default());
                self.number_spaces();
                index
            })
    }

    /// It has no number until [`Core::number_spaces`].
    pub fn add_space(&mut self, name: Name, config: SpaceConfig) -> usize {
        let record = SpaceRecord {
            name,
            nodeid: 0,
            srvid: 0,
        };
        self.batch.push(Change::PutSpace(record.clone()));
        self.catalog.add_space(record, config)
    }

    /// A space keeps the `srvid` it was once given, so adding another never redirects a program.
    pub(crate) fn number_spaces(&mut self) {
        let mut order: Vec<usize> = self.catalog.space_names.values().copied().collect();
        let spaces = &mut self.catalog.spaces;
        order.sort_by_key(|&i| {
            (
                spaces[i].config.srvid.is_none(),
                spaces[i].record.srvid == 0,
            )
        });
        let mut taken = BTreeSet::new();
        for index in order {
            let space = &mut spaces[index];
            let nodeid = space.config.nodeid;
            let kept = Some(space.record.srvid).filter(|&srvid| srvid != 0);
            let mut candidates = (space.config.srvid.into_iter())
                .chain(kept)
                .chain(FIRST_SRVID..=i16::MAX);
            let srvid = candidates.find(|&srvid| taken.insert((nodeid, srvid)));
            let srvid = srvid.unwrap_or_default();
            if (nodeid, srvid) != (space.record.nodeid, space.record.srvid) {
                (space.record.nodeid, space.record.srvid) = (nodeid, srvid);
                self.batch.push(Change::PutSpace(space.record.clone()));
            }
        }
    }

    /// Counts against the queue's limit a message that is on its way.
    pub fn reserve_place(&mut self, id: QueueId) {
        self.catalog.queue_mut(id).usage.reserved += 1;
    }

    pub fn free_place(&mut self, id: QueueId) {
        self.catalog.queue_mut(id).usage.reserved -= 1;
        self.events.emit(Event::Room(id));
    }
}
