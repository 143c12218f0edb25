//! A JSON tree that borrows from its text, and keeps numbers as written and members in order.

use serde::de::IgnoredAny;

use super::{invalid, text::Text};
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
                Ok(Json::Literal(
                    self.take(self.0.bytes().take_while(belongs).count()),
                ))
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
        while bytes[end] != b'"' {
            end += 1 + usize::from(bytes[end] == b'\\');
        }
        Text::unquote(self.take(end + 1)).map_err(not_json)
    }
}
