//! The spaces and queues that exist, and their limits.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use atmiq_proto::model::{Durability, ErrorKind, Name, QueuePath, QueueStatus, Result, Space};

use super::{
    Change, Engine, QueueId, QueueRecord, SpaceRecord,
    disk::Disk,
    lifecycle::State,
    queue::{Queue, Usage},
    short_names::{self, ShortNames},
};
use crate::{
    config::{Automation, SpaceConfig, is_held_queue},
    hash::HashMap,
};

const LIST_PAGE_LEN: usize = 1000;

pub(super) struct QueueSpace {
    pub record: SpaceRecord,
    pub config: SpaceConfig,
    pub usage: Usage,
    pub volatile_bytes: u64,
    pub queues: BTreeMap<Name, QueueId>,
    /// The names in `queues` that have short ones, by those.
    pub long_names: BTreeMap<Name, Name>,
}

impl QueueSpace {
    pub fn new(record: SpaceRecord, config: SpaceConfig) -> Self {
        Self {
            record,
            config,
            usage: Usage::default(),
            volatile_bytes: 0,
            queues: BTreeMap::new(),
            long_names: BTreeMap::new(),
        }
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    pub spaces: Vec<QueueSpace>,
    /// Indexes into `spaces`, for those that are served.
    pub space_names: BTreeMap<Name, usize>,
    pub queues: HashMap<QueueId, Queue>,
    pub last_queue_id: QueueId,
    pub short_names: ShortNames,
    pub disk: Disk,
    /// Queues that may have crossed a threshold in this step.
    pub depth_changed: BTreeSet<QueueId>,
    /// No less than the bytes that unprepared transactions hold.
    pub uncommitted_at_most: u64,
}

/// Where a path leads.
#[derive(Clone, Copy)]
pub(super) enum Lookup {
    Existing(QueueId),
    /// The space with this index would make the queue.
    Creatable(usize),
}

impl Catalog {
    pub fn queue(&self, id: QueueId) -> &Queue {
        &self.queues[&id]
    }

    pub fn queue_and_space(&mut self, id: QueueId) -> (&mut Queue, &mut QueueSpace) {
        let queue = self.queues.get_mut(&id).expect("a queue outlives its ids");
        let space = &mut self.spaces[queue.space];
        (queue, space)
    }

    /// `SPACE/QUEUE`, for messages.
    pub fn describe(&self, id: QueueId) -> String {
        let queue = self.queue(id);
        format!("{}/{}", self.spaces[queue.space].record.name, queue.name)
    }

    pub fn add_space(&mut self, record: SpaceRecord, config: SpaceConfig) -> usize {
        let index = self.spaces.len();
        self.space_names.insert(record.name.clone(), index);
        self.spaces.push(QueueSpace::new(record, config));
        index
    }

    pub fn add_queue(&mut self, id: QueueId, space_index: usize, name: Name) {
        let space = &mut self.spaces[space_index];
        let config = space.config.queue(&name);
        space.queues.insert(name.clone(), id);
        (space.long_names).extend(name.shortened().map(|short| (short, name.clone())));
        self.queues
            .insert(id, Queue::new(space_index, name, config));
        self.last_queue_id = self.last_queue_id.max(id);
    }

    pub fn find_space(&self, space: &Space) -> Result<usize> {
        let found = match *space {
            Space::Named(ref name) => self.space_names.get(name).copied(),
            Space::Numbered { nodeid, srvid } => self.space_names.values().copied().find(|&i| {
                let record = &self.spaces[i].record;
                (record.nodeid, record.srvid) == (nodeid, srvid)
            }),
        };
        found.ok_or_else(|| {
            let served: Vec<_> = self.space_names.keys().map(Name::as_str).collect();
            ErrorKind::UnknownSpace.because(format!(
                "no queue space {space}; this daemon serves {}",
                served.join(", ")
            ))
        })
    }

    pub fn look_up(&self, path: &QueuePath) -> Result<Lookup> {
        self.look_up_in(self.find_space(&path.space)?, &path.queue)
    }

    pub fn look_up_in(&self, index: usize, queue: &Name) -> Result<Lookup> {
        let space = &self.spaces[index];
        if is_held_queue(&space.record.name, queue) {
            return Err(ErrorKind::PermissionDenied.because(format!(
                "queue {}/{queue} is a sequencer's own; see `atmiq sequencer streams`",
                space.record.name
            )));
        }
        if let Some(&id) = space.queues.get(queue) {
            return Ok(Lookup::Existing(id));
        }
        if queue.is_shortened() {
            return Err(short_names::unknown(queue));
        }
        let name = &space.record.name;
        if !space.config.auto_create && !space.config.is_error_queue(queue) {
            return Err(ErrorKind::UnknownQueue.because(format!(
                "no queue {name}/{queue}; define it, or give the space a default queue \"@\""
            )));
        }
        self.check_queue_count(index, queue)?;
        Ok(Lookup::Creatable(index))
    }

