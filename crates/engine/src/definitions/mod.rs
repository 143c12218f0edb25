//! Queues that an operator makes, changes, pauses and deletes.
//!
//! What was set by command is stored, and laid over the configuration file key by key.

mod thresholds;

use std::{collections::BTreeMap, sync::Arc};

use atmiq_proto::{
    model::{ErrorKind, Name, QueuePath, Result, invalid},
    wire::{QueueCall, QueueReply, Reply, Setting, request},
};
use serde::{Deserialize, Serialize};

use super::{
    Caller, Change, Engine, QueueId, StateRecord, catalog::Lookup, disk::cost_of_row,
    sequencer::SPACE as SEQUENCER_SPACE,
};
use crate::config::{Config, QueueConfig, Settings, check_is_bare};

/// What is kept of a queue besides its name. Most queues have none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// Made by command, so it stays even in a space that makes no queues on first use.
    is_created: bool,
    settings: Settings,
    pub is_paused: bool,
    /// From reaching `high_depth` until it falls to `low_depth`.
    pub is_high: bool,
}

impl Definition {
    pub(super) fn defines_queue(&self) -> bool {
        self.is_created || !self.settings.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefinitionRecord {
    pub space: Name,
    pub queue: Name,
    definition: Definition,
}

/// For the log. A key that was unset has no value.
fn spell<'a>(settings: impl Iterator<Item = (&'a String, Option<&'a String>)>) -> String {
    let pairs = settings.map(|(key, value)| format!("{key}={}", value.map_or("", String::as_str)));
    pairs.collect::<Vec<_>>().join(" ")
}

impl Engine {
    pub(super) fn queue_request(
        &mut self,
        caller: &Caller,
        request: request::AboutQueue,
    ) -> Result<Reply> {
        let request::AboutQueue { queue: path, call } = request;
        let (queue, by) = (path.to_string(), &*caller.label);
        let id = match call {
            QueueCall::Show => self.visible_queue(&path)?,
            QueueCall::Create(settings) => {
                let written = spell(settings.iter().map(|(key, value)| (key, Some(value))));
                let id = self.create_queue(&path, settings)?;
                tracing::info!(queue, settings = written, by, "an operator made a queue");
                id
            }
            QueueCall::Set(changes) => {
                let id = self.existing_queue(&path)?;
                let written = spell(changes.iter().map(|(key, value)| (key, value.as_ref())));
                self.change_settings(id, changes)?;
                tracing::info!(queue, settings = written, by, "an operator changed a queue");
                id
            }
            QueueCall::SetPaused(is_paused) => {
                let id = self.existing_queue(&path)?;
                self.set_paused(id, is_paused)?;
                let verb = if is_paused { "paused" } else { "resumed" };
                tracing::info!(queue, by, "an operator {verb} a queue");
                id
            }
            QueueCall::Delete { for_real } => {
                let id = self.existing_queue(&path)?;
                let last_state = self.queue_reply(id);
                self.check_deletion(id, for_real)?;
                if for_real {
                    self.revise_definition(id, |definition| *definition = Definition::default());
                    self.apply_settings(id);
                    self.delete_queue(id);
                    tracing::info!(queue, by, "an operator deleted a queue");
                }
                return Ok(last_state);
            }
        };
        Ok(self.queue_reply(id))
    }

    fn queue_reply(&self, id: QueueId) -> Reply {
        let queue = self.catalog.queue(id);
        let stored = &queue.definition.settings;
        let fits = (self.laid_over_file(queue.space, &queue.name, stored)).is_ok();
        let setting = |(key, value): (&str, String)| Setting {
            is_stored: fits && stored.contains_key(key),
            key: key.to_owned(),
            value,
        };
        Reply::Queue(Box::new(QueueReply {
            status: self.queue_status(id),
            settings: queue.config.settings().into_iter().map(setting).collect(),
            ignored: if fits {
                Settings::new()
            } else {
                stored.clone()
            },
        }))
    }

