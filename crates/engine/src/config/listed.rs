//! The queues of a space that have settings of their own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_proto::model::Name;

use super::{Automation, QueueConfig};

/// Settings by name: those of the file, and over them those that were set by command.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listed {
    /// Shared, so that neither a reload nor a command copies or frees it on the loop.
    file: Arc<Table>,
    stored: Table,
}

/// What is asked of all its queues is noted as they come and go, since there can be a hundred thousand.
#[derive(Clone, Debug, Default, PartialEq)]
struct Table {
    by_name: BTreeMap<Name, QueueConfig>,
    /// Those that name each as their error queue, or for their expired messages.
    error_queues: BTreeMap<Name, BTreeSet<Name>>,
    automatic: usize,
}

impl Table {
    fn insert(&mut self, name: Name, queue: QueueConfig) -> Option<QueueConfig> {
        let former = self.remove(name.as_str());
        for error_queue in queue.error_queues().cloned() {
            let users = self.error_queues.entry(error_queue).or_default();
            users.insert(name.clone());
        }
        self.automatic += usize::from(queue.automation != Automation::Manual);
        self.by_name.insert(name, queue);
        former
    }

    fn remove(&mut self, name: &str) -> Option<QueueConfig> {
        let queue = self.by_name.remove(name)?;
        for error_queue in queue.error_queues() {
            let is_last =
                |_: &Name, users: &mut BTreeSet<Name>| users.remove(name) && users.is_empty();
            (self
                .error_queues
                .extract_if(error_queue..=error_queue, is_last))
            .for_each(drop);
        }
        self.automatic -= usize::from(queue.automation != Automation::Manual);
        Some(queue)
    }
}

impl From<BTreeMap<Name, QueueConfig>> for Listed {
    fn from(queues: BTreeMap<Name, QueueConfig>) -> Self {
        let mut listed = Self::default();
        (queues.into_iter()).for_each(|(name, queue)| _ = listed.insert(name, queue));
        listed
    }
}

impl Listed {
    pub fn in_file(&self) -> &BTreeMap<Name, QueueConfig> {
        &self.file.by_name
    }

    pub fn stored(&self) -> &BTreeMap<Name, QueueConfig> {
        &self.stored.by_name
    }

    pub fn get(&self, name: &Name) -> Option<&QueueConfig> {
        self.stored().get(name).or_else(|| self.in_file().get(name))
    }

    pub fn contains_key(&self, name: &Name) -> bool {
        self.get(name).is_some()
    }

    /// As part of the file.
    pub fn insert(&mut self, name: Name, queue: QueueConfig) -> Option<QueueConfig> {
        Arc::make_mut(&mut self.file).insert(name, queue)
    }

    pub fn remove(&mut self, name: &str) -> Option<QueueConfig> {
        self.in_file().get(name)?;
        Arc::make_mut(&mut self.file).remove(name)
    }

    /// With `None`, the file's settings show again.
    pub fn lay_over(&mut self, name: &Name, queue: Option<QueueConfig>) {
        match queue {
            Some(queue) => self.stored.insert(name.clone(), queue),
            None => self.stored.remove(name.as_str()),
        };
    }

    /// Takes over what was laid over an earlier file.
    pub fn inherit(&mut self, former: Self) {
        self.stored = former.stored;
    }

    pub fn has_error_queue(&self, name: &Name) -> bool {
        let mut users = self.file.error_queues.get(name).into_iter().flatten();
        self.stored.error_queues.contains_key(name)
            || users.any(|it| !self.stored().contains_key(it))
    }

    /// It counts one that a command has made manual.
    pub fn has_automatic(&self) -> bool {
        self.file.automatic + self.stored.automatic > 0
    }
}
