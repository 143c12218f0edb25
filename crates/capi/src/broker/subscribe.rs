//! Subscriptions and their ids.

use atmiq_proto::format::event::EventSubscription;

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
        handle(client)?.unsubscribe(vec![read(0, type_name, filter)?])
    }

    /// Ignores the id.
    fn awCancelSubscriptionFromStruct(
        client: BrokerClient,
        subscription: *const BrokerSubscription,
    ) {
        handle(client)?.unsubscribe(read_all(1, subscription)?)
    }

    /// Cancels all of them, or none.
    fn awCancelSubscriptionsFromStructs(
        client: BrokerClient,
        n: c_int,
        subscriptions: *const BrokerSubscription,
    ) {
        handle(client)?.unsubscribe(read_all(n, subscriptions)?)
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
