//! Each client's callbacks, and running them on an event.

use std::{
    cell::Cell,
    collections::BTreeMap,
    ffi::{c_int, c_void},
    sync::{Condvar, Mutex, PoisonError},
};

use atmiq_proto::{
    format::event::{Code, Value, Verdict},
    wire::Acknowledgement,
};

use super::{
    client,
    error::guard,
    event::{LiveEvent, delete_event, new_event},
    handles::{lock, null},
    receive, reply,
    types::{BrokerBoolean, BrokerCallback, BrokerClient, BrokerError, BrokerEvent},
};

#[derive(Clone, Copy)]
struct Callback {
    function: unsafe extern "C" fn(BrokerClient, BrokerEvent, *mut c_void) -> BrokerBoolean,
    /// The program's pointer, which only its own function follows.
    data: usize,
}

impl Callback {
    fn new(function: BrokerCallback, data: *mut c_void) -> Verdict<Self> {
        let (function, data) = (function.ok_or_else(null)?, data.expose_provenance());
        Ok(Self { function, data })
    }

    /// Each gets an event of its own, so none sees what another has changed.
    fn accepts(self, client: BrokerClient, event: &LiveEvent) -> bool {
        let event = new_event(event.clone());
        let data = std::ptr::with_exposed_provenance_mut(self.data);
        // SAFETY: the program registered the function with this pointer.
        let answer = as_callback(|| unsafe { (self.function)(client, event, data) });
        delete_event(event);
        answer != 0
    }
}

#[derive(Default)]
pub(super) struct Listener {
    general: Option<Callback>,
    by_subscription: BTreeMap<c_int, Callback>,
    /// With whether the last reply cancels it.
    by_tag: BTreeMap<c_int, (Callback, bool)>,
    /// The replies so far to each request that a thread waits on.
    pub replies: BTreeMap<c_int, Vec<LiveEvent>>,
    /// One thread at a time fetches and handles a client's events, which keeps them in order.
    pub is_busy: bool,
    pub is_closing: bool,
}

/// The clients that have a general callback, by handle.
pub(super) static LISTENERS: Mutex<BTreeMap<usize, Listener>> = Mutex::new(BTreeMap::new());
/// Signalled when a listener comes, goes or stops being busy.
pub(super) static CHANGED: Condvar = Condvar::new();

