//! Making the spaces and queues that the configuration lists, while the disk has room, and the queues
//! a turn's worth at a time. Until then each queue is made on first use.

use std::{collections::VecDeque, sync::Arc};

use atmiq_proto::model::{Name, Result};

use super::Part;
use crate::{
    config::{Config, Reload},
    core::{Core, Event, Tick, cost_of_queue, cost_of_row},
};

/// To make a queue in memory.
const STEPS_PER_QUEUE: usize = 2;

/// Of the queues that a reload lists anew, so many are looked up to see if they need room.
const MOST_LOOKED_UP: usize = 2000;

#[derive(Default)]
pub(crate) struct Listed {
    /// By space. Some may have been made since, or have left the configuration.
    unmade: VecDeque<(Name, Vec<Name>)>,
    lacks_spaces: bool,
    waits_for_room: bool,
}

fn exists(core: &Core, space: &Name, queue: &Name) -> bool {
    let served = core.catalog.space_names.get(space);
    served.is_some_and(|&index| core.catalog.spaces[index].queues.contains_key(queue))
}

fn cost_of_new_spaces(core: &Core, config: &Config) -> u64 {
    let new = (config.spaces.keys()).filter(|&name| !core.catalog.space_names.contains_key(name));
    new.map(|name| cost_of_row(name.as_str().len())).sum()
}

impl Listed {
    /// Refuses a configuration whose new spaces and queues the disk has no room for.
    pub(crate) fn check_reload(core: &mut Core, reload: &Reload) -> Result<()> {
        let added = (reload.added_queues.iter())
            .flat_map(|(space, queues)| queues.iter().map(move |queue| (space, queue)));
        let made = (added.take(MOST_LOOKED_UP)).filter(|(space, queue)| exists(core, space, queue));
        let spared: u64 = made.map(|(space, queue)| cost_of_queue(space, queue)).sum();
        let for_spaces = cost_of_new_spaces(core, &reload.config);
        core.check_disk_room(for_spaces + reload.cost_of_queues - spared)
    }

    pub(crate) fn reload(&mut self, core: &mut Core, added: Vec<(Name, Vec<Name>)>) {
        self.unmade.extend(added);
        self.make_spaces(core);
        self.make_queues(core, Core::should_yield);
    }

    /// Says whether there were any to make.
    pub(crate) fn run_background(&mut self, core: &mut Core) -> bool {
        let is_due = self.next_deadline(core.now.tick).is_some();
        if is_due {
            self.make_queues(core, Core::should_yield);
        }
        is_due
    }

    /// All of them or none, since they are numbered together.
    fn make_spaces(&mut self, core: &mut Core) {
        let config = Arc::clone(&core.config);
        self.lacks_spaces = (core.check_disk_room(cost_of_new_spaces(core, &config))).is_err();
        for (name, space) in config.spaces.iter().filter(|_| !self.lacks_spaces) {
            if !core.catalog.space_names.contains_key(name) {
                core.add_space(name.clone(), space.clone());
            }
        }
        core.number_spaces();
    }

    fn make_queues(&mut self, core: &mut Core, is_enough: fn(&Core) -> bool) {
        self.waits_for_room = false;
        while let Some((space, queues)) = self.unmade.front_mut() {
            let Some(queue) = queues.last() else {
                self.unmade.pop_front();
                continue;
            };
            let in_file = core.config.spaces.get(space);
            if in_file.is_some_and(|it| it.queues.contains_key(queue))
                && !exists(core, space, queue)
            {
                let served = core.catalog.space_names.get(space).copied();
                let has_room =
                    |_: &usize| core.check_disk_room(cost_of_queue(space, queue)).is_ok();
                let Some(index) = served.filter(has_room) else {
                    return self.waits_for_room = true;
                };
                core.open_queue_in(index, queue);
            }
            core.budget.step(STEPS_PER_QUEUE);
            queues.pop();
            if is_enough(core) {
                return;
            }
        }
    }
}

impl Part for Listed {
    fn on(&mut self, core: &mut Core, event: Event) {
        if matches!(event, Event::DiskRoom) {
            self.waits_for_room = false;
            if self.lacks_spaces {
                self.make_spaces(core);
            }
        }
    }

    fn configure(&mut self, core: &mut Core, is_start: bool) {
        if !is_start {
            return;
        }
        let for_spaces = cost_of_new_spaces(core, &core.config);
        core.disk.draw_on_reserve(for_spaces);
        self.make_spaces(core);
        let mut cost = 0;
        for (space, config) in &core.config.spaces {
            let listed = config.queues.in_file().keys().rev();
            let unmade = Vec::from_iter(listed.filter(|it| !exists(core, space, it)).cloned());
            cost += unmade
                .iter()
                .map(|it| cost_of_queue(space, it))
                .sum::<u64>();
            self.unmade.push_back((space.clone(), unmade));
        }
        core.disk.draw_on_reserve(cost);
        // A start keeps nobody waiting.
        self.make_queues(core, |_| false);
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        (!self.unmade.is_empty() && !self.waits_for_room).then_some(now)
    }
}
