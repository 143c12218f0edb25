//! The calls on fields that are the same for every type, structs, and the tag.

use std::ffi::{c_char, c_int, c_short};

use super::{
    error::guard,
    field_generic::code_of,
    field_values::{CValue, get, set, unsigned, with_fields},
    handles::{c_string_list, optional_text, out, text},
    types::{BrokerBoolean, BrokerError, BrokerEvent},
};

/// With a NULL field, the top level. One `free` releases the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetFieldNames(
    event: BrokerEvent,
    field: *const c_char,
    n: *mut c_int,
    names: *mut *mut *mut c_char,
) -> BrokerError {
    guard(|| {
        // SAFETY: by the contract in `pointer`.
        let (field, n, result) = unsafe { (optional_text(field)?, out(n)?, out(names)?) };
        let field = field.filter(|field| !field.is_empty());
        let names = with_fields(event, |event, definition| {
            event.field_names(field, definition)
        })?;
        result.set(c_string_list(&names)?);
        n.set(names.len() as c_int);
        Ok(())
    })
}

/// `rows[]` asks about the elements of `rows`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetEventFieldType(
    event: BrokerEvent,
    field: *const c_char,
    field_type: *mut c_short,
) -> BrokerError {
    guard(|| {
        // SAFETY: by the contract in `pointer`.
        let (field, result) = unsafe { (text(field)?, out(field_type)?) };
        let kind = with_fields(event, |event, definition| {
            event.field_kind(field, definition)
        })?;
        result.set(code_of(kind));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awIsEventFieldSet(
    event: BrokerEvent,
    field: *const c_char,
    is_set: *mut BrokerBoolean,
) -> BrokerError {
    guard(|| {
        // SAFETY: by the contract in `pointer`.
        let (field, result) = unsafe { (text(field)?, out(is_set)?) };
        let is_set = with_fields(event, |event, definition| event.is_set(field, definition))?;
        result.set(is_set.into());
        Ok(())
    })
}

/// An element of a sequence becomes zero, and keeps its place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awClearEventField(
    event: BrokerEvent,
    field: *const c_char,
) -> BrokerError {
    guard(|| {
        // SAFETY: by the contract in `pointer`.
        let field = unsafe { text(field) }?;
        with_fields(event, |event, definition| {
            event.clear_field(field, definition)
        })
    })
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
    guard(|| {
        // SAFETY: by the contract in `pointer`.
        let (field, n) = unsafe { (text(field)?, out(n)?) };
        let size = with_fields(event, |event, definition| {
            event.sequence_size(field, definition)
        })?;
        n.set(size as c_int);
        Ok(())
    })
}

/// In an unchecked event the sequence must have been set before, which gives it a type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetSequenceFieldSize(
    event: BrokerEvent,
    field: *const c_char,
    n: c_int,
) -> BrokerError {
    guard(|| {
        // SAFETY: by the contract in `pointer`.
        let (field, n) = (unsafe { text(field) }?, unsigned(n, "n")?);
        with_fields(event, |event, definition| {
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
        guard(|| {
            out(value)?.set(BrokerEvent::export(event.import()?)?);
            Ok(())
        })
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
