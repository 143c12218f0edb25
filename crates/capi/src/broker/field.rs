//! The calls on fields that are the same for every type, structs, and the tag.

use super::{
    field_values::{CValue, get, set, with_fields},
    *,
};

calls!(
    /// With a NULL field, the top level. One `free` releases the list.
    fn awGetFieldNames(
        event: BrokerEvent,
        field: *const c_char,
        n: *mut c_int,
        names: *mut *mut *mut c_char,
    ) {
        let field = optional_text(field)?.filter(|field| !field.is_empty());
        let list = || with_fields(event, |event, checked| event.field_names(field, checked));
        give_list(n, names, list, c_string_list)
    }

    /// `rows[]` asks about the elements of `rows`.
    fn awGetEventFieldType(event: BrokerEvent, field: *const c_char, field_type: *mut c_short) {
        let field = text(field)?;
        let kind = with_fields(event, |event, checked| event.field_kind(field, checked));
        give(field_type, || Ok(kind? as c_short))
    }

    fn awIsEventFieldSet(event: BrokerEvent, field: *const c_char, is_set: *mut BrokerBoolean) {
        let answer = with_fields(event, |event, checked| event.is_set(text(field)?, checked));
        give(is_set, || Ok(answer?.into()))
    }

    /// An element of a sequence becomes zero, and keeps its place.
    fn awClearEventField(event: BrokerEvent, field: *const c_char) {
        let field = text(field)?;
        with_fields(event, |event, checked| event.clear_field(field, checked))
    }

    /// Unsets every field, and the envelope too.
    fn awClearEvent(event: BrokerEvent) {
        with_fields(event, |event, _| {
            event.clear();
            Ok(())
        })
    }

    fn awGetSequenceFieldSize(event: BrokerEvent, field: *const c_char, n: *mut c_int) {
        let field = text(field)?;
        let size = with_fields(event, |event, checked| event.sequence_size(field, checked));
        give(n, || size.map(saturated))
    }

    /// In an unchecked event the sequence must have been set before, which gives it a type.
    fn awSetSequenceFieldSize(event: BrokerEvent, field: *const c_char, n: c_int) {
        let (n, field) = (unsigned(n, "n")?, text(field)?);
        with_fields(event, |event, checked| event.resize(field, n, checked))
    }

    /// With a NULL field, the top level. The result is an unchecked copy, which the caller deletes.
    fn awGetStructFieldAsEvent(event: BrokerEvent, field: *const c_char, value: *mut BrokerEvent) {
        give(value, || match optional_text(field)? {
            Some(field) => get(event, field),
            None => BrokerEvent::export(event.import()?),
        })
    }

    /// With a NULL field, the top level. The envelope of `value` is ignored.
    fn awSetStructFieldFromEvent(event: BrokerEvent, field: *const c_char, value: BrokerEvent) {
        if let Some(field) = optional_text(field)? {
            return set(event, field, value);
        }
        let value = value.import()?;
        with_fields(event, |event, checked| event.set_struct(value, checked))
    }

    fn awSetEventTag(event: BrokerEvent, tag: c_int) {
        set(event, "_env.tag", tag)
    }

    fn awGetEventTag(event: BrokerEvent, tag: *mut c_int) {
        give(tag, || get(event, "_env.tag"))
    }
);
