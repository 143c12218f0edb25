//! What a field holds.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Date, Sequence};

/// In the order in which they were first set.
pub(super) type Fields = Vec<(String, Value)>;

/// Defines values, their declared types and their kinds from one table of the types without parts.
macro_rules! types {
    ($($number:literal $name:literal => $kind:ident($content:ty),)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Value {
            $($kind($content),)*
            Struct(Fields),
            Sequence(Sequence),
        }

        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum FieldType {
            $($kind,)*
            Struct(Vec<(String, FieldType)>),
            Sequence(Box<FieldType>),
        }

        /// The outermost level of a type. The numbers are stored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($kind = $number,)*
            Struct = 13,
            Sequence = 14,
        }

        impl Kind {
            pub(super) const NAMED: &[(Self, &str)] =
                &[$((Self::$kind, $name),)* (Self::Struct, "struct"), (Self::Sequence, "sequence")];

            pub(super) fn zero(self) -> Value {
                match self {
                    $(Self::$kind => Value::$kind(Default::default()),)*
                    Self::Struct => Value::Struct(Vec::new()),
                    Self::Sequence => Value::Sequence(Sequence::new(None, Vec::new())),
                }
            }
        }

        impl Value {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind,)*
                    Self::Struct(_) => Kind::Struct,
                    Self::Sequence(_) => Kind::Sequence,
                }
            }
        }

        impl FieldType {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind => Kind::$kind,)*
                    Self::Struct(_) => Kind::Struct,
                    Self::Sequence(_) => Kind::Sequence,
                }
            }
        }
    };
}

// A `FieldType` travels by its position, so a new type cannot go in this table.
types! {
    1 "boolean" => Boolean(bool),
    2 "byte" => Byte(i8),
    3 "char" => Char(u8),
    4 "short" => Short(i16),
    5 "int" => Int(i32),
    6 "long" => Long(i64),
    7 "float" => Float(f32),
    8 "double" => Double(f64),
    9 "date" => Date(Date),
    10 "string" => String(Vec<u8>),
    11 "unicode_char" => UnicodeChar(u16),
    12 "unicode_string" => UnicodeString(Vec<u16>),
}

impl Kind {
    /// Whether a field of this kind may be set and read as `other`.
    pub fn accepts(self, other: Self) -> bool {
        self == other || (self, other) == (Self::UnicodeString, Self::String)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMED[*self as usize - 1].1)
    }
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::UnicodeString(text.encode_utf16().collect())
    }

    /// Either kind of string. Bytes that are not UTF-8 are read as Latin-1.
    pub fn as_text(&self) -> Option<String> {
        match self {
            Self::String(bytes) => Some(match str::from_utf8(bytes) {
                Ok(text) => text.to_owned(),
                Err(_) => bytes.iter().copied().map(char::from).collect(),
            }),
            Self::UnicodeString(units) => Some(String::from_utf16_lossy(units)),
            _ => None,
        }
    }

    /// Converts between the two kinds of string, and leaves anything else as it is.
    pub fn converted(self, kind: Kind) -> Self {
        let text = || self.as_text().unwrap_or_default();
        match (self.kind(), kind) {
            (Kind::String, Kind::UnicodeString) => Self::text(&text()),
            (Kind::UnicodeString, Kind::String) => Self::String(text().into_bytes()),
            _ => self,
        }
    }

    /// Levels of structs and sequences, this one included.
    pub(super) fn depth(&self) -> usize {
        let below = match self {
            Self::Struct(fields) => fields.iter().map(|(_, value)| value.depth()).max(),
            Self::Sequence(elements) => elements.values().iter().map(Self::depth).max(),
            _ => return 0,
        };
        1 + below.unwrap_or(0)
    }
}

pub(super) fn named<'a, T>(fields: &'a [(String, T)], name: &str) -> Option<&'a T> {
    let field = fields.iter().find(|(own, _)| own == name);
    field.map(|(_, value)| value)
}

/// The field of that name, added if it is missing.
pub(super) fn entry<'a>(fields: &'a mut Fields, name: &str, kind: Kind) -> &'a mut Value {
    let position = fields.iter().position(|(own, _)| own == name);
    let position = position.unwrap_or_else(|| {
        fields.push((name.to_owned(), kind.zero()));
        fields.len() - 1
    });
    &mut fields[position].1
}
