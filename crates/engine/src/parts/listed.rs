//! Making the queues that the configuration lists, a turn's worth at a time and while the disk has
//! room. Until then each is made on first use.

use std::collections::VecDeque;

use atmiq_proto::model::{Name, Result};

use super::Part;
use crate::{
    config::Config,
    core::{Core, Event, Tick, cost_of_row},
};

/// To make a queue in memory.
const STEPS_PER_QUEUE: usize = 2;

/// So many come out of the store's reserve at a start, so that their readers are not refused.
const QUEUES_IN_RESERVE: usize = 64;

#[derive(Default)]
pub(crate) struct Listed {
    /// By space and name.
    unmade: VecDeque<(Name, Name)>,
    waits_for_room: bool,
}

fn unmade<'a>(core: &Core, config: &'a Config) -> impl Iterator<Item = (&'a Name, &'a Name)> {
    config.spaces.iter().flat_map(|(name, space)| {
        let served = core.catalog.space_names.get(name);
        let made = served.map(|&index| &core.catalog.spaces[index].queues);
        let queues = space.queues.keys();
        let missing = queues.filter(move |queue| made.is_none_or(|it| !it.contains_key(*queue)));
        missing.map(move |queue| (name, queue))
    })
}

fn disk_cost(space: &Name, queue: &Name) -> u64 {
    cost_of_row(space.as_str().len() + queue.as_str().len())
}

impl Listed {
    /// Refuses a configuration whose new queues the disk has no room for.
    pub(crate) fn check_config(&self, core: &mut Core, config: &Config) -> Result<()> {
        let needed: u64 =
            (unmade(core, config).map(|(space, queue)| disk_cost(space, queue))).sum();
        let waiting = (self.unmade.iter()).map(|(space, queue)| disk_cost(space, queue));
        core.check_disk_room(needed.saturating_sub(waiting.sum()))
    }

    /// Says whether there were any to make.
    pub(crate) fn run_background(&mut self, core: &mut Core) -> bool {
        let is_due = self.next_deadline(core.now.tick).is_some();
        if is_due {
            self.make(core, Core::should_yield);
        }
        is_due
    }

    fn make(&mut self, core: &mut Core, is_enough: fn(&Core) -> bool) {
        while let Some((space, queue)) = self.unmade.front() {
            self.waits_for_room = core.check_disk_room(disk_cost(space, queue)).is_err();
            if self.waits_for_room {
                return;
            }
            core.budget.step(STEPS_PER_QUEUE);
            core.open_queue_in(core.catalog.space_names[space], queue);
            self.unmade.pop_front();
            if is_enough(core) {
                return;
            }
        }
    }
}

impl Part for Listed {
    fn on(&mut self, _: &mut Core, event: Event) {
        if matches!(event, Event::DiskRoom) {
            self.waits_for_room = false;
        }
    }

    fn configure(&mut self, core: &mut Core, is_start: bool) {
        let all = unmade(core, &core.config);
        self.unmade = (all.map(|(space, queue)| (space.clone(), queue.clone()))).collect();
        if is_start && self.unmade.len() <= QUEUES_IN_RESERVE {
            for (space, queue) in self.unmade.drain(..) {
                core.open_queue_in(core.catalog.space_names[&space], &queue);
            }
        }
        // A start keeps nobody waiting.
        match is_start {
            true => self.make(core, |_| false),
            false => self.make(core, Core::should_yield),
        }
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        (!self.unmade.is_empty() && !self.waits_for_room).then_some(now)
    }
}
