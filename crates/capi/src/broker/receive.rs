//! Getting events, and acknowledging them.

use std::{
    ffi::c_int,
    ptr::null_mut,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::{Duration, Instant},
};

use atmiq_proto::{
    format::event::{Code, Event, Verdict},
    wire::{Acknowledgement, BrokerReply, Incoming, Operation},
};

use super::{
    client::{call, check, handle, type_access, with_link},
    error::guard,
    event::{LiveEvent, delete_event, new_event},
    handles::{c_array, out},
    link::unexpected_reply,
    send::{list, send, thread_is_in_transaction, transmit},
    types::*,
};

/// How long a wait may keep other threads from the handle.
const SLICE: Duration = Duration::from_millis(100);

fn decode(client: BrokerClient, events: Vec<Incoming>) -> Verdict<Vec<LiveEvent>> {
    let decode = |incoming: Incoming| {
        let event = Event::from_bytes(&incoming.event)?;
        // An event is still handed over if its type has since been removed.
        let access = type_access(client, &event.type_name).ok();
        Ok(LiveEvent {
            event,
            definition: access.map(|(definition, ..)| definition),
            publish_number: 0,
            receipt: incoming.receipt,
            subscription_ids: Some(incoming.subscription_ids),
        })
    };
    events.into_iter().map(decode).collect()
}

/// Acknowledges nothing. Gives no events if none came in time.
pub(super) fn fetch(client: BrokerClient, max: u32, wait: Duration) -> Verdict<Vec<LiveEvent>> {
    let start = Instant::now();
    loop {
        handle(client)?.give_way();
        let slice = wait.saturating_sub(start.elapsed()).min(SLICE);
        let events = with_link(client, |link| link.get(max, slice))?;
        if !events.is_empty() || max == 0 || start.elapsed() >= wait {
            return decode(client, events);
        }
    }
}

pub(super) fn acknowledge(client: BrokerClient, which: Acknowledgement) -> Verdict<()> {
    send(client, None, Vec::new(), which)
}

pub(super) fn is_getting(client: BrokerClient) -> bool {
    handle(client).is_ok_and(|handle| handle.getters.load(SeqCst) > 0)
}

struct Getting<'a>(&'a AtomicUsize);

impl Drop for Getting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Left for the next get to acknowledge, they would share the fate of the next transaction.
fn take_in_transaction(client: BrokerClient, events: &[LiveEvent]) -> Verdict<()> {
    let receipts: Vec<_> = events
        .iter()
        .map(|event| event.receipt)
        .filter(|&receipt| receipt != 0)
        .collect();
    with_link(client, |link| {
        if receipts.is_empty() || !(link.transaction.is_some() || thread_is_in_transaction()?) {
            return Ok(());
        }
        transmit(link, None, Vec::new(), &Acknowledgement::Only(receipts))
            .inspect_err(|_| link.release())
    })
}

fn get(
    client: BrokerClient,
    max: c_int,
    first: Acknowledgement,
    milliseconds: c_int,
) -> Verdict<Vec<LiveEvent>> {
    let handle = handle(client)?;
    let (Ok(max), -1..) = (u32::try_from(max), milliseconds) else {
        return Err(Code::OutOfRange.because("the count is negative, or the time is below -1"));
    };
    let wait = u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis);
    let start = Instant::now();
    handle.getters.fetch_add(1, SeqCst);
    let _getting = Getting(&handle.getters);
    let is_automatic = first == Acknowledgement::Everything;
    match first {
        Acknowledgement::Nothing => {}
        // No output hangs on this one, so events of a lost connection simply come again.
        Acknowledgement::Everything => with_link(client, |link| {
            link.attachment()?;
            link.held.forget_loss();
            match link.held.is_empty() {
                true => Ok(()),
                false => transmit(link, None, Vec::new(), &first),
            }
        })?,
        _ => acknowledge(client, first)?,
    }
    loop {
        if handle.is_interrupted.swap(false, SeqCst) {
            return Err(Code::Interrupted.because("awInterruptGetEvents was called"));
        }
        let events = fetch(client, max, wait.saturating_sub(start.elapsed()).min(SLICE))?;
        if !events.is_empty() || max == 0 {
            if is_automatic {
                take_in_transaction(client, &events)?;
            }
            return Ok(events);
        }
        if start.elapsed() >= wait {
            return Err(Code::Timeout.because("no event came in time"));
        }
    }
}

