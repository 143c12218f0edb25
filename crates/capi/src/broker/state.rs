//! Reading and changing what is kept for a client.

use std::sync::atomic::Ordering;

use atmiq_client::broker::TIMEOUT_MILLIS;
use atmiq_proto::wire::Operation::{SetInfoset, SetShareLimit};

use super::*;

calls!(
    /// The caller frees the text.
    #[twin(awGetTxClientId)]
    fn awGetClientId(client: BrokerClient, value: *mut *mut c_char) {
        let handle = handle(client)?;
        give(value, || c_string(handle.id.as_bytes()))
    }

    /// The caller frees the text.
    fn awGetClientGroup(client: BrokerClient, value: *mut *mut c_char) {
        let handle = handle(client)?;
        give(value, || c_string(handle.settings.group.as_bytes()))
    }

    /// The caller frees the text.
    fn awGetClientApplicationName(client: BrokerClient, value: *mut *mut c_char) {
        let handle = handle(client)?;
        give(value, || c_string(handle.settings.application.as_bytes()))
    }

    /// The caller frees the text.
    fn awGetClientBrokerName(client: BrokerClient, value: *mut *mut c_char) {
        let handle = handle(client)?;
        give(value, || c_string(handle.broker_name.as_bytes()))
    }

    /// The caller frees the text.
    fn awGetClientBrokerHost(client: BrokerClient, value: *mut *mut c_char) {
        let handle = handle(client)?;
        give(value, || c_string(handle.host.as_bytes()))
    }

    /// Counts fetched but unacknowledged events too.
    #[twin(awGetTxClientQueueLength)]
    fn awGetClientQueueLength(client: BrokerClient, length: *mut c_int) {
        put(length, saturated(handle(client)?.status()?.queue_length))
    }

    /// The highest that the client has published or delivered with.
    #[twin(awGetTxClientLastPublishSequenceNumber)]
    fn awGetClientLastPublishSequenceNumber(client: BrokerClient, number: *mut BrokerLong) {
        put(number, handle(client)?.status()?.last_publish_number)
    }

    /// Empties the queue, for all who share it.
    fn awClearClientQueue(client: BrokerClient) {
        handle(client)?.clear_queue()
    }

    /// Whether the client's group may publish the type.
    fn awCanPublish(client: BrokerClient, type_name: *const c_char, can: *mut BrokerBoolean) {
        let may = handle(client)?.may(|access| access.can_publish, text(type_name)?)?;
        put(can, may.into())
    }

    /// Whether the client's group may subscribe to the type.
    fn awCanSubscribe(client: BrokerClient, type_name: *const c_char, can: *mut BrokerBoolean) {
        let may = handle(client)?.may(|access| access.can_subscribe, text(type_name)?)?;
        put(can, may.into())
    }

    /// Limits how many handles share the client. Lowering it disconnects none.
    fn awSetClientStateShareLimit(client: BrokerClient, limit: c_int) {
        let handle = handle(client)?;
        match limit {
            AW_NO_SHARE_LIMIT => handle.call(SetShareLimit(None)),
            1.. => handle.call(SetShareLimit(Some(limit.unsigned_abs()))),
            _ => Err(Code::OutOfRange.because("a share limit is -1 or above 0")),
        }
    }

    /// Gives AW_NO_SHARE_LIMIT if there is none, and 1 for a client that is not shared.
    fn awGetClientStateShareLimit(client: BrokerClient, limit: *mut c_int) {
        let most = handle(client)?.share_limit()?;
        put(limit, most.map_or(AW_NO_SHARE_LIMIT, saturated))
    }

    /// Does not reconnect.
    fn awIsClientConnected(client: BrokerClient) -> BrokerBoolean {
        Ok(handle(client)?.is_connected().into())
    }

    /// Stores one event with the client, in place of the last.
    fn awSetClientInfoset(client: BrokerClient, event: BrokerEvent) {
        handle(client)?.call(with_event(event, |live| {
            Ok(SetInfoset(live.encode().event))
        })?)
    }

    /// Gives an unchecked event, empty if none was stored. The caller deletes it.
    fn awGetClientInfoset(client: BrokerClient, event: *mut BrokerEvent) {
        let infoset = LiveEvent::local(handle(client)?.infoset()?, None);
        give(event, || Ok(new_event(infoset)))
    }
);

/// For all calls but waits for events. Gives the old value. Below AW_INFINITE, changes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn awSetDefaultClientTimeout(milliseconds: c_int) -> c_int {
    match milliseconds {
        -1.. => TIMEOUT_MILLIS.swap(milliseconds, Ordering::Relaxed),
        _ => TIMEOUT_MILLIS.load(Ordering::Relaxed),
    }
}
