//! What is stored of a queue besides its name.

use std::sync::Arc;

use atmiq_proto::model::Name;
use serde::{Deserialize, Serialize};

use super::{Core, Mark};
use crate::{
    config::Settings,
    record::{Change, QueueId, StateRecord},
};

/// What is kept of a queue besides its name. Most queues have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// Made by command, so it stays even in a space that makes no queues on first use.
    pub is_created: bool,
    pub settings: Settings,
    pub is_paused: bool,
    /// From reaching `high_depth` until it falls to `low_depth`.
    pub is_high: bool,
    /// Its name alone does not say so, since format 1 allowed any.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_temporary: bool,
}

impl Definition {
    pub(crate) fn defines_queue(&self) -> bool {
        self.is_created || !self.settings.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefinitionRecord {
    pub space: Name,
    pub queue: Name,
    pub definition: Definition,
}

impl Core {
    pub(crate) fn restore_definition(&mut self, record: DefinitionRecord) {
        let space = self.catalog.space_names.get(&record.space);
        let id = space.and_then(|&index| self.catalog.spaces[index].queues.get(&record.queue));
        match id.copied() {
            Some(id) => self.catalog.queue_mut(id).definition = record.definition,
            None => (self.batch).push(Change::DeleteState(StateRecord::Queue(record).key())),
        }
    }

    pub(crate) fn revise_definition(&mut self, id: QueueId, change: impl FnOnce(&mut Definition)) {
        let (queue, space) = self.catalog.queue_and_space(id);
        let before = queue.definition.clone();
        change(&mut queue.definition);
        if queue.definition == before {
            return;
        }
        let record = StateRecord::Queue(DefinitionRecord {
            space: space.record.name.clone(),
            queue: queue.name.clone(),
            definition: queue.definition.clone(),
        });
        self.unsynced.mark(Mark::Catalog);
        self.batch
            .push(match queue.definition == Definition::default() {
                true => Change::DeleteState(record.key()),
                false => Change::PutState(Arc::new(record)),
            });
    }
}