    pub fn check_queue_count(&self, index: usize, newcomer: &Name) -> Result<()> {
        let space = &self.spaces[index];
        if space.queues.len() >= space.config.max_queues {
            return Err(ErrorKind::Full.because(format!(
                "cannot make queue {}/{newcomer}: the space's max_queues is {}",
                space.record.name, space.config.max_queues
            )));
        }
        Ok(())
    }

    pub fn check_room_in_queue(&self, queue: &Queue, size: u32) -> Result<()> {
        let space = &self.spaces[queue.space].record.name;
        match queue.usage.obstacle(queue.config.limits, size) {
            Some(limit) => {
                Err(ErrorKind::Full
                    .because(format!("queue {space}/{} is full: {limit}", queue.name)))
            }
            None => Ok(()),
        }
    }

    /// Fails unless `queue` and its space can take one more such message.
    pub fn check_room(&self, queue: &Queue, size: u32, durability: Durability) -> Result<()> {
        let space = &self.spaces[queue.space];
        let name = &space.record.name;
        let max_volatile = space.config.max_volatile_bytes;
        self.check_room_in_queue(queue, size)?;
        let problem = if let Some(limit) = space.usage.obstacle(space.config.limits, size) {
            format!("space {name} is full: {limit}")
        } else if durability == Durability::Volatile
            && space.volatile_bytes + u64::from(size) > max_volatile
        {
            format!("space {name} is full: max_volatile_bytes is {max_volatile}")
        } else {
            return Ok(());
        };
        Err(ErrorKind::Full.because(problem))
    }
}

impl Engine {
    pub(super) fn open_queue(&mut self, lookup: Lookup, name: &Name) -> QueueId {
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
    pub(super) fn delete_queue_if_unused(&mut self, id: QueueId) {
        let is_watched = self.waiters.count(id) > 0
            || self.topics.has_consumer(id)
            || self.deliveries.any_from(id);
        let (queue, space) = self.catalog.queue_and_space(id);
        let config = &space.config;
        // A forward may have the id of any queue in its space.
        let may_forward = config
            .queues
            .values()
            .chain([&config.default_queue])
            .any(|queue| queue.automation != Automation::Manual);
        if is_watched
            || may_forward
            || queue.usage.messages > 0
            || config.queues.contains_key(&queue.name)
        {
            return;
        }
        self.delete_queue(id);
    }

    /// It must be empty, and nothing else may have its id.
    pub(super) fn delete_queue(&mut self, id: QueueId) {
        self.end_deliveries_from(id);
        self.revise_definition(id, |definition| *definition = Default::default());
        let (queue, space) = self.catalog.queue_and_space(id);
        space.queues.remove(&queue.name);
        if let Some(short) = queue.name.shortened() {
            space.long_names.remove(&short);
        }
        self.catalog.queues.remove(&id);
        // No stored message may outlive its queue.
        for serial in std::mem::take(&mut self.catalog.disk.expired) {
            self.batch.push_separable(Change::DeleteMessage(serial));
        }
        self.batch.push_separable(Change::DeleteQueue(id));
    }

    /// The spaces that are served, in order of name.
    pub fn spaces(&self) -> impl Iterator<Item = &SpaceRecord> {
        let indexes = self.catalog.space_names.values();
        indexes.map(|&index| &self.catalog.spaces[index].record)
    }

    pub(super) fn list_queues(&self, after: Option<(Name, Name)>) -> Vec<QueueStatus> {
        let spaces = self.catalog.space_names.iter();
        let queues = spaces.flat_map(|(name, &index)| {
            let start = match &after {
                Some((space, _)) if name < space => None,
                Some((space, queue)) if name == space => Some(Bound::Excluded(queue)),
                _ => Some(Bound::Unbounded),
            };
            let queues = &self.catalog.spaces[index].queues;
            let range = start.map(|start| queues.range::<Name, _>((start, Bound::Unbounded)));
            range.into_iter().flatten()
        });
        let page = queues.take(LIST_PAGE_LEN);
        page.map(|(_, &id)| self.queue_status(id)).collect()
    }

    pub(super) fn queue_status(&self, id: QueueId) -> QueueStatus {
        let queue = self.catalog.queue(id);
        let space = &self.catalog.spaces[queue.space].record;
        QueueStatus {
            space: space.name.clone(),
            nodeid: space.nodeid,
            srvid: space.srvid,
            queue: queue.name.clone(),
            depth: queue.depth(),
            ready: queue.count(State::Ready),
            delayed: queue.count(State::Delayed),
            locked: queue.count(State::Locked),
            damaged: queue.count(State::Damaged),
            uncommitted: queue.count(State::Uncommitted),
            bytes: queue.usage.bytes,
            waiting: self.waiters.count(id),
            oldest_seconds: queue.arrivals.oldest_seconds(self.now.wall),
            given_up: queue.given_up,
            paused: queue.definition.is_paused,
            high: queue.definition.is_high,
            enqueued: queue.traffic.enqueued.total,
            dequeued: queue.traffic.dequeued.total,
            expired: queue.traffic.expired,
            failures: queue.traffic.failures,
            enqueued_per_second: queue.traffic.enqueued.per_second(self.now.tick),
            dequeued_per_second: queue.traffic.dequeued.per_second(self.now.tick),
        }
    }
}
