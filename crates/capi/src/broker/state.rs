//! Reading and changing what is kept for a client.

use std::sync::atomic::Ordering;

use atmiq_client::broker::{Handle, TIMEOUT_MILLIS};

use super::*;

/// # Safety
/// `place` is NULL or writable.
unsafe fn give_text(
    client: BrokerClient,
    place: *mut *mut c_char,
    pick: fn(&Handle) -> &str,
) -> BrokerError {
    // SAFETY: by this function's contract.
    with_client(client, |handle| unsafe {
        give(place, || c_string(pick(handle).as_bytes()))
    })
}

fn saturated(count: impl TryInto<c_int>) -> c_int {
    count.try_into().unwrap_or(c_int::MAX)
}

/// The caller frees the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientId(
    client: BrokerClient,
    value: *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { give_text(client, value, |h| &h.id) }
}

/// The caller frees the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientGroup(
    client: BrokerClient,
    value: *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { give_text(client, value, |h| &h.settings.group) }
}

/// The caller frees the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientApplicationName(
    client: BrokerClient,
    value: *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { give_text(client, value, |h| &h.settings.application) }
}

/// The caller frees the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientBrokerName(
    client: BrokerClient,
    value: *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { give_text(client, value, |h| &h.broker_name) }
}

/// The caller frees the text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientBrokerHost(
    client: BrokerClient,
    value: *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { give_text(client, value, |h| &h.host) }
}

/// Counts fetched but unacknowledged events too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientQueueLength(
    client: BrokerClient,
    length: *mut c_int,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        give(length, || Ok(saturated(handle.status()?.queue_length)))
    })
}

/// The highest that the client has published or delivered with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientLastPublishSequenceNumber(
    client: BrokerClient,
    number: *mut BrokerLong,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        give(number, || Ok(handle.status()?.last_publish_number))
    })
}

/// Empties the queue, for all who share it.
#[unsafe(no_mangle)]
pub extern "C" fn awClearClientQueue(client: BrokerClient) -> BrokerError {
    with_client(client, |handle| handle.clear_queue())
}

/// Whether the client's group may publish the type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awCanPublish(
    client: BrokerClient,
    type_name: *const c_char,
    can: *mut BrokerBoolean,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        let allowed = handle.may(|access| access.can_publish, text(type_name)?)?;
        give(can, || Ok(allowed.into()))
    })
}

/// Whether the client's group may subscribe to the type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awCanSubscribe(
    client: BrokerClient,
    type_name: *const c_char,
    can: *mut BrokerBoolean,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        let allowed = handle.may(|access| access.can_subscribe, text(type_name)?)?;
        give(can, || Ok(allowed.into()))
    })
}

/// Limits how many handles share the client. Lowering it disconnects none.
#[unsafe(no_mangle)]
pub extern "C" fn awSetClientStateShareLimit(client: BrokerClient, limit: c_int) -> BrokerError {
    with_client(client, |handle| match limit {
        AW_NO_SHARE_LIMIT => handle.set_share_limit(None),
        1.. => handle.set_share_limit(Some(limit.unsigned_abs())),
        _ => Err(Code::OutOfRange.because("a share limit is -1 or above 0")),
    })
}

/// Gives AW_NO_SHARE_LIMIT if there is none, and 1 for a client that is not shared.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientStateShareLimit(
    client: BrokerClient,
    limit: *mut c_int,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        let most = handle.share_limit()?;
        give(limit, || Ok(most.map_or(AW_NO_SHARE_LIMIT, saturated)))
    })
}

/// For all calls but waits for events. Gives the old value. Below AW_INFINITE, changes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn awSetDefaultClientTimeout(milliseconds: c_int) -> c_int {
    match milliseconds {
        -1.. => TIMEOUT_MILLIS.swap(milliseconds, Ordering::Relaxed),
        _ => TIMEOUT_MILLIS.load(Ordering::Relaxed),
    }
}

/// Does not reconnect.
#[unsafe(no_mangle)]
pub extern "C" fn awIsClientConnected(client: BrokerClient) -> BrokerBoolean {
    guard_or(false, || Ok(CLIENTS.get(client)?.is_connected())).into()
}

/// Stores one event with the client, in place of the last.
#[unsafe(no_mangle)]
pub extern "C" fn awSetClientInfoset(client: BrokerClient, event: BrokerEvent) -> BrokerError {
    with_client(client, |handle| {
        handle.set_infoset(with_event(event, |live| Ok(live.event.to_bytes()))?)
    })
}

/// Gives an unchecked event, empty if none was stored. The caller deletes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientInfoset(
    client: BrokerClient,
    event: *mut BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        let infoset = LiveEvent::local(handle.infoset()?, None);
        give(event, || Ok(new_event(infoset)))
    })
}
