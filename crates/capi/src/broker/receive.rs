//! Getting events, and acknowledging them.

use atmiq_client::broker::Handle;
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

fn get(handle: &Handle, max: c_int, seqn: i64, milliseconds: c_int) -> Verdict<Vec<LiveEvent>> {
    let first = match seqn {
        -1 => Acknowledgement::Nothing,
        _ => up_to(seqn, Acknowledgement::Through)?,
    };
    handle.get(first, unsigned(max, "max")? as u32, deadline(milliseconds)?)
}

calls!(
    /// Acknowledges everything fetched earlier, then waits for one event. The caller deletes it.
    #[twin(awTxGetEvent)]
    fn awGetEvent(client: BrokerClient, milliseconds: c_int, event: *mut BrokerEvent) {
        let handle = handle(client)?;
        put(event, null_mut())?;
        let mut got = handle.get(Acknowledgement::Everything, 1, deadline(milliseconds)?)?;
        put(event, new_event(got.swap_remove(0)))
    }

    /// The same for up to max. The caller deletes each, then frees the array.
    #[twin(awTxGetEvents)]
    fn awGetEvents(
        client: BrokerClient,
        max: c_int,
        milliseconds: c_int,
        n: *mut c_int,
        events: *mut *mut BrokerEvent,
    ) {
        let handle = handle(client)?;
        give_events(n, events, || get(&handle, max, 0, milliseconds))
    }

    /// The same, but acknowledges through seqn: 0 for everything, -1 for nothing.
    #[twin(awTxGetEventsWithAck)]
    fn awGetEventsWithAck(
        client: BrokerClient,
        max: c_int,
        seqn: BrokerLong,
        milliseconds: c_int,
        n: *mut c_int,
        events: *mut *mut BrokerEvent,
    ) {
        let handle = handle(client)?;
        give_events(n, events, || get(&handle, max, seqn, milliseconds))
    }

    /// Acknowledges one event, or with 0 everything.
    fn awAcknowledge(client: BrokerClient, seqn: BrokerLong) {
        handle(client)?.acknowledge(up_to(seqn, |one| Acknowledgement::Only(vec![one]))?)
    }

    /// Acknowledges an event and those fetched before it, or with 0 everything.
    fn awAcknowledgeThrough(client: BrokerClient, seqn: BrokerLong) {
        handle(client)?.acknowledge(up_to(seqn, Acknowledgement::Through)?)
    }

    /// Ends a get that is waiting, or else the next one. Not for signal handlers.
    fn awInterruptGetEvents(client: BrokerClient) {
        handle(client)?.interrupt();
        Ok(())
    }

    /// Gives these n unacknowledged events again. Free them as for awGetEvents.
    fn awResendUnacknowledgedEvents(
        client: BrokerClient,
        n: c_int,
        seqn: *const BrokerLong,
        events: *mut *mut BrokerEvent,
    ) {
        let handle = handle(client)?;
        put(events, null_mut())?;
        give(events, || event_array(handle.resend(list(n, seqn)?)?))
    }
);
