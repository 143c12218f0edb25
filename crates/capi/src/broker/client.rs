//! Client handles: making them, sharing them among threads, and ending them.

use std::{
    collections::HashMap,
    ffi::{c_char, c_int, c_void},
    hash::{BuildHasher, RandomState},
    ptr::null_mut,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use atmiq_client::transport::network;
use atmiq_proto::{
    format::{
        endpoint::Endpoint,
        event::{Code, TypeDef, Verdict, check_client_id},
    },
    wire::{BrokerReply, ClientStatus, NewClient, Operation, TypeAccess},
};

use super::{
    callbacks, descriptor,
    error::guard,
    handles::{Registry, optional_text, out, text},
    link::{Link, unexpected_reply},
    types::*,
};

const DEFAULT_PORT: &str = "6849";

type Access = (Arc<TypeDef>, bool, bool);

pub(super) struct Handle {
    pub id: String,
    pub settings: NewClient,
    pub host: String,
    pub broker_name: String,
    pub is_transactional: bool,
    /// How many threads are in a get.
    pub getters: AtomicUsize,
    pub is_interrupted: AtomicBool,
    pub subscription_ids: Mutex<super::subscribe::Ids>,
    last_tag: AtomicU64,
    link: Mutex<Link>,
    /// How many threads are waiting for `link`.
    contenders: AtomicUsize,
    types: Mutex<HashMap<String, Access>>,
    /// With the address of its data.
    on_connection: Mutex<(BrokerConnectionCallback, usize)>,
}

static CLIENTS: Registry<Handle> = Registry::new(Code::InvalidClient);

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn handle(client: BrokerClient) -> Verdict<Arc<Handle>> {
    CLIENTS.get(client)
}

pub(super) fn check(client: BrokerClient) -> Verdict<()> {
    handle(client).map(drop)
}

impl Handle {
    /// The lock is not fair, so a thread that waits in slices would keep it from the others.
    pub fn give_way(&self) {
        for _ in 0..100 {
            if self.contenders.load(SeqCst) == 0 {
                break;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    pub fn forget_types(&self) {
        lock(&self.types).clear();
    }
}

pub(super) fn with_link<T>(
    client: BrokerClient,
    action: impl FnOnce(&mut Link) -> Verdict<T>,
) -> Verdict<T> {
    let handle = handle(client)?;
    handle.contenders.fetch_add(1, SeqCst);
    let mut link = lock(&handle.link);
    handle.contenders.fetch_sub(1, SeqCst);
    let result = action(&mut link);
    let news = std::mem::take(&mut link.news);
    // The callback may use the client.
    drop(link);
    for state in news {
        handle.forget_types();
        let (callback, data) = *lock(&handle.on_connection);
        if let Some(callback) = callback {
            // SAFETY: the program registered this function for this data.
            callbacks::as_callback(|| unsafe { callback(client, state, data as *mut c_void) });
        }
    }
    result
}

pub(super) fn call(client: BrokerClient, operation: Operation) -> Verdict<BrokerReply> {
    with_link(client, |link| link.call(operation))
}

pub(super) fn status(client: BrokerClient) -> Verdict<ClientStatus> {
    match call(client, Operation::Status)? {
        BrokerReply::Status(status) => Ok(status),
        _ => Err(unexpected_reply()),
    }
}

/// A type's definition, and whether the client may publish it and subscribe to it.
pub(super) fn type_access(client: BrokerClient, name: &str) -> Verdict<Access> {
    let handle = handle(client)?;
    if let Some(known) = lock(&handle.types).get(name) {
        return Ok(known.clone());
    }
    let BrokerReply::Type(found) = call(client, Operation::Type(name.to_owned()))? else {
        return Err(unexpected_reply());
    };
    let access = (
        found.definition.into(),
        found.can_publish,
        found.can_subscribe,
    );
    lock(&handle.types).insert(name.to_owned(), Access::clone(&access));
    Ok(access)
}

pub(super) fn visible_types(client: BrokerClient) -> Verdict<Vec<TypeAccess>> {
    match call(client, Operation::Types)? {
        BrokerReply::Types(types) => Ok(types),
        _ => Err(unexpected_reply()),
    }
}

/// Random, since replies to an earlier handle's requests may still be in the queue.
fn tag_seed() -> u64 {
    // A forked process inherits the hasher's keys.
    RandomState::new().hash_one((std::process::id(), Instant::now())) >> 32
}

pub(super) fn make_tag(client: BrokerClient) -> Verdict<i32> {
    let last = handle(client)?.last_tag.fetch_add(1, SeqCst);
    Ok((last % i32::MAX as u64) as i32 + 1)
}

/// For the calls that give a value in place of an error.
pub(super) fn value_or<T>(fallback: T, body: impl FnOnce() -> Verdict<T>) -> T {
    let mut value = fallback;
    guard(|| body().map(|given| value = given));
    value
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opening {
    New,
    Reconnect,
    Either,
}

/// The address of the daemon at `host`, or `None` for the one at `ATMIQ_ADDR`.
fn address_of(host: &str) -> Verdict<Option<String>> {
    let (name, port) = match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => (name, port),
        _ => (host, DEFAULT_PORT),
    };
    if (name.is_empty() || name.eq_ignore_ascii_case("localhost")) && port.parse::<u16>().is_ok() {
        return Ok(None);
    }
    let address = format!("tls://{name}:{port}");
    let endpoint = address
        .parse::<Endpoint>()
        .map_err(|why| Code::HostNotFound.because(why))?;
    match network::resolve(&endpoint) {
        Ok(_) => Ok(Some(address)),
        Err(cause) => Err(Code::HostNotFound.because(format!("cannot find {name}: {cause}"))),
    }
}

/// # Safety
/// Each name is NULL or a C string, and `client` is NULL or writable.
pub(super) unsafe fn open(
    opening: Opening,
    is_transactional: bool,
    [host, broker, id, group, application]: [*const c_char; 5],
    descriptor: BrokerConnectionDescriptor,
    client: *mut BrokerClient,
) -> BrokerError {
    // SAFETY: by this function's contract.
    guard(|| unsafe {
        out(client)?.set(null_mut());
        let options = descriptor::options(descriptor)?;
        let host = optional_text(host)?.unwrap_or_default();
        let address = address_of(host)?;
        let host = address.as_ref().map_or("localhost", |_| host).to_owned();
        let broker_name = optional_text(broker)?.unwrap_or("atmiq").to_owned();
        let (id, new) = match opening {
            Opening::Reconnect => (Some(text(id)?), None),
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
        id.map(check_client_id).transpose()?;
        let (id, may_exist) = (id.map(str::to_owned), opening != Opening::New);
        let (link, status) = Link::open(address, id, new, may_exist, options.reconnects)?;
        out(client)?.set(CLIENTS.insert(Handle {
            id: status.id,
            settings: status.settings,
            host,
            broker_name,
            is_transactional,
            getters: 0.into(),
            is_interrupted: false.into(),
            subscription_ids: Mutex::default(),
            last_tag: tag_seed().into(),
            link: link.into(),
            contenders: 0.into(),
            types: Mutex::default(),
            on_connection: Mutex::default(),
        }));
        Ok(())
    })
}

fn close(client: BrokerClient, farewell: Operation) -> Verdict<()> {
    let handle = CLIENTS.remove(client)?;
    callbacks::forget(client);
    lock(&handle.link).close(farewell)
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
    unsafe { open(Opening::New, false, names, descriptor, client) }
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
    unsafe { open(Opening::Either, false, names, descriptor, client) }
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
    unsafe { open(Opening::Reconnect, false, names, descriptor, client) }
}

/// Frees the handle, even if it reports an error. Unacknowledged events go back to the queue.
#[unsafe(no_mangle)]
pub extern "C" fn awDisconnectClient(client: BrokerClient) -> BrokerError {
    guard(|| close(client, Operation::Disconnect))
}

/// Frees the handle, and deletes the client with its queue and subscriptions.
#[unsafe(no_mangle)]
pub extern "C" fn awDestroyClient(client: BrokerClient) -> BrokerError {
    guard(|| close(client, Operation::Destroy))
}

/// Gives a tag that this handle has not given before, or 0 for a dead client.
#[unsafe(no_mangle)]
pub extern "C" fn awMakeTag(client: BrokerClient) -> c_int {
    value_or(0, || make_tag(client))
}

/// The callback runs within the call that notices the change. NULL removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awRegisterClientConnectionCallback(
    client: BrokerClient,
    callback: BrokerConnectionCallback,
    data: *mut c_void,
) -> BrokerError {
    guard(|| {
        *lock(&handle(client)?.on_connection) = (callback, data as usize);
        Ok(())
    })
}