    fn create_queue(&mut self, path: &QueuePath, settings: Settings) -> Result<QueueId> {
        let index = self.catalog.find_space(&path.space)?;
        let space = &self.catalog.spaces[index];
        if space.queues.contains_key(&path.queue) {
            return Err(ErrorKind::Conflict.because(format!(
                "queue {path} exists already; change it with `atmiq queue set`"
            )));
        }
        if path.queue.as_str() == "@" {
            return Err(invalid("\"@\" stands for a space's defaults, in the file"));
        }
        if !self.config.spaces.contains_key(&space.record.name) {
            let space = &space.record.name;
            return Err(invalid(format!("space {space} is not configured")));
        }
        self.catalog.check_queue_count(index, &path.queue)?;
        let settings = QueueConfig::with_usual_keys(settings).map_err(invalid)?;
        self.check_settings(index, &path.queue, &settings)?;
        let id = self.open_queue(Lookup::Creatable(index), &path.queue);
        self.revise_definition(id, |definition| {
            (definition.is_created, definition.settings) = (true, settings)
        });
        self.apply_settings(id);
        Ok(id)
    }

    fn change_settings(
        &mut self,
        id: QueueId,
        changes: BTreeMap<String, Option<String>>,
    ) -> Result<()> {
        let queue = self.catalog.queue(id);
        let mut settings = queue.definition.settings.clone();
        for (key, value) in QueueConfig::with_usual_keys(changes).map_err(invalid)? {
            match value {
                Some(value) => settings.insert(key, value),
                None => settings.remove(&key),
            };
        }
        self.check_settings(queue.space, &queue.name.clone(), &settings)?;
        self.revise_definition(id, |definition| definition.settings = settings);
        self.apply_settings(id);
        Ok(())
    }

    fn check_settings(&mut self, space: usize, queue: &Name, settings: &Settings) -> Result<()> {
        if self.catalog.spaces[space].record.name.as_str() == SEQUENCER_SPACE {
            return Err(invalid("a sequencer's queues are set in the file"));
        }
        self.laid_over_file(space, queue, settings)
            .map_err(invalid)?;
        let size = settings.values().map(String::len).sum();
        self.check_disk_room(2 * cost_of_row(size))
    }

    fn laid_over_file(
        &self,
        space: usize,
        queue: &Name,
        settings: &Settings,
    ) -> std::result::Result<QueueConfig, String> {
        let space = &self.catalog.spaces[space];
        let in_file = self.config.spaces.get(&space.record.name);
        let base = match in_file.and_then(|file| file.queues.get(queue)) {
            Some(listed) => listed.clone(),
            None => space.config.unlisted_queue(queue),
        };
        let config = base.with(settings)?;
        space.config.check_error_queue(queue, &config)?;
        check_is_bare(space.record.name.as_str(), config.error_queue.iter())?;
        Ok(config)
    }

    /// Refuses a configuration under which stored settings would stop being used.
    pub fn check_definitions(&self, config: &Config) -> std::result::Result<(), String> {
        for (&id, queue) in &self.catalog.queues {
            let (name, stored) = (&queue.name, &queue.definition.settings);
            let space = config
                .spaces
                .get(&self.catalog.spaces[queue.space].record.name);
            let Some(space) = space.filter(|_| !stored.is_empty()) else {
                continue;
            };
            let laid = space.queue(name).with(stored);
            if let Err(cause) = laid.and_then(|laid| space.check_error_queue(name, &laid))
                && self.laid_over_file(queue.space, name, stored).is_ok()
            {
                return Err(format!(
                    "what `atmiq queue set` stored for {} would not fit: {cause}",
                    self.catalog.describe(id)
                ));
            }
        }
        Ok(())
    }

    fn is_in_file(&self, id: QueueId) -> bool {
        let queue = self.catalog.queue(id);
        let space = &self.catalog.spaces[queue.space].record.name;
        let in_file = self.config.spaces.get(space);
        in_file.is_some_and(|file| file.queues.contains_key(&queue.name))
    }

