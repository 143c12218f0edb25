//! Queues that an operator makes, changes, pauses and deletes.
//!
//! What was set by command is stored, and laid over the configuration file key by key.

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{ErrorKind, Name, QueuePath, Result, invalid},
    wire::{QueueCall, QueueReply, Reply, Setting, request},
};

use super::queues::queue_status;
use crate::{
    config::{QueueConfig, Reload, Settings, SpaceConfig, check_is_bare, check_takes_settings},
    core::{Caller, Core, Definition, Event, Lookup, cost_of_row, holds},
    record::QueueId,
};

/// For the log. A key that was unset has no value.
fn spell<'a>(settings: impl Iterator<Item = (&'a String, Option<&'a String>)>) -> String {
    let pairs = settings.map(|(key, value)| format!("{key}={}", value.map_or("", String::as_str)));
    pairs.collect::<Vec<_>>().join(" ")
}

/// `kept_because` is a part's reason why the queue may not be deleted.
pub(crate) fn queue_request(
    core: &mut Core,

    caller: &Caller,
    request: request::AboutQueue,
    kept_because: Option<&str>,
    before_deletion: impl FnOnce(&mut Core, QueueId),
) -> Result<Reply> {
    let request::AboutQueue { queue: path, call } = request;
    let (queue, by) = (path.to_string(), &*caller.label);
    let id = match call {
        QueueCall::Show => core.catalog.visible_queue(&path)?,
        QueueCall::Create(settings) => {
            let written = spell(settings.iter().map(|(key, value)| (key, Some(value))));
            let id = create_queue(core, &path, settings)?;
            tracing::info!(queue, settings = written, by, "an operator made a queue");
            id
        }
        QueueCall::Set(changes) => {
            let id = core.catalog.existing_queue(&path)?;
            let written = spell(changes.iter().map(|(key, value)| (key, value.as_ref())));
            change_settings(core, id, changes)?;
            tracing::info!(queue, settings = written, by, "an operator changed a queue");
            id
        }
        QueueCall::SetPaused(is_paused) => {
            let id = core.catalog.existing_queue(&path)?;
            set_paused(core, id, is_paused)?;
            let verb = if is_paused { "paused" } else { "resumed" };
            tracing::info!(queue, by, "an operator {verb} a queue");
            id
        }
        QueueCall::Delete { for_real } => {
            let id = core.catalog.existing_queue(&path)?;
            let last_state = queue_reply(core, id);
            check_deletion(core, id, for_real, kept_because)?;
            if for_real {
                before_deletion(core, id);
                core.revise_definition(id, |definition| *definition = Definition::default());
                apply_settings(core, id);
                core.delete_queue(id);
                tracing::info!(queue, by, "an operator deleted a queue");
            }
            return Ok(last_state);
        }
    };
    Ok(queue_reply(core, id))
}

fn queue_reply(core: &Core, id: QueueId) -> Reply {
    let queue = core.catalog.queue(id);
    let stored = &queue.definition.settings;
    let fits = (laid_over_file(core, queue.space, &queue.name, stored)).is_ok();
    let setting = |(key, value): (&str, String)| Setting {
        is_stored: fits && stored.contains_key(key),
        key: key.to_owned(),
        value,
    };
    Reply::Queue(Box::new(QueueReply {
        status: queue_status(core, id),
        settings: queue.config.settings().into_iter().map(setting).collect(),
        ignored: if fits {
            Settings::new()
        } else {
            stored.clone()
        },
    }))
}

fn create_queue(core: &mut Core, path: &QueuePath, settings: Settings) -> Result<QueueId> {
    let index = core.catalog.find_space(&path.space)?;
    let space = &core.catalog.spaces[index];
    if space.queues.contains_key(&path.queue) {
        return Err(ErrorKind::Conflict.because(format!(
            "queue {path} exists already; change it with `atmiq queue set`"
        )));
    }
    if path.queue.as_str() == "@" {
        return Err(invalid("\"@\" stands for a space's defaults, in the file"));
    }
    if path.queue.is_temporary() {
        return Err(invalid("names of that form are for temporary queues"));
    }
    if !core.config.spaces.contains_key(&space.record.name) {
        let space = &space.record.name;
        return Err(invalid(format!("space {space} is not configured")));
    }
    core.catalog.check_queue_count(index, &path.queue)?;
    QueueConfig::check_keys(&settings).map_err(invalid)?;
    check_settings(core, index, &path.queue, &settings)?;
    let id = core.open_queue(Lookup::Creatable(index), &path.queue);
    core.revise_definition(id, |definition| {
        (definition.is_created, definition.settings) = (true, settings)
    });
    apply_settings(core, id);
    Ok(id)
}

