//! Getting events, and acknowledging them.

use atmiq_proto::wire::Acknowledgement;

use super::{
    event::{event_array, give_events},
    *,
};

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
    with_client(client, |handle| unsafe {
        out(event)?.set(null_mut());
        let mut got = handle.get(Acknowledgement::Everything, 1, deadline(milliseconds)?)?;
        give(event, || Ok(new_event(got.swap_remove(0))))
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
    with_client(client, |handle| unsafe {
        give_events(n, events, || {
            let first = match seqn {
                -1 => Acknowledgement::Nothing,
                _ => up_to(seqn, Acknowledgement::Through)?,
            };
            handle.get(first, unsigned(max, "max")? as u32, deadline(milliseconds)?)
        })
    })
}

/// Acknowledges one event, or with 0 everything.
#[unsafe(no_mangle)]
pub extern "C" fn awAcknowledge(client: BrokerClient, seqn: BrokerLong) -> BrokerError {
    with_client(client, |handle| {
        handle.acknowledge(up_to(seqn, |one| Acknowledgement::Only(vec![one]))?)
    })
}

/// Acknowledges an event and those fetched before it, or with 0 everything.
#[unsafe(no_mangle)]
pub extern "C" fn awAcknowledgeThrough(client: BrokerClient, seqn: BrokerLong) -> BrokerError {
    with_client(client, |handle| {
        handle.acknowledge(up_to(seqn, Acknowledgement::Through)?)
    })
}

/// Ends a get that is waiting, or else the next one. Not for signal handlers.
#[unsafe(no_mangle)]
pub extern "C" fn awInterruptGetEvents(client: BrokerClient) -> BrokerError {
    with_client(client, |handle| {
        handle.interrupt();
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
    with_client(client, |handle| unsafe {
        out(events)?.set(null_mut());
        give(events, || event_array(handle.resend(list(n, seqn)?)?))
    })
}
