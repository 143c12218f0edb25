//! Groups: only the oldest message of each is ready, and none while another holds the group.
//!
//! A change only notes its group, and [`settle`] then picks what is ready. So a message can leave
//! its place and come back within a step, and no other passes it meanwhile.

use atmiq_proto::model::Serial;

use super::{
    Core, Event, Mark, Queue, Slot, State,
    lifecycle::make_available,
    queue::{GroupKey, Standing},
};
use crate::record::{Header, QueueId};

/// The groups whose ready message may be the wrong one.
#[derive(Default)]
pub(crate) struct Unsettled(Vec<(QueueId, GroupKey)>);

impl Unsettled {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, id: QueueId, key: GroupKey) {
        if self.0.last() != Some(&(id, key)) {
            self.0.push((id, key));
        }
    }

    /// Follows a change to a message of `queue`.
    #[inline]
    pub(super) fn note(&mut self, queue: &Queue, slot: &Slot) {
        if let Some(group) = slot.group() {
            self.add(slot.queue, queue.groups.key(group));
        }
        if queue.config.is_strict() {
            self.add(slot.queue, GroupKey::WHOLE_QUEUE);
        }
    }
}

#[inline]
pub(crate) fn settle(core: &mut Core) {
    if core.unsettled_groups.is_empty() {
        return;
    }
    // The changes that this makes settle the groups that they note.
    for (id, key) in std::mem::take(&mut core.unsettled_groups).0 {
        match core.catalog.queues.get(&id) {
            None => {}
            Some(queue) if key == GroupKey::WHOLE_QUEUE => {
                if let Some(next) = queue.next_to_deliver() {
                    core.unsynced.mark(Mark::Message(next));
                    core.events.emit(Event::Arrived(id));
                    core.events.emit(Event::Unpaused(id));
                }
            }
            Some(_) => settle_group(core, id, key),
        }
    }
    core.unsettled_groups.0.clear();
}

fn settle_group(core: &mut Core, id: QueueId, key: GroupKey) {
    let groups = &core.catalog.queue(id).groups;
    let [holder, ready, blocked] =
        [Standing::Holding, Standing::Ready, Standing::Blocked].map(|it| groups.first(key, it));
    let next = (ready.into_iter().chain(blocked).min()).filter(|_| holder.is_none());
    if ready != next {
        ready.inspect(|&passed| core.set_state(passed, State::Blocked));
        next.inspect(|&next| make_available(core, next, State::Ready));
    }
}

/// Has a message that is on its way to a reader hold its group, or ends that.
pub(crate) fn set_delivery_hold(core: &mut Core, header: &Header, holds: bool) {
    let queue = core.catalog.queue(header.queue);
    let concerns_groups = match holds {
        true => header.group().is_some() || queue.config.is_strict(),
        false => !queue.groups.is_empty(),
    };
    if concerns_groups {
        set_hold(core, header.queue, header.serial, header.group(), holds);
    }
}

/// Has a parked message hold its group in the queue that gave up on it, or ends that.
#[inline]
pub(super) fn set_parked_hold(core: &mut Core, serial: Serial, slot: &Slot, holds: bool) {
    let history = slot.history().filter(|history| history.holds_group);
    if let Some(origin) = history.and_then(|history| history.origin.as_ref())
        && let space = &core.catalog.spaces[core.catalog.queue(slot.queue).space]
        && let Some(&origin) = space.queues.get(origin).filter(|&&id| id != slot.queue)
    {
        set_hold(core, origin, serial, slot.group(), holds);
    }
}

fn set_hold(core: &mut Core, id: QueueId, serial: Serial, group: Option<&str>, holds: bool) {
    let queue = core.catalog.queue_mut(id);
    if let Some(key) = group.map(|group| queue.groups.key(group)) {
        queue.groups.set_hold(key, serial, holds);
        core.unsettled_groups.add(id, key);
    }
    queue.groups.set_hold(GroupKey::WHOLE_QUEUE, serial, holds);
    if queue.config.is_strict() {
        core.unsettled_groups.add(id, GroupKey::WHOLE_QUEUE);
    }
}

/// Panics if a group has a message ready out of turn, or none though it is free.
pub(super) fn check(core: &Core) {
    for (serial, slot) in core.messages.iter() {
        let groups = &core.catalog.queue(slot.queue).groups;
        let Some(key) = slot.group().map(|group| groups.key(group)) else {
            assert_ne!(slot.state, State::Blocked);
            continue;
        };
        let [holder, ready] = [Standing::Holding, Standing::Ready].map(|it| groups.first(key, it));
        let is_in_order = match slot.state {
            State::Ready => holder.is_none() && ready == Some(serial),
            State::Blocked => holder.is_some() || ready.is_some_and(|ready| ready < serial),
            State::Locked => holder.is_some(),
            State::Uncommitted | State::Delayed | State::Damaged => true,
        };
        assert!(
            is_in_order || !core.unsettled_groups.is_empty(),
            "{serial:?} is {:?} out of its group's order",
            slot.state
        );
    }
}
