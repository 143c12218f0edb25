//! Bringing the spaces and queues into line with the configuration.

use std::sync::Arc;

use super::definitions::apply_definitions;
use crate::{config::Config, core::Core, record::Change};

/// Puts new definitions in force. No queue or space goes away.
pub(crate) fn reconfigure(core: &mut Core, config: Arc<Config>) {
    for (name, space_config) in &config.spaces {
        let Some(&index) = core.catalog.space_names.get(name) else {
            continue;
        };
        let space = &mut core.catalog.spaces[index];
        space.config = space_config.clone();
        for (name, id) in space.queues.clone() {
            if !core.catalog.queue(id).definition.defines_queue() {
                core.configure_queue(id, space_config.queue(&name));
            }
        }
    }
    core.config = config;
    apply_configuration(core, false);
}

/// Makes the spaces and queues that the configuration names.
pub(crate) fn apply_configuration(core: &mut Core, drops_leftovers: bool) {
    apply_definitions(core);
    if drops_leftovers {
        drop_empty_leftovers(core);
    }
    add_configured(core);
    core.number_spaces();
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

fn add_configured(core: &mut Core) {
    for (name, config) in &Arc::clone(&core.config).spaces {
        let stored = core.catalog.space_names.get(name).copied();
        let index = stored.unwrap_or_else(|| core.add_space(name.clone(), config.clone()));
        for queue in config.queues.keys() {
            core.open_queue_in(index, queue);
        }
    }
}
