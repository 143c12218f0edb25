//! `[space.NAME]`.

use atmiq_proto::model::{Durability, Name};

use super::{
    Automation, DEFAULT_QUEUE, Limits, QueueConfig,
    entry::{Entry, Result, settings},
    listed::Listed,
    qconf,
    values::{parsed, path, plain, positive, size},
};

/// For a space, as every header is in memory.
pub(super) const DEFAULT_MAX_MESSAGES: u64 = 50_000_000;
const DEFAULT_ERROR_QUEUE: &str = "ERRORQ";

/// A slash in a space's name would make `SPACE/QUEUE` ambiguous.
pub fn space_name(text: &str) -> Result<Name, String> {
    if text.contains('/') {
        return Err("a space's name cannot have a slash".to_owned());
    }
    text.parse().map_err(|error| format!("{error}"))
}

settings! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct SpaceConfig {
        pub nodeid: i16 = 1,
        /// `None` lets the daemon choose one and keep it in the store.
        pub srvid: Option<i16> = None,
        pub limits: Limits = Limits { max_messages: Some(DEFAULT_MAX_MESSAGES), max_bytes: None },
        pub max_volatile_bytes: u64 = 256 << 20,
        pub max_queues: usize = 100_000,
        /// Whether a queue that is not listed is made on first use.
        pub auto_create: bool = true,
        /// The settings of `@`, for queues that are not listed.
        pub default_queue: QueueConfig = QueueConfig::default(),
        pub queues: Listed = Listed::default(),
        pub error_queue: Name = DEFAULT_ERROR_QUEUE.parse().expect("a valid name"),
    }
}

impl SpaceConfig {
    pub(super) fn read(name: &Name, table: &Entry) -> Result<Self> {
        table.expect_table("a table such as [space.BANK]")?;
        let mut space = Self::default();
        table.set("nodeid", &mut space.nodeid, number)?;
        space.srvid = table.get("srvid", number)?;
        table.set("error_queue", &mut space.error_queue, parsed)?;
        space.limits.read(table)?;
        table.set("max_volatile_bytes", &mut space.max_volatile_bytes, size)?;
        table.set("max_queues", &mut space.max_queues, positive)?;
        space.read_queues(table)?;

        let queues = space
            .queues
            .in_file()
            .values()
            .chain([&space.default_queue]);
        let error_queues = queues.flat_map(QueueConfig::error_queues);
        let last_stop = &space.error_queue;
        check_is_bare(name.as_str(), error_queues.chain([last_stop]))
            .and_then(|()| space.check_error_queue(last_stop, &space.queue(last_stop)))
            .map_err(|problem| table.mistake(problem))?;
        Ok(space)
    }

    /// From the least specific: our `@`, then the q.conf, then our tables.
    fn read_queues(&mut self, table: &Entry) -> Result<()> {
        let auto_create = table.get("auto_create", plain)?;
        let qconf = table.get("qconf", path)?;
        let tag: Option<String> = table.get("qconf_tag", plain)?;
        let mut tables = table.ask("queue").entries(str::parse::<Name>)?;
        table.check_keys()?;

        let mut has_default = false;
        if let Some(default) = tables.remove(DEFAULT_QUEUE) {
            default.read(|table| self.default_queue.read(table))?;
            has_default = true;
        }
        if let Some(path) = &qconf {
            self.queues = qconf::read(path, tag.as_deref(), &self.default_queue)?.into();
            if let Some(default) = self.queues.remove(DEFAULT_QUEUE) {
                (self.default_queue, has_default) = (default, true);
            }
        } else if tag.is_some() {
            let problem = "it means something only with qconf";
            return Err(table.at("qconf_tag").mistake(problem));
        }
        for (name, table) in &tables {
            let mut queue = self.queue(name);
            table.read(|table| queue.read(table))?;
            (check_is_lasting(name).and_then(|()| check_expired_to(name, &queue)))
                .map_err(|problem| table.mistake(problem))?;
            self.queues.insert(name.clone(), queue);
        }
        let lists_queues = qconf.is_some() || !self.queues.in_file().is_empty();
        self.auto_create = auto_create.unwrap_or(has_default || !lists_queues);

        // A q.conf knows nothing of the space's error queue, and may use its name for another job.
        let is_taken = self.queue(&self.error_queue).automation != Automation::Manual;
        let is_ours = table.has("error_queue") || tables.contains_key(&self.error_queue);
        if is_taken && qconf.is_some() && !is_ours {
            let name = format!("{}.last", self.error_queue);
            self.error_queue = name.parse().expect("a valid name");
        }
        Ok(())
    }

    pub fn queue(&self, name: &Name) -> QueueConfig {
        (self.queues.get(name).cloned()).unwrap_or_else(|| self.unlisted_queue(name))
    }

    /// An error queue takes nothing from `@`, which might forward or expire what it holds. A
    /// temporary one takes only its limits.
    pub fn unlisted_queue(&self, name: &Name) -> QueueConfig {
        match self.is_error_queue(name) {
            true => QueueConfig::default(),
            false if name.is_temporary() => QueueConfig {
                durability: Durability::Volatile,
                limits: self.default_queue.limits,
                ..QueueConfig::default()
            },
            false => self.default_queue.clone(),
        }
    }

    /// The space's error queue is every message's last stop.
    pub fn check_error_queue(&self, name: &Name, queue: &QueueConfig) -> Result<(), String> {
        check_expired_to(name, queue)?;
        let passes_on = queue.automation != Automation::Manual || queue.max_rollbacks.is_some();
        if *name == self.error_queue && passes_on {
            return Err(format!(
                "queue {name} is the space's error queue, so it cannot forward or count rollbacks; \
                 name another in error_queue"
            ));
        }
        Ok(())
    }

    pub fn is_error_queue(&self, name: &Name) -> bool {
        *name == self.error_queue
            || self.default_queue.error_queues().any(|own| own == name)
            || self.queues.has_error_queue(name)
    }
}

/// A `nodeid` or a `srvid`.
fn number(entry: &Entry) -> Result<i16> {
    match i16::try_from(plain::<i64>(entry)?) {
        Ok(number @ 1..) => Ok(number),
        _ => Err(entry.mistake(format!("write a number from 1 to {}", i16::MAX))),
    }
}

/// Most places take SPACE/QUEUE, which as an error queue's name would make a stray queue.
pub fn check_is_bare<'a>(
    space: &str,
    mut error_queues: impl Iterator<Item = &'a Name>,
) -> Result<(), String> {
    error_queues.try_for_each(|name| {
        match (name.as_str().strip_prefix(space)).and_then(|rest| rest.strip_prefix('/')) {
            Some(bare) => Err(format!(
                "error_queue and expired_to are names within the space; write {bare}"
            )),
            None => check_is_lasting(name),
        }
    })
}

/// Its readers would be given what has expired.
fn check_expired_to(name: &Name, queue: &QueueConfig) -> Result<(), String> {
    match queue.expired_to.as_ref() == Some(name) {
        true => Err(format!(
            "the expired_to of queue {name} is that queue itself"
        )),
        false => Ok(()),
    }
}

fn check_is_lasting(name: &Name) -> Result<(), String> {
    match name.is_temporary() {
        true => Err(format!("{name} is the name of a temporary queue")),
        false => Ok(()),
    }
}
