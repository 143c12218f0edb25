//! Messages that fail: tries, waits, and error queues.

use std::time::Duration;

use atmiq_proto::model::{Durability, MAX_REASON_CHARS, Name, Serial};

use super::Core;
use crate::{
    config::Automation,
    record::{Header, History, QueueId},
};

/// So that a message that goes round error queues does not spin, and others pass it.
const RING_PAUSE: Duration = Duration::from_secs(1);

/// Counts a failed try, and hides the message until the next is due.
pub(crate) fn retry_later(core: &mut Core, message: Serial, reason: &str) {
    let mut header = count_failure(core, message, reason);
    let attempts = header
        .history
        .as_ref()
        .map_or(0, |history| history.attempts);
    let wait = core.catalog.queue(header.queue).config.wait_after(attempts);
    tracing::debug!(id = %core.message_id(message), attempts, reason, "a try failed");
    if !wait.is_zero() {
        header.not_before = Some(core.now.wall.after(wait));
    }
    rewrite(core, header);
}

/// Returns a message whose dequeue was rolled back, or sets it aside if that keeps happening.
pub(crate) fn return_rolled_back(core: &mut Core, message: Serial) {
    const REASON: &str = "its dequeue was rolled back";
    let slot = &core.messages[&message];
    let config = &core.catalog.queue(slot.queue).config;
    let has_waits = config.paces_readers && !config.retry_wait.is_zero();
    match config.rollback_limit() {
        Some(most) if slot.attempts().saturating_add(1) >= most => {
            let error_queue = error_queue(core, message);
            give_up_on(core, message, error_queue, REASON.to_owned());
        }
        _ if has_waits => retry_later(core, message, REASON),
        Some(_) => {
            let header = count_failure(core, message, REASON);
            rewrite(core, header);
        }
        None => core.release(message),
    }
}

/// Moves a message, with its id and control block, to where it waits for an operator.
pub(crate) fn give_up_on(core: &mut Core, message: Serial, error_queue: QueueId, reason: String) {
    let was_moved = core.messages[&message].was_moved();
    let mut header = count_failure(core, message, &reason);
    let (source, target) = (
        core.catalog.queue(header.queue),
        core.catalog.queue(error_queue),
    );
    let history = header.history.get_or_insert_default();
    let (id, tries) = (
        core.message_id(message),
        std::mem::take(&mut history.attempts),
    );
    history.origin.get_or_insert_with(|| source.name.clone());
    let (from, to) = (
        core.catalog.describe(header.queue),
        core.catalog.describe(error_queue),
    );
    let is_in_ring = target.config.automation != Automation::Manual
        && (was_moved || error_queue == header.queue);
    match is_in_ring && was_moved {
        true => tracing::debug!(%id, from, to, tries, reason, "gave up on a message again"),
        false => tracing::warn!(%id, from, to, tries, reason, "gave up on a message"),
    }
    let pause = is_in_ring.then(|| core.now.wall.after(RING_PAUSE));
    rewrite(
        core,
        Header {
            queue: error_queue,
            not_before: target.config.first_due(pause, core.now.wall),
            expires_at: None,
            place: None,
            ..header
        },
    );
}

/// Its queue's error queue; or the space's, for one that has been through that before, so
/// that no message goes round for ever.
pub(crate) fn error_queue(core: &mut Core, message: Serial) -> QueueId {
    let slot = &core.messages[&message];
    let (origin, was_moved) = (slot.queue, slot.was_moved());
    let queue = core.catalog.queue(origin);
    let space = &core.catalog.spaces[queue.space].config;
    let allows_rings = queue.config.is_from_qconf && queue.config.automation != Automation::Manual;
    let leads_on =
        |name: &Name| *name != queue.name && (!was_moved || space.queue(name).is_last_stop());
    let own = queue.config.error_queue.clone();
    match own.filter(|name| allows_rings || leads_on(name)) {
        Some(name) => core.open_queue_in(queue.space, &name),
        None => space_error_queue(core, origin),
    }
}

/// No limit on making queues may cost a message its last resort.
pub(crate) fn space_error_queue(core: &mut Core, origin: QueueId) -> QueueId {
    let space = core.catalog.queue(origin).space;
    core.open_queue_in(
        space,
        &core.catalog.spaces[space].config.error_queue.clone(),
    )
}

fn count_failure(core: &mut Core, message: Serial, reason: &str) -> Header {
    core.traffic_of(message).failures += 1;
    let mut header = core.messages[&message].header(message);
    let history = header.history.get_or_insert_with(|| History {
        first_due: header.not_before,
        ..History::default()
    });
    history.attempts = history.attempts.saturating_add(1);
    history.reason = reason.chars().take(MAX_REASON_CHARS).collect();
    header
}

/// Replaces a stored message's header, and releases it.
pub(crate) fn rewrite(core: &mut Core, header: Header) {
    let body = core.resident.get(&header.serial).cloned();
    let old = core.discard(header.serial);
    if header.durability == Durability::Persistent {
        core.store_header(&header, old.queue);
    }
    let serial = core.admit(header, body);
    let slot = core.messages.get_mut(&serial).expect("just admitted");
    slot.keep_deadlines_of(&old);
    match slot.queue == old.queue {
        true => core.release(serial),
        false => core.reveal(serial),
    }
}
