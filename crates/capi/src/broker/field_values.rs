//! Moving field values between C and an event.

use std::{ffi::CStr, slice};

use atmiq_proto::format::event::{Kind, MAX_ELEMENTS, Sequence};

use super::{event::event_array, *};

/// The C type of one kind of field.
pub(super) trait CValue: Copy {
    const KIND: Kind;

    /// A pointer must be null or lead to a terminated string.
    unsafe fn import(self) -> Verdict<Value>;

    /// Each item is as `import` wants it.
    unsafe fn import_all(array: &[Self]) -> Verdict<Sequence> {
        // SAFETY: the caller's contract is this function's.
        let values = array.iter().map(|item| unsafe { item.import() });
        Ok(Sequence::new(
            Some(Self::KIND),
            values.collect::<Verdict<_>>()?,
        ))
    }

    /// Takes a value of `KIND`.
    fn export(value: Value) -> Verdict<Self>;

    fn export_all(values: Sequence) -> Verdict<*mut Self> {
        let exported: Verdict<Vec<_>> =
            values.into_values().into_iter().map(Self::export).collect();
        c_array(&exported?)
    }
}

/// Tells a byte from a char, which C does not.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(super) struct Byte(pub c_char);

#[repr(transparent)]
#[derive(Clone, Copy)]
pub(super) struct Char(pub c_char);

macro_rules! plain {
    ($($kind:ident: $c:ty, $import:expr, $export:expr;)*) => {$(
        impl CValue for $c {
            const KIND: Kind = Kind::$kind;

            unsafe fn import(self) -> Verdict<Value> {
                Ok(Value::$kind($import(self)))
            }

            fn export(value: Value) -> Verdict<Self> {
                match value {
                    Value::$kind(inner) => Ok($export(inner)),
                    _ => unreachable!("the event has checked the kind"),
                }
            }
        }
    )*};
}

plain! {
    Boolean: BrokerBoolean, |flag| flag != 0, From::from;
    Char: Char, |Char(c)| u8::from_ne_bytes(c.to_ne_bytes()), |byte| Char(byte as c_char);
    Short: i16, From::from, From::from;
    Int: i32, From::from, From::from;
    Long: i64, From::from, From::from;
    Float: f32, From::from, From::from;
    Double: f64, From::from, From::from;
    Date: BrokerDate, From::from, From::from;
    UnicodeChar: charUC, From::from, From::from;
}

impl CValue for Byte {
    const KIND: Kind = Kind::Byte;

    unsafe fn import(self) -> Verdict<Value> {
        Ok(Value::Byte(i8::from_ne_bytes(self.0.to_ne_bytes())))
    }

    unsafe fn import_all(array: &[Self]) -> Verdict<Sequence> {
        let bytes = array
            .iter()
            .map(|Byte(c)| u8::from_ne_bytes(c.to_ne_bytes()));
        Ok(Sequence::of_bytes(bytes.collect()))
    }

    fn export(value: Value) -> Verdict<Self> {
        match value {
            Value::Byte(byte) => Ok(Self(byte as c_char)),
            _ => unreachable!("the event has checked the kind"),
        }
    }

    fn export_all(values: Sequence) -> Verdict<*mut Self> {
        c_array(values.bytes()).map(|bytes| bytes.cast())
    }
}

fn bytes(value: Value) -> Vec<u8> {
    match value {
        Value::String(bytes) => bytes,
        _ => unreachable!("the event has checked the kind"),
    }
}

fn units(value: Value) -> Vec<charUC> {
    match value {
        Value::UnicodeString(units) => units,
        _ => unreachable!("the event has checked the kind"),
    }
}

impl CValue for *mut c_char {
    const KIND: Kind = Kind::String;

    unsafe fn import(self) -> Verdict<Value> {
        if self.is_null() {
            return Err(null());
        }
        // SAFETY: not null, and terminated by this function's contract.
        let string = unsafe { CStr::from_ptr(self) };
        Ok(Value::String(string.to_bytes().to_vec()))
    }

    fn export(value: Value) -> Verdict<Self> {
        c_string(&bytes(value))
    }

