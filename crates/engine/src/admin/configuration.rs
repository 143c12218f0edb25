//! Bringing the spaces and queues into line with the configuration.

use std::sync::Arc;

use super::definitions::apply_definitions;
use crate::{
    config::{Config, SpaceConfig},
    core::{Core, holds},
    record::{Change, QueueId},
};

/// Puts new definitions in force. No queue or space goes away.
pub(crate) fn reconfigure(core: &mut Core, config: Arc<Config>) {
    let mut defined = Vec::new();
    for (index, new) in changed_spaces(core, &config).collect::<Vec<_>>() {
        let former = std::mem::replace(&mut core.catalog.spaces[index].config, new.clone());
        for id in queues_touched(core, index, &former) {
            core.budget.step(1);
            let queue = core.catalog.queue(id);
            if !queue.definition.defines_queue() {
                holds::configure_queue(core, id, new.queue(&queue.name));
            } else {
                defined.push(id);
            }
        }
    }
    core.config = config;
    apply_definitions(core, defined);
    add_configured(core);
}

/// The spaces that are served and that `config` sets otherwise than before, with their new settings.
pub(super) fn changed_spaces<'a>(
    core: &Core,
    config: &'a Config,
) -> impl Iterator<Item = (usize, &'a SpaceConfig)> {
    let spaces = config.spaces.iter();
    let changed = spaces.filter(|&(name, new)| core.config.spaces.get(name) != Some(new));
    changed.filter_map(|(name, new)| Some((*core.catalog.space_names.get(name)?, new)))
}

/// The queues whose settings may differ from what `former` gave them.
fn queues_touched(core: &Core, index: usize, former: &SpaceConfig) -> Vec<QueueId> {
    let space = &core.catalog.spaces[index];
    let new = &space.config;
    if (&former.default_queue, &former.error_queue) != (&new.default_queue, &new.error_queue) {
        return space.queues.values().copied().collect();
    }
    let listed = [&former.queues, &new.queues].into_iter();
    let names = listed.flat_map(|listed| listed.keys().chain(listed.error_queues()));
    let mut ids: Vec<_> = names
        .filter_map(|name| space.queues.get(name).copied())
        .collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Brings what a store held into line with the configuration.
pub(crate) fn apply_configuration(core: &mut Core, drops_leftovers: bool) {
    apply_definitions(core, core.catalog.queues.keys().copied().collect());
    if drops_leftovers {
        drop_empty_leftovers(core);
    }
    add_configured(core);
}

/// Forgets queues and spaces that left the configuration and hold nothing.
fn drop_empty_leftovers(core: &mut Core) {
    for (space_name, index) in core.catalog.space_names.clone() {
        let is_configured = core.config.spaces.contains_key(&space_name);
        let space = &core.catalog.spaces[index];
        let config = &space.config;
        let leftovers = space.queues.iter().filter(|&(name, _)| {
            let is_defined = || config.queues.contains_key(name) || config.is_error_queue(name);
            !(config.auto_create || (is_configured && is_defined()))
        });
        for id in leftovers.map(|(_, &id)| id).collect::<Vec<_>>() {
            match core.catalog.queue(id).usage.messages {
                0 if core.catalog.queue(id).in_delivery > 0 => {}
                0 => core.delete_queue(id),
                messages => {
                    let queue = core.catalog.describe(id);
                    tracing::warn!(queue, messages, "serving a queue that is not configured");
                }
            }
        }
        if !is_configured && core.catalog.spaces[index].queues.is_empty() {
            core.catalog.space_names.remove(&space_name);
            core.batch.push(Change::DeleteSpace(space_name));
        }
    }
}

/// Makes the spaces that the configuration names. A part makes their queues.
fn add_configured(core: &mut Core) {
    for (name, config) in &Arc::clone(&core.config).spaces {
        if !core.catalog.space_names.contains_key(name) {
            core.add_space(name.clone(), config.clone());
        }
    }
    core.number_spaces();
}
