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
mod requests;
mod sequencer;
mod shared;
mod step;
mod stream;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use atmiq_proto::model::Name;

pub use self::record::SequencerRecord;
use self::{delivery::configured_queue, record::Item, sequencer::Sequencer, shared::Shared};
use super::Part;
use crate::{
    config::{SequencerConfig, is_held_queue},
    core::{Core, Event, Tick},
    record::{BodySource, QueueId},
};

pub(crate) const SPACE: &str = crate::config::SEQUENCER_SPACE;

/// A store that reads again gives no signal.
const RETRY_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Sequencers {
    running: BTreeMap<Name, Sequencer>,
    /// Taken out of the configuration by a reload.
    stopped: BTreeMap<Name, Sequencer>,
    /// The records of those that have not been configured since the start.
    stored: BTreeMap<Name, Vec<Item>>,
    intakes: Vec<QueueId>,
    has_work: bool,
    awaits_room: bool,
    /// When a gap's wait, or the resend window, may have run out.
    timer: Option<Tick>,
}

impl Sequencers {
    pub fn restore(&mut self, record: SequencerRecord) {
        let items = self.stored.entry(record.sequencer).or_default();
        items.push(record.item);
    }

    /// Gives each sequencer a step, if any may have work.
    pub fn settle(&mut self, core: &mut Core, bodies: &mut dyn BodySource) {
        if !std::mem::take(&mut self.has_work) {
            return;
        }
        let changes_before = core.batch.changes.len();
        for sequencer in self.running.values_mut() {
            sequencer.step(core, bodies);
            self.has_work |= std::mem::take(&mut sequencer.has_more_work);
        }
        self.awaits_room = self.running.values().any(|one| one.obstacle().is_some());
        let deadlines = self.running.values().filter_map(Sequencer::next_deadline);
        let retry = self.awaits_room.then(|| core.now.tick.after(RETRY_WAIT));
        self.timer = deadlines.chain(retry).min();
        // One sequencer may have made the room that another waits for.
        self.has_work |= self.awaits_room && core.batch.changes.len() > changes_before;
    }

    fn start(&mut self, core: &mut Core, name: &Name, config: &SequencerConfig) -> Sequencer {
        let items = self.stored.remove(name).unwrap_or_default();
        let shared = Shared::new(name.clone(), config.clone(), core.now);
        let (mut sequencer, known) = Sequencer::restore(shared, items);
        let held = core.catalog.queue(configured_queue(core, &config.held));
        let strays: Vec<_> = held.ready().filter(|m| !known.contains(m)).collect();
        for message in strays {
            sequencer.move_to_errors(core, message, "the record of its stream was lost");
        }
        sequencer
    }
}

impl Part for Sequencers {
    fn on(&mut self, _: &mut Core, event: Event) {
        self.has_work |= match event {
            Event::Arrived(queue) => self.intakes.contains(&queue),
            Event::Room(_) | Event::DiskRoom => self.awaits_room,
            _ => false,
        };
    }

    fn configure(&mut self, core: &mut Core, _: bool) {
        self.stopped.append(&mut self.running);
        self.intakes.clear();
        for (name, config) in &Arc::clone(&core.config).sequencers {
            let known = self.stopped.remove(name);
            let mut sequencer = known.unwrap_or_else(|| self.start(core, name, config));
            sequencer.configure(config.clone());
            self.intakes.push(configured_queue(core, &config.intake));
            self.running.insert(name.clone(), sequencer);
            self.has_work = true;
        }
        warn_of_stranded_messages(core);
    }

    fn advance(&mut self, core: &mut Core) {
        self.has_work |= self.timer.take_if(|at| *at <= core.now.tick).is_some();
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        self.has_work.then_some(now).or(self.timer)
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
