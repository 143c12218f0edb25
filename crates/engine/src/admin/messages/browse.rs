//! Looking at messages without taking them.

use std::{ops::Bound, sync::Arc};

use atmiq_proto::{
    model::{Content, ErrorKind, MessageId, Placement, Result, Serial},
    wire::{Browsed, Cursor, LastFailure, MessageFilter, MessageState, Reply},
};

use crate::{
    config::is_held_queue,
    core::{Core, Matcher, Rank, Slot, State, Tick},
    record::{Body, BodySource, QueueId},
};

const EXAMINED_PER_STEP: usize = 4096;
const READ_PER_STEP: usize = 256;
const BYTES_PER_STEP: u64 = 4 << 20;

fn shown_state(slot: &Slot) -> Option<MessageState> {
    match slot.state {
        State::Uncommitted => None,
        State::Delayed => Some(MessageState::Delayed),
        State::Blocked => Some(MessageState::Blocked),
        State::Ready => Some(MessageState::Ready),
        State::Locked => Some(MessageState::Locked),
        State::Damaged => Some(MessageState::Damaged),
    }
}

fn is_chosen(slot: &Slot, choice: &MessageFilter) -> bool {
    let history = slot.history();
    let origin = history.and_then(|history| history.origin.as_ref());
    (choice.state).is_none_or(|state| shown_state(slot) == Some(state))
        && !(choice.skips_damaged && slot.state == State::Damaged)
        && (choice.correlation.as_ref()).is_none_or(|id| slot.correlation() == Some(id))
        && (choice.group.as_deref()).is_none_or(|group| slot.group() == Some(group))
        && (choice.enqueued_before).is_none_or(|time| slot.first_due() <= time)
        && (choice.failed_in.as_ref()).is_none_or(|queue| origin == Some(queue))
        && (choice.reason.as_ref())
            .is_none_or(|part| history.is_some_and(|history| history.reason.contains(part)))
}

fn after<T>(last: Option<T>) -> (Bound<T>, Bound<T>) {
    (
        last.map_or(Bound::Unbounded, Bound::Excluded),
        Bound::Unbounded,
    )
}

pub(crate) fn list_messages(
    core: &Core,
    id: QueueId,
    choice: &MessageFilter,
    from: Cursor,
    most: u32,
    bodies: &mut dyn BodySource,
) -> Result<Reply> {
    let matcher = (choice.matching.as_ref()).map(|filter| Matcher::compile(core, filter));
    let matcher = matcher.transpose()?;
    let queue = core.catalog.queue(id);
    let places: Box<dyn Iterator<Item = (Serial, Cursor)>> = match from {
        Cursor::Aside(last) => Box::new(
            (queue.aside.range(after(last.map(Serial))))
                .map(|&serial| (serial, Cursor::Aside(Some(serial.0)))),
        ),
        Cursor::Ready(last) => Box::new(
            (queue.ready_after(last.map_or(Rank::FIRST, Rank::from_parts)))
                .map(|rank| (rank.serial(), Cursor::Ready(Some(rank.to_parts())))),
        ),
        Cursor::Blocked(last) => Box::new(
            (queue.groups.blocked.after(Serial(last.unwrap_or(i64::MIN))))
                .map(|serial| (serial, Cursor::Blocked(Some(serial.0)))),
        ),
        Cursor::Delayed(last) => {
            let (tick, serial) = last.unwrap_or((0, i64::MIN));
            Box::new(
                (queue.delayed.after((Tick(tick), Serial(serial))))
                    .map(|(tick, serial)| (serial, Cursor::Delayed(Some((tick.0, serial.0))))),
            )
        }
    };
    let mut ids = Vec::new();
    for (examined, (serial, place)) in (1..).zip(places) {
        core.budget.step(1);
        if is_chosen(&core.messages[&serial], choice)
            && (matcher.as_ref()).map_or(Ok(true), |it| passes(core, it, serial, bodies))?
        {
            ids.push(core.message_id(serial));
        }
        let has_read_enough = matcher.is_some() && core.budget.is_spent();
        if examined >= EXAMINED_PER_STEP || ids.len() >= most as usize || has_read_enough {
            return Ok(Reply::Listed(ids, Some(Box::new(place))));
        }
    }
    Ok(Reply::Listed(ids, None))
}

