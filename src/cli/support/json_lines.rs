//! JSON Lines as people save them: one value on each line, or indented over several.

use std::io::{self, BufRead};

use encoding_rs::{Encoding, UTF_8};
use memchr::memchr;

pub fn is_utf16(input: &mut impl BufRead) -> io::Result<bool> {
    Ok(Encoding::for_bom(input.fill_buf()?).is_some_and(|(encoding, _)| encoding != UTF_8))
}

/// What should be one JSON value, and the number of its first line.
pub type Value = (usize, Vec<u8>);

/// Gathers lines into values. It checks nothing, but keeps a part of a value from passing for one.
#[derive(Default)]
pub struct Joiner {
    unfinished: Option<Value>,
    depth: isize,
}

impl Joiner {
    /// `line` has no line end. Gives the values that end with it, or before it.
    pub fn add(&mut self, number: usize, line: &[u8]) -> impl Iterator<Item = Value> + use<> {
        // A line that was cut short must not take the following messages with it.
        let cut = self.unfinished.take_if(|(_, text)| {
            line.starts_with(b"{") && !ends_with_any(text, b"[,:") && !is_list_of_lines(text)
        });
        let is_whole = match &mut self.unfinished {
            Some((_, text)) => {
                text.push(b'\n');
                text.extend(line);
                self.depth += depth_of(line);
                self.depth <= 0
            }
            None if line.trim_ascii().is_empty() => false,
            None => {
                let goes_on = ends_with_any(line, b"{[,:");
                self.depth = if goes_on { depth_of(line) } else { 0 };
                self.unfinished = Some((number, line.to_vec()));
                self.depth <= 0
            }
        };
        let whole = self.unfinished.take_if(|_| is_whole);
        cut.into_iter().flat_map(split_cut).chain(whole)
    }

    pub fn bytes_held(&self) -> usize {
        self.unfinished.as_ref().map_or(0, |(_, text)| text.len())
    }

    /// At the end of the input.
    pub fn finish(self) -> impl Iterator<Item = Value> {
        self.unfinished.into_iter().flat_map(split_cut)
    }
}

/// A value that was cut where an object could follow has taken the next message for that object.
/// Several objects are more likely its own, and stay in it.
fn split_cut((number, mut text): Value) -> impl Iterator<Item = Value> {
    let mut starts = (1..text.len()).filter(|&at| text[at - 1..].starts_with(b"\n{"));
    let next = match (starts.next(), starts.next()) {
        (Some(at), None) if depth_of(&text[at..]) == 0 && !is_list_of_lines(&text) => {
            let next = text[at..].trim_ascii_end().to_vec();
            let line = number + lines_of(&text[..at]).count();
            text.truncate(at - 1);
            Some((line, next))
        }
        _ => None,
    };
    std::iter::once((number, text)).chain(next)
}

fn ends_with_any(text: &[u8], marks: &[u8]) -> bool {
    (text.trim_ascii_end().last()).is_some_and(|last| marks.contains(last))
}

/// Whether it is an array that opens on a line of its own, as an export of many messages does.
fn is_list_of_lines(value: &[u8]) -> bool {
    value.starts_with(b"[") && lines_of(value).next().map(<[u8]>::trim_ascii) == Some(b"[")
}

/// How many more brackets it opens than it closes.
fn depth_of(line: &[u8]) -> isize {
    let (mut depth, mut is_quoted, mut bytes) = (0, false, line.iter());
    while let Some(byte) = bytes.next() {
        match (byte, is_quoted) {
            (b'"', _) => is_quoted = !is_quoted,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth -= 1,
            _ => {}
        }
    }
    depth
}

/// The lines of normalized text, without their ends.
pub fn lines_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let line = rest.split_off(..memchr(b'\n', rest).unwrap_or(rest.len()))?;
        (rest.split_off_first().is_some() || !line.is_empty()).then_some(line)
    })
}