fn change_settings(
    core: &mut Core,
    id: QueueId,
    changes: BTreeMap<String, Option<String>>,
) -> Result<()> {
    let queue = core.catalog.queue(id);
    if queue.name.is_temporary() {
        return Err(invalid("a temporary queue takes no settings"));
    }
    let mut settings = queue.definition.settings.clone();
    QueueConfig::check_keys(&changes).map_err(invalid)?;
    for (key, value) in changes {
        match value {
            Some(value) => settings.insert(key, value),
            None => settings.remove(&key),
        };
    }
    check_settings(core, queue.space, &queue.name.clone(), &settings)?;
    core.revise_definition(id, |definition| definition.settings = settings);
    apply_settings(core, id);
    Ok(())
}

fn check_settings(core: &mut Core, space: usize, queue: &Name, settings: &Settings) -> Result<()> {
    check_takes_settings(&core.catalog.spaces[space].record.name)?;
    laid_over_file(core, space, queue, settings).map_err(invalid)?;
    let size = settings.values().map(String::len).sum();
    core.check_disk_room(2 * cost_of_row(size))
}

fn laid_over_file(
    core: &Core,
    space: usize,
    queue: &Name,
    settings: &Settings,
) -> std::result::Result<QueueConfig, String> {
    let space = &core.catalog.spaces[space];
    let in_file = core.config.spaces.get(&space.record.name);
    let base = match in_file.and_then(|file| file.queues.get(queue)) {
        Some(listed) => listed.clone(),
        None => space.config.unlisted_queue(queue),
    };
    let config = base.with(settings)?;
    space.config.check_error_queue(queue, &config)?;
    check_is_bare(space.record.name.as_str(), config.error_queues())?;
    Ok(config)
}

/// Refuses a configuration under which stored settings would stop being used.
pub(crate) fn check_definitions(core: &Core, reload: &Reload) -> std::result::Result<(), String> {
    for (id, space) in defined_and_changed(core, reload) {
        let queue = core.catalog.queue(id);
        let (name, stored) = (&queue.name, &queue.definition.settings);
        if stored.is_empty() {
            continue;
        }
        let laid = space.queue(name).with(stored);
        if let Err(cause) = laid.and_then(|laid| space.check_error_queue(name, &laid))
            && laid_over_file(core, queue.space, name, stored).is_ok()
        {
            return Err(format!(
                "what `atmiq queue set` stored for {} would not fit: {cause}",
                core.catalog.describe(id)
            ));
        }
    }
    Ok(())
}

/// The queues with stored settings whose settings in the file may change, each with its new space.
fn defined_and_changed<'a>(core: &'a Core, reload: &'a Reload) -> Vec<(QueueId, &'a SpaceConfig)> {
    let mut found = Vec::new();
    for change in &reload.spaces {
        let Some(&index) = core.catalog.space_names.get(&change.name) else {
            continue;
        };
        let (space, new) = (
            &core.catalog.spaces[index],
            &reload.config.spaces[&change.name],
        );
        let defined = space.config.queues.stored();
        // By the shorter list.
        let names: Vec<_> = match &change.queues {
            Some(changed) if changed.len() < defined.len() => changed.iter().collect(),
            Some(changed) => defined.keys().filter(|&it| changed.contains(it)).collect(),
            None => defined.keys().collect(),
        };
        found.extend((names.into_iter()).filter_map(|name| Some((*space.queues.get(name)?, new))));
    }
    found
}

