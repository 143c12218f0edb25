//! Sending a request and waiting for its replies.

use std::ffi::{c_char, c_int};

use atmiq_proto::{
    format::event::{Value, Verdict},
    wire::Acknowledgement,
};

use super::{
    callbacks::{self, tag_of, with_listener},
    client,
    dispatch::{Deadline, SLICE, check_outside_callback, serve},
    error::guard,
    event::{LiveEvent, delete_event, new_event, with_event},
    handles::{c_array, out, text},
    reply, send,
    types::{BrokerClient, BrokerError, BrokerEvent},
};

/// Keeps a reply that a thread waits for, and gives back any other event.
pub(super) fn claim(client: BrokerClient, event: LiveEvent) -> Option<LiveEvent> {
    // A client that subscribes to its own request sees the tag on that too.
    let is_delivered = event.subscription_ids.as_ref().is_some_and(Vec::is_empty);
    // Another client's request may bear the same tag.
    let is_reply = event.event.envelope("appSeqn").is_some() || reply::is_last(&event.event);
    let Some(tag) = tag_of(&event).filter(|_| is_delivered && is_reply) else {
        return Some(event);
    };
    let mut event = Some(event);
    let keep = |listener: &mut callbacks::Listener| {
        if let Some(replies) = listener.replies.get_mut(&tag)
            && !is_complete(replies)
        {
            replies.extend(event.take());
        }
    };
    with_listener(client, keep).ok();
    event
}

fn is_complete(replies: &[LiveEvent]) -> bool {
    replies
        .last()
        .is_some_and(|last| reply::is_last(&last.event))
}

fn await_last_reply(client: BrokerClient, tag: c_int, deadline: Deadline) -> Verdict<()> {
    loop {
        serve(client, deadline.left(SLICE))?;
        let is_done = with_listener(client, |listener| {
            listener
                .replies
                .get(&tag)
                .is_some_and(|all| is_complete(all))
        });
        if is_done? {
            return Ok(());
        }
        deadline.check("last reply")?;
    }
}

fn ask(
    client: BrokerClient,
    to: Option<&str>,
    event: BrokerEvent,
    deadline: Deadline,
) -> Verdict<Vec<LiveEvent>> {
    check_outside_callback()?;
    let tag = client::make_tag(client)?;
    let request = with_event(event, |live| {
        live.event.stamp("tag", Some(Value::Int(tag)));
        Ok(live.clone())
    })?;
    with_listener(client, |listener| listener.replies.insert(tag, Vec::new()))?;
    let outcome = send::send(client, to, vec![request], Acknowledgement::Nothing)
        .and_then(|()| await_last_reply(client, tag, deadline));
    let replies = with_listener(client, |listener| listener.replies.remove(&tag));
    let replies = replies.ok().flatten().unwrap_or_default();
    if let Err(refusal) = outcome {
        // They go the way of the replies that are still to come.
        for reply in replies {
            callbacks::run(client, reply).ok();
        }
        return Err(refusal);
    }
    callbacks::acknowledge(client, &replies)?;
    Ok(replies)
}

unsafe fn give_replies(
    n: *mut c_int,
    replies: *mut *mut BrokerEvent,
    ask: impl FnOnce() -> Verdict<Vec<LiveEvent>>,
) -> BrokerError {
    guard(|| {
        // SAFETY: the caller's contract is this function's.
        let (n, replies) = unsafe {
            out(n)?.set(0);
            out(replies)?.set(std::ptr::null_mut());
            (out(n)?, out(replies)?)
        };
        let events: Vec<BrokerEvent> = ask()?.into_iter().map(new_event).collect();
        let array = c_array(&events).inspect_err(|_| events.iter().copied().for_each(delete_event));
        replies.set(array?);
        n.set(events.len() as c_int);
        Ok(())
    })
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
    let ask = || ask(client, None, event, Deadline::after(milliseconds)?);
    // SAFETY: by the contract in `pointer`.
    unsafe { give_replies(n, replies, ask) }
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
    let to = unsafe { text(destination) };
    let ask = || ask(client, Some(to?), event, Deadline::after(milliseconds)?);
    // SAFETY: as above.
    unsafe { give_replies(n, replies, ask) }
}
