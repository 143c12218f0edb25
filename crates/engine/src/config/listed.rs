//! The queues of a space that have settings of their own.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use atmiq_proto::model::Name;

use super::{Automation, QueueConfig};

/// Settings by name. What is asked of all of them is counted as they come and go, since there can
/// be a hundred thousand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listed {
    /// Shared until it is changed, so that a reload neither copies nor frees it on the loop.
    by_name: Arc<BTreeMap<Name, QueueConfig>>,
    /// How many name each as their error queue.
    error_queues: BTreeMap<Name, usize>,
    automatic: usize,
}

impl Deref for Listed {
    type Target = BTreeMap<Name, QueueConfig>;

    fn deref(&self) -> &Self::Target {
        &self.by_name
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
    pub fn insert(&mut self, name: Name, queue: QueueConfig) -> Option<QueueConfig> {
        let former = self.remove(name.as_str());
        if let Some(error_queue) = &queue.error_queue {
            *self.error_queues.entry(error_queue.clone()).or_default() += 1;
        }
        self.automatic += usize::from(queue.automation != Automation::Manual);
        Arc::make_mut(&mut self.by_name).insert(name, queue);
        former
    }

    pub fn remove(&mut self, name: &str) -> Option<QueueConfig> {
        self.by_name.get(name)?;
        let queue = Arc::make_mut(&mut self.by_name).remove(name)?;
        if let Some(name) = &queue.error_queue {
            let named = self.error_queues.extract_if(name..=name, |_, count| {
                *count -= 1;
                *count == 0
            });
            named.for_each(drop);
        }
        self.automatic -= usize::from(queue.automation != Automation::Manual);
        Some(queue)
    }

    pub fn error_queues(&self) -> impl Iterator<Item = &Name> {
        self.error_queues.keys()
    }

    pub fn has_error_queue(&self, name: &Name) -> bool {
        self.error_queues.contains_key(name)
    }

    pub fn has_automatic(&self) -> bool {
        self.automatic > 0
    }
}
