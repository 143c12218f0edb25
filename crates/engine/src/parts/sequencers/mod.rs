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
mod intake;
mod ledger;
mod memory;
mod notice;
mod operator;
pub(crate) mod part;
mod reading;
mod record;
mod stage;
mod stream;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use atmiq_proto::model::{Name, Result};

use self::{ledger::Ledger, notice::GapCause, record::Item, stage::Stage};
use super::unmoved::Timer;
use crate::{
    config::{OnGap, SequencerConfig, is_held_queue},
    core::{Core, Tick},
    record::{BodySource, QueueId},
};

pub use self::record::SequencerRecord;

pub(crate) const SPACE: &str = crate::config::SEQUENCER_SPACE;

const TIMEOUTS_PER_STEP: usize = 256;

/// A store that reads again gives no signal.
const RETRY_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Sequencers {
    running: BTreeMap<Name, Box<Stage>>,
    /// Taken out of the configuration by a reload.
    stopped: BTreeMap<Name, Box<Stage>>,
    /// The records of those that have not been configured since the start.
    stored: BTreeMap<Name, Vec<Item>>,
    intakes: Vec<QueueId>,
    is_stirred: bool,
    awaits_room: bool,
    timer: Option<Tick>,
}

impl Sequencers {
    pub fn restore(&mut self, record: SequencerRecord) -> Result<()> {
        let items = self.stored.entry(record.sequencer).or_default();
        items.push(record.item);
        Ok(())
    }

    pub fn stir(&mut self) {
        self.is_stirred = true;
    }

    pub fn has_work(&self) -> bool {
        self.is_stirred
    }

    pub fn note_message_in(&mut self, queue: QueueId) {
        self.is_stirred |= self.intakes.contains(&queue);
    }

    pub fn note_room(&mut self) {
        self.is_stirred |= self.awaits_room;
    }
}

impl Core {
    pub(crate) fn configure_sequencers(&mut self) {
        let config = Arc::clone(&self.config);
        let sequencers = &mut self.sequencers;
        sequencers.stopped.append(&mut sequencers.running);
        sequencers.intakes.clear();
        for (name, settings) in &config.sequencers {
            let known = self.sequencers.stopped.remove(name);
            let mut stage = known.unwrap_or_else(|| self.restore_stage(name, settings));
            stage.configure(settings.clone());
            let intake = self.configured_queue(&settings.intake);
            self.sequencers.intakes.push(intake);
            self.sequencers.running.insert(name.clone(), stage);
            self.sequencers.stir();
        }
        self.warn_of_stranded_messages();
    }

    fn restore_stage(&mut self, name: &Name, config: &SequencerConfig) -> Box<Stage> {
        let items = self.sequencers.stored.remove(name).unwrap_or_default();
        let ledger = Ledger::new(name.clone(), config.clone(), self.now);
        let (mut stage, known) = Stage::restore(ledger, items);
        let held = self.catalog.queue(self.configured_queue(&config.held));
        let strays: Vec<_> = held.ready().filter(|m| !known.contains(m)).collect();
        for message in strays {
            self.move_to_errors(&mut stage, message, "the record of its stream was lost");
        }
        Box::new(stage)
    }

    fn warn_of_stranded_messages(&self) {
        let Some(&space) = self.catalog.space_names.get(SPACE) else {
            return;
        };
        let space = &self.catalog.spaces[space];
        for (name, &id) in &space.queues {
            let messages = self.catalog.queue(id).usage.messages;
            let mut sequencers = self.config.sequencers.values();
            if messages > 0
                && is_held_queue(&space.record.name, name)
                && !sequencers.any(|sequencer| sequencer.held.queue == *name)
            {
                let queue = self.catalog.describe(id);
                tracing::warn!(
                    queue,
                    messages,
                    "these wait until their sequencer is configured"
                );
            }
        }
    }

