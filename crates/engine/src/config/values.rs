//! The forms that values take in the configuration file.

use std::time::Duration;

use atmiq_proto::model::Name;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, IntoDeserializer},
};
use toml::Value;

/// A number of bytes: `4096` or `"64MiB"`.
#[derive(Clone, Copy)]
pub(super) struct Size(pub u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(input)?;
        let bytes = match &value {
            Value::Integer(number) => u64::try_from(*number).ok(),
            Value::String(text) => text.trim().parse().ok().map(|bytesize::ByteSize(n)| n),
            _ => None,
        };
        bytes.filter(|&bytes| bytes > 0).map(Self).ok_or_else(|| {
            D::Error::custom(format!(
                "{value} is not a size above zero, such as 4096 or \"64MiB\""
            ))
        })
    }
}

/// Reads `5s`, `1h 30m` or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match text.trim().parse() {
        Ok(seconds) => Ok(Duration::from_secs(seconds)),
        Err(_) => humantime::parse_duration(text.trim())
            .map_err(|_| "write a length of time such as 500ms, 5s or 2h".to_owned()),
    }
}

pub fn format_duration(span: Duration) -> String {
    humantime::format_duration(span).to_string()
}

/// A length of time: seconds, or text such as `"1h 30m"`.
#[derive(Clone, Copy)]
pub(super) struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(input)?;
        let span = match &value {
            Value::Integer(seconds) => u64::try_from(*seconds).ok().map(Duration::from_secs),
            Value::String(text) => parse_duration(text).ok(),
            _ => None,
        };
        span.map(Self).ok_or_else(|| {
            D::Error::custom(format!(
                "{value} is not a length of time, such as 30 or \"5m\""
            ))
        })
    }
}

/// A value, or `"none"` to lift what `@` set.
#[derive(Clone, Copy)]
pub(super) struct OrNone<T>(pub Option<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for OrNone<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(text) if text.trim().eq_ignore_ascii_case("none") => Ok(Self(None)),
            value => match value.try_into() {
                Ok(inner) => Ok(Self(Some(inner))),
                Err(error) => Err(D::Error::custom(toml::de::Error::message(&error))),
            },
        }
    }
}

/// One of a fixed set of words, in either letter case.
#[derive(Clone, Copy)]
pub(super) struct Word<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let word = String::deserialize(input)?.trim().to_lowercase();
        T::deserialize(word.into_deserializer()).map(Self)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SpaceName(pub Name);

impl<'de> Deserialize<'de> for SpaceName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        super::space_name(&text).map(Self).map_err(D::Error::custom)
    }
}
