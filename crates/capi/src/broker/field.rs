//! The calls on fields that are the same for every type, structs, and the tag.

use super::{
    field_generic::code_of,
    field_values::{CValue, get, read, set, with_field, with_fields},
    *,
};

/// With a NULL field, the top level. One `free` releases the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetFieldNames(
    event: BrokerEvent,
    field: *const c_char,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let field = optional_text(field)?.filter(|field| !field.is_empty());
        let list = || with_fields(event, |event, checked| event.field_names(field, checked));
        give_list(n, names, list, c_string_list)
    })
}

/// `rows[]` asks about the elements of `rows`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEventFieldType(
    event: BrokerEvent,
    field: *const c_char,
    field_type: *mut c_short,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { read(event, field, field_type, Event::field_kind, code_of) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awIsEventFieldSet(
    event: BrokerEvent,
    field: *const c_char,
    is_set: *mut BrokerBoolean,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { read(event, field, is_set, Event::is_set, From::from) }
}

/// An element of a sequence becomes zero, and keeps its place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awClearEventField(
    event: BrokerEvent,
    field: *const c_char,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe { with_field(event, field, Event::clear_field) })
}

/// Unsets every field, and the envelope too.
#[unsafe(no_mangle)]
pub extern "C" fn awClearEvent(event: BrokerEvent) -> BrokerError {
    guard(|| {
        with_fields(event, |event, _| {
            event.clear();
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetSequenceFieldSize(
    event: BrokerEvent,
    field: *const c_char,
    n: *mut c_int,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { read(event, field, n, Event::sequence_size, |size| size as c_int) }
}

/// In an unchecked event the sequence must have been set before, which gives it a type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetSequenceFieldSize(
    event: BrokerEvent,
    field: *const c_char,
    n: c_int,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    guard(|| unsafe {
        let n = unsigned(n, "n")?;
        with_field(event, field, |event, field, definition| {
            event.resize(field, n, definition)
        })
    })
}

/// With a NULL field, the top level. The result is an unchecked copy, which the caller deletes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetStructFieldAsEvent(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe {
        if !field.is_null() {
            return get(event, field, value);
        }
        guard(|| give(value, || BrokerEvent::export(event.import()?)))
    }
}

/// With a NULL field, the top level. The envelope of `value` is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetStructFieldFromEvent(
    event: BrokerEvent,
    field: *const c_char,
    value: BrokerEvent,
) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe {
        if !field.is_null() {
            return set(event, field, value);
        }
        guard(|| {
            let value = value.import()?;
            with_fields(event, |event, definition| {
                event.set_struct(value, definition)
            })
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn awSetEventTag(event: BrokerEvent, tag: c_int) -> BrokerError {
    // SAFETY: the name is a literal, and the value is no pointer.
    unsafe { set(event, c"_env.tag".as_ptr(), tag) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEventTag(event: BrokerEvent, tag: *mut c_int) -> BrokerError {
    // SAFETY: by the contract in `pointer`.
    unsafe { get(event, c"_env.tag".as_ptr(), tag) }
}
