//! Replying to a request.

use atmiq_client::broker::{Place, ReplyAddress};
use atmiq_proto::format::event::{ACK_TYPE, ERROR_TYPE, check_type_name};

use super::{event::map_events, *};

fn reply(
    client: BrokerClient,
    request: BrokerEvent,
    events: Vec<LiveEvent>,
    place: Place,
) -> Verdict<()> {
    let handle = CLIENTS.get(client)?;
    let to = with_event(request, |live| ReplyAddress::of(&live.event))?;
    handle.reply(to, events, place)
}

fn copies(events: &[BrokerEvent]) -> Verdict<Vec<LiveEvent>> {
    map_events(events, LiveEvent::clone)
}

fn empty(type_name: &str, publish_number: i64) -> Vec<LiveEvent> {
    vec![LiveEvent {
        publish_number,
        ..LiveEvent::local(Event::new(type_name), None)
    }]
}

fn test(event: BrokerEvent, holds: fn(&Event) -> bool) -> BrokerBoolean {
    guard_or(false, || with_event(event, |live| Ok(holds(&live.event)))).into()
}

/// Goes to the request's replyTo, or else its publisher, with its tag. The event is not changed.
#[unsafe(no_mangle)]
pub extern "C" fn awDeliverReplyEvent(
    client: BrokerClient,
    request: BrokerEvent,
    event: BrokerEvent,
) -> BrokerError {
    guard(|| reply(client, request, copies(&[event])?, Place::Whole))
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
    guard(|| unsafe { reply(client, request, copies(list(n, events)?)?, Place::Whole) })
}

/// Replies with an Adapter::ack. It acknowledges nothing in the queue.
#[unsafe(no_mangle)]
pub extern "C" fn awDeliverAckReplyEvent(
    client: BrokerClient,
    request: BrokerEvent,
    publish_number: BrokerLong,
) -> BrokerError {
    guard(|| {
        reply(
            client,
            request,
            empty(ACK_TYPE, publish_number),
            Place::Whole,
        )
    })
}

/// Replies with an empty event whose appSeqn and appLastSeqn are -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDeliverNullReplyEvent(
    client: BrokerClient,
    request: BrokerEvent,
    type_name: *const c_char,
    publish_number: BrokerLong,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let name = text(type_name)?;
        check_type_name(name)?;
        reply(client, request, empty(name, publish_number), Place::Null)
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
    // SAFETY: by the contract in `pointer`. Only a token that an earlier call has set is read.
    with_client(client, |_| unsafe {
        let events = copies(list(n, events)?)?;
        if token.is_null() {
            return Err(Code::NullParam.because("token is NULL"));
        }
        let sent = match flag {
            AW_REPLY_FLAG_START | AW_REPLY_FLAG_START_AND_END => 0,
            AW_REPLY_FLAG_CONTINUE | AW_REPLY_FLAG_END => token.read(),
            _ => return Err(Code::OutOfRange.because(format!("{flag} is not a reply flag"))),
        };
        let is_end = matches!(flag, AW_REPLY_FLAG_END | AW_REPLY_FLAG_START_AND_END);
        reply(client, request, events, Place::Part { sent, is_end })?;
        token.write(sent + n);
        Ok(())
    })
}

/// Whether it is an Adapter::ack.
#[unsafe(no_mangle)]
pub extern "C" fn awIsAckReplyEvent(event: BrokerEvent) -> BrokerBoolean {
    test(event, |event| event.type_name == ACK_TYPE)
}

/// Whether it is an Adapter::error.
#[unsafe(no_mangle)]
pub extern "C" fn awIsErrorReplyEvent(event: BrokerEvent) -> BrokerBoolean {
    test(event, |event| event.type_name == ERROR_TYPE)
}

/// Whether it is from awDeliverNullReplyEvent.
#[unsafe(no_mangle)]
pub extern "C" fn awIsNullReplyEvent(event: BrokerEvent) -> BrokerBoolean {
    test(event, Event::is_null_reply)
}

/// Whether no more replies follow it.
#[unsafe(no_mangle)]
pub extern "C" fn awIsLastReplyEvent(event: BrokerEvent) -> BrokerBoolean {
    test(event, Event::is_last_reply)
}