thread_local! {
    pub(super) static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Restores the mark, since a connection callback can run inside another callback.
pub(super) fn as_callback<R>(body: impl FnOnce() -> R) -> R {
    let was_in_callback = IS_IN_CALLBACK.replace(true);
    let result = body();
    IS_IN_CALLBACK.set(was_in_callback);
    result
}

pub(super) fn with_listener<R>(
    client: BrokerClient,
    body: impl FnOnce(&mut Listener) -> R,
) -> Verdict<R> {
    let result = lock(&LISTENERS).get_mut(&client.addr()).map(body);
    result.ok_or_else(|| Code::BadState.because("the client has no general callback"))
}

pub(super) fn forget(client: BrokerClient) {
    lock(&LISTENERS).remove(&client.addr());
    CHANGED.notify_all();
}

pub(super) fn tag_of(event: &LiveEvent) -> Option<c_int> {
    match event.event.envelope("tag") {
        Some(Value::Int(tag)) => Some(*tag),
        _ => None,
    }
}

impl Listener {
    fn choose(&mut self, event: &LiveEvent) -> Vec<Callback> {
        let mut chosen = Vec::new();
        if let Some(tag) = tag_of(event)
            && let Some(&(callback, cancels)) = self.by_tag.get(&tag)
        {
            chosen.push(callback);
            if cancels && reply::is_last(&event.event) {
                self.by_tag.remove(&tag);
            }
        }
        let ids = event.subscription_ids.as_deref().unwrap_or_default();
        let matching = self.by_subscription.iter();
        chosen.extend(matching.filter_map(|(id, callback)| ids.contains(id).then_some(callback)));
        if chosen.is_empty() {
            chosen.extend(self.general);
        }
        chosen
    }
}

/// Volatile events need no acknowledgement.
pub(super) fn acknowledge(client: BrokerClient, events: &[LiveEvent]) -> Verdict<()> {
    let receipts = events.iter().map(|event| event.receipt);
    let receipts: Vec<i64> = receipts.filter(|&receipt| receipt != 0).collect();
    if receipts.is_empty() {
        return Ok(());
    }
    receive::acknowledge(client, Acknowledgement::Only(receipts))
}

pub(super) fn run(client: BrokerClient, event: LiveEvent) -> Verdict<()> {
    let chosen = with_listener(client, |listener| listener.choose(&event)).unwrap_or_default();
    let mut is_accepted = !chosen.is_empty();
    for callback in chosen {
        is_accepted &= callback.accepts(client, &event);
    }
    if !is_accepted {
        return Ok(());
    }
    acknowledge(client, &[event]).or_else(|refusal| match refusal.code {
        // A callback may have acknowledged the event itself, or disconnected.
        Code::InvalidAcknowledgement | Code::InvalidClient => Ok(()),
        _ => Err(refusal),
    })
}

fn check_subscription_id(id: c_int) -> Verdict<()> {
    match id {
        0.. => Ok(()),
        _ => Err(Code::OutOfRange.because("a subscription id is negative")),
    }
}

/// It runs for events that no other callback matches. An event that a callback refuses stays
/// unacknowledged, and comes again after a reconnection.
#[unsafe(no_mangle)]
pub extern "C" fn awRegisterCallback(
    client: BrokerClient,
    function: BrokerCallback,
    data: *mut c_void,
) -> BrokerError {
    guard(|| {
        client::check(client)?;
        let callback = Callback::new(function, data)?;
        lock(&LISTENERS).entry(client.addr()).or_default().general = Some(callback);
        CHANGED.notify_all();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn awRegisterCallbackForSubId(
    client: BrokerClient,
    id: c_int,
    function: BrokerCallback,
    data: *mut c_void,
) -> BrokerError {
    guard(|| {
        client::check(client)?;
        check_subscription_id(id)?;
        let callback = Callback::new(function, data)?;
        with_listener(client, |listener| {
            listener.by_subscription.insert(id, callback);
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn awRegisterCallbackForTag(
    client: BrokerClient,
    tag: c_int,
    cancel_when_done: BrokerBoolean,
    function: BrokerCallback,
    data: *mut c_void,
) -> BrokerError {
    guard(|| {
        client::check(client)?;
        let entry = (Callback::new(function, data)?, cancel_when_done != 0);
        with_listener(client, |listener| {
            listener.by_tag.insert(tag, entry);
        })
    })
}

/// Outside a callback, it first waits for any that is running for this client.
#[unsafe(no_mangle)]
pub extern "C" fn awCancelCallbacks(client: BrokerClient) -> BrokerError {
    guard(|| {
        client::check(client)?;
        // An event that another thread is fetching must still find its callback.
        let closing = with_listener(client, |listener| listener.is_closing = true);
        if closing.is_ok() && !IS_IN_CALLBACK.get() {
            let idle = CHANGED.wait_while(lock(&LISTENERS), |all| {
                all.get(&client.addr()).is_some_and(|one| one.is_busy)
            });
            drop(idle.unwrap_or_else(PoisonError::into_inner));
        }
        forget(client);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn awCancelCallbackForSubId(client: BrokerClient, id: c_int) -> BrokerError {
    guard(|| {
        client::check(client)?;
        check_subscription_id(id)?;
        with_listener(client, |listener| listener.by_subscription.remove(&id)).ok();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn awCancelCallbackForTag(client: BrokerClient, tag: c_int) -> BrokerError {
    guard(|| {
        client::check(client)?;
        with_listener(client, |listener| listener.by_tag.remove(&tag)).ok();
        Ok(())
    })
}
