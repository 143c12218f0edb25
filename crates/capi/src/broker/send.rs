//! Publishing and delivering, with the acknowledgements that commit with them.

use std::ffi::{c_char, c_int};

use atmiq_proto::{
    format::event::{Code, Event, Verdict, check_client_id},
    wire::{Acknowledgement, Operation, Outgoing},
};

use super::{
    client::{check, handle, with_link},
    error::guard,
    event::{LiveEvent, with_event},
    handles::text,
    link::Link,
    types::*,
};
use crate::{context, participant};

pub(super) fn local(event: Event) -> LiveEvent {
    LiveEvent {
        event,
        definition: None,
        publish_number: 0,
        receipt: 0,
        subscription_ids: None,
    }
}

/// # Safety
/// `first` is NULL or points to `n` values that outlast the call.
pub(super) unsafe fn list<'a, T>(n: c_int, first: *const T) -> Verdict<&'a [T]> {
    match usize::try_from(n) {
        Err(_) => Err(Code::OutOfRange.because(format!("the count {n} is negative"))),
        Ok(0) => Ok(&[]),
        Ok(_) if first.is_null() => Err(Code::NullParam.because("an array is NULL")),
        // SAFETY: by this function's contract.
        Ok(n) => Ok(unsafe { std::slice::from_raw_parts(first, n) }),
    }
}

pub(super) fn copies(events: &[BrokerEvent]) -> Verdict<Vec<LiveEvent>> {
    events
        .iter()
        .map(|&event| with_event(event, |live| Ok(live.clone())))
        .collect()
}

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

pub(super) fn thread_is_in_transaction() -> Verdict<bool> {
    Ok(context::is_in_transaction()? || participant::is_associated())
}

/// Sends in the client's own transaction, else in the thread's, else by itself.
pub(super) fn transmit(
    link: &mut Link,
    to: Option<&str>,
    events: Vec<Outgoing>,
    acknowledge: &Acknowledgement,
) -> Verdict<()> {
    let attachment = link.attachment()?;
    if link.held.is_stale(acknowledge, !events.is_empty()) {
        // Any that were fetched since must come again too, for the program to start over.
        link.release();
        return Err(Code::InvalidAcknowledgement.because(
            "the events went back to the queue when the connection was lost: get them again",
        ));
    }
    let operation = Operation::Send {
        to: to.map(str::to_owned),
        events,
        acknowledge: acknowledge.clone(),
    };
    if link.transaction.is_none() && thread_is_in_transaction()? {
        context::with_context(|context| {
            participant::route(&mut context.client, context.is_open, |client| {
                Ok(client.broker_call(attachment, operation.clone()))
            })
        })??;
    } else {
        link.call_as(attachment, operation)?;
    }
    link.held.remove(acknowledge);
    Ok(())
}

fn encode(live: &LiveEvent) -> Outgoing {
    Outgoing {
        event: live.event.to_bytes().into(),
        number: live.publish_number,
    }
}

fn send_encoded(
    client: BrokerClient,
    to: Option<&str>,
    events: Vec<Outgoing>,
    acknowledge: Acknowledgement,
) -> Verdict<()> {
    let handle = handle(client)?;
    to.map(check_client_id).transpose()?;
    with_link(client, |link| {
        transmit(link, to, events, &acknowledge).inspect_err(|_| {
            if acknowledge != Acknowledgement::Nothing {
                link.held.report_loss();
            }
            // A reload may have changed them.
            handle.forget_types();
        })
    })
}

pub(super) fn send(
    client: BrokerClient,
    to: Option<&str>,
    events: Vec<LiveEvent>,
    acknowledge: Acknowledgement,
) -> Verdict<()> {
    send_encoded(client, to, events.iter().map(encode).collect(), acknowledge)
}

fn encode_all(events: &[BrokerEvent]) -> Verdict<Vec<Outgoing>> {
    events
        .iter()
        .map(|&event| with_event(event, |live| Ok(encode(live))))
        .collect()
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
    unsafe { awPublishEventsWithAck(client, n, events, AW_ACK_NONE, 0, std::ptr::null()) }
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
    guard(|| unsafe {
        check(client)?;
        let events = encode_all(list(n, events)?)?;
        let acknowledge = acknowledgement(ack_type, n_acks, ack_seqn)?;
        send_encoded(client, None, events, acknowledge)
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
    unsafe {
        awDeliverEventsWithAck(
            client,
            destination,
            n,
            events,
            AW_ACK_NONE,
            0,
            std::ptr::null(),
        )
    }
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
    guard(|| unsafe {
        check(client)?;
        let events = encode_all(list(n, events)?)?;
        let acknowledge = acknowledgement(ack_type, n_acks, ack_seqn)?;
        send_encoded(client, Some(text(destination)?), events, acknowledge)
    })
}
