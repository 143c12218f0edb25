//! Bringing the spaces and queues into line with the configuration.

use std::{
    collections::{VecDeque, btree_set},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use atmiq_proto::model::Name;

use super::definitions::{apply_definitions, apply_settings, reconfigure_queue};
use crate::{
    config::{Config, SpaceChange},
    core::{Core, Tick},
    parts::Part,
    record::{Change, QueueId},
};

/// To give a queue its settings, and tell the parts.
const STEPS_PER_QUEUE: usize = 4;

/// The queues that have yet to get their settings from the configuration in force. Each gets the
/// latest, so one reload may follow another at any time.
#[derive(Default)]
pub(crate) struct Revising(VecDeque<(usize, Sweep)>);

/// What is left of one space.
enum Sweep {
    Named(btree_set::IntoIter<Name>),
    AllAfter(Option<Name>),
}

impl Revising {
    /// Puts new definitions in force. No queue or space goes away.
    pub(crate) fn reload(
        &mut self,
        core: &mut Core,
        config: Arc<Config>,
        changes: Vec<SpaceChange>,
    ) {
        for SpaceChange { name, queues } in changes {
            let Some(&index) = core.catalog.space_names.get(&name) else {
                continue;
            };
            let space = &mut core.catalog.spaces[index].config;
            let former = std::mem::replace(space, config.spaces[&name].clone());
            space.queues.inherit(former.queues);
            let sweep = queues.map_or(Sweep::AllAfter(None), |it| Sweep::Named(it.into_iter()));
            self.0.push_back((index, sweep));
        }
        core.config = config;
        self.run_background(core);
    }

    pub(crate) fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    /// Says whether there were any.
    pub(crate) fn run_background(&mut self, core: &mut Core) -> bool {
        let had_work = !self.is_done();
        while let Some((index, sweep)) = self.0.front_mut() {
            let queues = &core.catalog.spaces[*index].queues;
            let next = match sweep {
                Sweep::Named(names) => names.next().map(|name| queues.get(&name).copied()),
                Sweep::AllAfter(last) => {
                    let mut rest =
                        queues.range((last.take().map_or(Unbounded, Excluded), Unbounded));
                    let next = rest.next();
                    *last = next.map(|(name, _)| name.clone());
                    next.map(|(_, &id)| Some(id))
                }
            };
            match next {
                Some(Some(id)) => revise(core, id),
                Some(None) => core.budget.step(1),
                None => _ = self.0.pop_front(),
            }
            if core.should_yield() {
                break;
            }
        }
        had_work
    }
}

impl Part for Revising {
    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        (!self.is_done()).then_some(now)
    }
}

fn revise(core: &mut Core, id: QueueId) {
    core.budget.step(STEPS_PER_QUEUE);
    let queue = core.catalog.queue(id);
    if queue.definition.defines_queue() {
        core.budget
            .step(STEPS_PER_QUEUE * (1 + queue.definition.settings.len()));
        return apply_settings(core, id);
    }
    let config = core.catalog.spaces[queue.space].config.queue(&queue.name);
    if config != queue.config {
        reconfigure_queue(core, id, config);
    }
}

/// Brings what a store held into line with the configuration.
pub(crate) fn apply_configuration(core: &mut Core, drops_leftovers: bool) {
    apply_definitions(core, core.catalog.queues.keys().copied().collect());
    if drops_leftovers {
        drop_empty_leftovers(core);
    }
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
