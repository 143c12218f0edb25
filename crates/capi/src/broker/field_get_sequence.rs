//! Reading elements of a sequence, for each type.

#![allow(unsafe_op_in_unsafe_fn, reason = "each only passes on its arguments")]

use super::{
    field_values::{Byte, Char, get_sequence},
    *,
};

/// In all of these `max_n` -1 means every element, and one `free` releases the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetBooleanSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut BrokerBoolean,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetByteSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut c_char,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values.cast::<*mut Byte>())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetCharSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut c_char,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values.cast::<*mut Char>())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetShortSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut c_short,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetIntegerSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut c_int,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetLongSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut BrokerLong,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetFloatSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut f32,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetDoubleSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut f64,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetDateSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut BrokerDate,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetStringSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut *mut c_char,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetUCCharSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut charUC,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetUCStringSeqField(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut *mut charUC,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}

/// The caller deletes each event, and then frees the array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awGetStructSeqFieldAsEvents(
    event: BrokerEvent,
    field: *const c_char,
    offset: c_int,
    max_n: c_int,
    n: *mut c_int,
    values: *mut *mut BrokerEvent,
) -> BrokerError {
    get_sequence(event, field, offset, max_n, n, values)
}
