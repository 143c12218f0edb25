//! Where one message ends and another begins, when files were joined with no care for line ends.

use super::{
    delimiters::Delimiters,
    mllp::{END, START},
    segments::{LONGEST_HEADER, is_line_end, padding},
};

const DOS_END_OF_FILE: u8 = 0x1a;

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
