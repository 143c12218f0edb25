//! A body with its headers, and the values that paths lead to in them.

use std::{borrow::Cow, sync::OnceLock};

use super::{
    header_keys, invalid,
    json::{Json, Text},
};
use crate::{
    format::{
        expression::{
            Fault, Scalar, Source,
            filter::{Path, Step},
            ubf::numeric,
        },
        ubf::{self, FieldType, Ubf, Value},
    },
    model::{BufferType, Content, HeaderValue, Headers, Result},
};

/// A body that is parsed when it is first read. One that does not parse has no fields.
pub struct Document<'a> {
    pub(super) buffer_type: BufferType,
    pub data: &'a [u8],
    headers: Option<&'a Headers>,
    body: OnceLock<Result<Body<'a>>>,
}

pub(super) enum Body<'a> {
    Json(Json<'a>),
    Ubf(Ubf<'a>),
}

/// What a path leads to.
pub(super) enum Found<'a> {
    /// A JSON number, `true`, `false` or `null`.
    Literal(&'a str),
    String(&'a Text<'a>),
    Field(Value<'a>),
    Header(HeaderValue<'a>),
    /// An object or a nested buffer.
    Record,
}

impl<'a> Body<'a> {
    pub fn parse(buffer_type: BufferType, data: &'a [u8]) -> Result<Self> {
        match buffer_type {
            BufferType::Json | BufferType::String | BufferType::Carray => {
                Json::parse(data).map(Self::Json)
            }
            BufferType::Ubf => Ubf::from_message(data).map(Self::Ubf).map_err(invalid),
            BufferType::Null => Err(invalid("a NULL buffer has no fields")),
        }
    }
}

impl<'a> Document<'a> {
    pub fn new(buffer_type: BufferType, data: &'a [u8]) -> Self {
        Self {
            buffer_type,
            data,
            headers: None,
            body: OnceLock::new(),
        }
    }

    pub fn of(content: &'a Content) -> Self {
        Self::new(content.buffer_type, &content.data).with_headers(&content.headers)
    }

    pub fn with_headers(self, headers: &'a Headers) -> Self {
        let headers = Some(headers);
        Self { headers, ..self }
    }

    /// The bytes of its body and headers.
    pub fn size(&self) -> usize {
        self.data.len() + self.headers.map_or(0, Headers::size)
    }

    pub(super) fn body(&self) -> &Result<Body<'a>> {
        (self.body).get_or_init(|| Body::parse(self.buffer_type, self.data))
    }

    /// A step with no index goes through every element or occurrence.
    pub(super) fn find(&self, path: &Path) -> Vec<Found<'_>> {
        if let Some(wanted) = path.header() {
            let all = self.headers.into_iter().flat_map(Headers::iter);
            let named = all.filter(|&(name, _)| name == wanted);
            return named.map(|(_, value)| Found::Header(value)).collect();
        }
        let mut found = Vec::new();
        match self.body() {
            Ok(Body::Json(json)) => find_in_json(json, &path.steps, &mut found),
            Ok(Body::Ubf(buffer)) => {
                find_in_ubf(*buffer, &path.steps, &mut found).unwrap_or_else(|_| found.clear())
            }
            Err(_) => {}
        }
        found
    }

    pub(super) fn nth(&self, path: &Path, index: usize) -> Scalar<'_> {
        let found = self.find(path).into_iter().nth(index);
        found.map_or(Scalar::Null, Found::into_scalar)
    }
}

fn find_in_json<'a>(json: &'a Json, steps: &[Step], found: &mut Vec<Found<'a>>) {
    match (json, steps) {
        (Json::Array(items), [Step::Index(index), rest @ ..]) => {
            if let Some(item) = items.get(*index) {
                find_in_json(item, rest, found);
            }
        }
        (Json::Array(items), _) => items
            .iter()
            .for_each(|item| find_in_json(item, steps, found)),
        (Json::Object(members), [Step::Field(wanted, _), rest @ ..]) => {
            if let Some((_, value)) = members.iter().rfind(|(name, _)| wanted == name) {
                find_in_json(value, rest, found);
            }
        }
        (_, [Step::Index(0), rest @ ..]) => find_in_json(json, rest, found),
        (_, [_, ..]) => {}
        (Json::Object(_), []) => found.push(Found::Record),
        (Json::Literal(text), []) => found.push(Found::Literal(text)),
        (Json::String(text), []) => found.push(Found::String(text)),
    }
}

fn find_in_ubf<'a>(buffer: Ubf<'a>, steps: &[Step], found: &mut Vec<Found<'a>>) -> ubf::Result<()> {
    let &[Step::Field(_, Some(id)), ref rest @ ..] = steps else {
        return Ok(());
    };
    let count = buffer.occurrences(id);
    let (occurrences, rest) = match rest {
        [Step::Index(index), rest @ ..] => (*index..count.min(index.saturating_add(1)), rest),
        _ => (0..count, rest),
    };
    for occurrence in occurrences {
        match (id.field_type(), rest) {
            (FieldType::Ubf, []) => found.push(Found::Record),
            (FieldType::Ubf, _) => find_in_ubf(buffer.nested(id, occurrence)?, rest, found)?,
            (scalar, []) if scalar.is_scalar() => {
                found.push(Found::Field(buffer.get(id, occurrence)?))
            }
            _ => {}
        }
    }
    Ok(())
}

impl<'a> Found<'a> {
    pub fn into_scalar(self) -> Scalar<'a> {
        let text = |text: Cow<'a, [u8]>| match text.is_empty() {
            true => Scalar::Null,
            false => Scalar::Text(text),
        };
        match self {
            Self::Literal("true") => true.into(),
            Self::Literal("false") => false.into(),
            Self::Literal(other) => Scalar::number_in(other.as_bytes()).unwrap_or(Scalar::Null),
            Self::String(string) => text(string.as_ref().as_bytes().into()),
            Self::Field(value) if value.field_type().is_text() => text(value.into_text()),
            Self::Field(value) => numeric(&value),
            Self::Header(value) => header_keys::scalar(value),
            // Like NaN, it is not NULL and yet compares with nothing.
            Self::Record => Scalar::Real(f64::NAN),
        }
    }
}

type Reading<T> = std::result::Result<T, Fault>;

impl Source<Path> for Document<'_> {
    type Error = Fault;

    fn occurrences(&self, path: &Path) -> Reading<usize> {
        Ok(self.find(path).len())
    }

    fn value(&self, path: &Path, occurrence: usize) -> Reading<Scalar<'_>> {
        Ok(self.nth(path, occurrence))
    }

    fn values(&self, path: &Path) -> Reading<Vec<Scalar<'_>>> {
        let found = self.find(path).into_iter();
        Ok(found.map(Found::into_scalar).collect())
    }
}