    fn export_all(values: Sequence) -> Verdict<*mut Self> {
        c_string_list(values.into_values().into_iter().map(bytes).collect())
    }
}

impl CValue for *mut charUC {
    const KIND: Kind = Kind::UnicodeString;

    unsafe fn import(self) -> Verdict<Value> {
        if self.is_null() {
            return Err(null());
        }
        // SAFETY: reading stops at the terminator, which this function's contract promises.
        let units = (0..).map(|index| unsafe { self.add(index).read() });
        let units = units.take_while(|unit| *unit != 0);
        Ok(Value::UnicodeString(units.collect()))
    }

    fn export(value: Value) -> Verdict<Self> {
        c_array(&[&units(value)[..], &[0]].concat())
    }

    fn export_all(values: Sequence) -> Verdict<*mut Self> {
        c_list(
            &values
                .into_values()
                .into_iter()
                .map(units)
                .collect::<Vec<_>>(),
        )
    }
}

/// A struct travels as an unchecked event without a type name.
impl CValue for BrokerEvent {
    const KIND: Kind = Kind::Struct;

    unsafe fn import(self) -> Verdict<Value> {
        with_event(self, |live| Ok(live.event.to_struct()))
    }

    fn export(value: Value) -> Verdict<Self> {
        unchecked(value).map(new_event)
    }

    fn export_all(values: Sequence) -> Verdict<*mut Self> {
        event_array(
            values
                .into_values()
                .into_iter()
                .map(unchecked)
                .collect::<Verdict<_>>()?,
        )
    }
}

fn unchecked(fields: Value) -> Verdict<LiveEvent> {
    let mut event = Event::new("");
    event.set_struct(fields, None)?;
    Ok(LiveEvent::local(event, None))
}

pub(super) fn with_fields<R>(
    event: BrokerEvent,
    body: impl FnOnce(&mut Event, Option<&TypeDef>) -> Verdict<R>,
) -> Verdict<R> {
    with_event(event, |live| {
        body(&mut live.event, live.definition.as_deref())
    })
}

pub(super) unsafe fn set(event: BrokerEvent, field: &str, value: impl CValue) -> Verdict<()> {
    // SAFETY: the caller's contract is this function's.
    let value = unsafe { value.import() }?;
    with_fields(event, |event, checked| event.set(field, value, checked))
}

pub(super) fn get<T: CValue>(event: BrokerEvent, field: &str) -> Verdict<T> {
    let kind = Some(T::KIND);
    with_fields(event, |event, checked| event.get(field, kind, checked)).and_then(T::export)
}

pub(super) unsafe fn set_sequence<T: CValue>(
    event: BrokerEvent,
    field: *const c_char,
    src_offset: c_int,
    dest_offset: c_int,
    n: c_int,
    values: *const T,
) -> Verdict<()> {
    let from = unsigned(src_offset, "src_offset")?;
    let (to, n) = (unsigned(dest_offset, "dest_offset")?, unsigned(n, "n")?);
    if n > MAX_ELEMENTS {
        return Err(Code::OutOfRange.because(format!("n is above {MAX_ELEMENTS}")));
    }
    let array = match n {
        0 => &[],
        _ if values.is_null() => return Err(null()),
        // SAFETY: the array holds `n` values from `src_offset`, by the contract in `pointer`.
        _ => unsafe { slice::from_raw_parts(values.add(from), n) },
    };
    // SAFETY: the caller's contract is this function's.
    let values = unsafe { T::import_all(array) }?;
    // SAFETY: the caller's contract is this function's.
    let field = unsafe { text(field) }?;
    with_fields(event, |event, definition| {
        event.set_elements(field, to, values, definition)
    })
}

pub(super) fn elements(
    event: BrokerEvent,
    field: &str,
    wanted: Option<Kind>,
    offset: c_int,
    max_n: c_int,
) -> Verdict<Sequence> {
    let offset = unsigned(offset, "offset")?;
    let limit = match max_n {
        AW_ENTIRE_SEQUENCE => usize::MAX,
        _ => unsigned(max_n, "max_n")?,
    };
    with_fields(event, |event, definition| {
        event.get_elements(field, wanted, offset, limit, definition)
    })
}
