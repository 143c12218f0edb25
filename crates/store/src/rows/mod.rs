//! The stored form of every record, for both stores. It knows no database: a row is its values,
//! in the order of `sqlite/schema.sql`.

mod cell;
mod checksum;
pub(crate) mod decode;
mod encode;
mod extended;
mod patch;
mod table;

use atmiq_engine::{EntryKind, Meta};
use atmiq_proto::model::{BufferType, Durability, Headers, Name, Serial, StoreId, Timestamp};
use bytes::Bytes;

pub(crate) use self::{
    cell::Cell,
    decode::Item,
    encode::{Edit, encode},
    table::Table,
};
use crate::{Result, StoreError};

pub(crate) const FORMAT_VERSION: i64 = 2;

/// Format 1 has the same tables, and its records lack only fields that have defaults.
pub(crate) fn can_read(format: i64) -> Result<bool> {
    match format > FORMAT_VERSION {
        true => Err(StoreError::TooNew(format)),
        false => Ok(format >= 1),
    }
}

pub(crate) fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| std::io::Error::other(cause.to_string()))?;
    Ok(bytes)
}

/// Of a store that nobody has served.
pub(crate) fn new_meta(store: StoreId) -> Meta {
    Meta {
        store,
        epoch: 0,
        forgotten_through: Serial(0),
    }
}

/// The format's own words for a type's values, whatever programs come to call them.
macro_rules! stored_as {
    ($encode:ident, $decode:ident: $type:ident as $stored:ty { $($variant:ident = $word:literal),* }) => {
        fn $encode(value: $type) -> $stored {
            match value { $($type::$variant => $word),* }
        }

        fn $decode(word: impl PartialEq<$stored>) -> Option<$type> {
            [$($type::$variant),*].into_iter().find(|&value| word == $encode(value))
        }
    };
}

stored_as! { type_name, type_named: BufferType as &'static str {
    Carray = "CARRAY", String = "STRING", Json = "JSON", Null = "NULL", Ubf = "UBF"
}}
stored_as! { kind_number, kind_numbered: EntryKind as i64 {
    Published = 0, Deleted = 1, Expired = 2, Delta = 3
}}
stored_as! { durability_flag, durability_flagged: Durability as i64 { Volatile = 0, Persistent = 1 }}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Null,
    Integer(i64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
    /// Of a type that no column has, or past the row's end.
    Invalid,
}

pub(crate) fn damaged(cause: impl ToString) -> StoreError {
    StoreError::Damaged(cause.to_string())
}

fn malformed(column: usize) -> StoreError {
    damaged(format!("column {} is malformed", column + 1))
}

pub(crate) trait Row {
    fn value(&self, column: usize) -> Value<'_>;

    /// What to call the row in a report, however damaged it is.
    fn key(&self) -> String {
        let start =
            |text: &[u8]| String::from_utf8_lossy(&text[..text.len().min(300)]).into_owned();
        match self.value(0) {
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => format!("{:?}", start(text)),
            _ => "?".to_owned(),
        }
    }

    fn number<T: TryFrom<i64>>(&self, column: usize) -> Result<T> {
        required(self.optional_number(column)?, column)
    }

    fn optional_number<T: TryFrom<i64>>(&self, column: usize) -> Result<Option<T>> {
        match self.value(column) {
            Value::Null => Ok(None),
            Value::Integer(number) => number.try_into().map(Some).map_err(|_| malformed(column)),
            _ => Err(malformed(column)),
        }
    }

    fn optional_blob(&self, column: usize) -> Result<Option<&[u8]>> {
        match self.value(column) {
            Value::Null => Ok(None),
            Value::Blob(bytes) => Ok(Some(bytes)),
            _ => Err(malformed(column)),
        }
    }

    fn optional_text(&self, column: usize) -> Result<Option<&str>> {
        match self.value(column) {
            Value::Null => Ok(None),
            Value::Text(bytes) => required(str::from_utf8(bytes).ok(), column).map(Some),
            _ => Err(malformed(column)),
        }
    }

    fn text(&self, column: usize) -> Result<&str> {
        required(self.optional_text(column)?, column)
    }

    fn bytes(&self, column: usize) -> Result<Bytes> {
        required(self.optional_blob(column)?, column).map(Bytes::copy_from_slice)
    }

    fn optional_array<const N: usize>(&self, column: usize) -> Result<Option<[u8; N]>> {
        let array = self.optional_blob(column)?.map(TryInto::try_into);
        array.transpose().map_err(|_| malformed(column))
    }

    fn optional_name(&self, column: usize) -> Result<Option<Name>> {
        let name = self.optional_text(column)?.map(str::parse);
        name.transpose().map_err(|_| malformed(column))
    }

    fn name(&self, column: usize) -> Result<Name> {
        required(self.optional_name(column)?, column)
    }

    fn type_and_headers(&self, column: usize) -> Result<(BufferType, Headers)> {
        required(extended::read_type(self.text(column)?), column)
    }

    fn serial(&self, column: usize) -> Result<Serial> {
        self.number(column).map(Serial)
    }

    fn time(&self, column: usize) -> Result<Timestamp> {
        self.number(column).map(Timestamp::from_unix_micros)
    }

    fn optional_time(&self, column: usize) -> Result<Option<Timestamp>> {
        let micros = self.optional_number(column)?;
        Ok(micros.map(Timestamp::from_unix_micros))
    }
}

impl<const N: usize> Row for [Value<'_>; N] {
    fn value(&self, column: usize) -> Value<'_> {
        self.get(column).copied().unwrap_or(Value::Invalid)
    }
}

fn required<T>(value: Option<T>, column: usize) -> Result<T> {
    value.ok_or_else(|| malformed(column))
}
