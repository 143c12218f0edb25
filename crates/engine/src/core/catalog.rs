//! The spaces and queues that exist, and their limits.

use std::collections::BTreeMap;

use atmiq_proto::model::{Durability, Error, ErrorKind, Name, QueuePath, Result, Space};

use super::{Queue, queue::Usage};
use crate::{
    config::{Object, Permission, Rights, SpaceConfig, check_is_open_to_clients},
    hash::HashMap,
    record::{QueueId, SpaceRecord},
};

pub(crate) struct QueueSpace {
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
pub(crate) struct Catalog {
    pub spaces: Vec<QueueSpace>,
    /// Indexes into `spaces`, for those that are served.
    pub space_names: BTreeMap<Name, usize>,
    /// Boxed, so that the table is quick to grow.
    pub queues: HashMap<QueueId, Box<Queue>>,
    pub last_queue_id: QueueId,
}

/// Where a path leads.
#[derive(Clone, Copy)]
pub(crate) enum Lookup {
    Existing(QueueId),
    /// The space with this index would make the queue.
    Creatable(usize),
}

impl Catalog {
    pub fn queue(&self, id: QueueId) -> &Queue {
        &self.queues[&id]
    }

    pub fn queue_mut(&mut self, id: QueueId) -> &mut Queue {
        self.queues.get_mut(&id).expect("a queue outlives its ids")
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
            .insert(id, Queue::new(space_index, name, config).into());
        self.last_queue_id = self.last_queue_id.max(id);
    }

    /// From now on no name leads to it.
    pub fn hide_queue(&mut self, id: QueueId) {
        let (queue, space) = self.queue_and_space(id);
        space.queues.remove(&queue.name);
        if let Some(short) = queue.name.shortened() {
            space.long_names.remove(&short);
        }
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
        check_is_open_to_clients(&space.record.name, queue)?;
        if let Some(&id) = space.queues.get(queue) {
            return Ok(Lookup::Existing(id));
        }
        if queue.is_shortened() {
            return Err(unknown_short_name(queue));
        }
        if queue.is_temporary() {
            let cause = format!("the temporary queue {queue} has gone, or never was");
            return Err(ErrorKind::UnknownQueue.because(cause));
        }
        if space.config.queues.contains_key(queue) {
            return Ok(Lookup::Creatable(index));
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

    /// The spaces that are served, in order of name.
    pub fn spaces(&self) -> impl Iterator<Item = &SpaceRecord> {
        let indexes = self.space_names.values();
        indexes.map(|&index| &self.spaces[index].record)
    }

    /// A slip of an operator's finger must not make a queue.
    pub(crate) fn existing_queue(&self, path: &QueuePath) -> Result<QueueId> {
        match self.look_up(path) {
            Ok(Lookup::Existing(id)) => return Ok(id),
            Err(error) if !matches!(error.kind(), ErrorKind::UnknownQueue | ErrorKind::Full) => {
                return Err(error);
            }
            _ => {}
        }
        Err(ErrorKind::UnknownQueue.because(format!("there is no queue {path}; see `atmiq ls`")))
    }

    /// To be looked at, so also one that is closed to clients.
    pub(crate) fn visible_queue(&self, path: &QueuePath) -> Result<QueueId> {
        let space = &self.spaces[self.find_space(&path.space)?];
        let found = space.queues.get(&path.queue).copied();
        found.map_or_else(|| self.existing_queue(path), Ok)
    }

    /// Rules go by a space's name, however a request names it. Unlike `find_space`'s, this
    /// error does not list the spaces.
    pub fn space_name(&self, space: &Space) -> Result<&Name> {
        let found = self.spaces().find(|record| match space {
            Space::Named(name) => record.name == *name,
            Space::Numbered { nodeid, srvid } => (record.nodeid, record.srvid) == (*nodeid, *srvid),
        });
        found
            .map(|record| &record.name)
            .ok_or_else(|| ErrorKind::UnknownSpace.because(format!("no queue space {space}")))
    }

    pub(crate) fn check_right(
        &self,
        rights: &Rights,
        permission: Permission,
        path: &QueuePath,
    ) -> Result<()> {
        let space = self.space_name(&path.space)?;
        match path.queue.is_temporary().then(|| self.existing_queue(path)) {
            Some(Ok(id)) => self.check_right_by_id(rights, permission, id),
            _ => rights.check(permission, Object::Queue(space, &path.queue)),
        }
    }

    pub(crate) fn check_right_by_id(
        &self,
        rights: &Rights,
        permission: Permission,
        id: QueueId,
    ) -> Result<()> {
        let queue = self.queue(id);
        let space = &self.spaces[queue.space].record.name;
        let object = Object::Queue(space, &queue.name);
        rights.check(permission, object)?;
        match queue.owner.as_ref() {
            Some(owner) if permission != Permission::Enqueue => rights.check_owner(owner, object),
            _ => Ok(()),
        }
    }
}

pub(crate) fn unknown_short_name(short: &Name) -> Error {
    ErrorKind::UnknownQueue.because(format!(
        "{short} has the form of a short name, and stands for no queue that this daemon knows"
    ))
}
