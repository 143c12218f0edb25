//! Publishing and delivering, with the acknowledgements that commit with them.

use atmiq_proto::wire::{Acknowledgement, Outgoing};

use super::{event::map_events, *};

fn encode(events: &[BrokerEvent]) -> Verdict<Vec<Outgoing>> {
    map_events(events, LiveEvent::encode)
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

calls!(
    /// Queues it for each matching subscriber. The caller keeps the event.
    #[twin(awTxPublishEvent)]
    fn awPublishEvent(client: BrokerClient, event: BrokerEvent) {
        handle(client)?.send(None, encode(&[event])?, Acknowledgement::Nothing)
    }

    /// Sends all of them, or none.
    #[twin(awTxPublishEvents)]
    fn awPublishEvents(client: BrokerClient, n: c_int, events: *const BrokerEvent) {
        handle(client)?.send(None, encode(list(n, events)?)?, Acknowledgement::Nothing)
    }

    /// Sends events and acknowledges received ones in one durable commit, or does neither. The
    /// acknowledgements apply even if n is 0 or the events are duplicates.
    #[twin(awTxPublishEventsWithAck)]
    fn awPublishEventsWithAck(
        client: BrokerClient,
        n: c_int,
        events: *const BrokerEvent,
        ack_type: c_int,
        n_acks: c_int,
        ack_seqn: *const BrokerLong,
    ) {
        let (handle, events) = (handle(client)?, encode(list(n, events)?)?);
        handle.send(None, events, acknowledgement(ack_type, n_acks, ack_seqn)?)
    }

    /// Queues it for one client. It is no error if there is none with that id. The caller keeps the
    /// event.
    #[twin(awTxDeliverEvent)]
    fn awDeliverEvent(client: BrokerClient, destination: *const c_char, event: BrokerEvent) {
        let (handle, events) = (handle(client)?, encode(&[event])?);
        handle.send(Some(text(destination)?), events, Acknowledgement::Nothing)
    }

    /// Sends all of them, or none.
    #[twin(awTxDeliverEvents)]
    fn awDeliverEvents(
        client: BrokerClient,
        destination: *const c_char,
        n: c_int,
        events: *const BrokerEvent,
    ) {
        let (handle, events) = (handle(client)?, encode(list(n, events)?)?);
        handle.send(Some(text(destination)?), events, Acknowledgement::Nothing)
    }

    /// Sends events and acknowledges received ones in one durable commit, or does neither. The
    /// acknowledgements apply even if n is 0 or the events are duplicates.
    #[twin(awTxDeliverEventsWithAck)]
    fn awDeliverEventsWithAck(
        client: BrokerClient,
        destination: *const c_char,
        n: c_int,
        events: *const BrokerEvent,
        ack_type: c_int,
        n_acks: c_int,
        ack_seqn: *const BrokerLong,
    ) {
        let (handle, events) = (handle(client)?, encode(list(n, events)?)?);
        let acknowledge = acknowledgement(ack_type, n_acks, ack_seqn)?;
        handle.send(Some(text(destination)?), events, acknowledge)
    }
);
