//! Subscriptions and their ids.

use atmiq_proto::{self, format::event::EventSubscription};

use super::*;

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

/// The texts follow the array, so that one `free` releases all.
fn pack(subscriptions: Vec<EventSubscription>) -> Verdict<*mut BrokerSubscription> {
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
    with_client(client, |handle| unsafe {
        handle.subscribe(vec![read(id, type_name, filter)?])
    })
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
    with_client(client, |handle| unsafe {
        handle.subscribe(read_all(n, subscriptions)?)
    })
}

/// Needs the name and filter that it was made with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awCancelSubscription(
    client: BrokerClient,
    type_name: *const c_char,
    filter: *const c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        handle.unsubscribe(vec![read(0, type_name, filter)?])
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
    with_client(client, |handle| unsafe {
        handle.unsubscribe(read_all(n, subscriptions)?)
    })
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
    with_client(client, |handle| unsafe {
        let sought = read(0, type_name, filter)?;
        give(exists, || Ok(handle.is_subscribed(&sought)?.into()))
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
    with_client(client, |handle| unsafe {
        give_list(
            n,
            subscriptions,
            || Ok(handle.status()?.subscriptions),
            pack,
        )
    })
}

/// Counts from 1 for each handle. Gives 0 for a dead client.
#[unsafe(no_mangle)]
pub extern "C" fn awMakeSubId(client: BrokerClient) -> c_int {
    guard_or(0, || Ok(CLIENTS.get(client)?.make_subscription_id()))
}

/// Skips the ids of the client's subscriptions, as awMakeSubId then does too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awMakeUniqueSubId(client: BrokerClient, id: *mut c_int) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    with_client(client, |handle| unsafe {
        give(id, || handle.make_unique_subscription_id())
    })
}
