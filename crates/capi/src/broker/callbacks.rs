//! Registering callbacks.

use std::sync::Arc;

use atmiq_client::broker::Trigger;

use super::{client::Registration, event::delete_event, *};

fn register(
    client: BrokerClient,
    trigger: Trigger,
    function: BrokerCallback,
    data: *mut c_void,
) -> BrokerError {
    with_client(client, |handle| {
        let (function, registration) = (function.ok_or_else(null)?, Registration(client, data));
        let callback = move |event: &LiveEvent| {
            let (client, data) = registration.pointers();
            // Each gets an event of its own, so none sees what another has changed.
            let event = new_event(event.clone());
            // SAFETY: the program registered this function for this data.
            let answer = unsafe { function(client, event, data) };
            delete_event(event);
            answer != 0
        };
        handle.register(trigger, Arc::new(callback))
    })
}

/// It runs for events that no other callback matches. An event that a callback refuses stays
/// unacknowledged, and comes again after a reconnection.
#[unsafe(no_mangle)]
pub extern "C" fn awRegisterCallback(
    client: BrokerClient,
    function: BrokerCallback,
    data: *mut c_void,
) -> BrokerError {
    register(client, Trigger::General, function, data)
}

#[unsafe(no_mangle)]
pub extern "C" fn awRegisterCallbackForSubId(
    client: BrokerClient,
    id: c_int,
    function: BrokerCallback,
    data: *mut c_void,
) -> BrokerError {
    register(client, Trigger::Subscription(id), function, data)
}

#[unsafe(no_mangle)]
pub extern "C" fn awRegisterCallbackForTag(
    client: BrokerClient,
    tag: c_int,
    cancel_when_done: BrokerBoolean,
    function: BrokerCallback,
    data: *mut c_void,
) -> BrokerError {
    let trigger = Trigger::Tag {
        tag,
        ends_with_last_reply: cancel_when_done != 0,
    };
    register(client, trigger, function, data)
}

/// Outside a callback, it first waits for any that is running for this client.
#[unsafe(no_mangle)]
pub extern "C" fn awCancelCallbacks(client: BrokerClient) -> BrokerError {
    with_client(client, |handle| {
        handle.cancel_callbacks();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn awCancelCallbackForSubId(client: BrokerClient, id: c_int) -> BrokerError {
    with_client(client, |handle| handle.cancel_subscription_callback(id))
}

#[unsafe(no_mangle)]
pub extern "C" fn awCancelCallbackForTag(client: BrokerClient, tag: c_int) -> BrokerError {
    with_client(client, |handle| {
        handle.cancel_tag_callback(tag);
        Ok(())
    })
}
