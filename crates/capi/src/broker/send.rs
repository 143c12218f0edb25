//! Publishing and delivering, with the acknowledgements that commit with them.

use std::ptr::null;

use atmiq_proto::wire::Acknowledgement;

use super::{event::map_events, *};

/// # Safety
/// As for `list`.
unsafe fn acknowledgement(
    kind: c_int,
    n: c_int,
    numbers: *const BrokerLong,
) -> Verdict<Acknowledgement> {
    if n < 0 {
        return Err(Code::OutOfRange.because("n_acks is negative"));
    }
    let numbers = match kind {
        AW_ACK_NONE => return Ok(Acknowledgement::Nothing),
        AW_ACK_AUTOMATIC => return Ok(Acknowledgement::Everything),
        // SAFETY: by this function's contract.
        AW_ACK_THROUGH => unsafe { list(n.min(1), numbers) }?,
        // SAFETY: the same.
        AW_ACK_SELECTIVE => unsafe { list(n, numbers) }?,
        _ => return Err(Code::OutOfRange.because(format!("{kind} is not an ack_type"))),
    };
    match (kind, numbers, numbers.iter().find(|&&number| number <= 0)) {
        (_, [], _) => Ok(Acknowledgement::Nothing),
        (AW_ACK_THROUGH, [0], _) => Ok(Acknowledgement::Everything),
        (_, _, Some(bad)) => {
            Err(Code::InvalidAcknowledgement.because(format!("{bad} is not a receipt number")))
        }
        (AW_ACK_THROUGH, &[last], _) => Ok(Acknowledgement::Through(last)),
        _ => Ok(Acknowledgement::Only(numbers.to_vec())),
    }
}

/// Queues it for each matching subscriber. The caller keeps the event.
#[unsafe(no_mangle)]
pub extern "C" fn awPublishEvent(client: BrokerClient, event: BrokerEvent) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { awPublishEvents(client, 1, &event) }
}

/// Sends all of them, or none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awPublishEvents(
    client: BrokerClient,
    n: c_int,
    events: *const BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { awPublishEventsWithAck(client, n, events, AW_ACK_NONE, 0, null()) }
}

/// Sends events and acknowledges received ones in one durable commit, or does neither. The
/// acknowledgements apply even if n is 0 or the events are duplicates.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awPublishEventsWithAck(
    client: BrokerClient,
    n: c_int,
    events: *const BrokerEvent,
    ack_type: c_int,
    n_acks: c_int,
    ack_seqn: *const BrokerLong,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        let events = map_events(list(n, events)?, LiveEvent::encode)?;
        let acknowledge = acknowledgement(ack_type, n_acks, ack_seqn)?;
        handle.send(None, events, acknowledge)
    })
}

/// Queues it for one client. It is no error if there is none with that id. The caller keeps the
/// event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDeliverEvent(
    client: BrokerClient,
    destination: *const c_char,
    event: BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { awDeliverEvents(client, destination, 1, &event) }
}

/// Sends all of them, or none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDeliverEvents(
    client: BrokerClient,
    destination: *const c_char,
    n: c_int,
    events: *const BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { awDeliverEventsWithAck(client, destination, n, events, AW_ACK_NONE, 0, null()) }
}

/// Sends events and acknowledges received ones in one durable commit, or does neither. The
/// acknowledgements apply even if n is 0 or the events are duplicates.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDeliverEventsWithAck(
    client: BrokerClient,
    destination: *const c_char,
    n: c_int,
    events: *const BrokerEvent,
    ack_type: c_int,
    n_acks: c_int,
    ack_seqn: *const BrokerLong,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        let events = map_events(list(n, events)?, LiveEvent::encode)?;
        let acknowledge = acknowledgement(ack_type, n_acks, ack_seqn)?;
        handle.send(Some(text(destination)?), events, acknowledge)
    })
}
