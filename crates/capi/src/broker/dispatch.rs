//! Running callbacks.

use atmiq_client::broker::dispatch;

use super::*;

/// Runs the callbacks for one event, of any client that has a general callback.
#[unsafe(no_mangle)]
pub extern "C" fn awDispatch(milliseconds: c_int) -> BrokerError {
    guard(|| dispatch::one(deadline(milliseconds)?))
}

/// Dispatches until it is stopped or interrupted, or a client fails. It waits for the daemon on
/// behalf of clients that reconnect automatically.
#[unsafe(no_mangle)]
pub extern "C" fn awMainLoop() -> BrokerError {
    guard(dispatch::main_loop)
}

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

/// Starts or stops one thread that dispatches. Stopping waits for it, except in a callback.
#[unsafe(no_mangle)]
pub extern "C" fn awThreadedCallbacks(enable: BrokerBoolean) -> BrokerError {
    guard(|| {
        if enable != 0 {
            return dispatch::start_thread();
        }
        dispatch::stop_thread();
        Ok(())
    })
}
