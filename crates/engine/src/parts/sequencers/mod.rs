//! Sequencers: stages that put messages back in order and set repeats aside.
//!
//! ```text
//! request or intake queue ─▶ read ─▶ judge ─┬─ in turn ──────────────▶ output queues
//!                                           ├─ ahead ─▶ held ─▶ due ─▶
//!                                           └─ repeated or late ─────▶ set aside
//! ```
//!
//! Held and due messages are ordinary messages, in a queue that only the sequencer can reach.

mod arrival;
mod delivery;
mod memory;
mod notice;
mod orders;
mod reading;
mod record;
mod release;
mod requests;
mod room;
mod sequencer;
mod shared;
mod step;
mod stream;
mod unpacking;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use atmiq_proto::model::Name;

pub use self::record::SequencerRecord;
use self::{
    delivery::{configured_queue, open_queues},
    record::Item,
    sequencer::Sequencer,
    shared::Shared,
};
use super::Part;
use crate::{
    config::{SequencerConfig, is_held_queue},
    core::{Core, Event, ReplyTo, Tick, Timers},
    hash::HashMap,
    record::{BodySource, QueueId},
};

pub(crate) const SPACE: &str = crate::config::SEQUENCER_SPACE;

/// A store that reads again gives no signal, nor does room that another queue leaves in a space.
const RETRY_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Sequencers {
    running: BTreeMap<Name, Sequencer>,
    /// Taken out of the configuration by a reload.
    stopped: BTreeMap<Name, Sequencer>,
    /// The records of those that have not been configured since the start.
    stored: BTreeMap<Name, Vec<Item>>,
    /// Set while some do not run, since the disk has no room for their queues.
    lacks_queues: bool,
    by_intake: HashMap<QueueId, Name>,
    /// Those that put messages on each queue.
    by_output: HashMap<QueueId, Vec<Name>>,
    /// Those that something has happened to since their last step.
    due: BTreeSet<Name>,
    /// Those whose last step stopped short. They go on in the background, in turn.
    unfinished: VecDeque<Name>,
    /// Those that have an obstacle.
    blocked: BTreeSet<Name>,
    fetching: BTreeSet<Name>,
    /// When a gap's wait, or the resend window, may have run out.
    timers: Timers<Name>,
}

impl Sequencers {
    pub fn restore(&mut self, record: SequencerRecord) {
        let items = self.stored.entry(record.sequencer).or_default();
        items.push(record.item);
    }

    /// Gives a step to each sequencer that may have new work.
    pub fn settle(&mut self, core: &mut Core, bodies: &mut dyn BodySource) {
        while let Some(name) = self.due.pop_first() {
            if self.running.get(&name).is_some_and(|it| !it.has_more_work) {
                self.step(core, name, bodies);
            }
        }
    }

    /// Says whether it did anything.
    pub fn run_background(&mut self, core: &mut Core, bodies: &mut dyn BodySource) -> bool {
        let count = self.unfinished.len();
        for done in 0..count {
            if done > 0 && core.should_yield() {
                break;
            }
            let name = self.unfinished.pop_front().expect("counted");
            self.step(core, name, bodies);
        }
        count > 0
    }

    fn step(&mut self, core: &mut Core, name: Name, bodies: &mut dyn BodySource) {
        let sequencer = self
            .running
            .get_mut(&name)
            .expect("only those are given steps");
        sequencer.has_more_work = false;
        sequencer.step(core, bodies);
        core.budget.step(1);
        let retry = sequencer
            .obstacle()
            .map(|_| core.now.tick.after(RETRY_WAIT));
        let timer = sequencer.next_deadline().into_iter().chain(retry).min();
        if timer != sequencer.timer {
            if let Some(old) = std::mem::replace(&mut sequencer.timer, timer) {
                self.timers.cancel(old, name.clone());
            }
            timer.inspect(|&at| self.timers.set(at, name.clone()));
        }
        self.fetching
            .extend(sequencer.awaits_bodies.then(|| name.clone()));
        match retry {
            Some(_) => self.blocked.insert(name.clone()),
            None => self.blocked.remove(&name),
        };
        self.unfinished
            .extend(sequencer.has_more_work.then_some(name));
    }

