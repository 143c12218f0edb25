//! Events as wholes.

use std::{
    collections::BTreeSet,
    ffi::CString,
    sync::{Arc, Mutex},
};

use atmiq_client::broker::lock;
use atmiq_proto::format::event::check_type_name;

use super::*;

static EVENTS: Registry<Mutex<LiveEvent>> = Registry::new(Code::InvalidEvent);

pub(super) fn new_event(event: LiveEvent) -> BrokerEvent {
    EVENTS.insert(Mutex::new(event))
}

/// The event is locked meanwhile, so `body` must not use another handle, which may be the same.
pub(super) fn with_event<R>(
    event: BrokerEvent,
    body: impl FnOnce(&mut LiveEvent) -> Verdict<R>,
) -> Verdict<R> {
    let event = EVENTS.get(event)?;
    body(&mut lock(&event))
}

pub(super) fn map_events<T>(events: &[BrokerEvent], map: fn(&LiveEvent) -> T) -> Verdict<Vec<T>> {
    let one = |&event| with_event(event, |live| Ok(map(live)));
    events.iter().map(one).collect()
}

pub(super) fn delete_event(event: BrokerEvent) {
    EVENTS.remove(event).ok();
}

pub(super) fn event_array(events: Vec<LiveEvent>) -> Verdict<*mut BrokerEvent> {
    let events: Vec<_> = events.into_iter().map(new_event).collect();
    c_array(&events).inspect_err(|_| events.iter().copied().for_each(delete_event))
}

/// After a failure the list is empty.
pub(super) unsafe fn give_events(
    n: *mut c_int,
    events: *mut *mut BrokerEvent,
    get: impl FnOnce() -> Verdict<Vec<LiveEvent>>,
) -> Verdict<()> {
    // SAFETY: the caller's contract is this function's.
    unsafe {
        put(n, 0)?;
        put(events, null_mut())?;
        give_list(n, events, get, event_array)
    }
}

/// `None` for a NULL client, which leaves events unchecked.
pub(super) fn definition_if_checked(
    client: BrokerClient,
    name: &str,
) -> Verdict<Option<Arc<TypeDef>>> {
    let definition = (!client.is_null()).then(|| handle(client)?.definition(name));
    definition.transpose()
}

/// Names are kept for good, since programs use them after deleting the event.
fn name_part(event: BrokerEvent, part: impl FnOnce(&str) -> &str) -> Verdict<*mut c_char> {
    static NAMES: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let name = with_event(event, |live| Ok(CString::new(part(&live.event.type_name))))?;
    let name = name.unwrap_or_default();
    let mut names = lock(&NAMES);
    names.insert(name.clone());
    let kept = names.get(&name);
    Ok(kept.map_or(null_mut(), |name| name.as_ptr().cast_mut()))
}

calls!(
    /// With a NULL client the event is unchecked: it takes any field.
    fn awNewBrokerEvent(client: BrokerClient, type_name: *const c_char, event: *mut BrokerEvent) {
        let (name, event) = (text(type_name)?, out(event)?);
        check_type_name(name)?;
        let definition = definition_if_checked(client, name)?;
        event.write(new_event(LiveEvent::local(Event::new(name), definition)));
        Ok(())
    }

    fn awDeleteEvent(event: BrokerEvent) {
        EVENTS.remove(event).map(drop)
    }

    /// NULL for an invalid event. A copy of a request can be replied to.
    fn awCopyEvent(event: BrokerEvent) -> BrokerEvent {
        with_event(event, |live| Ok(live.clone())).map(new_event)
    }

    /// NULL for an invalid event. Do not free this name, nor the next two.
    fn awGetEventTypeName(event: BrokerEvent) -> *mut c_char {
        name_part(event, |name| name)
    }

    fn awGetEventTypeBaseName(event: BrokerEvent) -> *mut c_char {
        name_part(event, |name| {
            name.rsplit_once("::").map_or(name, |(_, base)| base)
        })
    }

    fn awGetEventTypeScopeName(event: BrokerEvent) -> *mut c_char {
        name_part(event, |name| {
            name.rsplit_once("::").map_or("", |(scope, _)| scope)
        })
    }

    /// Text for display: the type's name, then a line for each field. The caller frees it.
    fn awEventToString(event: BrokerEvent) -> *mut c_char {
        with_event(event, |live| c_string(live.event.to_string().as_bytes()))
    }

    /// 0 turns off the check for duplicates.
    fn awSetEventPublishSequenceNumber(event: BrokerEvent, number: BrokerLong) {
        with_event(event, |live| {
            if number < 0 {
                return Err(Code::OutOfRange.because("a publish sequence number is negative"));
            }
            live.publish_number = number;
            Ok(())
        })
    }

    fn awGetEventPublishSequenceNumber(event: BrokerEvent) -> BrokerLong {
        with_event(event, |live| Ok(live.publish_number))
    }

    /// 0 for a local, volatile or invalid event.
    fn awGetEventReceiptSequenceNumber(event: BrokerEvent) -> BrokerLong {
        with_event(event, |live| Ok(live.receipt))
    }

    /// The caller frees the ids. NULL with `n` 0 for a delivered event, and -1 for a local one.
    fn awGetSubscriptionIds(event: BrokerEvent, n: *mut c_int) -> *mut c_int {
        let n = out(n)?;
        let ids = with_event(event, |live| Ok(live.subscription_ids.clone()));
        let ids = ids.unwrap_or_default();
        n.write(ids.as_ref().map_or(-1, |ids| ids.len() as c_int));
        let ids = ids.filter(|ids| !ids.is_empty());
        ids.map_or(Ok(null_mut()), |ids| c_array(&ids))
    }

    fn awValidateEvent(client: BrokerClient, event: BrokerEvent) {
        let name = with_event(event, |live| Ok(live.event.type_name.clone()))?;
        let definition = handle(client)?.definition(&name)?;
        with_event(event, |live| live.event.validate(&definition))
    }

    /// The caller frees the data. Later versions of atmiq will read it; a Broker will not.
    fn awEventToBinData(event: BrokerEvent, data: *mut *mut c_char, size: *mut c_int) {
        let (data, size) = (out(data)?, out(size)?);
        let bytes = with_event(event, |live| Ok(live.event.to_bytes()))?;
        let length = c_int::try_from(bytes.len())
            .map_err(|_| Code::OutOfRange.because("the event's size does not fit an int"))?;
        data.write(c_array(&bytes)?.cast());
        size.write(length);
        Ok(())
    }

    fn awEventFromBinData(
        client: BrokerClient,
        data: *const c_char,
        size: c_int,
        event: *mut BrokerEvent,
    ) {
        if data.is_null() {
            return Err(null());
        }
        let bytes = list(size, data.cast())?;
        give(event, || {
            let decoded = Event::from_bytes(bytes)?;
            let definition = definition_if_checked(client, &decoded.type_name)?;
            if let Some(definition) = &definition {
                decoded.validate(definition)?;
            }
            Ok(new_event(LiveEvent::local(decoded, definition)))
        })
    }
);