fn is_in_file(core: &Core, id: QueueId) -> bool {
    let queue = core.catalog.queue(id);
    let space = &core.catalog.spaces[queue.space].record.name;
    let in_file = core.config.spaces.get(space);
    in_file.is_some_and(|file| file.queues.contains_key(&queue.name))
}

/// An error queue takes nothing from "@", so those that this one gains or loses change with it.
pub(super) fn apply_settings(core: &mut Core, id: QueueId) {
    let (index, mut done) = (core.catalog.queue(id).space, vec![id]);
    let mut error_queues = lay_settings(core, id);
    while let Some(name) = error_queues.pop() {
        let space = &core.catalog.spaces[index];
        let Some(&id) = space.queues.get(&name).filter(|id| !done.contains(id)) else {
            continue;
        };
        done.push(id);
        match core.catalog.queue(id).definition.defines_queue() {
            true => error_queues.extend(lay_settings(core, id)),
            false => reconfigure_queue(core, id, space.config.queue(&name)),
        }
    }
}

pub(super) fn reconfigure_queue(core: &mut Core, id: QueueId, config: QueueConfig) {
    holds::configure_queue(core, id, config);
    core.events.emit(Event::Arrived(id));
    core.events.emit(Event::Room(id));
}

/// Gives the queue's error queues, before and after.
fn lay_settings(core: &mut Core, id: QueueId) -> Vec<Name> {
    let queue = core.catalog.queue(id);
    let (index, name) = (queue.space, queue.name.clone());
    let mut error_queues: Vec<_> = queue.config.error_queues().cloned().collect();
    let config = laid_over_file(core, index, &name, &queue.definition.settings);
    let config = config.or_else(|cause| {
        let queue = core.catalog.describe(id);
        tracing::warn!(
            queue,
            "its stored settings do not fit the file, and are not used: {cause}"
        );
        laid_over_file(core, index, &name, &Settings::new())
    });
    let config = config.unwrap_or_default();
    error_queues.extend(config.error_queues().cloned());
    let (is_defined, is_in_file) = (queue.definition.defines_queue(), is_in_file(core, id));
    let listed = &mut core.catalog.spaces[index].config.queues;
    listed.lay_over(&name, is_defined.then(|| config.clone()));
    if !is_in_file {
        // A space that has left the configuration still has its last file's.
        listed.remove(name.as_str());
    }
    reconfigure_queue(core, id, config);
    error_queues
}

/// Lays the stored settings of these queues over a configuration that has just been read.
pub(crate) fn apply_definitions(core: &mut Core, mut ids: Vec<QueueId>) {
    ids.retain(|&id| core.catalog.queue(id).definition.defines_queue());
    ids.sort_unstable();
    ids.iter().for_each(|&id| apply_settings(core, id));
}

fn set_paused(core: &mut Core, id: QueueId, is_paused: bool) -> Result<()> {
    // Resuming fits the reserve, and may be what frees the disk.
    if is_paused {
        core.check_disk_room(cost_of_row(0))?;
    }
    core.revise_definition(id, |definition| definition.is_paused = is_paused);
    if !is_paused {
        core.events.emit(Event::Arrived(id));
        core.events.emit(Event::Unpaused(id));
    }
    Ok(())
}

fn check_deletion(
    core: &Core,
    id: QueueId,
    must_be_empty: bool,
    kept_because: Option<&str>,
) -> Result<()> {
    let (queue, status) = (core.catalog.queue(id), queue_status(core, id));
    let obstacle = if is_in_file(core, id) {
        "the configuration names it; take it out of the file and reload first"
    } else if let Some(reason) = kept_because {
        reason
    } else if queue.waiting + queue.consumers > 0 {
        "a client is waiting for its messages; see `atmiq clients`"
    } else if status.locked + status.uncommitted + queue.usage.reserved > 0 {
        "a transaction is using it; see `atmiq tx list`"
    } else if must_be_empty && status.depth > 0 {
        "it is not empty"
    } else {
        return Ok(());
    };
    let queue = core.catalog.describe(id);
    Err(ErrorKind::WrongState.because(format!("cannot delete {queue}: {obstacle}")))
}
