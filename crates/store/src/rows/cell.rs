//! A value on its way into a store.

use std::{borrow::Cow, fmt};

use atmiq_proto::model::{BufferType, Name, Serial, Timestamp};

use super::{Row, Value, type_name};

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cell<'a> {
    #[default]
    Null,
    Integer(i64),
    Text(Cow<'a, [u8]>),
    Blob(Cow<'a, [u8]>),
}

impl Cell<'_> {
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Integer(number) => Value::Integer(*number),
            Self::Text(bytes) => Value::Text(bytes),
            Self::Blob(bytes) => Value::Blob(bytes),
        }
    }
}

impl Row for &[Cell<'_>] {
    fn value(&self, column: usize) -> Value<'_> {
        self.get(column).map_or(Value::Invalid, Cell::value)
    }
}

/// PostgreSQL's driver logs parameters at its debug level, and bodies must stay out of the log.
impl fmt::Debug for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

macro_rules! cells {
    ($($value:ident: $type:ty => $cell:expr;)*) => {$(
        impl<'a> From<$type> for Cell<'a> {
            fn from($value: $type) -> Self {
                $cell
            }
        }
    )*};
}

cells! {
    number: i64 => Self::Integer(number);
    number: u32 => Self::Integer(number.into());
    number: i16 => Self::Integer(number.into());
    serial: Serial => Self::Integer(serial.0);
    time: Timestamp => Self::Integer(time.unix_micros());
    text: &'a str => Self::Text(text.as_bytes().into());
    text: String => Self::Text(text.into_bytes().into());
    name: &'a Name => name.as_str().into();
    buffer_type: BufferType => type_name(buffer_type).into();
    bytes: &'a [u8] => Self::Blob(bytes.into());
    bytes: Vec<u8> => Self::Blob(bytes.into());
}

impl<T: Into<Self>> From<Option<T>> for Cell<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