    fn start(&mut self, core: &mut Core, name: &Name, config: &SequencerConfig) -> Sequencer {
        let items = self.stored.remove(name).unwrap_or_default();
        let held = configured_queue(core, &config.held);
        let cost = room::cost_of_largest_records(core, name, held);
        let shared = Shared::new(name.clone(), config.clone(), core.now, cost);
        let (mut sequencer, known) = Sequencer::restore(shared, items);
        let held = core.catalog.queue(held);
        let strays: Vec<_> = held.ready().filter(|m| !known.contains(m)).collect();
        for message in strays {
            sequencer.move_to_errors(core, message, "the record of its stream was lost");
        }
        sequencer.configure(config.clone());
        sequencer
    }
}

impl Part for Sequencers {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Arrived(queue) => self.due.extend(self.by_intake.get(&queue).cloned()),
            Event::Room(queue) if !self.blocked.is_empty() => {
                let users = self.by_output.get(&queue).into_iter().flatten();
                (self.due).extend(users.filter(|&name| self.blocked.contains(name)).cloned());
            }
            Event::Fetched => self.due.append(&mut self.fetching),
            Event::DiskRoom if self.lacks_queues => self.configure(core, false),
            Event::DiskRoom => self.due.extend(self.blocked.iter().cloned()),
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, _: bool) {
        let mut known = std::mem::take(&mut self.running);
        *self = Self {
            stopped: std::mem::take(&mut self.stopped),
            stored: std::mem::take(&mut self.stored),
            ..Self::default()
        };
        for (name, config) in &Arc::clone(&core.config).sequencers {
            if !open_queues(core, config) {
                self.lacks_queues = true;
                continue;
            }
            let sequencer = known.remove(name).or_else(|| self.stopped.remove(name));
            let mut sequencer = sequencer.unwrap_or_else(|| self.start(core, name, config));
            if *sequencer.shared.config != *config {
                sequencer.configure(config.clone());
            }
            (sequencer.timer, sequencer.has_more_work) = (None, false);
            (self.by_intake).insert(configured_queue(core, &config.intake), name.clone());
            let sidings = [&config.duplicates.queue, &config.out_of_sequence.queue];
            for path in config.to.iter().chain(sidings).chain([&config.held]) {
                let users = self.by_output.entry(configured_queue(core, path));
                users.or_default().push(name.clone());
            }
            self.running.insert(name.clone(), sequencer);
            self.due.insert(name.clone());
        }
        for gone in known.values_mut() {
            gone.dismiss_waiters(core);
            gone.unpacking
                .take()
                .into_iter()
                .for_each(|it| it.give_up(core));
        }
        self.stopped.append(&mut known);
        warn_of_stranded_messages(core);
    }

    fn advance(&mut self, core: &mut Core) {
        while let Some(name) = self.timers.pop_due(core.now.tick) {
            self.running
                .entry(name.clone())
                .and_modify(|it| it.timer = None);
            self.due.insert(name);
        }
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        let has_work = !(self.due.is_empty() && self.unfinished.is_empty());
        has_work.then_some(now).or(self.timers.next())
    }

    fn cancel(&mut self, _: &mut Core, to: ReplyTo) -> bool {
        let mut releases =
            (self.unfinished.iter()).filter_map(|name| self.running[name].releasing.as_ref());
        releases.any(|releasing| releasing.asker == Some(to))
    }
}

fn warn_of_stranded_messages(core: &Core) {
    let Some(&space) = core.catalog.space_names.get(SPACE) else {
        return;
    };
    let space = &core.catalog.spaces[space];
    for (name, &id) in &space.queues {
        let messages = core.catalog.queue(id).usage.messages;
        let mut sequencers = core.config.sequencers.values();
        if messages > 0
            && is_held_queue(&space.record.name, name)
            && !sequencers.any(|sequencer| sequencer.held.queue == *name)
        {
            let queue = core.catalog.describe(id);
            tracing::warn!(
                queue,
                messages,
                "these wait until their sequencer is configured"
            );
        }
    }
}
