//! Changes to a queue that take several turns, and yet must appear at once.
//!
//! Meanwhile the queue is held. It takes new messages and delivers none, and a request that would
//! see it waits, and is asked again. Other queues do not notice.

use atmiq_proto::model::{Error, ErrorKind, QueuePath, Result, Serial};

use super::{Answer, Core, Event, Queue, ReplyTo, Tick, Timer, Timers, groups};
use crate::{config::QueueConfig, record::QueueId};

/// How many messages a queue's timer deals with before others have their turn.
const SLICE: usize = 256;

pub(super) fn hold(core: &mut Core, id: QueueId) {
    core.catalog.queue_mut(id).holds += 1;
}

pub(super) fn let_go(core: &mut Core, id: QueueId) {
    let Some(queue) = core.catalog.queues.get_mut(&id) else {
        return;
    };
    queue.holds -= 1;
    if !queue.is_held() {
        core.events.emit(Event::Arrived(id));
        core.events.emit(Event::Unpaused(id));
        core.ask_held_requests_again();
    }
}

/// Fails if the queue is held. The caller must have changed nothing, and must return the
/// error: the request then waits, and its client sends it again.
pub(crate) fn require_settled(core: &mut Core, id: QueueId) -> Result<()> {
    let queue = core.catalog.queue(id);
    if !queue.is_held() && queue.wakes_at.is_some_and(|at| at <= core.now.tick) {
        catch_up(core, id);
        groups::settle(core);
    }
    if !core.catalog.queue(id).is_held() {
        return Ok(());
    }
    core.parked.has_met_hold = true;
    let queue = core.catalog.describe(id);
    Err(ErrorKind::WouldBlock.because(format!("a large change to {queue} is under way")))
}

/// The error for a refused enqueue. A commit that is being worked off may have made room.
pub(crate) fn refusal_by(core: &mut Core, path: &QueuePath, cause: Error) -> Error {
    match core.catalog.existing_queue(path) {
        Ok(id) if cause.kind() == ErrorKind::Full => {
            require_settled(core, id).err().unwrap_or(cause)
        }
        _ => cause,
    }
}

/// Parks a request that has failed by [`require_settled`].
pub(crate) fn wait_if_held(
    core: &mut Core,
    to: ReplyTo,
    routed: Result<Option<Answer>>,
) -> Result<Option<Answer>> {
    match (std::mem::take(&mut core.parked.has_met_hold), routed) {
        (true, Err(cause)) if cause.kind() == ErrorKind::WouldBlock => {
            core.parked.add_held_reader(to, None).map(|()| None)
        }
        (_, routed) => routed,
    }
}

/// Gives a queue new settings, and sorts it anew if they change its order.
pub(crate) fn configure_queue(core: &mut Core, id: QueueId, config: QueueConfig) {
    let queue = core.catalog.queue_mut(id);
    core.slot_bytes -= queue.usage.messages * queue.memory_per_message();
    if queue.config.is_strict() && !config.is_strict() {
        core.events.emit(Event::Arrived(id));
        core.events.emit(Event::Unpaused(id));
    }
    queue.configure(config);
    core.slot_bytes += queue.usage.messages * queue.memory_per_message();
    if queue.next_to_sort().is_some() {
        catch_up_if_budget_allows(core, id);
    }
}

/// Releases messages that a part has locked outside any transaction.
pub(crate) fn release_all(core: &mut Core, id: QueueId, mut messages: Vec<Serial>) {
    if !messages.is_empty() {
        messages.reverse();
        core.catalog.queue_mut(id).returning.append(&mut messages);
        catch_up_if_budget_allows(core, id);
    }
}

/// Removes the ready messages. If they are many, the queue is held until it has none, and a
/// crash before then leaves some of them.
pub(crate) fn clear(core: &mut Core, id: QueueId) {
    core.catalog.queue_mut(id).is_clearing = true;
    catch_up(core, id);
}

pub(super) fn catch_up_if_budget_allows(core: &mut Core, id: QueueId) {
    match core.budget.is_spent() {
        true => set_behind(core, id, true),
        false => catch_up(core, id),
    }
}

/// Deals with some of the messages that are waiting to be sorted, released or removed.
pub(super) fn catch_up(core: &mut Core, id: QueueId) {
    let now = core.now.tick;
    let is_due = |&(at, _): &(Tick, _)| at <= now;
    for _ in 0..SLICE {
        let queue = core.catalog.queue_mut(id);
        if let Some(serial) = queue.next_to_sort() {
            let slot = &core.messages[&serial];
            queue.leave(serial, slot);
            queue.enter(serial, slot);
            core.budget.step(1);
        } else if let Some((_, serial)) = queue.expiring.first().filter(is_due) {
            core.expire(serial);
        } else if let Some((_, serial)) = queue.delayed.first().filter(is_due) {
            core.release(serial);
        } else if let Some(serial) = queue.returning.pop() {
            core.release(serial);
        } else if let Some(serial) = queue.is_clearing.then(|| queue.first_ready()).flatten() {
            core.purge(serial);
        } else {
            (queue.returning, queue.is_clearing) = (Vec::new(), false);
            return set_behind(core, id, false);
        }
    }
    set_behind(core, id, true);
}

fn set_behind(core: &mut Core, id: QueueId, is_behind: bool) {
    let queue = core.catalog.queue_mut(id);
    // From now, so that the timers that fell due meanwhile go first.
    let at = is_behind.then_some(core.now.tick);
    queue.wake_at(id, at.or(queue.next_deadline()), &mut core.timers);
    match (
        std::mem::replace(&mut queue.is_behind, is_behind),
        is_behind,
    ) {
        (false, true) => hold(core, id),
        (true, false) => let_go(core, id),
        _ => {}
    }
}

impl Queue {
    /// Follows a change to its schedules. A timer that is early is left to find that out.
    pub(super) fn mind_timer(&mut self, id: QueueId, timers: &mut Timers<Timer>) {
        let next = self.next_deadline();
        let is_early = next
            .zip(self.wakes_at)
            .is_some_and(|(next, set)| set < next);
        if !is_early && !self.is_behind {
            self.wake_at(id, next, timers);
        }
    }

    pub(super) fn wake_at(&mut self, id: QueueId, at: Option<Tick>, timers: &mut Timers<Timer>) {
        if at == self.wakes_at {
            return;
        }
        if let Some(old) = std::mem::replace(&mut self.wakes_at, at) {
            timers.cancel(old, Timer::Queue(id));
        }
        if let Some(at) = at {
            timers.set(at, Timer::Queue(id));
        }
    }
}
