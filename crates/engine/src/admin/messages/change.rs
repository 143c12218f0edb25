//! Removing, moving, replaying and retrying. A move only rewrites a header, so it cannot double a
//! message.

use std::sync::Arc;

use atmiq_proto::{
    model::{Content, ErrorKind, MessageId, QueuePath, Result, Serial, Space},
    wire::{Changed, MessageAction, Reply},
};

use crate::{
    config::Grouping,
    core::{Caller, Core, Labelling, Labels, Lookup, Slot, Standing, State, cost_of_row, retry},
    record::{BodySource, Header, History, QueueId},
};

const CHANGED_PER_STEP: usize = 256;

/// What is to be done with one message.
enum Step<'a> {
    Remove(Serial),
    Move(Serial, &'a QueuePath),
    Replay(Serial, QueuePath),
    Retry(Serial),
}

pub(crate) fn preview_change(
    core: &Core,
    queue: QueueId,
    ids: &[MessageId],
    action: &MessageAction,
) -> Result<Reply> {
    check_action(core, queue, action)?;
    let mut changed = Changed::default();
    for &id in ids.iter().take(CHANGED_PER_STEP) {
        let step = plan(core, queue, id, action, &mut changed);
        changed.done += u64::from(step.is_some());
    }
    Ok(Reply::Changed(Box::new(changed)))
}

pub(crate) fn change_messages(
    core: &mut Core,
    caller: &Caller,
    queue: QueueId,
    ids: &[MessageId],
    action: &MessageAction,
    source: &mut dyn BodySource,
) -> Result<Reply> {
    check_action(core, queue, action)?;
    let mut changed = Changed::default();
    for &id in ids.iter().take(CHANGED_PER_STEP) {
        let Some(step) = plan(core, queue, id, action, &mut changed) else {
            continue;
        };
        if let Err(cause) = take_step(core, step, source) {
            changed.obstacle = Some(cause);
            break;
        }
        changed.done += 1;
        if core.budget.is_overdrawn() {
            break;
        }
    }
    if changed.done > 0 {
        let (queue, count, by) = (core.catalog.describe(queue), changed.done, &*caller.label);
        let (verb, to) = match action {
            MessageAction::Remove => ("removed", None),
            MessageAction::MoveTo(path) => ("moved", Some(path.to_string())),
            MessageAction::Replay => ("replayed", None),
            MessageAction::Retry => ("retried", None),
        };
        tracing::info!(queue, to, count, by, "an operator {verb} messages");
    }
    Ok(Reply::Changed(Box::new(changed)))
}

fn check_action(core: &Core, queue: QueueId, action: &MessageAction) -> Result<()> {
    let MessageAction::MoveTo(path) = action else {
        return Ok(());
    };
    match find_destination(core, path)? {
        Lookup::Existing(id) if id == queue => {
            Err(ErrorKind::InvalidArgument.because("the two queues are the same"))
        }
        _ => Ok(()),
    }
}

/// Counts in `left` a message that must be left alone.
fn plan<'a>(
    core: &Core,
    queue: QueueId,
    id: MessageId,
    action: &'a MessageAction,
    left: &mut Changed,
) -> Option<Step<'a>> {
    let Some(serial) = core.find_by_id(queue, id) else {
        left.gone += 1;
        return None;
    };
    let slot = &core.messages[&serial];
    let count = match (slot.state, action) {
        (State::Uncommitted, _) => &mut left.gone,
        (State::Locked, _) => &mut left.locked,
        (_, MessageAction::Remove) => return Some(Step::Remove(serial)),
        (State::Damaged, _) => &mut left.damaged,
        // It would pass the one that is in work.
        (State::Blocked, MessageAction::MoveTo(_)) if is_group_in_work(core, slot) => {
            &mut left.locked
        }
        (_, MessageAction::MoveTo(path)) => return Some(Step::Move(serial, path)),
        (State::Delayed, MessageAction::Retry) if slot.attempts() > 0 => {
            return Some(Step::Retry(serial));
        }
        (_, MessageAction::Retry) => &mut left.not_waiting,
        (_, MessageAction::Replay) => match origin_of(core, serial) {
            Some(path) => return Some(Step::Replay(serial, path)),
            None => &mut left.without_origin,
        },
    };
    *count += 1;
    None
}

fn is_group_in_work(core: &Core, slot: &Slot) -> bool {
    let groups = &core.catalog.queue(slot.queue).groups;
    let holder =
        (slot.group()).and_then(|group| groups.first(groups.key(group), Standing::Holding));
    holder.is_some_and(|it| {
        core.messages
            .get(&it)
            .is_some_and(|it| it.state == State::Locked)
    })
}

fn take_step(core: &mut Core, step: Step, source: &mut dyn BodySource) -> Result<()> {
    match step {
        Step::Remove(serial) => core.purge(serial),
        Step::Move(serial, path) => move_message(core, serial, path, source)?,
        Step::Replay(serial, path) => {
            let to = open_destination(core, &path)?;
            relocate(core, replayed(core, serial, to))?;
        }
        Step::Retry(serial) => {
            core.check_disk_room(cost_of_row(0))?;
            retry::rewrite(
                core,
                Header {
                    not_before: None,
                    ..core.messages[&serial].header(serial)
                },
            );
        }
    }
    Ok(())
}

