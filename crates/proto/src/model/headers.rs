//! Named, typed values beside a message's body.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Name, Result, invalid};

/// The value of a header.
// Variants are stored by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeaderValue<'a> {
    /// UTF-8 with no NUL.
    Text(&'a str),
    /// A whole number.
    Integer(i64),
    /// A finite real number.
    Real(f64),
    /// True or false.
    Flag(bool),
    /// Any bytes.
    Bytes(&'a [u8]),
}

macro_rules! values_from {
    ($($variant:ident: $type:ty),*) => {$(
        impl<'a> From<$type> for HeaderValue<'a> {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}

values_from!(Text: &'a str, Integer: i64, Real: f64, Flag: bool, Bytes: &'a [u8]);

/// Bytes are shown in hex, after `0x`.
impl fmt::Display for HeaderValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Real(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
            Self::Bytes(bytes) => write!(f, "0x{}", hex::encode(bytes)),
        }
    }
}

/// One header. Its fields are stored by position.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HeaderEntry<'a> {
    pub name: &'a str,
    pub value: HeaderValue<'a>,
    /// The id of the UBF field that it was made from, for a reader that has no field table.
    pub field: Option<u32>,
}

impl<'a> HeaderEntry<'a> {
    pub fn new(name: &'a str, value: HeaderValue<'a>) -> Self {
        let field = None;
        Self { name, value, field }
    }

    fn check(&self) -> Result<()> {
        let name = self.name;
        (name.parse::<Name>()).map_err(|cause| invalid(format!("a header: {cause}")))?;
        let problem = match self.value {
            HeaderValue::Text(text) if text.contains('\0') => "has a NUL; send it as bytes",
            HeaderValue::Real(number) if !number.is_finite() => "is not a finite number",
            _ => return Ok(()),
        };
        Err(invalid(format!("the header {name:?} {problem}")))
    }
}

/// A message's headers, in order of name. A name may have several values.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(Option<Arc<[u8]>>);

impl Headers {
    /// The most values.
    pub const MAX_COUNT: usize = 32;

    /// The most bytes of names and values, with a few more for each.
    pub const MAX_SIZE: usize = 16 << 10;

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Each name with each of its values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, HeaderValue<'_>)> {
        self.entries().map(|entry| (entry.name, entry.value))
    }

    /// The first value of this name.
    pub fn get(&self, name: &str) -> Option<HeaderValue<'_>> {
        self.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    /// Gives a name this one value. It fails beyond the limits, and for a name that a queue could
    /// not have.
    pub fn set<'a>(&mut self, name: &str, value: impl Into<HeaderValue<'a>>) -> Result<()> {
        let others = self.entries().filter(|entry| entry.name != name);
        *self = Self::from_entries(others.chain([HeaderEntry::new(name, value.into())]))?;
        Ok(())
    }

    /// Gives a name one more value.
    pub fn append<'a>(&mut self, name: &str, value: impl Into<HeaderValue<'a>>) -> Result<()> {
        let new = HeaderEntry::new(name, value.into());
        *self = Self::from_entries(self.entries().chain([new]))?;
        Ok(())
    }

    /// Removes all the values of a name.
    pub fn remove(&mut self, name: &str) {
        let others: Vec<_> = self.entries().filter(|it| it.name != name).collect();
        *self = Self::encode(&others);
    }
}

#[doc(hidden)]
impl Headers {
    pub fn from_entries<'a>(entries: impl IntoIterator<Item = HeaderEntry<'a>>) -> Result<Self> {
        let mut entries: Vec<_> = entries.into_iter().take(Self::MAX_COUNT + 1).collect();
        entries.sort_by_key(|entry| entry.name);
        let headers = Self::encode(&entries);
        headers.check().map(|()| headers)
    }

    fn encode(entries: &[HeaderEntry]) -> Self {
        let add = |bytes, entry| postcard::to_extend(entry, bytes).expect("a Vec takes any write");
        Self::from_bytes(&entries.iter().fold(Vec::new(), add))
    }

    /// It ends early at bytes that [`Headers::check`] would refuse.
    pub fn entries(&self) -> impl Iterator<Item = HeaderEntry<'_>> {
        let mut rest = self.as_bytes();
        std::iter::from_fn(move || take_entry(&mut rest))
    }

    /// Takes what [`Headers::as_bytes`] gave, unchecked.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self((!bytes.is_empty()).then(|| bytes.into()))
    }

    /// As they travel and are stored.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn size(&self) -> usize {
        self.as_bytes().len()
    }

    pub fn check(&self) -> Result<()> {
        let (size, most) = (self.size(), Self::MAX_SIZE);
        if size > most {
            return Err(invalid(format!(
                "the headers have {size} bytes; the most is {most}"
            )));
        }
        let (mut rest, mut count) = (self.as_bytes(), 0);
        while !rest.is_empty() {
            let entry = take_entry(&mut rest).ok_or_else(|| invalid("a header is malformed"))?;
            entry.check()?;
            count += 1;
        }
        match count > Self::MAX_COUNT {
            true => Err(invalid(format!(
                "a message has at most {} headers",
                Self::MAX_COUNT
            ))),
            false => Ok(()),
        }
    }
}

fn take_entry<'a>(bytes: &mut &'a [u8]) -> Option<HeaderEntry<'a>> {
    let (entry, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(entry)
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for Headers {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_bytes(self.as_bytes())
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        Bytes::deserialize(from).map(|bytes| Self::from_bytes(&bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let mut headers = Headers::default();
        headers.set("t", "x").unwrap();
        headers.set("i", -2_i64).unwrap();
        headers.set("r", 0.0).unwrap();
        headers.set("f", true).unwrap();
        headers.set("b", &b"\0"[..]).unwrap();
        let stored = b"\x01b\x04\x01\0\0\x01f\x03\x01\0\x01i\x01\x03\0\
            \x01r\x02\0\0\0\0\0\0\0\0\0\x01t\0\x01x\0";
        assert_eq!(headers.as_bytes(), stored);
    }

    #[test]
    fn what_is_over_a_limit_is_refused_and_changes_nothing() {
        let mut headers = Headers::default();
        (0..32_i64).for_each(|number| headers.append("n", number).unwrap());
        let before = headers.clone();
        let long = "x".repeat(Headers::MAX_SIZE);
        for (name, value, cause) in [
            ("other", HeaderValue::Flag(true), "at most 32 headers"),
            ("n", long.as_str().into(), "the most is 16384"),
            ("n", "a\0b".into(), "has a NUL"),
            ("n", f64::NAN.into(), "not a finite number"),
        ] {
            let refusal = headers.set(name, value).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
        assert!(Headers::default().set("a\nb", 1_i64).is_err());
        assert!(Headers::from_bytes(b"\x05ab").check().is_err());
        assert_eq!(headers, before);
        headers.remove("n");
        assert!(headers.is_empty());
    }
}
