//! Client handles: making them and ending them.

use std::sync::Arc;

use atmiq_client::broker::{ConnectionState, Handle, Opening};
use atmiq_proto::{self, format::event::NewClient};

use super::{thread::CallingThread, *};

pub(super) static CLIENTS: Registry<Handle> = Registry::new(Code::InvalidClient);

/// Runs the body of an export that takes a client.
pub(super) fn with_client(
    client: BrokerClient,
    body: impl FnOnce(&Arc<Handle>) -> Verdict<()>,
) -> BrokerError {
    guard(|| body(&CLIENTS.get(client)?))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    New,
    Reconnect,
    Either,
}

/// # Safety
/// Each name is NULL or a C string, and `client` is NULL or writable.
pub(super) unsafe fn open(
    mode: Mode,
    is_transactional: bool,
    [host, broker, id, group, application]: [*const c_char; 5],
    descriptor: BrokerConnectionDescriptor,
    client: *mut BrokerClient,
) -> BrokerError {
    // SAFETY: by this function's contract.
    guard(|| unsafe {
        out(client)?.set(null_mut());
        let options = descriptor::options(descriptor)?;
        let (id, new) = match mode {
            Mode::Reconnect => (Some(text(id)?), None),
            _ => {
                let new = NewClient {
                    group: text(group)?.to_owned(),
                    application: text(application)?.to_owned(),
                    is_shared: options.shares_state,
                    keeps_publisher_order: options.keeps_publisher_order,
                };
                (optional_text(id)?, Some(new))
            }
        };
        let opening = Opening {
            host: optional_text(host)?.unwrap_or_default(),
            broker_name: optional_text(broker)?,
            id,
            new,
            may_exist: mode != Mode::New,
            reconnects: options.reconnects,
            is_transactional,
            thread: &CallingThread,
        };
        give(client, || Ok(CLIENTS.insert(Handle::open(&opening)?)))
    })
}

/// What a program registers with a callback, which only its own function follows.
#[derive(Clone, Copy)]
pub(super) struct Registration(pub BrokerClient, pub *mut c_void);

// SAFETY: the library never follows either pointer.
unsafe impl Send for Registration {}
// SAFETY: the same.
unsafe impl Sync for Registration {}

impl Registration {
    pub fn pointers(self) -> (BrokerClient, *mut c_void) {
        (self.0, self.1)
    }
}

/// Creates a client. A NULL id has one generated. A host of NULL, "" or "localhost" means
/// ATMIQ_ADDR, and any other "name:port" is reached over TLS; any Broker name will do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awNewBrokerClient(
    host: *const c_char,
    broker: *const c_char,
    id: *const c_char,
    group: *const c_char,
    application: *const c_char,
    descriptor: BrokerConnectionDescriptor,
    client: *mut BrokerClient,
) -> BrokerError {
    let names = [host, broker, id, group, application];
    // SAFETY: by the contract in `pointer`.
    unsafe { open(Mode::New, false, names, descriptor, client) }
}

/// Creates a client, or attaches to the one that has this id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awNewOrReconnectBrokerClient(
    host: *const c_char,
    broker: *const c_char,
    id: *const c_char,
    group: *const c_char,
    application: *const c_char,
    descriptor: BrokerConnectionDescriptor,
    client: *mut BrokerClient,
) -> BrokerError {
    let names = [host, broker, id, group, application];
    // SAFETY: by the contract in `pointer`.
    unsafe { open(Mode::Either, false, names, descriptor, client) }
}

/// Attaches to a client that exists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awReconnectBrokerClient(
    host: *const c_char,
    broker: *const c_char,
    id: *const c_char,
    descriptor: BrokerConnectionDescriptor,
    client: *mut BrokerClient,
) -> BrokerError {
    let names = [host, broker, id, std::ptr::null(), std::ptr::null()];
    // SAFETY: by the contract in `pointer`.
    unsafe { open(Mode::Reconnect, false, names, descriptor, client) }
}

/// Frees the handle, even if it reports an error. Unacknowledged events go back to the queue.
#[unsafe(no_mangle)]
pub extern "C" fn awDisconnectClient(client: BrokerClient) -> BrokerError {
    guard(|| CLIENTS.remove(client)?.disconnect())
}

/// Frees the handle, and deletes the client with its queue and subscriptions.
#[unsafe(no_mangle)]
pub extern "C" fn awDestroyClient(client: BrokerClient) -> BrokerError {
    guard(|| CLIENTS.remove(client)?.destroy())
}

/// Gives a tag that this handle has not given before, or 0 for a dead client.
#[unsafe(no_mangle)]
pub extern "C" fn awMakeTag(client: BrokerClient) -> c_int {
    guard_or(0, || Ok(CLIENTS.get(client)?.make_tag()))
}

/// The callback runs within the call that notices the change. NULL removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awRegisterClientConnectionCallback(
    client: BrokerClient,
    callback: BrokerConnectionCallback,
    data: *mut c_void,
) -> BrokerError {
    let registration = Registration(client, data);
    with_client(client, |handle| {
        handle.on_connection(callback.map(|function| {
            Arc::new(move |state| {
                let (client, data) = registration.pointers();
                let state = match state {
                    ConnectionState::Disconnected => AW_CONNECT_STATE_DISCONNECTED,
                    ConnectionState::Connected => AW_CONNECT_STATE_CONNECTED,
                    ConnectionState::Reconnected => AW_CONNECT_STATE_RECONNECTED,
                };
                // SAFETY: the program registered this function for this data.
                unsafe { function(client, state, data) }
            }) as _
        }));
        Ok(())
    })
}
