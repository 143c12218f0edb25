//! An event when a queue's depth reaches `high_depth`, and another when it is back at `low_depth`.

use std::collections::BTreeSet;

use atmiq_proto::model::{BufferType, ErrorKind, Publication, Result};
use serde_json::json;

use super::Part;
use crate::{
    core::{Core, Event, Queue, Tick},
    record::QueueId,
};

const TOPIC: &str = "atmiq.depth";

#[derive(Default)]
pub(crate) struct Thresholds {
    /// Queues that may have crossed one in this step.
    changed: BTreeSet<QueueId>,
    /// Those whose events a full disk refused.
    refused: BTreeSet<QueueId>,
}

impl Thresholds {
    pub fn settle(
        &mut self,
        core: &mut Core,
        mut post: impl FnMut(&mut Core, Publication) -> Result<()>,
    ) {
        while let Some(id) = self.changed.pop_first() {
            core.budget.step(1);
            if report_depth(core, id, &mut post).is_some_and(|is_told| !is_told) {
                self.refused.insert(id);
            }
            if core.budget.is_overdrawn() {
                return;
            }
        }
    }

    fn check_all(&mut self, core: &Core) {
        let watched = (core.catalog.queues.iter()).filter(|(_, queue)| is_watched(queue));
        self.changed.extend(watched.map(|(&id, _)| id));
    }
}

impl Part for Thresholds {
    fn on(&mut self, core: &mut Core, event: Event) {
        match event {
            Event::Arrived(id) | Event::Room(id)
                if core
                    .catalog
                    .queues
                    .get(&id)
                    .is_some_and(|queue| is_watched(queue)) =>
            {
                _ = self.changed.insert(id)
            }
            Event::DiskRoom => self.changed.append(&mut self.refused),
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, is_start: bool) {
        // A reload tells of each queue that it changes.
        if is_start {
            self.check_all(core);
        }
    }

    fn next_deadline(&self, now: Tick) -> Option<Tick> {
        (!self.changed.is_empty()).then_some(now)
    }
}

fn is_watched(queue: &Queue) -> bool {
    queue.config.high_depth.is_some() || queue.definition.is_high
}

/// The event is stored in the commit that crossed the threshold, with the queue's new standing.
/// If there is one, says whether the disk had room for it.
fn report_depth(
    core: &mut Core,
    id: QueueId,
    post: impl FnOnce(&mut Core, Publication) -> Result<()>,
) -> Option<bool> {
    let queue = core.catalog.queues.get(&id)?;
    let (depth, was_high) = (queue.depth(), queue.definition.is_high);
    let (event, threshold) = match queue.config.thresholds() {
        Some((high, _)) if !was_high && depth >= high => ("high", Some(high)),
        Some((_, low)) if was_high && depth <= low => ("low", Some(low)),
        None if was_high => ("low", None),
        _ => return None,
    };
    let queue = core.catalog.describe(id);
    let body = json!({ "event": event, "queue": queue, "depth": depth, "threshold": threshold });
    let topic = TOPIC.parse().expect("a valid name");
    let publication = Publication::new(topic, BufferType::Json, body.to_string());
    match post(core, publication) {
        Ok(()) => {}
        Err(cause) if cause.kind() == ErrorKind::Full && core.disk.is_short() => {
            return Some(false);
        }
        Err(cause) => tracing::error!(queue, "cannot publish to {TOPIC}: {cause}"),
    }
    match was_high {
        true => tracing::info!(queue, depth, "a queue's depth is low again"),
        false => tracing::warn!(queue, depth, "a queue's depth is high"),
    }
    core.revise_definition(id, |definition| definition.is_high = !was_high);
    Some(true)
}
