//! Readers for the forms that values take in the configuration file.

use std::{
    collections::BTreeMap,
    fmt::Display,
    num::NonZeroU64,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use atmiq_proto::{format::text::TextFile, model::LARGEST_MESSAGE};
use serde::de::{DeserializeOwned, Error, IntoDeserializer, value};
use toml::Value;

use super::entry::{Entry, Result};

/// What TOML itself has: a flag, a number, a string, or a list of them.
pub(super) fn plain<T: DeserializeOwned>(entry: &Entry) -> Result<T> {
    let value = entry.value.expect("an absent value is not read").clone();
    T::deserialize(value.into_deserializer()).map_err(|error| {
        // Serde names Rust's types.
        let (problem, any) = (error.message(), "a whole number, zero or more");
        entry.mistake(match problem.rsplit_once("expected ") {
            Some((start, "u32" | "u64")) => format!("{start}expected {any}"),
            Some((start, "a nonzero u64")) => format!("{start}expected a whole number above zero"),
            _ => problem.to_owned(),
        })
    })
}

pub(super) fn positive<T: TryFrom<u64>>(entry: &Entry) -> Result<T> {
    let number = plain::<NonZeroU64>(entry)?.get();
    T::try_from(number).map_err(|_| entry.mistake(format!("{number} is too large")))
}

/// A string that `parse` accepts.
pub(super) fn text<T, E: Display>(
    parse: impl Fn(&str) -> Result<T, E>,
) -> impl Fn(&Entry) -> Result<T> {
    move |entry| parse(&plain::<String>(entry)?).map_err(|why| entry.mistake(why))
}

pub(super) fn parsed<T: FromStr<Err: Display>>(entry: &Entry) -> Result<T> {
    text(str::parse)(entry)
}

/// The name of a variant, in either letter case.
pub(super) fn word<T: DeserializeOwned>(entry: &Entry) -> Result<T> {
    let word = plain::<String>(entry)?.trim().to_lowercase();
    T::deserialize(word.into_deserializer()).map_err(|why: value::Error| entry.mistake(why))
}

/// Whether it is the first of two words.
pub(super) fn either(words: &'static [&str; 2]) -> impl Fn(&Entry) -> Result<bool> {
    move |entry| match word::<String>(entry)? {
        word if words.contains(&word.as_str()) => Ok(word == words[0]),
        word => Err(entry.mistake(value::Error::unknown_variant(&word, words))),
    }
}

/// Whether it is this word, in either letter case.
pub(super) fn is_word(entry: &Entry, word: &str) -> bool {
    let text = entry.value.and_then(|value| value.get_ref().as_str());
    text.is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
}

/// A value, or `"none"` to lift what `@` set.
pub(super) fn or_none<T>(
    read: impl Fn(&Entry) -> Result<T>,
) -> impl Fn(&Entry) -> Result<Option<T>> {
    move |entry| (!is_word(entry, "none")).then(|| read(entry)).transpose()
}

pub(super) fn list<T>(
    mut read: impl FnMut(&Entry) -> Result<T>,
) -> impl FnMut(&Entry) -> Result<Vec<T>> {
    move |entry| {
        let items = entry.items().ok_or_else(|| entry.mistake("write a list"))?;
        items.map(|item| item.read(&mut read)).collect()
    }
}

/// One string, or a list of them.
pub(super) fn several<T>(read: impl Fn(&Entry) -> Result<T>) -> impl Fn(&Entry) -> Result<Vec<T>> {
    move |entry| match plain(entry)? {
        Value::String(_) => Ok(vec![read(entry)?]),
        Value::Array(_) => list(&read)(entry),
        _ => Err(entry.mistake("write a string, or a list of strings")),
    }
}

/// A number of bytes: `4096` or `"64MiB"`.
pub(super) fn size(entry: &Entry) -> Result<u64> {
    const SIZE: &str = "a size above zero, such as 4096 or \"64MiB\"";
    let value = plain(entry)?;
    let bytes = match &value {
        Value::Integer(number) => u64::try_from(*number).ok(),
        Value::String(text) => text.trim().parse().ok().map(|bytesize::ByteSize(n)| n),
        _ => None,
    };
    let bytes = bytes.filter(|&bytes| bytes > 0);
    bytes.ok_or_else(|| entry.mistake(format!("{value} is not {SIZE}")))
}

pub(super) fn message_size(entry: &Entry) -> Result<u64> {
    match size(entry)? {
        size @ ..=LARGEST_MESSAGE => Ok(size),
        _ => Err(entry.mistake(format!("the most is {}MiB", LARGEST_MESSAGE >> 20))),
    }
}

pub(super) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A length of time: seconds, or text such as `"1h 30m"`.
pub(super) fn span(entry: &Entry) -> Result<Duration> {
    const SPAN: &str = "a length of time, such as 30 or \"5m\"";
    let value = plain(entry)?;
    let span = match &value {
        Value::Integer(seconds) => u64::try_from(*seconds).ok().map(Duration::from_secs),
        Value::String(text) => parse_duration(text).ok(),
        _ => None,
    };
    span.ok_or_else(|| entry.mistake(format!("{value} is not {SPAN}")))
}

/// A length of time, for which 0 and `"none"` both mean no limit.
pub(super) fn time_limit(entry: &Entry) -> Result<Option<Duration>> {
    Ok(or_none(span)(entry)?.filter(|span| !span.is_zero()))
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

/// A table of variables.
pub(super) fn environment(table: &Entry) -> Result<BTreeMap<String, String>> {
    let all = table.entries(String::from_str)?.into_iter();
    all.map(|(name, value)| Ok((name, plain(&value)?)))
        .collect()
}

pub(super) fn path(entry: &Entry) -> Result<PathBuf> {
    Ok(resolve(entry.file, &plain::<PathBuf>(entry)?))
}

/// For a path that other processes use.
pub(super) fn absolute(file: &TextFile, written: &str) -> PathBuf {
    let path = resolve(file, Path::new(written));
    std::path::absolute(&path).unwrap_or(path)
}

/// A path starts at the file's folder, or with `~` at the user's home.
fn resolve(file: &TextFile, written: &Path) -> PathBuf {
    match (written.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => file.resolve(written),
    }
}
