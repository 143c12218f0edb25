//! Subscriptions and their ids.

use atmiq_proto::{format::event::EventSubscription, wire::Operation::Unsubscribe};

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
        filter: filter.filter(|text| !text.is_empty()).map(Into::into),
        matches_characters: true,
    })
}

/// # Safety
/// `first` is NULL or points to `n` subscriptions, whose texts are NULL or C strings.
unsafe fn read_all(n: c_int, first: *const BrokerSubscription) -> Verdict<Vec<EventSubscription>> {
    let one = |one: &BrokerSubscription| {
        // SAFETY: by this function's contract.
        unsafe { read(one.sub_id, one.event_type_name, one.filter) }
    };
    // SAFETY: the same.
    unsafe { list(n, first) }?.iter().map(one).collect()
}

fn pack(all: Vec<EventSubscription>) -> Verdict<*mut BrokerSubscription> {
    let texts = (all.iter()).flat_map(|one| [&one.type_name, one.filter.as_deref().unwrap_or("")]);
    let texts: Vec<_> = texts.map(str::as_bytes).collect();
    c_block(all.len(), &texts, |index, addresses: &[*mut u8]| {
        let EventSubscription { id, filter, .. } = &all[index];
        BrokerSubscription {
            sub_id: *id,
            event_type_name: addresses[2 * index].cast(),
            filter: (filter.as_ref()).map_or(null_mut(), |_| addresses[2 * index + 1].cast()),
        }
    })
}

calls!(
    /// The name may end in a wildcard. A NULL or empty filter takes all. A repeat changes nothing.
    #[twin(awNewTxSubscription)]
    fn awNewSubscription(client: BrokerClient, type_name: *const c_char, filter: *const c_char) {
        handle(client)?.subscribe(vec![read(0, type_name, filter)?])
    }

    /// The same, with an id for awGetSubscriptionIds and callbacks.
    fn awNewSubscriptionWithId(
        client: BrokerClient,
        id: c_int,
        type_name: *const c_char,
        filter: *const c_char,
    ) {
        handle(client)?.subscribe(vec![read(id, type_name, filter)?])
    }

    /// As awNewSubscriptionWithId.
    fn awNewSubscriptionFromStruct(client: BrokerClient, subscription: *const BrokerSubscription) {
        handle(client)?.subscribe(read_all(1, subscription)?)
    }

    /// Makes all of them, or none.
    fn awNewSubscriptionsFromStructs(
        client: BrokerClient,
        n: c_int,
        subscriptions: *const BrokerSubscription,
    ) {
        handle(client)?.subscribe(read_all(n, subscriptions)?)
    }

    /// Needs the name and filter that it was made with.
    #[twin(awCancelTxSubscription)]
    fn awCancelSubscription(client: BrokerClient, type_name: *const c_char, filter: *const c_char) {
        handle(client)?.call(Unsubscribe(vec![read(0, type_name, filter)?]))
    }

    /// Ignores the id.
    fn awCancelSubscriptionFromStruct(
        client: BrokerClient,
        subscription: *const BrokerSubscription,
    ) {
        handle(client)?.call(Unsubscribe(read_all(1, subscription)?))
    }

    /// Cancels all of them, or none.
    fn awCancelSubscriptionsFromStructs(
        client: BrokerClient,
        n: c_int,
        subscriptions: *const BrokerSubscription,
    ) {
        handle(client)?.call(Unsubscribe(read_all(n, subscriptions)?))
    }

    /// Compares the name and filter as text.
    fn awDoesSubscriptionExist(
        client: BrokerClient,
        type_name: *const c_char,
        filter: *const c_char,
        exists: *mut BrokerBoolean,
    ) {
        let handle = handle(client)?;
        let sought = read(0, type_name, filter)?;
        give(exists, || Ok(handle.is_subscribed(&sought)?.into()))
    }

    /// One free releases the list and its texts.
    fn awGetSubscriptions(
        client: BrokerClient,
        n: *mut c_int,
        subscriptions: *mut *mut BrokerSubscription,
    ) {
        let handle = handle(client)?;
        let list = || Ok(handle.status()?.subscriptions);
        give_list(n, subscriptions, list, pack)
    }

    /// Counts from 1 for each handle. Gives 0 for a dead client.
    fn awMakeSubId(client: BrokerClient) -> c_int {
        Ok(handle(client)?.make_subscription_id())
    }

    /// Skips the ids of the client's subscriptions, as awMakeSubId then does too.
    fn awMakeUniqueSubId(client: BrokerClient, id: *mut c_int) {
        let handle = handle(client)?;
        give(id, || handle.make_unique_subscription_id())
    }
);
