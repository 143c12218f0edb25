//! Reading and changing what is kept for a client.

use std::{
    ffi::{c_char, c_int},
    sync::atomic::Ordering,
};

use atmiq_proto::{
    format::event::{Code, Event, Verdict},
    wire::{Acknowledgement, Operation},
};

use super::{
    client::{Handle, call, handle, status, type_access, value_or, with_link},
    error::guard,
    event::{new_event, with_event},
    handles::{c_string, out, text},
    link::TIMEOUT,
    send::local,
    types::*,
};

/// # Safety
/// `place` is NULL or writable.
unsafe fn give_text(
    client: BrokerClient,
    place: *mut *mut c_char,
    pick: fn(&Handle) -> &str,
) -> BrokerError {
    guard(|| {
        let handle = handle(client)?;
        // SAFETY: by this function's contract.
        unsafe { out(place) }?.set(c_string(pick(&handle).as_bytes())?);
        Ok(())
    })
}

/// Whether the client may publish the type, and subscribe to it, as of now.
fn permissions(client: BrokerClient, type_name: &str) -> Verdict<(bool, bool)> {
    handle(client)?.forget_types();
    match type_access(client, type_name) {
        Err(refusal) if refusal.code == Code::NoPermission => Ok((false, false)),
        access => access.map(|(_, publish, subscribe)| (publish, subscribe)),
    }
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
    guard(|| unsafe {
        let count = status(client)?.queue_length;
        out(length)?.set(count.try_into().unwrap_or(c_int::MAX));
        Ok(())
    })
}

/// The highest that the client has published or delivered with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientLastPublishSequenceNumber(
    client: BrokerClient,
    number: *mut BrokerLong,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let last = status(client)?.last_publish_number;
        out(number)?.set(last);
        Ok(())
    })
}

/// Empties the queue, for all who share it.
#[unsafe(no_mangle)]
pub extern "C" fn awClearClientQueue(client: BrokerClient) -> BrokerError {
    guard(|| {
        with_link(client, |link| {
            link.call(Operation::ClearQueue)?;
            link.held.remove(&Acknowledgement::Everything);
            Ok(())
        })
    })
}

/// Whether the client's group may publish the type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awCanPublish(
    client: BrokerClient,
    type_name: *const c_char,
    can: *mut BrokerBoolean,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let allowed = permissions(client, text(type_name)?)?.0;
        out(can)?.set(allowed.into());
        Ok(())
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
    guard(|| unsafe {
        let allowed = permissions(client, text(type_name)?)?.1;
        out(can)?.set(allowed.into());
        Ok(())
    })
}

/// Limits how many handles share the client. Lowering it disconnects none.
#[unsafe(no_mangle)]
pub extern "C" fn awSetClientStateShareLimit(client: BrokerClient, limit: c_int) -> BrokerError {
    guard(|| {
        handle(client)?;
        let limit = match limit {
            -1 => None,
            1.. => Some(limit.unsigned_abs()),
            _ => return Err(Code::OutOfRange.because("a share limit is -1 or above 0")),
        };
        call(client, Operation::SetShareLimit(limit)).map(drop)
    })
}

/// Gives AW_NO_SHARE_LIMIT if there is none, and 1 for a client that is not shared.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientStateShareLimit(
    client: BrokerClient,
    limit: *mut c_int,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let status = status(client)?;
        out(limit)?.set(match status.share_limit {
            _ if !status.settings.is_shared => 1,
            Some(most) => most.try_into().unwrap_or(c_int::MAX),
            None => -1,
        });
        Ok(())
    })
}

/// For all calls but waits for events. Gives the old value. Below AW_INFINITE, changes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn awSetDefaultClientTimeout(milliseconds: c_int) -> c_int {
    match milliseconds {
        -1.. => TIMEOUT.swap(milliseconds, Ordering::Relaxed),
        _ => TIMEOUT.load(Ordering::Relaxed),
    }
}

/// Does not reconnect.
#[unsafe(no_mangle)]
pub extern "C" fn awIsClientConnected(client: BrokerClient) -> BrokerBoolean {
    value_or(false, || with_link(client, |link| Ok(link.is_connected()))).into()
}

/// Stores one event with the client, in place of the last.
#[unsafe(no_mangle)]
pub extern "C" fn awSetClientInfoset(client: BrokerClient, event: BrokerEvent) -> BrokerError {
    guard(|| {
        handle(client)?;
        let bytes = with_event(event, |live| Ok(live.event.to_bytes()))?;
        call(client, Operation::SetInfoset(bytes.into())).map(drop)
    })
}

/// Gives an unchecked event, empty if none was stored. The caller deletes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetClientInfoset(
    client: BrokerClient,
    event: *mut BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let stored = status(client)?.infoset;
        let infoset = match stored.is_empty() {
            true => Event::new("Broker::Infoset"),
            false => Event::from_bytes(&stored)?,
        };
        out(event)?.set(new_event(local(infoset)));
        Ok(())
    })
}
