//! The transactional names of plain calls. Either name takes either kind of client.

#![allow(unsafe_op_in_unsafe_fn, reason = "each only passes on its arguments")]

use super::*;

/// As awPublishEvent.
#[unsafe(no_mangle)]
pub extern "C" fn awTxPublishEvent(tx: BrokerTxClient, event: BrokerEvent) -> BrokerError {
    send::awPublishEvent(tx, event)
}

/// As awPublishEvents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxPublishEvents(
    tx: BrokerTxClient,
    n: c_int,
    events: *const BrokerEvent,
) -> BrokerError {
    send::awPublishEvents(tx, n, events)
}

/// As awPublishEventsWithAck.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxPublishEventsWithAck(
    tx: BrokerTxClient,
    n: c_int,
    events: *const BrokerEvent,
    ack_type: c_int,
    n_acks: c_int,
    ack_seqn: *const BrokerLong,
) -> BrokerError {
    send::awPublishEventsWithAck(tx, n, events, ack_type, n_acks, ack_seqn)
}

/// As awDeliverEvent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxDeliverEvent(
    tx: BrokerTxClient,
    destination: *const c_char,
    event: BrokerEvent,
) -> BrokerError {
    send::awDeliverEvent(tx, destination, event)
}

/// As awDeliverEvents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxDeliverEvents(
    tx: BrokerTxClient,
    destination: *const c_char,
    n: c_int,
    events: *const BrokerEvent,
) -> BrokerError {
    send::awDeliverEvents(tx, destination, n, events)
}

/// As awDeliverEventsWithAck.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxDeliverEventsWithAck(
    tx: BrokerTxClient,
    destination: *const c_char,
    n: c_int,
    events: *const BrokerEvent,
    ack_type: c_int,
    n_acks: c_int,
    ack_seqn: *const BrokerLong,
) -> BrokerError {
    send::awDeliverEventsWithAck(tx, destination, n, events, ack_type, n_acks, ack_seqn)
}

/// As awDeliverReplyEvent.
#[unsafe(no_mangle)]
pub extern "C" fn awTxDeliverReplyEvent(
    tx: BrokerTxClient,
    request: BrokerEvent,
    event: BrokerEvent,
) -> BrokerError {
    reply::awDeliverReplyEvent(tx, request, event)
}

/// As awDeliverReplyEvents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxDeliverReplyEvents(
    tx: BrokerTxClient,
    request: BrokerEvent,
    n: c_int,
    events: *const BrokerEvent,
) -> BrokerError {
    reply::awDeliverReplyEvents(tx, request, n, events)
}

/// As awDeliverAckReplyEvent.
#[unsafe(no_mangle)]
pub extern "C" fn awTxDeliverAckReplyEvent(
    tx: BrokerTxClient,
    request: BrokerEvent,
    publish_number: BrokerLong,
) -> BrokerError {
    reply::awDeliverAckReplyEvent(tx, request, publish_number)
}

/// As awDeliverNullReplyEvent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxDeliverNullReplyEvent(
    tx: BrokerTxClient,
    request: BrokerEvent,
    type_name: *const c_char,
    publish_number: BrokerLong,
) -> BrokerError {
    reply::awDeliverNullReplyEvent(tx, request, type_name, publish_number)
}

/// As awDeliverErrorReplyEvent.
#[unsafe(no_mangle)]
pub extern "C" fn awTxDeliverErrorReplyEvent(
    tx: BrokerTxClient,
    request: BrokerEvent,
    event: BrokerEvent,
) -> BrokerError {
    reply::awDeliverErrorReplyEvent(tx, request, event)
}

/// As awDeliverPartialReplyEvents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxDeliverPartialReplyEvents(
    tx: BrokerTxClient,
    request: BrokerEvent,
    n: c_int,
    events: *const BrokerEvent,
    flag: c_int,
    token: *mut c_int,
) -> BrokerError {
    reply::awDeliverPartialReplyEvents(tx, request, n, events, flag, token)
}

/// As awGetEvent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxGetEvent(
    tx: BrokerTxClient,
    milliseconds: c_int,
    event: *mut BrokerEvent,
) -> BrokerError {
    receive::awGetEvent(tx, milliseconds, event)
}

/// As awGetEvents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxGetEvents(
    tx: BrokerTxClient,
    max: c_int,
    milliseconds: c_int,
    n: *mut c_int,
    events: *mut *mut BrokerEvent,
) -> BrokerError {
    receive::awGetEvents(tx, max, milliseconds, n, events)
}

/// As awGetEventsWithAck.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awTxGetEventsWithAck(
    tx: BrokerTxClient,
    max: c_int,
    seqn: BrokerLong,
    milliseconds: c_int,
    n: *mut c_int,
    events: *mut *mut BrokerEvent,
) -> BrokerError {
    receive::awGetEventsWithAck(tx, max, seqn, milliseconds, n, events)
}

/// As awGetClientId.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTxClientId(
    tx: BrokerTxClient,
    value: *mut *mut c_char,
) -> BrokerError {
    state::awGetClientId(tx, value)
}

/// As awGetClientQueueLength.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTxClientQueueLength(
    tx: BrokerTxClient,
    length: *mut c_int,
) -> BrokerError {
    state::awGetClientQueueLength(tx, length)
}

/// As awGetClientLastPublishSequenceNumber.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetTxClientLastPublishSequenceNumber(
    tx: BrokerTxClient,
    number: *mut BrokerLong,
) -> BrokerError {
    state::awGetClientLastPublishSequenceNumber(tx, number)
}

/// As awNewSubscription.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awNewTxSubscription(
    tx: BrokerTxClient,
    type_name: *const c_char,
    filter: *const c_char,
) -> BrokerError {
    subscribe::awNewSubscription(tx, type_name, filter)
}

/// As awCancelSubscription.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awCancelTxSubscription(
    tx: BrokerTxClient,
    type_name: *const c_char,
    filter: *const c_char,
) -> BrokerError {
    subscribe::awCancelSubscription(tx, type_name, filter)
}

/// As awDisconnectClient.
#[unsafe(no_mangle)]
pub extern "C" fn awDisconnectTxClient(tx: BrokerTxClient) -> BrokerError {
    client::awDisconnectClient(tx)
}

/// As awDestroyClient.
#[unsafe(no_mangle)]
pub extern "C" fn awDestroyTxClient(tx: BrokerTxClient) -> BrokerError {
    client::awDestroyClient(tx)
}
