//! What a field holds.

use std::fmt;

use super::Date;

/// In the order in which they were first set.
pub(super) type Fields = Vec<(String, Value)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Boolean(bool),
    Byte(i8),
    Char(u8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Date(Date),
    String(Vec<u8>),
    UnicodeChar(u16),
    UnicodeString(Vec<u16>),
    Struct(Fields),
    /// The kind of every element. An empty sequence that only fills a gap has none yet.
    Sequence(Option<Kind>, Vec<Value>),
}

/// The outermost level of a type. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    Byte,
    Char,
    Short,
    Int,
    Long,
    Float,
    Double,
    Date,
    String,
    UnicodeChar,
    UnicodeString,
    Struct,
    Sequence,
}

impl Kind {
    pub(super) const NAMED: [(Self, &str); 14] = [
        (Self::Boolean, "boolean"),
        (Self::Byte, "byte"),
        (Self::Char, "char"),
        (Self::Short, "short"),
        (Self::Int, "int"),
        (Self::Long, "long"),
        (Self::Float, "float"),
        (Self::Double, "double"),
        (Self::Date, "date"),
        (Self::String, "string"),
        (Self::UnicodeChar, "unicode_char"),
        (Self::UnicodeString, "unicode_string"),
        (Self::Struct, "struct"),
        (Self::Sequence, "sequence"),
    ];

    /// Whether a field of this kind may be set and read as `other`.
    pub fn accepts(self, other: Self) -> bool {
        self == other || (self, other) == (Self::UnicodeString, Self::String)
    }

    pub(super) fn zero(self) -> Value {
        match self {
            Self::Boolean => Value::Boolean(false),
            Self::Byte => Value::Byte(0),
            Self::Char => Value::Char(0),
            Self::Short => Value::Short(0),
            Self::Int => Value::Int(0),
            Self::Long => Value::Long(0),
            Self::Float => Value::Float(0.0),
            Self::Double => Value::Double(0.0),
            Self::Date => Value::Date(Date::default()),
            Self::String => Value::String(Vec::new()),
            Self::UnicodeChar => Value::UnicodeChar(0),
            Self::UnicodeString => Value::UnicodeString(Vec::new()),
            Self::Struct => Value::Struct(Vec::new()),
            Self::Sequence => Value::Sequence(None, Vec::new()),
        }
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

    pub fn kind(&self) -> Kind {
        match self {
            Self::Boolean(_) => Kind::Boolean,
            Self::Byte(_) => Kind::Byte,
            Self::Char(_) => Kind::Char,
            Self::Short(_) => Kind::Short,
            Self::Int(_) => Kind::Int,
            Self::Long(_) => Kind::Long,
            Self::Float(_) => Kind::Float,
            Self::Double(_) => Kind::Double,
            Self::Date(_) => Kind::Date,
            Self::String(_) => Kind::String,
            Self::UnicodeChar(_) => Kind::UnicodeChar,
            Self::UnicodeString(_) => Kind::UnicodeString,
            Self::Struct(_) => Kind::Struct,
            Self::Sequence(..) => Kind::Sequence,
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
            Self::Sequence(_, elements) => elements.iter().map(Self::depth).max(),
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
