//! Replies: where they go, and how they are numbered.

use std::ffi::{c_char, c_int};

use atmiq_proto::{
    format::event::{Code, Event, Value, Verdict, check_type_name},
    wire::Acknowledgement,
};

use super::{
    client::{check, value_or},
    error::guard,
    event::{LiveEvent, with_event},
    handles::text,
    send::{copies, list, local, send},
    types::*,
};

const ACK: &str = "Adapter::ack";
const ERROR: &str = "Adapter::error";
/// A null reply has this for both its numbers.
const NULL_MARK: i32 = -1;

fn numbers(event: &Event) -> Option<(i32, i32)> {
    match (event.envelope("appSeqn")?, event.envelope("appLastSeqn")?) {
        (Value::Int(number), Value::Int(last)) => Some((*number, *last)),
        _ => None,
    }
}

pub(super) fn is_last(event: &Event) -> bool {
    match numbers(event) {
        Some((number, last)) => number == last,
        None => [ACK, ERROR].contains(&event.type_name.as_str()),
    }
}

/// Where a batch stands among the replies to its request.
#[derive(Clone, Copy)]
enum Place {
    Part { sent: i32, is_end: bool },
    Null,
    Error,
}

const WHOLE: Place = Place::Part {
    sent: 0,
    is_end: true,
};

fn reply(
    client: BrokerClient,
    request: BrokerEvent,
    mut events: Vec<LiveEvent>,
    place: Place,
) -> Verdict<()> {
    check(client)?;
    let (to, tag, track) = with_event(request, |live| {
        let field = |name| live.event.envelope(name);
        let address = |name| field(name)?.as_text().filter(|id| !id.is_empty());
        let publisher = address("pubId").ok_or_else(|| {
            Code::InvalidEvent.because("the request did not come from the Broker")
        })?;
        let to = address("errorsTo")
            .filter(|_| matches!(place, Place::Error))
            .or_else(|| address("replyTo"));
        let track = field("trackId").or(field("pubId")).cloned();
        Ok((to.unwrap_or(publisher), field("tag").cloned(), track))
    })?;
    let count = events.len() as i32;
    for (live, index) in events.iter_mut().zip(1..) {
        let (number, last) = match place {
            Place::Part { sent, is_end } => (sent + index, if is_end { sent + count } else { 0 }),
            Place::Null => (NULL_MARK, NULL_MARK),
            Place::Error => (1, 1),
        };
        live.event.stamp("tag", tag.clone());
        live.event.stamp("trackId", track.clone());
        live.event.stamp("appSeqn", Some(Value::Int(number)));
        live.event.stamp("appLastSeqn", Some(Value::Int(last)));
    }
    send(client, Some(&to), events, Acknowledgement::Nothing)
}

fn empty(type_name: &str, publish_number: i64) -> Vec<LiveEvent> {
    vec![LiveEvent {
        publish_number,
        ..local(Event::new(type_name))
    }]
}

fn test(event: BrokerEvent, holds: fn(&Event) -> bool) -> BrokerBoolean {
    value_or(false, || with_event(event, |live| Ok(holds(&live.event)))).into()
}

/// Goes to the request's replyTo, or else its publisher, with its tag. The event is not changed.
#[unsafe(no_mangle)]
pub extern "C" fn awDeliverReplyEvent(
    client: BrokerClient,
    request: BrokerEvent,
    event: BrokerEvent,
) -> BrokerError {
    guard(|| reply(client, request, copies(&[event])?, WHOLE))
}

/// The same for several, numbered from 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDeliverReplyEvents(
    client: BrokerClient,
    request: BrokerEvent,
    n: c_int,
    events: *const BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe { reply(client, request, copies(list(n, events)?)?, WHOLE) })
}

/// Replies with an Adapter::ack. It acknowledges nothing in the queue.
#[unsafe(no_mangle)]
pub extern "C" fn awDeliverAckReplyEvent(
    client: BrokerClient,
    request: BrokerEvent,
    publish_number: BrokerLong,
) -> BrokerError {
    guard(|| reply(client, request, empty(ACK, publish_number), WHOLE))
}

/// Replies with an empty event whose appSeqn and appLastSeqn are -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDeliverNullReplyEvent(
    client: BrokerClient,
    request: BrokerEvent,
    type_name: *const c_char,
    publish_number: BrokerLong,
) -> BrokerError {
    guard(|| {
        // SAFETY: by the contract in `pointer`.
        let type_name = unsafe { text(type_name) }?;
        check_type_name(type_name)?;
        reply(
            client,
            request,
            empty(type_name, publish_number),
            Place::Null,
        )
    })
}

/// Goes to the request's errorsTo if that is set. It counts as the last reply.
#[unsafe(no_mangle)]
pub extern "C" fn awDeliverErrorReplyEvent(
    client: BrokerClient,
    request: BrokerEvent,
    event: BrokerEvent,
) -> BrokerError {
    guard(|| reply(client, request, copies(&[event])?, Place::Error))
}

/// Sends replies in batches. Pass the same token to each call; a failed call leaves it as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDeliverPartialReplyEvents(
    client: BrokerClient,
    request: BrokerEvent,
    n: c_int,
    events: *const BrokerEvent,
    flag: c_int,
    token: *mut c_int,
) -> BrokerError {
    guard(|| {
        check(client)?;
        // SAFETY: by the contract in `pointer`.
        let events = copies(unsafe { list(n, events) }?)?;
        if token.is_null() {
            return Err(Code::NullParam.because("token is NULL"));
        }
        let sent = match flag {
            AW_REPLY_FLAG_START | AW_REPLY_FLAG_START_AND_END => 0,
            // SAFETY: it is not NULL, and an earlier call has set it.
            AW_REPLY_FLAG_CONTINUE | AW_REPLY_FLAG_END => unsafe { token.read() },
            _ => return Err(Code::OutOfRange.because(format!("{flag} is not a reply flag"))),
        };
        let is_end = matches!(flag, AW_REPLY_FLAG_END | AW_REPLY_FLAG_START_AND_END);
        if is_end && n == 0 {
            return Err(Code::OutOfRange.because("the last batch needs an event"));
        }
        let total = sent.checked_add(n).filter(|_| sent >= 0);
        let total = total.ok_or_else(|| Code::OutOfRange.because("the token is damaged"))?;
        reply(client, request, events, Place::Part { sent, is_end })?;
        // SAFETY: it is not NULL.
        unsafe { token.write(total) };
        Ok(())
    })
}

/// Whether it is an Adapter::ack.
#[unsafe(no_mangle)]
pub extern "C" fn awIsAckReplyEvent(event: BrokerEvent) -> BrokerBoolean {
    test(event, |event| event.type_name == ACK)
}

/// Whether it is an Adapter::error.
#[unsafe(no_mangle)]
pub extern "C" fn awIsErrorReplyEvent(event: BrokerEvent) -> BrokerBoolean {
    test(event, |event| event.type_name == ERROR)
}

/// Whether it is from awDeliverNullReplyEvent.
#[unsafe(no_mangle)]
pub extern "C" fn awIsNullReplyEvent(event: BrokerEvent) -> BrokerBoolean {
    test(event, |event| {
        numbers(event) == Some((NULL_MARK, NULL_MARK))
    })
}

/// Whether no more replies follow it.
#[unsafe(no_mangle)]
pub extern "C" fn awIsLastReplyEvent(event: BrokerEvent) -> BrokerBoolean {
    test(event, is_last)
}
