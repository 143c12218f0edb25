//! The calls on fields that are the same for every type, structs, and the tag.

use super::{
    field_generic::code_of,
    field_values::{CValue, get, read, set, with_field, with_fields},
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
        give(field_type, || {
            read(event, field, Event::field_kind).map(code_of)
        })
    }

    fn awIsEventFieldSet(event: BrokerEvent, field: *const c_char, is_set: *mut BrokerBoolean) {
        give(is_set, || Ok(read(event, field, Event::is_set)?.into()))
    }

    /// An element of a sequence becomes zero, and keeps its place.
    fn awClearEventField(event: BrokerEvent, field: *const c_char) {
        with_field(event, field, Event::clear_field)
    }

    /// Unsets every field, and the envelope too.
    fn awClearEvent(event: BrokerEvent) {
        with_fields(event, |event, _| {
            event.clear();
            Ok(())
        })
    }

    fn awGetSequenceFieldSize(event: BrokerEvent, field: *const c_char, n: *mut c_int) {
        give(n, || Ok(read(event, field, Event::sequence_size)? as c_int))
    }

    /// In an unchecked event the sequence must have been set before, which gives it a type.
    fn awSetSequenceFieldSize(event: BrokerEvent, field: *const c_char, n: c_int) {
        let n = unsigned(n, "n")?;
        with_field(event, field, |event, field, definition| {
            event.resize(field, n, definition)
        })
    }

    /// With a NULL field, the top level. The result is an unchecked copy, which the caller deletes.
    fn awGetStructFieldAsEvent(event: BrokerEvent, field: *const c_char, value: *mut BrokerEvent) {
        match field.is_null() {
            true => give(value, || BrokerEvent::export(event.import()?)),
            false => get(event, field, value),
        }
    }

    /// With a NULL field, the top level. The envelope of `value` is ignored.
    fn awSetStructFieldFromEvent(event: BrokerEvent, field: *const c_char, value: BrokerEvent) {
        if !field.is_null() {
            return set(event, field, value);
        }
        let value = value.import()?;
        with_fields(event, |event, checked| event.set_struct(value, checked))
    }

    fn awSetEventTag(event: BrokerEvent, tag: c_int) {
        // SAFETY: the name is a literal, and the value is no pointer.
        set(event, c"_env.tag".as_ptr(), tag)
    }

    fn awGetEventTag(event: BrokerEvent, tag: *mut c_int) {
        get(event, c"_env.tag".as_ptr(), tag)
    }
);
