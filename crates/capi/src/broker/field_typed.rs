//! The calls that set and get a field, for each type.

use super::{
    field_values::{Byte, CValue, Char, elements, get, set, set_sequence},
    *,
};

family! {
    fn each(event: BrokerEvent, field: *const c_char, value: T) {
        set(event, text(field)?, value)
    }
    awSetBooleanField: BrokerBoolean,
    awSetByteField: Byte,
    awSetCharField: Char,
    awSetShortField: c_short,
    awSetIntegerField: c_int,
    awSetLongField: BrokerLong,
    awSetFloatField: f32,
    awSetDoubleField: f64,
    awSetDateField: BrokerDate,
    awSetUCCharField: charUC,
    awSetLongFieldNative: NativeLong,
}

family! {
    fn each(event: BrokerEvent, field: *const c_char, value: *const T) {
        set(event, text(field)?, value.cast_mut())
    }
    /// Also sets a unicode_string field, from UTF-8 or else Latin-1.
    awSetStringField: c_char,
    awSetUCStringField: charUC,
}

family! {
    fn each(event: BrokerEvent, field: *const c_char, value: *mut T) {
        give(value, || get(event, text(field)?))
    }
    awGetBooleanField: BrokerBoolean,
    awGetByteField: Byte,
    awGetCharField: Char,
    awGetShortField: c_short,
    awGetIntegerField: c_int,
    awGetLongField: BrokerLong,
    awGetFloatField: f32,
    awGetDoubleField: f64,
    awGetDateField: BrokerDate,
    /// Also reads a unicode_string field, as UTF-8. The caller frees the string.
    awGetStringField: *mut c_char,
    awGetUCCharField: charUC,
    /// The caller frees the string.
    awGetUCStringField: *mut charUC,
    awGetLongFieldNative: NativeLong,
}

family! {
    fn each(
        event: BrokerEvent,
        field: *const c_char,
        src_offset: c_int,
        dest_offset: c_int,
        n: c_int,
        values: *const T,
    ) {
        set_sequence(event, field, src_offset, dest_offset, n, values)
    }
    /// These overwrite or extend a sequence and never shorten it. A gap is filled with zeros.
    awSetBooleanSeqField: BrokerBoolean,
    awSetByteSeqField: Byte,
    awSetCharSeqField: Char,
    awSetShortSeqField: c_short,
    awSetIntegerSeqField: c_int,
    awSetLongSeqField: BrokerLong,
    awSetFloatSeqField: f32,
    awSetDoubleSeqField: f64,
    awSetDateSeqField: BrokerDate,
    awSetStringSeqField: *mut c_char,
    awSetUCCharSeqField: charUC,
    awSetUCStringSeqField: *mut charUC,
    awSetStructSeqFieldFromEvents: BrokerEvent,
}

family! {
    fn each(
        event: BrokerEvent,
        field: *const c_char,
        offset: c_int,
        max_n: c_int,
        n: *mut c_int,
        values: *mut *mut T,
    ) {
        let (field, n, result) = (text(field)?, out(n)?, out(values)?);
        let values = elements(event, field, Some(T::KIND), offset, max_n)?;
        let count = values.len() as c_int;
        result.write(T::export_all(values)?);
        n.write(count);
        Ok(())
    }
    /// In all of these `max_n` -1 means every element, and one `free` releases the result.
    awGetBooleanSeqField: BrokerBoolean,
    awGetByteSeqField: Byte,
    awGetCharSeqField: Char,
    awGetShortSeqField: c_short,
    awGetIntegerSeqField: c_int,
    awGetLongSeqField: BrokerLong,
    awGetFloatSeqField: f32,
    awGetDoubleSeqField: f64,
    awGetDateSeqField: BrokerDate,
    awGetStringSeqField: *mut c_char,
    awGetUCCharSeqField: charUC,
    awGetUCStringSeqField: *mut charUC,
    /// The caller deletes each event, and then frees the array.
    awGetStructSeqFieldAsEvents: BrokerEvent,
}
