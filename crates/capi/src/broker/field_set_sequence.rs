//! Setting elements of a sequence, for each type.

#![allow(unsafe_op_in_unsafe_fn, reason = "each only passes on its arguments")]

use super::{
    field_values::{Byte, Char, set_sequence},
    *,
};

/// These overwrite or extend a sequence and never shorten it. A gap is filled with zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetBooleanSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const BrokerBoolean,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetByteSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const c_char,
) -> BrokerError {
    set_sequence(
        event,
        field,
        src_offset,
        dest_offset,
        n,
        values.cast::<Byte>(),
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetCharSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const c_char,
) -> BrokerError {
    set_sequence(
        event,
        field,
        src_offset,
        dest_offset,
        n,
        values.cast::<Char>(),
    )
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetShortSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const c_short,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetIntegerSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const c_int,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetLongSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const BrokerLong,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetFloatSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const f32,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetDoubleSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const f64,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetDateSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const BrokerDate,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetStringSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const *mut c_char,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetUCCharSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const charUC,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetUCStringSeqField(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const *mut charUC,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn awSetStructSeqFieldFromEvents(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const BrokerEvent,
) -> BrokerError {
    set_sequence(event, field, src_offset, dest_offset, n, values)
}
