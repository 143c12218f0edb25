//! Fields whose type is given or found at run time.

use super::{
    field_values::{Byte, CValue, Char, elements, set, set_sequence, with_fields},
    *,
};

/// Evaluates `$body` with `$T` as the C type of a type code, or returns an error.
macro_rules! with_type {
    ($code:expr, $T:ident => $body:expr) => {
        with_type!($code, $T, $body;
            FIELD_TYPE_BOOLEAN => BrokerBoolean, FIELD_TYPE_BYTE => Byte, FIELD_TYPE_CHAR => Char,
            FIELD_TYPE_SHORT => i16, FIELD_TYPE_INT => i32, FIELD_TYPE_LONG => i64,
            FIELD_TYPE_FLOAT => f32, FIELD_TYPE_DOUBLE => f64, FIELD_TYPE_DATE => BrokerDate,
            FIELD_TYPE_STRING => *mut c_char, FIELD_TYPE_UNICODE_CHAR => charUC,
            FIELD_TYPE_UNICODE_STRING => *mut charUC,
            FIELD_TYPE_STRUCT | FIELD_TYPE_EVENT => BrokerEvent)
    };
    ($code:expr, $T:ident, $body:expr; $($pattern:pat => $c:ty),*) => {
        match $code {
            $($pattern => {
                type $T = $c;
                $body
            })*
            _ => {
                let problem = "the type is unknown, or a sequence where this call takes none";
                return Err(Code::InvalidType.because(problem));
            }
        }
    };
}

calls!(
    /// `value` is the string or the event itself, and otherwise the address of the value.
    fn awSetField(
        event: BrokerEvent,
        field: *const c_char,
        field_type: c_short,
        value: *const c_void,
    ) {
        let value = value.cast_mut();
        match field_type {
            _ if value.is_null() => Err(null()),
            FIELD_TYPE_STRING => set(event, text(field)?, value.cast::<c_char>()),
            FIELD_TYPE_UNICODE_STRING => set(event, text(field)?, value.cast::<charUC>()),
            FIELD_TYPE_STRUCT | FIELD_TYPE_EVENT => set(event, text(field)?, value as BrokerEvent),
            _ => with_type!(field_type, T => set(event, text(field)?, value.cast::<T>().read())),
        }
    }

    /// Gives what awSetField takes. The caller frees it, or deletes it if it is a struct's event.
    fn awGetField(
        event: BrokerEvent,
        field: *const c_char,
        field_type: *mut c_short,
        value: *mut *mut c_void,
    ) {
        let (field, field_type, result) = (text(field)?, out(field_type)?, out(value)?);
        let value = with_fields(event, |event, checked| event.get(field, None, checked))?;
        let code = value.kind() as c_short;
        result.write(match code {
            FIELD_TYPE_STRING => <*mut c_char>::export(value)?.cast(),
            FIELD_TYPE_UNICODE_STRING => <*mut charUC>::export(value)?.cast(),
            FIELD_TYPE_STRUCT => BrokerEvent::export(value)?.cast(),
            _ => with_type!(code, T => c_array(&[T::export(value)?])?.cast()),
        });
        field_type.write(code);
        Ok(())
    }

    /// `field_type` is that of the elements, and `values` is as in the call for that type.
    fn awSetSequenceField(
        event: BrokerEvent,
        field: *const c_char,
        field_type: c_short,
        src_offset: c_int,
        dest_offset: c_int,
        n: c_int,
        values: *const c_void,
    ) {
        with_type!(field_type, T => {
            set_sequence(event, field, src_offset, dest_offset, n, values.cast::<T>())
        })
    }

    /// `field_type` gets that of the elements. Release `values` as in the call for that type.
    fn awGetSequenceField(
        event: BrokerEvent,
        field: *const c_char,
        offset: c_int,
        max_n: c_int,
        field_type: *mut c_short,
        n: *mut c_int,
        values: *mut *mut c_void,
    ) {
        let (field, field_type, n, result) =
            (text(field)?, out(field_type)?, out(n)?, out(values)?);
        let values = elements(event, field, None, offset, max_n)?;
        let kind = values.kind();
        let code = kind.map_or(FIELD_TYPE_UNKNOWN, |kind| kind as c_short);
        let count = values.len() as c_int;
        result.write(match kind {
            None => c_array::<u8>(&[])?.cast(),
            Some(_) => with_type!(code, T => T::export_all(values)?.cast()),
        });
        field_type.write(code);
        n.write(count);
        Ok(())
    }
);