    pub(crate) fn run_sequencers(&mut self, bodies: &mut dyn BodySource) {
        if !std::mem::take(&mut self.sequencers.is_stirred) {
            return;
        }
        // A fan-out that is taken back makes no room that is worth another try.
        self.sequencers.awaits_room = false;
        let changes_before = self.batch.changes.len();
        let mut running = std::mem::take(&mut self.sequencers.running);
        for stage in running.values_mut() {
            self.run_stage(stage, bodies);
        }
        let is_blocked = running.values().any(|stage| stage.obstacle().is_some());
        let deadlines = running.values().filter_map(|stage| stage.next_deadline());
        let retry = is_blocked.then(|| self.now.tick.after(RETRY_WAIT));
        let timer = deadlines.chain(retry).min();
        if let Some(old) = std::mem::replace(&mut self.sequencers.timer, timer) {
            self.old_timers.remove(&(old, Timer::Sequencers));
        }
        self.old_timers
            .extend(timer.map(|at| (at, Timer::Sequencers)));
        self.sequencers.running = running;
        self.sequencers.awaits_room = is_blocked;
        // One sequencer may have made the room that another waits for.
        if self.batch.changes.len() > changes_before {
            self.sequencers.note_room();
        }
    }

    fn run_stage(&mut self, stage: &mut Stage, bodies: &mut dyn BodySource) {
        let was_blocked = stage.obstacle().is_some();
        stage.ledger.now = self.now;
        let ledger = &mut stage.ledger;
        ledger.memory.prune(self.now, &mut ledger.journal);
        // The intake queue goes before the timers, as it may have what a stream waits for.
        stage.outbox_obstacle = self.empty_outbox(stage, bodies).err();
        stage.other_obstacle = self.read_intake(stage, bodies).err();
        let due = stage.ledger.outbox.len();
        if let Err(cause) = self.end_overdue_waits(stage) {
            stage.other_obstacle = Some(cause);
        }
        if stage.ledger.outbox.len() > due && stage.outbox_obstacle.is_none() {
            stage.outbox_obstacle = self.empty_outbox(stage, bodies).err();
        }
        if stage.outbox_obstacle.is_none() && !stage.ledger.outbox.is_empty() {
            self.sequencers.stir();
        }
        if let Some(cause) = stage.obstacle().filter(|_| !was_blocked) {
            tracing::warn!(sequencer = %stage.ledger.name(), "messages must wait: {cause}");
        }
        self.store_stage(stage);
    }

    fn end_overdue_waits(&mut self, stage: &mut Stage) -> Result<()> {
        for _ in 0..TIMEOUTS_PER_STEP {
            let overdue = stage
                .first_overdue()
                .filter(|(end, ..)| !self.is_behind(stage, *end));
            let Some((_, name, thread)) = overdue else {
                return Ok(());
            };
            self.check_room_to_let_go(stage, &name)?;
            stage.change(&name, |stream, ledger| {
                stream.stop_waiting(thread, GapCause::Timeout, ledger)
            });
        }
        self.sequencers.stir();
        Ok(())
    }

    /// Whether the sequencer itself may be keeping out what a wait that ended at `end` is for.
    fn is_behind(&self, stage: &Stage, end: Tick) -> bool {
        let config = &stage.ledger.config;
        let came_in_time = |message| {
            let arrival = self.messages[&message].header(message).enqueued_at;
            self.now.wall.since(arrival) >= self.now.tick.since(end)
        };
        let unread = self
            .catalog
            .queue(self.configured_queue(&config.intake))
            .first_ready();
        // At `max_held`, only the end of a wait can move the intake queue on.
        let has_backlog =
            unread.is_some_and(came_in_time) && self.check_room_to_hold(stage).is_ok();
        config.on_gap == OnGap::Release && (stage.outbox_obstacle.is_some() || has_backlog)
    }

    /// Adds to the batch all that a sequencer has decided.
    fn store_stage(&mut self, stage: &mut Stage) {
        self.send_notices(stage);
        let ledger = &mut stage.ledger;
        if ledger.counters != ledger.stored_counters {
            ledger.stored_counters = ledger.counters;
            ledger.journal.put(Item::Counters(ledger.counters));
        }
        for change in ledger.journal.changes.drain(..) {
            self.batch.push(change);
        }
    }
}