fn event_array(events: Vec<LiveEvent>) -> Verdict<*mut BrokerEvent> {
    let events: Vec<_> = events.into_iter().map(new_event).collect();
    c_array(&events).inspect_err(|_| {
        events.iter().for_each(|&event| {
            delete_event(event);
        })
    })
}

fn up_to(number: i64, others: fn(i64) -> Acknowledgement) -> Verdict<Acknowledgement> {
    match number {
        0 => Ok(Acknowledgement::Everything),
        1.. => Ok(others(number)),
        _ => Err(Code::OutOfRange.because(format!("{number} is not a receipt number"))),
    }
}

/// Acknowledges everything fetched earlier, then waits for one event. The caller deletes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEvent(
    client: BrokerClient,
    milliseconds: c_int,
    event: *mut BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        check(client)?;
        out(event)?.set(null_mut());
        let got = get(client, 1, Acknowledgement::Everything, milliseconds)?.pop();
        out(event)?.set(new_event(got.ok_or_else(unexpected_reply)?));
        Ok(())
    })
}

/// The same for up to max. The caller deletes each, then frees the array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEvents(
    client: BrokerClient,
    max: c_int,
    milliseconds: c_int,
    n: *mut c_int,
    events: *mut *mut BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { awGetEventsWithAck(client, max, 0, milliseconds, n, events) }
}

/// The same, but acknowledges through seqn: 0 for everything, -1 for nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEventsWithAck(
    client: BrokerClient,
    max: c_int,
    seqn: BrokerLong,
    milliseconds: c_int,
    n: *mut c_int,
    events: *mut *mut BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        check(client)?;
        out(n)?.set(0);
        out(events)?.set(null_mut());
        let first = match seqn {
            -1 => Acknowledgement::Nothing,
            _ => up_to(seqn, Acknowledgement::Through)?,
        };
        let got = get(client, max, first, milliseconds)?;
        let count = got.len() as c_int;
        out(events)?.set(event_array(got)?);
        out(n)?.set(count);
        Ok(())
    })
}

/// Acknowledges one event, or with 0 everything.
#[unsafe(no_mangle)]
pub extern "C" fn awAcknowledge(client: BrokerClient, seqn: BrokerLong) -> BrokerError {
    guard(|| {
        check(client)?;
        acknowledge(client, up_to(seqn, |one| Acknowledgement::Only(vec![one]))?)
    })
}

/// Acknowledges an event and those fetched before it, or with 0 everything.
#[unsafe(no_mangle)]
pub extern "C" fn awAcknowledgeThrough(client: BrokerClient, seqn: BrokerLong) -> BrokerError {
    guard(|| {
        check(client)?;
        acknowledge(client, up_to(seqn, Acknowledgement::Through)?)
    })
}

/// Ends a get that is waiting, or else the next one. Not for signal handlers.
#[unsafe(no_mangle)]
pub extern "C" fn awInterruptGetEvents(client: BrokerClient) -> BrokerError {
    guard(|| {
        handle(client)?.is_interrupted.store(true, SeqCst);
        Ok(())
    })
}

/// Gives these n unacknowledged events again. Free them as for awGetEvents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awResendUnacknowledgedEvents(
    client: BrokerClient,
    n: c_int,
    seqn: *const BrokerLong,
    events: *mut *mut BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        check(client)?;
        out(events)?.set(null_mut());
        let receipts = list(n, seqn)?.to_vec();
        if receipts.iter().any(|&receipt| receipt < 0) {
            return Err(Code::OutOfRange.because("a receipt number is negative"));
        }
        let count = receipts.len();
        match call(client, Operation::Resend(receipts))? {
            // The caller will read exactly n.
            BrokerReply::Events(again) if again.len() == count => {
                out(events)?.set(event_array(decode(client, again)?)?)
            }
            _ => return Err(Code::InvalidAcknowledgement.because("not all those events are held")),
        }
        Ok(())
    })
}
