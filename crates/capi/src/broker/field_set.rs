//! Setting one value, for each type.

#![allow(unsafe_op_in_unsafe_fn, reason = "each only passes on its arguments")]

use super::{
    field_values::{Byte, Char, set},
    *,
};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetBooleanField(
    event: BrokerEvent,
    field: *const c_char,
    value: BrokerBoolean,
) -> BrokerError {
    set(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetByteField(
    event: BrokerEvent,
    field: *const c_char,
    value: c_char,
) -> BrokerError {
    set(event, field, Byte(value))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetCharField(
    event: BrokerEvent,
    field: *const c_char,
    value: c_char,
) -> BrokerError {
    set(event, field, Char(value))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetShortField(
    event: BrokerEvent,
    field: *const c_char,
    value: c_short,
) -> BrokerError {
    set(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetIntegerField(
    event: BrokerEvent,
    field: *const c_char,
    value: c_int,
) -> BrokerError {
    set(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetLongField(
    event: BrokerEvent,
    field: *const c_char,
    value: BrokerLong,
) -> BrokerError {
    set(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetFloatField(
    event: BrokerEvent,
    field: *const c_char,
    value: f32,
) -> BrokerError {
    set(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetDoubleField(
    event: BrokerEvent,
    field: *const c_char,
    value: f64,
) -> BrokerError {
    set(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetDateField(
    event: BrokerEvent,
    field: *const c_char,
    value: BrokerDate,
) -> BrokerError {
    set(event, field, value)
}

/// Also sets a unicode_string field, from UTF-8 or else Latin-1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetStringField(
    event: BrokerEvent,
    field: *const c_char,
    value: *const c_char,
) -> BrokerError {
    set(event, field, value.cast_mut())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetUCCharField(
    event: BrokerEvent,
    field: *const c_char,
    value: charUC,
) -> BrokerError {
    set(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetUCStringField(
    event: BrokerEvent,
    field: *const c_char,
    value: *const charUC,
) -> BrokerError {
    set(event, field, value.cast_mut())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetLongFieldNative(
    event: BrokerEvent,
    field: *const c_char,
    value: NativeLong,
) -> BrokerError {
    set(event, field, value)
}
