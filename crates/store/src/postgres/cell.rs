//! Values on their way to PostgreSQL, and rows on their way back.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::rows::{Cell, Row, Value};

/// Columns of bytea that hold text.
const TEXT_IN_BYTES: [&str; 2] = ["key", "sender"];

type Failure = Box<dyn Error + Sync + Send>;

/// About what it adds to a statement.
pub(super) fn size(cell: &Cell) -> usize {
    match cell {
        Cell::Text(bytes) | Cell::Blob(bytes) => 4 + bytes.len(),
        _ => 12,
    }
}

/// In PostgreSQL's binary format, text and bytea are both just their bytes.
impl ToSql for Cell<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Text(bytes) | Self::Blob(bytes) => {
                out.extend_from_slice(bytes);
                Ok(IsNull::No)
            }
        }
    }

    fn accepts(kind: &Type) -> bool {
        [Type::INT8, Type::TEXT, Type::BYTEA].contains(kind)
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, Failure> {
        Ok(match *kind {
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::TEXT => Self::Text(raw),
            Type::BYTEA => Self::Blob(raw),
            _ => Self::Invalid,
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Row for tokio_postgres::Row {
    fn value(&self, column: usize) -> Value<'_> {
        match self.try_get(column) {
            Ok(Value::Blob(bytes)) if TEXT_IN_BYTES.contains(&self.columns()[column].name()) => {
                Value::Text(bytes)
            }
            value => value.unwrap_or(Value::Invalid),
        }
    }
}
