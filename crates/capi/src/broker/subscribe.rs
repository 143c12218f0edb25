//! Subscriptions and their ids.

use std::{
    collections::HashSet,
    ffi::{c_char, c_int},
    ptr::null_mut,
};

use atmiq_proto::{
    format::event::{Code, Verdict},
    wire::{EventSubscription, Operation},
};

use super::{
    client::{call, check, handle, lock, status, value_or},
    error::guard,
    handles::{c_array, optional_text, out, text},
    send::list,
    types::*,
};

#[derive(Default)]
pub(super) struct Ids {
    last: i32,
    taken: HashSet<i32>,
}

impl Ids {
    fn make(&mut self) -> i32 {
        loop {
            self.last = self.last % i32::MAX + 1;
            if !self.taken.contains(&self.last) {
                return self.last;
            }
        }
    }
}

/// # Safety
/// Each text is NULL or a C string.
unsafe fn read(
    id: c_int,
    type_name: *const c_char,
    filter: *const c_char,
) -> Verdict<EventSubscription> {
    // SAFETY: by this function's contract.
    let (type_name, filter) = unsafe { (text(type_name)?, optional_text(filter)?) };
    Ok(EventSubscription {
        id,
        type_name: type_name.to_owned(),
        filter: filter
            .filter(|filter| !filter.is_empty())
            .map(str::to_owned),
        matches_characters: true,
    })
}

/// # Safety
/// `first` is NULL or points to `n` subscriptions, whose texts are NULL or C strings.
unsafe fn read_all(n: c_int, first: *const BrokerSubscription) -> Verdict<Vec<EventSubscription>> {
    // SAFETY: by this function's contract.
    unsafe {
        list(n, first)?
            .iter()
            .map(|s| read(s.sub_id, s.event_type_name, s.filter))
            .collect()
    }
}

fn subscribe(client: BrokerClient, wanted: Vec<EventSubscription>) -> Verdict<()> {
    check(client)?;
    if wanted.iter().any(|subscription| subscription.id < 0) {
        return Err(Code::OutOfRange.because("a subscription id is negative"));
    }
    call(client, Operation::Subscribe(wanted)).map(drop)
}

/// The texts follow the array, so that one `free` releases all.
fn pack(subscriptions: &[EventSubscription]) -> Verdict<*mut BrokerSubscription> {
    let mut bytes = vec![0_u8; subscriptions.len() * size_of::<BrokerSubscription>()];
    let mut append = |text: &str| {
        let offset = bytes.len();
        bytes.extend(text.bytes().chain([0]));
        offset
    };
    let offsets: Vec<_> = subscriptions
        .iter()
        .map(|s| {
            (
                s.id,
                append(&s.type_name),
                s.filter.as_deref().map(&mut append),
            )
        })
        .collect();
    let block = c_array(&bytes)?;
    let array = block.cast::<BrokerSubscription>();
    let at = |offset| block.wrapping_add(offset).cast();
    for (index, (sub_id, name, filter)) in offsets.into_iter().enumerate() {
        let entry = BrokerSubscription {
            sub_id,
            event_type_name: at(name),
            filter: filter.map_or(null_mut(), at),
        };
        // SAFETY: the block starts with room for the array, and malloc aligns it for any type.
        unsafe { array.add(index).write(entry) };
    }
    Ok(array)
}

/// The name may end in a wildcard. A NULL or empty filter takes all. A repeat changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awNewSubscription(
    client: BrokerClient,
    type_name: *const c_char,
    filter: *const c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { awNewSubscriptionWithId(client, 0, type_name, filter) }
}

/// The same, with an id for awGetSubscriptionIds and callbacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awNewSubscriptionWithId(
    client: BrokerClient,
    id: c_int,
    type_name: *const c_char,
    filter: *const c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe { subscribe(client, vec![read(id, type_name, filter)?]) })
}

/// As awNewSubscriptionWithId.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awNewSubscriptionFromStruct(
    client: BrokerClient,
    subscription: *const BrokerSubscription,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { awNewSubscriptionsFromStructs(client, 1, subscription) }
}

/// Makes all of them, or none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awNewSubscriptionsFromStructs(
    client: BrokerClient,
    n: c_int,
    subscriptions: *const BrokerSubscription,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe { subscribe(client, read_all(n, subscriptions)?) })
}

/// Needs the name and filter that it was made with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awCancelSubscription(
    client: BrokerClient,
    type_name: *const c_char,
    filter: *const c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let unwanted = vec![read(0, type_name, filter)?];
        call(client, Operation::Unsubscribe(unwanted)).map(drop)
    })
}

/// Ignores the id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awCancelSubscriptionFromStruct(
    client: BrokerClient,
    subscription: *const BrokerSubscription,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { awCancelSubscriptionsFromStructs(client, 1, subscription) }
}

/// Cancels all of them, or none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awCancelSubscriptionsFromStructs(
    client: BrokerClient,
    n: c_int,
    subscriptions: *const BrokerSubscription,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe { call(client, Operation::Unsubscribe(read_all(n, subscriptions)?)).map(drop) })
}

/// Compares the name and filter as text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awDoesSubscriptionExist(
    client: BrokerClient,
    type_name: *const c_char,
    filter: *const c_char,
    exists: *mut BrokerBoolean,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let (held, sought) = (status(client)?.subscriptions, read(0, type_name, filter)?);
        let is_it =
            |s: &EventSubscription| s.type_name == sought.type_name && s.filter == sought.filter;
        out(exists)?.set(held.iter().any(is_it).into());
        Ok(())
    })
}

/// One free releases the list and its texts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetSubscriptions(
    client: BrokerClient,
    n: *mut c_int,
    subscriptions: *mut *mut BrokerSubscription,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let (held, n) = (status(client)?.subscriptions, out(n)?);
        out(subscriptions)?.set(pack(&held)?);
        n.set(held.len() as c_int);
        Ok(())
    })
}

/// Counts from 1 for each handle. Gives 0 for a dead client.
#[unsafe(no_mangle)]
pub extern "C" fn awMakeSubId(client: BrokerClient) -> c_int {
    value_or(0, || Ok(lock(&handle(client)?.subscription_ids).make()))
}

/// Skips the ids of the client's subscriptions, as awMakeSubId then does too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awMakeUniqueSubId(client: BrokerClient, id: *mut c_int) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let (held, handle) = (status(client)?.subscriptions, handle(client)?);
        let mut ids = lock(&handle.subscription_ids);
        ids.taken = held.iter().map(|subscription| subscription.id).collect();
        out(id)?.set(ids.make());
        Ok(())
    })
}
