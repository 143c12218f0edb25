//! Client handles: making them and ending them.

use std::{ptr, sync::Arc};

use atmiq_client::{
    Client,
    broker::{Handle, Opening, ThreadTransaction},
};
use atmiq_proto::{
    format::event::NewClient,
    wire::{Operation, request::Attach},
};

use super::*;
use crate::{context, participant};

static CLIENTS: Registry<Handle> = Registry::new(Code::InvalidClient);

pub(super) fn handle(client: BrokerClient) -> Verdict<Arc<Handle>> {
    CLIENTS.get(client)
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    New,
    Reconnect,
    Either,
}

/// # Safety
/// Each name is NULL or a C string, and `client` is NULL or writable.
unsafe fn open(
    mode: Mode,
    is_transactional: bool,
    [host, broker, id, group, application]: [*const c_char; 5],
    descriptor: BrokerConnectionDescriptor,
    client: *mut BrokerClient,
) -> Verdict<()> {
    // SAFETY: by this function's contract.
    unsafe {
        put(client, null_mut())?;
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
        let attach = Attach {
            id: id.map(str::to_owned),
            new,
            may_reconnect: mode != Mode::New,
        };
        let opening = Opening {
            host: optional_text(host)?.unwrap_or_default(),
            broker_name: optional_text(broker)?,
            attach,
            reconnects: options.reconnects,
            is_transactional,
            thread: &CallingThread,
        };
        put(client, CLIENTS.insert(Handle::open(opening)?))
    }
}

/// The XATMI or XA transaction of the calling thread, which Broker calls join.
struct CallingThread;

impl ThreadTransaction for CallingThread {
    fn is_open(&self) -> Verdict<bool> {
        Ok(context::is_in_transaction()? || participant::is_associated())
    }

    fn join(&self, work: &dyn Fn(&mut Client) -> Verdict<()>) -> Verdict<()> {
        context::with_context(|context| participant::route(context, |own| Ok(work(own))))?
    }
}

calls!(
    /// Creates a client. A NULL id has one generated. A host of NULL, "" or "localhost" means
    /// ATMIQ_ADDR, and any other "name:port" is reached over TLS; any Broker name will do.
    fn awNewBrokerClient(
        host: *const c_char,
        broker: *const c_char,
        id: *const c_char,
        group: *const c_char,
        application: *const c_char,
        descriptor: BrokerConnectionDescriptor,
        client: *mut BrokerClient,
    ) {
        let names = [host, broker, id, group, application];
        open(Mode::New, false, names, descriptor, client)
    }

    /// Creates a client, or attaches to the one that has this id.
    fn awNewOrReconnectBrokerClient(
        host: *const c_char,
        broker: *const c_char,
        id: *const c_char,
        group: *const c_char,
        application: *const c_char,
        descriptor: BrokerConnectionDescriptor,
        client: *mut BrokerClient,
    ) {
        let names = [host, broker, id, group, application];
        open(Mode::Either, false, names, descriptor, client)
    }

    /// Attaches to a client that exists.
    fn awReconnectBrokerClient(
        host: *const c_char,
        broker: *const c_char,
        id: *const c_char,
        descriptor: BrokerConnectionDescriptor,
        client: *mut BrokerClient,
    ) {
        let names = [host, broker, id, ptr::null(), ptr::null()];
        open(Mode::Reconnect, false, names, descriptor, client)
    }

    /// As awNewBrokerClient, for a client that can begin transactions.
    fn awNewBrokerTxClient(
        host: *const c_char,
        broker: *const c_char,
        id: *const c_char,
        group: *const c_char,
        application: *const c_char,
        descriptor: BrokerConnectionDescriptor,
        client: *mut BrokerTxClient,
    ) {
        let names = [host, broker, id, group, application];
        open(Mode::New, true, names, descriptor, client)
    }

    /// As awNewOrReconnectBrokerClient, for a client that can begin transactions.
    fn awNewOrReconnectBrokerTxClient(
        host: *const c_char,
        broker: *const c_char,
        id: *const c_char,
        group: *const c_char,
        application: *const c_char,
        descriptor: BrokerConnectionDescriptor,
        client: *mut BrokerTxClient,
    ) {
        let names = [host, broker, id, group, application];
        open(Mode::Either, true, names, descriptor, client)
    }

    /// As awReconnectBrokerClient, for a client that can begin transactions.
    fn awReconnectBrokerTxClient(
        host: *const c_char,
        broker: *const c_char,
        id: *const c_char,
        descriptor: BrokerConnectionDescriptor,
        client: *mut BrokerTxClient,
    ) {
        let names = [host, broker, id, ptr::null(), ptr::null()];
        open(Mode::Reconnect, true, names, descriptor, client)
    }

    /// Frees the handle, even if it reports an error. Unacknowledged events go back to the queue.
    #[twin(awDisconnectTxClient)]
    fn awDisconnectClient(client: BrokerClient) {
        CLIENTS.remove(client)?.close(Operation::Disconnect)
    }

    /// Frees the handle, and deletes the client with its queue and subscriptions.
    #[twin(awDestroyTxClient)]
    fn awDestroyClient(client: BrokerClient) {
        CLIENTS.remove(client)?.close(Operation::Destroy)
    }

    /// Gives a tag that this handle has not given before, or 0 for a dead client.
    fn awMakeTag(client: BrokerClient) -> c_int {
        Ok(handle(client)?.make_tag())
    }
);