/// One that is damaged passes no filter.
fn passes(
    core: &Core,
    matcher: &Matcher,
    serial: Serial,
    bodies: &mut dyn BodySource,
) -> Result<bool> {
    match core.resident.get(&serial) {
        _ if !matcher.may_pass(&core.messages[&serial]) => Ok(false),
        Some(body) => Ok(matcher.passes(core, &body.content)),
        None => match bodies.body(serial) {
            Err(cause) if cause.kind() == ErrorKind::Damaged => Ok(false),
            body => Ok(matcher.passes(core, &body?.content)),
        },
    }
}

pub(crate) fn last_failures(core: &Core, queue: QueueId, ids: &[MessageId]) -> Reply {
    let failures = ids.iter().take(EXAMINED_PER_STEP).filter_map(|&id| {
        let history = core.messages[&core.find_by_id(queue, id)?].history()?;
        Some(LastFailure {
            id,
            failed_in: history.origin.clone(),
            reason: history.reason.clone(),
        })
    });
    Reply::Failures(failures.collect())
}

pub(crate) fn read_messages(
    core: &mut Core,
    queue: QueueId,
    ids: &[MessageId],
    largest_body: u64,
    bodies: &mut dyn BodySource,
) -> Result<Reply> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    for &id in ids.iter().take(READ_PER_STEP) {
        let found = core.find_by_id(queue, id);
        bytes += found.map_or(0, |serial| u64::from(core.messages[&serial].size));
        if bytes > BYTES_PER_STEP && !all.is_empty() {
            break;
        }
        all.push(match found {
            Some(serial) => read_message(core, serial, largest_body, bodies)?,
            None => None,
        });
        let read = all.last().and_then(Option::as_ref);
        bytes += read.map_or(0, |it| it.message.content.headers.size() as u64);
    }
    Ok(Reply::Read(all))
}

fn read_message(
    core: &mut Core,
    serial: Serial,
    largest_body: u64,
    bodies: &mut dyn BodySource,
) -> Result<Option<Browsed>> {
    let Some(mut state) = shown_state(&core.messages[&serial]) else {
        return Ok(None);
    };
    let queue = core.catalog.queue(core.messages[&serial].queue);
    let is_held = is_held_queue(&core.catalog.spaces[queue.space].record.name, &queue.name);
    let body = match state {
        MessageState::Damaged => Err(ErrorKind::Damaged.because("")),
        // It is its transaction's or a part's, and must not be set aside.
        _ if (state == MessageState::Locked || is_held) && !core.resident.contains_key(&serial) => {
            bodies.body(serial).map(Arc::new)
        }
        _ => core.load_body(serial, bodies),
    };
    let body = match body {
        Err(cause) if cause.kind() == ErrorKind::Damaged => {
            state = MessageState::Damaged;
            let (content, sender) = (Content::default(), "".into());
            Arc::new(Body { content, sender })
        }
        body => body?,
    };
    let (slot, mut message) = (&core.messages[&serial], core.message(serial, &body));
    message.content.data.truncate(largest_body as usize);
    Ok(Some(Browsed {
        message,
        state,
        size: slot.size,
        holds_group: slot.history().is_some_and(|history| history.holds_group),
        placement: placement_of(core, serial),
    }))
}

fn placement_of(core: &Core, serial: Serial) -> Placement {
    let slot = &core.messages[&serial];
    let (queue, place) = (core.catalog.queue(slot.queue), slot.place(serial));
    if place.inset.is_empty() {
        return match place.top {
            true => Placement::Top,
            false => Placement::InOrder,
        };
    }
    let rank = queue.rank_of(serial, slot);
    let mut behind = queue.insets_behind(&rank).take(READ_PER_STEP);
    let next = behind.find(|&other| other < serial).unwrap_or(place.serial);
    Placement::Before(core.message_id(next))
}
