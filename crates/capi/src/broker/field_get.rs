//! Reading one value, for each type.

#![allow(unsafe_op_in_unsafe_fn, reason = "each only passes on its arguments")]

use super::{
    field_values::{Byte, Char, get},
    *,
};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetBooleanField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut BrokerBoolean,
) -> BrokerError {
    get(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetByteField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut c_char,
) -> BrokerError {
    get(event, field, value.cast::<Byte>())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetCharField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut c_char,
) -> BrokerError {
    get(event, field, value.cast::<Char>())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetShortField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut c_short,
) -> BrokerError {
    get(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetIntegerField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut c_int,
) -> BrokerError {
    get(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetLongField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut BrokerLong,
) -> BrokerError {
    get(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetFloatField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut f32,
) -> BrokerError {
    get(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetDoubleField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut f64,
) -> BrokerError {
    get(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetDateField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut BrokerDate,
) -> BrokerError {
    get(event, field, value)
}

/// Also reads a unicode_string field, as UTF-8. The caller frees the string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetStringField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut *mut c_char,
) -> BrokerError {
    get(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetUCCharField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut charUC,
) -> BrokerError {
    get(event, field, value)
}

/// The caller frees the string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetUCStringField(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut *mut charUC,
) -> BrokerError {
    get(event, field, value)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetLongFieldNative(
    event: BrokerEvent,
    field: *const c_char,
    value: *mut NativeLong,
) -> BrokerError {
    get(event, field, value)
}
