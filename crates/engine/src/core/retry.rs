//! Messages that fail: tries, waits, and error queues.

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::model::{
    Durability, ErrorKind, Fate, MAX_REASON_CHARS, MessageId, Name, Rejection, Result, Serial,
    TransactionId, When,
};

use super::{Core, SessionId, memory::FAILURE_FOOTPRINT};
use crate::{
    config::Automation,
    record::{Header, History, QueueId},
};

/// So that a message that goes round error queues does not spin, and others pass it.
const RING_PAUSE: Duration = Duration::from_secs(1);

const MAX_REJECTIONS: usize = 1024;

pub(super) const ROLLED_BACK: &str = "its dequeue was rolled back";

/// What a transaction's rollback is to do with some of the messages that it dequeued.
pub(super) type Rejections = BTreeMap<Serial, Rejection>;

/// Counts a failed try, and hides the message until `due`, or else for its queue's back-off.
pub(crate) fn retry_later(core: &mut Core, message: Serial, reason: &str, due: Option<When>) {
    let mut header = count_failure(core, message, reason);
    let attempts = header
        .history
        .as_ref()
        .map_or(0, |history| history.attempts);
    let config = &core.catalog.queue(header.queue).config;
    let wait = config.wait_after(attempts, chance(message, attempts));
    tracing::debug!(id = %core.message_id(message), attempts, reason, "a try failed");
    if let Some(due) = due.or((!wait.is_zero()).then_some(When::After(wait))) {
        header.not_before = Some(due.resolve(core.now.wall));
    }
    rewrite(core, header);
}

/// From 0 to 1. It only has to spread the retries of messages that failed together.
fn chance(message: Serial, attempts: u32) -> f64 {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    let spread = (message.0 as u32)
        .wrapping_add(attempts << 16)
        .wrapping_mul(GOLDEN_RATIO);
    f64::from(spread) / f64::from(u32::MAX)
}

/// Returns a message whose dequeue was rolled back, or sets it aside if that keeps happening.
pub(crate) fn return_rolled_back(core: &mut Core, message: Serial) {
    let slot = core.messages.get_mut(&message).expect("it is locked");
    let config = &core.catalog.queue(slot.queue).config;
    let has_waits = config.paces_readers && !config.retry_wait.is_zero();
    if has_waits || config.rollback_limit().is_some() {
        return return_rejected(core, message, &Rejection::new(Fate::Retry, ROLLED_BACK));
    }
    slot.returns = slot.returns.saturating_add(1);
    core.release(message);
}

/// Counts a failed try of a locked message, and does as its reader has asked.
pub(crate) fn return_rejected(core: &mut Core, message: Serial, rejection: &Rejection) {
    let (slot, reason) = (&core.messages[&message], &rejection.reason);
    let config = &core.catalog.queue(slot.queue).config;
    let is_last_try = (config.rollback_limit()).is_some_and(|most| slot.attempts() >= most - 1);
    match rejection.fate {
        Fate::RetryAt(due) if !is_last_try => retry_later(core, message, reason, Some(due)),
        Fate::Retry if !is_last_try && config.paces_readers => {
            retry_later(core, message, reason, None)
        }
        Fate::Retry if !is_last_try => {
            let header = count_failure(core, message, reason);
            rewrite(core, header);
        }
        _ => {
            let error_queue = error_queue(core, message);
            give_up_on(core, message, error_queue, reason.clone());
        }
    }
}

/// Notes what the rollback of a transaction is to do with a message that it has dequeued.
pub(crate) fn reject(
    core: &mut Core,
    session: SessionId,
    transaction: Option<TransactionId>,
    id: MessageId,
    rejection: Rejection,
) -> Result<()> {
    rejection.check()?;
    let Some(transaction) = core.transactions.joined(session, transaction)? else {
        let cause = "only a message that was dequeued in a transaction can be rejected";
        return Err(ErrorKind::WrongState.because(cause));
    };
    let work = &core.transactions[&transaction].work;
    core.budget.step(work.chunks.all.len());
    let is_held = |message: &Serial| work.all_dequeued().any(|held| held == message);
    let Some(message) = id.serial_in(core.meta.store).filter(is_held) else {
        let cause = format!("the transaction has not dequeued message {id}");
        return Err(ErrorKind::UnknownMessage.because(cause));
    };
    if work.rejections.len() == MAX_REJECTIONS {
        let cause = format!("a transaction may reject {MAX_REJECTIONS} messages");
        return Err(ErrorKind::Full.because(cause));
    }
    check_memory_to_reject(core, message)?;
    let open = core.transaction_mut(transaction);
    open.abort_only = true;
    open.work.rejections.insert(message, rejection);
    Ok(())
}

/// A queue that counts no failures has set none aside.
pub(crate) fn check_memory_to_reject(core: &mut Core, message: Serial) -> Result<()> {
    let slot = &core.messages[&message];
    let set_aside = core.catalog.queue(slot.queue).memory_per_message();
    match slot.history().is_some() || set_aside >= FAILURE_FOOTPRINT {
        true => Ok(()),
        false => core.check_memory(FAILURE_FOOTPRINT),
    }
}

/// Moves a message whose time is over to the queue of that name, whatever its limits.
pub(super) fn move_expired(core: &mut Core, message: Serial, target: &Name) {
    let header = core.messages[&message].header(message);
    let source = core.catalog.queue(header.queue);
    let end = header.expires_at.unwrap_or(core.now.wall);
    let history = History {
        reason: format!("it expired at {}", end.to_utc()),
        origin: Some(source.name.clone()),
        first_due: header.not_before,
        ..History::default()
    };
    let header = Header {
        queue: core.open_queue_in(source.space, target),
        not_before: None,
        expires_at: None,
        place: None,
        history: Some(history),
        ..header
    };
    rewrite(core, header);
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
    if history.origin.is_none() {
        history.origin = Some(source.name.clone());
        history.holds_group = source.config.parked_holds_group;
    }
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
    let slot = &core.messages[&message];
    let mut header = slot.header(message);
    let history = header.history.get_or_insert_with(|| History {
        first_due: header.not_before,
        ..History::default()
    });
    history.attempts = slot.failures().0.saturating_add(1);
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
