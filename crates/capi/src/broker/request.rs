//! Sending a request and waiting for its replies.

use super::{event::give_events, *};

fn ask(
    client: BrokerClient,
    to: Option<&str>,
    event: BrokerEvent,
    milliseconds: c_int,
) -> Verdict<Vec<LiveEvent>> {
    let end = deadline(milliseconds)?;
    let tagged = |tag| {
        with_event(event, |live| {
            live.event.stamp("tag", Some(Value::Int(tag)));
            Ok(live.encode())
        })
    };
    CLIENTS.get(client)?.request(to, tagged, end)
}

/// Tags the event, and gives its replies, acknowledged. Delete each, then free the array.
/// The client needs a general callback: its other events go to callbacks meanwhile, and so do
/// all the replies if the last does not come in time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awPublishRequestAndWait(
    client: BrokerClient,
    event: BrokerEvent,
    milliseconds: c_int,
    n: *mut c_int,
    replies: *mut *mut BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe { give_events(n, replies, || ask(client, None, event, milliseconds)) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDeliverRequestAndWait(
    client: BrokerClient,
    destination: *const c_char,
    event: BrokerEvent,
    milliseconds: c_int,
    n: *mut c_int,
    replies: *mut *mut BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        give_events(n, replies, || {
            ask(client, Some(text(destination)?), event, milliseconds)
        })
    })
}
