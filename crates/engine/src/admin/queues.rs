//! The listing of queues.

use std::ops::Bound;

use atmiq_proto::{
    model::{Name, QueueStatus, Result},
    wire::{AdminRequest, Lag},
};

use super::PAGE_LEN;
use crate::{
    core::{Core, State, holds},
    record::QueueId,
};

/// An operator sees no queue in the middle of a large change.
pub(crate) fn require_settled(core: &mut Core, request: &AdminRequest) -> Result<()> {
    use AdminRequest::*;
    let path = match request {
        ListQueues(r) => {
            let page: Vec<_> = page_of_queues(core, &r.after).collect();
            return page
                .into_iter()
                .try_for_each(|id| holds::require_settled(core, id));
        }
        AboutQueue(r) => &r.queue,
        ListMessages(r) => &r.queue,
        ReadMessages(r) => &r.queue,
        ListFailures(r) => &r.queue,
        ChangeMessages(r) => &r.queue,
        EditMessage(r) => &r.queue,
        ListTransactions(_) | ListSubscriptions(_) | Force(_) | ImportMessages(_) => return Ok(()),
    };
    (core.catalog.visible_queue(path)).map_or(Ok(()), |id| holds::require_settled(core, id))
}

pub(crate) fn list_queues(core: &Core, after: Option<(Name, Name)>) -> Vec<QueueStatus> {
    let page = page_of_queues(core, &after).inspect(|_| core.budget.step(1));
    page.map(|id| queue_status(core, id)).collect()
}

fn page_of_queues(core: &Core, after: &Option<(Name, Name)>) -> impl Iterator<Item = QueueId> {
    let spaces = core.catalog.space_names.iter();
    let queues = spaces.flat_map(move |(name, &index)| {
        let start = match after {
            Some((space, _)) if name < space => None,
            Some((space, queue)) if name == space => Some(Bound::Excluded(queue)),
            _ => Some(Bound::Unbounded),
        };
        let queues = &core.catalog.spaces[index].queues;
        let range = start.map(|start| queues.range::<Name, _>((start, Bound::Unbounded)));
        range.into_iter().flatten()
    });
    queues.take(PAGE_LEN).map(|(_, &id)| id)
}

pub(crate) fn lag_of_queue(core: &Core, id: QueueId) -> Lag {
    let status = queue_status(core, id);
    Lag {
        messages: status.depth,
        is_more: false,
        seconds: status.oldest_seconds.unwrap_or(0),
    }
}

pub(crate) fn queue_status(core: &Core, id: QueueId) -> QueueStatus {
    let queue = core.catalog.queue(id);
    let space = &core.catalog.spaces[queue.space].record;
    QueueStatus {
        space: space.name.clone(),
        nodeid: space.nodeid,
        srvid: space.srvid,
        queue: queue.name.clone(),
        depth: queue.depth(),
        ready: queue.count(State::Ready),
        blocked: queue.count(State::Blocked),
        delayed: queue.count(State::Delayed),
        locked: queue.count(State::Locked),
        damaged: queue.count(State::Damaged),
        uncommitted: queue.count(State::Uncommitted),
        bytes: queue.usage.bytes,
        waiting: queue.waiting,
        oldest_seconds: queue.arrivals.oldest_seconds(core.now.wall),
        given_up: queue.given_up,
        paused: queue.definition.is_paused,
        high: queue.definition.is_high,
        enqueued: queue.traffic.enqueued.total,
        dequeued: queue.traffic.dequeued.total,
        expired: queue.traffic.expired,
        repeats: queue.traffic.repeats,
        failures: queue.traffic.failures,
        enqueued_per_second: queue.traffic.enqueued.per_second(core.now.tick),
        dequeued_per_second: queue.traffic.dequeued.per_second(core.now.tick),
    }
}
