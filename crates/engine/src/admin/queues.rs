//! The listing of queues.

use std::ops::Bound;

use atmiq_proto::{
    model::{Name, QueueStatus},
    wire::Lag,
};

use crate::{core::Core, record::QueueId};

const LIST_PAGE_LEN: usize = 1000;

pub(crate) fn list_queues(core: &Core, after: Option<(Name, Name)>) -> Vec<QueueStatus> {
    let spaces = core.catalog.space_names.iter();
    let queues = spaces.flat_map(|(name, &index)| {
        let start = match &after {
            Some((space, _)) if name < space => None,
            Some((space, queue)) if name == space => Some(Bound::Excluded(queue)),
            _ => Some(Bound::Unbounded),
        };
        let queues = &core.catalog.spaces[index].queues;
        let range = start.map(|start| queues.range::<Name, _>((start, Bound::Unbounded)));
        range.into_iter().flatten()
    });
    let page = queues.take(LIST_PAGE_LEN);
    page.map(|(_, &id)| core.queue_status(id)).collect()
}

pub(crate) fn lag_of_queue(core: &Core, id: QueueId) -> Lag {
    let status = core.queue_status(id);
    Lag {
        messages: status.depth,
        is_more: false,
        seconds: status.oldest_seconds.unwrap_or(0),
    }
}