    fn apply_settings(&mut self, id: QueueId) {
        let queue = self.catalog.queue(id);
        let (index, name) = (queue.space, queue.name.clone());
        let former_error_queue = queue.config.error_queue.clone();
        let config = self.laid_over_file(index, &name, &queue.definition.settings);
        let config = config.or_else(|cause| {
            let queue = self.catalog.describe(id);
            tracing::warn!(
                queue,
                "its stored settings do not fit the file, and are not used: {cause}"
            );
            self.laid_over_file(index, &name, &Settings::new())
        });
        let config = config.unwrap_or_default();
        let error_queues = [former_error_queue, config.error_queue.clone()];
        let is_listed = queue.definition.defines_queue() || self.is_in_file(id);
        let listed = &mut self.catalog.spaces[index].config.queues;
        match is_listed {
            true => listed.insert(name, config.clone()),
            false => listed.remove(&name),
        };
        self.configure_queue(id, config);
        self.catalog.depth_changed.insert(id);
        self.forwarders.note_room_in(id);
        self.forwarders.stir(id);
        self.topics.note_room();
        self.sequencers.note_room();
        // An error queue that is not listed takes nothing from "@".
        for name in error_queues.into_iter().flatten() {
            let space = &self.catalog.spaces[index];
            if let Some(&id) = space.queues.get(&name) {
                self.configure_queue(id, space.config.queue(&name));
            }
        }
    }

    /// Lays every stored setting over a configuration that has just been read.
    pub(super) fn apply_definitions(&mut self) {
        let queues = self.catalog.queues.iter();
        let defined = queues.filter(|(_, queue)| queue.definition.defines_queue());
        let mut ids: Vec<_> = defined.map(|(&id, _)| id).collect();
        ids.sort_unstable();
        ids.iter().for_each(|&id| self.apply_settings(id));
    }

    pub(super) fn restore_definition(&mut self, record: DefinitionRecord) {
        let space = self.catalog.space_names.get(&record.space);
        let id = space.and_then(|&index| self.catalog.spaces[index].queues.get(&record.queue));
        match id.copied() {
            Some(id) => self.catalog.queue_and_space(id).0.definition = record.definition,
            None => (self.batch).push(Change::DeleteState(StateRecord::Queue(record).key())),
        }
    }

    pub(super) fn revise_definition(&mut self, id: QueueId, change: impl FnOnce(&mut Definition)) {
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
        self.batch
            .push(match queue.definition == Definition::default() {
                true => Change::DeleteState(record.key()),
                false => Change::PutState(Arc::new(record)),
            });
    }

    fn set_paused(&mut self, id: QueueId, is_paused: bool) -> Result<()> {
        // Resuming fits the reserve, and may be what frees the disk.
        if is_paused {
            self.check_disk_room(cost_of_row(0))?;
        }
        self.revise_definition(id, |definition| definition.is_paused = is_paused);
        if !is_paused {
            self.note_message_in(id);
            self.forwarders.stir(id);
            self.resumed.push(id);
        }
        Ok(())
    }

    fn check_deletion(&self, id: QueueId, must_be_empty: bool) -> Result<()> {
        let (queue, status) = (self.catalog.queue(id), self.queue_status(id));
        let obstacle = if self.is_in_file(id) {
            "the configuration names it; take it out of the file and reload first"
        } else if self.is_broker_queue(id) {
            "it is a Broker client's"
        } else if status.waiting > 0 || self.topics.has_consumer(id) {
            "a client is waiting for its messages; see `atmiq clients`"
        } else if status.locked + status.uncommitted + queue.usage.reserved > 0 {
            "a transaction is using it; see `atmiq tx list`"
        } else if must_be_empty && status.depth > 0 {
            "it is not empty"
        } else {
            return Ok(());
        };
        let queue = self.catalog.describe(id);
        Err(ErrorKind::WrongState.because(format!("cannot delete {queue}: {obstacle}")))
    }
}