fn find_destination(core: &Core, path: &QueuePath) -> Result<Lookup> {
    // Not an unknown space, which would send the client looking for another daemon.
    (core.catalog.look_up(path)).map_err(|cause| match cause.kind() {
        ErrorKind::UnknownSpace => ErrorKind::UnknownQueue.because(cause.to_string()),
        _ => cause,
    })
}

fn open_destination(core: &mut Core, path: &QueuePath) -> Result<QueueId> {
    let lookup = find_destination(core, path)?;
    core.check_disk_room(cost_of_row(0))?;
    Ok(core.open_queue(lookup, &path.queue))
}

fn move_message(
    core: &mut Core,
    serial: Serial,
    path: &QueuePath,
    bodies: &mut dyn BodySource,
) -> Result<()> {
    let to = open_destination(core, path)?;
    if is_awaited_by(core, serial, to) {
        return relocate(core, replayed(core, serial, to));
    }
    let labels = labels_in(core, serial, to, bodies)?;
    let slot = &core.messages[&serial];
    let (header, has_been_tried) = (slot.header(serial), slot.attempts() > 0);
    let (source, target) = (core.catalog.queue(header.queue), core.catalog.queue(to));
    // In a queue that counts tries it starts afresh. Parked, it can still be replayed.
    let is_parked = target.config.is_last_stop();
    let history = (header.history.filter(|_| is_parked)).map(|history| History {
        attempts: 0,
        // It is a name within the space.
        origin: (history.origin)
            .or_else(|| has_been_tried.then(|| source.name.clone()))
            .filter(|origin| source.space == target.space && *origin != target.name),
        ..history
    });
    // After a try, any delay is the old queue's and not the sender's.
    let delay = header.not_before.filter(|_| !has_been_tried);
    relocate(
        core,
        Header {
            queue: to,
            not_before: target.config.first_due(delay, core.now.wall),
            history,
            labels,
            ..header
        },
    )
}

/// One that has no group gets the one that its new queue finds, as any that arrives does.
fn labels_in(
    core: &mut Core,
    serial: Serial,
    to: QueueId,
    bodies: &mut dyn BodySource,
) -> Result<Option<Arc<Labels>>> {
    let header = core.messages[&serial].header(serial);
    let finds_groups = matches!(
        core.catalog.queue(to).config.group_by,
        Some(Grouping::By(_))
    );
    if header.group().is_some() || !finds_groups {
        return Ok(header.labels);
    }
    let content = &core.load_body(serial, bodies)?.content;
    let group = group_in(core, to, &header, content)?;
    Ok(Labels::of(
        content,
        group,
        header.unique_id().map(Into::into),
    ))
}

/// The group that `queue` finds for a stored message, if it has this content.
pub(super) fn group_in(
    core: &Core,
    queue: QueueId,
    header: &Header,
    content: &Content,
) -> Result<Option<String>> {
    let labelling = Labelling {
        config: &core.catalog.queue(queue).config,
        content,
        correlation: header.correlation.as_ref(),
        budget: &core.budget,
    };
    labelling.group()
}

/// Whether it is parked, and its group in that queue waits for it.
fn is_awaited_by(core: &Core, message: Serial, queue: QueueId) -> bool {
    let (slot, queue) = (&core.messages[&message], core.catalog.queue(queue));
    core.catalog.queue(slot.queue).space == queue.space
        && (slot.history())
            .is_some_and(|it| it.holds_group && it.origin.as_ref() == Some(&queue.name))
}

/// The queue that gave up on it, if that can be opened.
pub(super) fn origin_of(core: &Core, message: Serial) -> Option<QueuePath> {
    let slot = &core.messages[&message];
    let (origin, holder) = (
        slot.history()?.origin.as_ref()?,
        core.catalog.queue(slot.queue),
    );
    let space = &core.catalog.spaces[holder.space].record.name;
    let elsewhere = core.config.way_back(space, &holder.name, origin);
    let path = elsewhere.cloned().unwrap_or_else(|| QueuePath {
        space: Space::Named(space.clone()),
        queue: origin.clone(),
    });
    core.catalog.look_up(&path).is_ok().then_some(path)
}

/// Its header once it is back in that queue, with fresh tries.
pub(super) fn replayed(core: &Core, message: Serial, origin: QueueId) -> Header {
    let header = core.messages[&message].header(message);
    let due = (core.catalog.queue(origin).config).first_due(None, core.now.wall);
    // The rest of its group would pass it while it waited.
    let is_awaited = header.history.as_ref().is_some_and(|it| it.holds_group);
    Header {
        queue: origin,
        not_before: due.filter(|_| !is_awaited),
        history: None,
        ..header
    }
}

/// For a message that is to get this header.
pub(super) fn check_room_to_move(core: &Core, header: &Header) -> Result<()> {
    let source = core.catalog.queue(core.messages[&header.serial].queue);
    let target = core.catalog.queue(header.queue);
    match source.space == target.space {
        // The queue may be full of those that wait for it.
        true if is_awaited_by(core, header.serial, header.queue) => Ok(()),
        true => core.catalog.check_room_in_queue(target, header.size),
        false => (core.catalog).check_room(target, header.size, header.durability),
    }
}

fn relocate(core: &mut Core, header: Header) -> Result<()> {
    check_room_to_move(core, &header)?;
    core.check_disk_room(cost_of_row(header.group().map_or(0, str::len)))?;
    retry::rewrite(core, header);
    Ok(())
}
