//! Registering callbacks, and running them.

use std::{ptr, sync::Arc};

use atmiq_client::broker::{Callback, ConnectionState, dispatch};

use super::{event::delete_event, *};

/// Keeps a callback's arguments for any thread. Only the program's own function follows `data`.
fn keep(client: BrokerClient, data: *mut c_void) -> impl Fn() -> (BrokerClient, *mut c_void) {
    let (client, data) = (client.addr(), data.expose_provenance());
    move || (client as _, ptr::with_exposed_provenance_mut(data))
}

fn wrap(client: BrokerClient, function: BrokerCallback, data: *mut c_void) -> Verdict<Callback> {
    let (function, arguments) = (function.ok_or_else(null)?, keep(client, data));
    Ok(Arc::new(move |event: &LiveEvent| {
        let (client, data) = arguments();
        // Each gets an event of its own, so none sees what another has changed.
        let event = new_event(event.clone());
        // SAFETY: the program registered this function for this data.
        let answer = unsafe { function(client, event, data) };
        delete_event(event);
        answer != 0
    }))
}

calls!(
    /// The callback runs within the call that notices the change. NULL removes it.
    fn awRegisterClientConnectionCallback(
        client: BrokerClient,
        callback: BrokerConnectionCallback,
        data: *mut c_void,
    ) {
        let arguments = keep(client, data);
        handle(client)?.on_connection(callback.map(|function| {
            Arc::new(move |state: ConnectionState| {
                let (client, data) = arguments();
                function(client, state as c_int, data)
            }) as _
        }));
        Ok(())
    }

    /// It runs for events that no other callback matches. An event that a callback refuses stays
    /// unacknowledged, and comes again after a reconnection.
    fn awRegisterCallback(client: BrokerClient, function: BrokerCallback, data: *mut c_void) {
        handle(client)?.on_event(wrap(client, function, data)?);
        Ok(())
    }

    fn awRegisterCallbackForSubId(
        client: BrokerClient,
        id: c_int,
        function: BrokerCallback,
        data: *mut c_void,
    ) {
        handle(client)?.on_subscription(id, wrap(client, function, data)?)
    }

    fn awRegisterCallbackForTag(
        client: BrokerClient,
        tag: c_int,
        cancel_when_done: BrokerBoolean,
        function: BrokerCallback,
        data: *mut c_void,
    ) {
        let cancels = cancel_when_done != 0;
        handle(client)?.on_tag(tag, cancels, wrap(client, function, data)?)
    }

    /// Outside a callback, it first waits for any that is running for this client.
    fn awCancelCallbacks(client: BrokerClient) {
        handle(client)?.cancel_callbacks();
        Ok(())
    }

    fn awCancelCallbackForSubId(client: BrokerClient, id: c_int) {
        handle(client)?.cancel_subscription_callback(id)
    }

    fn awCancelCallbackForTag(client: BrokerClient, tag: c_int) {
        handle(client)?.cancel_tag_callback(tag);
        Ok(())
    }

    /// Runs the callbacks for one event, of any client that has a general callback.
    fn awDispatch(milliseconds: c_int) {
        dispatch::one(deadline(milliseconds)?)
    }

    /// Dispatches until it is stopped or interrupted, or a client fails. It waits for the daemon on
    /// behalf of clients that reconnect automatically.
    fn awMainLoop() {
        dispatch::main_loop()
    }

    /// Starts or stops one thread that dispatches. Stopping waits for it, except in a callback.
    fn awThreadedCallbacks(enable: BrokerBoolean) {
        if enable != 0 {
            return dispatch::start_thread();
        }
        dispatch::stop_thread();
        Ok(())
    }
);

/// Ends the main loop that is running, or else the next. A signal handler may call it.
#[unsafe(no_mangle)]
pub extern "C" fn awStopMainLoop() -> BrokerError {
    dispatch::stop_main_loop();
    null_mut()
}

/// Interrupts the dispatch that is waiting, or else the next. A signal handler may call it.
#[unsafe(no_mangle)]
pub extern "C" fn awInterruptDispatch() -> BrokerError {
    dispatch::interrupt();
    null_mut()
}
