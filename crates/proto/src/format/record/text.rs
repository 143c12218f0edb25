//! The strings of JSON. Its grammar lets them hold half a surrogate pair, as JavaScript writes for
//! text that was cut inside an emoji, and a `str` cannot.

use std::{borrow::Cow, fmt::Write};

use bytes::Bytes;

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
