//! A JSON tree that borrows from its text, and keeps numbers as written and members in order.

use std::{borrow::Cow, fmt::Write};

use bytes::Bytes;
use memchr::memchr2;
use serde::de::IgnoredAny;

use super::invalid;
use crate::model::Result;

/// How many levels of objects and arrays there may be. It bounds the stack that a tree needs.
pub(super) const MAX_DEPTH: usize = 128;

pub(super) type Member<'a> = (Text<'a>, Json<'a>);

#[derive(Clone, PartialEq)]
pub(super) enum Json<'a> {
    /// A number, `true`, `false` or `null`.
    Literal(&'a str),
    String(Text<'a>),
    Array(Vec<Self>),
    /// Of members with one name, the last counts.
    Object(Vec<Member<'a>>),
}

impl<'a> Json<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let text = str::from_utf8(data).map_err(not_json)?;
        serde_json::from_str::<IgnoredAny>(text).map_err(not_json)?;
        ValidText(text).value(1)
    }

    /// Appends it with no blanks.
    pub fn write(&self, out: &mut String) {
        match self {
            Self::Literal(text) => out.push_str(text),
            Self::String(text) => text.write(out),
            Self::Array(items) => write_list(['[', ']'], items, out, Self::write),
            Self::Object(members) => write_list(['{', '}'], members, out, |(name, value), out| {
                name.write(out);
                out.push(':');
                value.write(out);
            }),
        }
    }
}

fn not_json(cause: impl std::fmt::Display) -> crate::model::Error {
    invalid(format_args!("it is not JSON: {cause}"))
}

fn write_list<T>(
    [open, close]: [char; 2],
    items: &[T],
    out: &mut String,
    write: impl Fn(&T, &mut String),
) {
    out.push(open);
    for (index, item) in items.iter().enumerate() {
        out.extend((index > 0).then_some(','));
        write(item, out);
    }
    out.push(close);
}

/// What is left of text whose grammar has been checked, so that it only needs splitting.
struct ValidText<'a>(&'a str);

impl<'a> ValidText<'a> {
    /// The first byte of the next token.
    fn peek(&mut self) -> Option<u8> {
        self.0 = self.0.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        self.0.bytes().next()
    }

    fn take(&mut self, len: usize) -> &'a str {
        let token;
        (token, self.0) = self.0.split_at(len);
        token
    }

    fn value(&mut self, depth: usize) -> Result<Json<'a>> {
        match self.peek() {
            Some(b'[' | b'{') if depth > MAX_DEPTH => {
                Err(invalid(format_args!("JSON nests at most {MAX_DEPTH} deep")))
            }
            Some(b'[') => self.items(|text| text.value(depth + 1)).map(Json::Array),
            Some(b'{') => self
                .items(|text| Ok((text.string()?, text.value(depth + 1)?)))
                .map(Json::Object),
            Some(b'"') => self.string().map(Json::String),
            _ => {
                let belongs = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let len = self.0.bytes().take_while(belongs).count();
                Ok(Json::Literal(self.take(len)))
            }
        }
    }

    fn items<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.take(1);
        while !matches!(self.peek(), Some(b']' | b'}')) {
            items.push(item(self)?);
        }
        self.take(1);
        Ok(items)
    }

    fn string(&mut self) -> Result<Text<'a>> {
        let (bytes, mut end) = (self.0.as_bytes(), 1);
        loop {
            end += memchr2(b'"', b'\\', &bytes[end..]).expect("the string has an end");
            if bytes[end] == b'"' {
                break;
            }
            end += 2;
        }
        Text::unquote(self.take(end + 1)).map_err(not_json)
    }
}

/// A string. JSON lets one hold half a surrogate pair, as JavaScript writes for text that was cut
/// inside an emoji, and a `str` cannot.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Text<'a> {
    Whole(Cow<'a, str>),
    Broken(Box<Broken<'a>>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Broken<'a> {
    quoted: &'a str,
    /// With U+FFFD for each half.
    readable: String,
    /// With the half's number after each of those.
    distinct: String,
}

impl<'a> Text<'a> {
    /// Reads a string whose grammar has been checked.
    pub fn unquote(quoted: &'a str) -> serde_json::Result<Self> {
        if !quoted.contains('\\') {
            return Ok(Self::Whole(quoted[1..quoted.len() - 1].into()));
        }
        // Asked for bytes, the library encodes a half as UTF-8 would if it were a character.
        let bytes = match String::from_utf8(serde_json::from_str::<Bytes>(quoted)?.into()) {
            Ok(text) => return Ok(Self::Whole(text.into())),
            Err(error) => error.into_bytes(),
        };
        let (mut readable, mut distinct, mut rest) = (String::new(), String::new(), &bytes[..]);
        while let Some(chunk) = rest.utf8_chunks().next() {
            readable += chunk.valid();
            distinct += chunk.valid();
            let [_, high, low, after @ ..] = &rest[chunk.valid().len()..] else {
                break;
            };
            let half = 0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f);
            readable.push(char::REPLACEMENT_CHARACTER);
            _ = write!(distinct, "{}{half:x}", char::REPLACEMENT_CHARACTER);
            rest = after;
        }
        Ok(Self::Broken(Box::new(Broken {
            quoted,
            readable,
            distinct,
        })))
    }

    /// For a key, which must keep apart strings that differ only in a half.
    pub fn distinct(&self) -> &str {
        match self {
            Self::Whole(text) => text,
            Self::Broken(broken) => &broken.distinct,
        }
    }

    /// Appends it as JSON. A half stays as it was written.
    pub fn write(&self, out: &mut String) {
        match self {
            Self::Whole(text) => *out += &serde_json::Value::from(&**text).to_string(),
            Self::Broken(broken) => *out += broken.quoted,
        }
    }
}

/// The text that filters and orderings see.
impl AsRef<str> for Text<'_> {
    fn as_ref(&self) -> &str {
        match self {
            Self::Whole(text) => text,
            Self::Broken(broken) => &broken.readable,
        }
    }
}

impl PartialEq<Text<'_>> for String {
    fn eq(&self, text: &Text) -> bool {
        self == text.as_ref()
    }
}
