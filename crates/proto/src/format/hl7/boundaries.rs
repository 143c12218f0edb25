//! Where segments end, and where one message ends and another begins when files were joined with
//! no care for line ends.

use std::ops::Range;

use super::{
    delimiters::Delimiters,
    mllp::{END, START},
};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const DOS_END_OF_FILE: u8 = 0x1a;

/// How far to look for the CR that ends a header with a bare LF in it.
pub(super) const LONGEST_HEADER: usize = 4096;

/// The field separators that a header has up to MSH-9, the message's type.
const SEPARATORS_TO_TYPE: usize = 8;

/// Enough for an MSH-2 that was escaped for XML or C, and never unescaped.
const LONGEST_GARBLED_MARKS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// An MLLP frame or a queued body, which is usually one message.
    Frame {
        max_messages: usize,
    },
    File,
}

/// How many bytes of byte order marks, blank space and NULs come first.
pub(super) fn padding(bytes: &[u8]) -> usize {
    let mut rest = bytes.trim_ascii_start();
    while let Some(after) = rest
        .strip_prefix(BYTE_ORDER_MARK)
        .or(rest.strip_prefix(b"\0"))
    {
        rest = after.trim_ascii_start();
    }
    bytes.len() - rest.len()
}

pub(super) fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// How many bytes of padding, frame marks and end-of-file marks come first.
pub(super) fn filler(bytes: &[u8]) -> usize {
    let mut length = padding(bytes);
    while let Some(&(START | END | DOS_END_OF_FILE)) = bytes.get(length) {
        length += 1 + padding(&bytes[length + 1..]);
    }
    length
}

/// Leaves out the filler at the end, except blanks that follow the text directly.
pub(super) fn without_filler(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., 0 | START | END | DOS_END_OF_FILE] | [rest @ .., 0xef, 0xbb, 0xbf] =
        line.trim_ascii_end()
    {
        line = rest;
    }
    line
}

/// The name of the segment, if it cannot be inside a message.
pub(super) fn boundary(line: &[u8]) -> Option<&[u8; 3]> {
    let (name, rest) = line.split_first_chunk()?;
    let is_boundary = matches!(name, b"MSH" | b"FHS" | b"BHS" | b"BTS" | b"FTS");
    (is_boundary && rest.first().is_none_or(u8::is_ascii_punctuation)).then_some(name)
}

impl Source {
    /// The text up to the first line end or further header.
    pub fn first_line(self, bytes: &[u8]) -> &[u8] {
        let ends_line = |(at, byte): (usize, &u8)| match byte {
            b'\r' | b'\n' => true,
            b'M' | b'B' | b'F' | 0xfe | 0xff => at > 0 && self.starts_header(&bytes[at..]),
            _ => false,
        };
        let end = bytes.iter().enumerate().position(ends_line);
        without_filler(&bytes[..end.unwrap_or(bytes.len())])
    }

    /// Whether this can only be a header, wherever it stands. `MSH` alone is a common value.
    pub fn starts_header(self, bytes: &[u8]) -> bool {
        match bytes {
            [b'M', b'S', b'H', field, ..] => {
                let line = bytes.iter().take(LONGEST_HEADER);
                let line = line.take_while(|byte| !is_line_end(byte));
                let mut separators = line.filter(|&byte| byte == field);
                match declares_marks(bytes) {
                    true => self == Self::File || separators.nth(SEPARATORS_TO_TYPE - 1).is_some(),
                    false => has_time_and_type(&bytes[4..], *field),
                }
            }
            [b'B' | b'F', b'H', b'S', ..] => declares_marks(bytes),
            [0xff, 0xfe, wide @ ..] | [0xfe, 0xff, 0, wide @ ..] | wide => matches!(
                wide,
                [b'M', 0, b'S', 0, b'H', 0, ..] | [b'B' | b'F', 0, b'H', 0, b'S', 0, ..]
            ),
        }
    }
}

/// Whether the fields from MSH-2 on are a header's, whatever became of its marks.
fn has_time_and_type(fields: &[u8], separator: u8) -> bool {
    let is_text = |byte: &u8| byte.is_ascii_alphanumeric() || is_line_end(byte);
    let marks = fields.iter().take_while(|&&byte| byte != separator);
    if is_text(&separator) || marks.take(LONGEST_GARBLED_MARKS).any(is_text) {
        return false;
    }
    let mut separators = 0;
    let up_to_type = fields.iter().take(LONGEST_HEADER).take_while(|&byte| {
        separators += usize::from(*byte == separator);
        separators < SEPARATORS_TO_TYPE && !is_line_end(byte)
    });
    let line = &fields[..up_to_type.count()];
    // A separator such as a broken bar leaves its other bytes at the start of each field.
    let mut values = (line.split(|&byte| byte == separator))
        .map(|value| &value[value.iter().take_while(|byte| !byte.is_ascii()).count()..]);
    let (time, kind) = (values.nth(5), values.nth(1));
    let run = |value: Option<&[u8]>, belongs: fn(&u8) -> bool| {
        value.map_or(0, |value| value.iter().take_while(|b| belongs(b)).count())
    };
    run(time, u8::is_ascii_digit) >= "YYYYMMDD".len()
        && run(kind, u8::is_ascii_uppercase) == "ADT".len()
        && run(kind, u8::is_ascii_alphanumeric) == "ADT".len()
}

/// Garbled marks count too, so that a message that cannot be read is refused and not merged.
fn declares_marks(header: &[u8]) -> bool {
    let [_, _, _, b'|', rest @ ..] = header else {
        return Delimiters::declared_in(header).is_some();
    };
    let nearby = &rest[..rest.len().min(LONGEST_GARBLED_MARKS)];
    let mut fields = nearby.split(|byte| *byte == b'|' || is_line_end(byte));
    let marks = String::from_utf8_lossy(fields.next().unwrap_or_default()).replace("&amp;", "&");
    let usual = "^~\\&".chars().filter(|&mark| marks.contains(mark)).count();
    let is_garbled = usual >= 3 && !marks.contains(|c: char| c.is_ascii_alphanumeric());
    is_garbled || Delimiters::declared_in(header).is_some()
}

/// What ends the segments of one message. Its header decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ends {
    /// CR or CRLF. A bare LF is data.
    Return,
    /// LF, or a stray CR.
    AnyLineEnd,
}

impl Ends {
    pub fn of(message: &[u8]) -> Self {
        let first_end = message.iter().position(is_line_end);
        let ends_in_newline = match first_end.map(|at| &message[at..]) {
            Some([b'\n', rest @ ..]) => match rest.trim_ascii_start() {
                [a, b, c, after, ..] => {
                    let is_name = |byte: &&u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
                    let ends_name = Some(after) == message.get(3) || is_line_end(after);
                    ([a, b, c].iter().all(is_name) && ends_name)
                        || !rest.iter().take(LONGEST_HEADER).any(|&byte| byte == b'\r')
                }
                _ => true,
            },
            _ => false,
        };
        match ends_in_newline {
            true => Self::AnyLineEnd,
            false => Self::Return,
        }
    }

    /// The segments of `message`, without their ends.
    pub fn segments(self, message: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let is_end = move |byte: &u8| *byte == b'\r' || (*byte == b'\n' && self != Self::Return);
        let length = message.len() - message.iter().rev().take_while(|b| is_line_end(b)).count();
        let mut next = 0;
        std::iter::from_fn(move || {
            let start = next + message[next..length].iter().position(|b| !is_line_end(b))?;
            let end = message[start..length].iter().position(is_end);
            next = end.map_or(length, |end| start + end);
            Some(start..next)
        })
    }
}
