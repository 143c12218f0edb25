//! Reads and rewrites the fields of a message where they lie.

use std::ops::Range;

use super::{
    FieldPath, Hl7Error,
    boundaries::{Ends, padding, without_filler},
    delimiters::Delimiters,
    encoding,
};

const EXPLICIT_NULL: &[u8] = b"\"\"";
const TIME_STAMP: usize = 7;
const CHARACTER_SET: usize = 18;

/// A view of one message's bytes. Only the header is read until more is asked for.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    bytes: &'a [u8],
    /// Where `MSH` is.
    start: usize,
    ends: Ends,
    pub(super) delimiters: Delimiters,
}

/// Where a value is, or where it would go after the delimiters that are `missing`.
struct Place {
    range: Range<usize>,
    missing: Vec<u8>,
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Hl7Error> {
        let message = Self::parse_in_any_encoding(bytes)?;
        let own = message.delimiters;
        let header = &bytes[message.segments().next().unwrap_or_default()];
        // A character that holds a field separator pushes MSH-18 to the right.
        let is_shifted = !header.is_ascii() || header.contains(&0x1b);
        let fields = header
            .split(|&byte| byte == own.field)
            .skip(CHARACTER_SET - 1);
        let mut declared = fields
            .take(if is_shifted { usize::MAX } else { 1 })
            .flat_map(|value| value.split(|&byte| byte == own.repetition));
        match declared.find_map(encoding::unsupported) {
            Some(name) => Err(Hl7Error::Encoding(name)),
            None => Ok(message),
        }
    }

    /// Good enough to address a rejection.
    pub fn parse_in_any_encoding(bytes: &'a [u8]) -> Result<Self, Hl7Error> {
        let start = padding(bytes);
        let text = &bytes[start..];
        match encoding::wide(text) {
            Some(name) => Err(Hl7Error::Encoding(name)),
            None if text.is_empty() => Err(Hl7Error::Empty),
            None if !text.starts_with(b"MSH") => Err(Hl7Error::NoHeader),
            None => Ok(Self {
                bytes,
                start,
                ends: Ends::of(text),
                delimiters: Delimiters::declared_in(text).ok_or(Hl7Error::Delimiters)?,
            }),
        }
    }

    /// The value, unescaped. It is empty if absent or null. Parts are joined by `^` and `&`
    /// whatever the message uses, and empty parts at the end are left out.
    pub fn get(&self, path: &FieldPath) -> Vec<u8> {
        let (own, standard) = (self.delimiters, Delimiters::STANDARD);
        let text = |written: &[u8]| match written {
            EXPLICIT_NULL => Vec::new(),
            _ => own.unescape(written),
        };
        let component =
            |written: &[u8]| rejoin(written, own.subcomponent, standard.subcomponent, text);
        rejoin(self.raw(path), own.component, standard.component, component)
    }

    /// The value as written.
    pub fn raw(&self, path: &FieldPath) -> &'a [u8] {
        &self.bytes[self.locate(path).map_or(0..0, |place| place.range)]
    }

    /// The value of `MSH-field`.
    pub fn header(&self, field: usize) -> Vec<u8> {
        self.get(&FieldPath::header(field))
    }

    pub fn control_id(&self) -> Vec<u8> {
        self.header(10)
    }

    /// MSH-9.1 and MSH-9.2, such as `ADT` and `A01`.
    pub fn type_and_event(&self) -> (Vec<u8>, Vec<u8>) {
        let part = |component| self.get(&FieldPath::new(*b"MSH", 9, Some(component)));
        (part(1), part(2))
    }

    /// MSH-13, from -1 up, or `None` if it is empty.
    pub fn sequence_number(&self) -> Result<Option<i64>, Hl7Error> {
        let value = self.header(13);
        let text = String::from_utf8_lossy(value.trim_ascii());
        // The field's type allows a decimal point.
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        match whole.parse() {
            Ok(number @ -1..) if fraction.bytes().all(|digit| digit == b'0') => Ok(Some(number)),
            _ if text.is_empty() => Ok(None),
            _ => Err(Hl7Error::SequenceNumber),
        }
    }

    /// Whether MSH-10 and MSH-13 would do for any sequencer. If not, it depends on the checks.
    pub fn has_usual_fields(&self) -> bool {
        self.sequence_number().is_ok() && !self.control_id().is_empty()
    }

    /// What a resend has in common with the original: all but MSH-7, line ends and padding.
    pub fn lasting_parts(&self) -> impl Iterator<Item = &'a [u8]> {
        let (bytes, mut segments) = (self.bytes, self.segments());
        let header = segments.next().unwrap_or_default();
        let stamp = self.locate(&FieldPath::header(TIME_STAMP));
        let stamp = stamp.map_or(header.end..header.end, |place| place.range);
        let around_stamp = [header.start..stamp.start, stamp.end..header.end];
        let parts = around_stamp.into_iter().chain(segments);
        let parts = parts.map(move |range| without_filler(&bytes[range]));
        parts.filter(|part| !part.trim_ascii().is_empty())
    }

    /// A copy in which every segment ends with CR, as the standard has it.
    pub fn with_standard_ends(&self) -> Vec<u8> {
        let segments = self
            .segments()
            .flat_map(|range| [&self.bytes[range], b"\r"]);
        segments.collect::<Vec<_>>().concat()
    }

    /// A copy with these values, in which every other byte is as it was. A `^` in the value of
    /// a whole field divides components; all else is escaped.
    pub fn with_fields(&self, changes: &[(FieldPath, &[u8])]) -> Result<Vec<u8>, Hl7Error> {
        let own = self.delimiters;
        let mut copy = self.bytes.to_vec();
        for (path, value) in changes {
            let bytes = &copy;
            let place = Message { bytes, ..*self }.locate(path);
            let place = place.ok_or_else(|| Hl7Error::NoSegment(path.segment_name()))?;
            let divides =
                |byte: &u8| path.component.is_none() && *byte == Delimiters::STANDARD.component;
            let parts: Vec<_> = value.split(divides).map(|part| own.escape(part)).collect();
            let written = [place.missing, parts.join(&own.component)].concat();
            copy.splice(place.range, written);
        }
        Ok(copy)
    }

    fn segments(&self) -> impl Iterator<Item = Range<usize>> {
        let start = self.start;
        let segments = self.ends.segments(&self.bytes[start..]);
        segments.map(move |range| start + range.start..start + range.end)
    }

    fn locate(&self, path: &FieldPath) -> Option<Place> {
        let own = self.delimiters;
        let is_wanted = |range: &Range<usize>| {
            let rest = self.bytes[range.clone()].strip_prefix(&path.segment);
            rest.is_some_and(|rest| rest.first().is_none_or(|&byte| byte == own.field))
        };
        let mut place = Place {
            range: self.segments().filter(is_wanted).nth(path.occurrence - 1)?,
            missing: Vec::new(),
        };
        // The segment's name comes before its fields, and MSH-1 is the first separator itself.
        let field = path.field + usize::from(&path.segment != b"MSH");
        let steps = [
            (own.field, Some(field)),
            (own.repetition, Some(path.repetition)),
            (own.component, path.component),
            (own.subcomponent, path.subcomponent),
        ];
        for (mark, position) in steps {
            if let Some(position) = position {
                place.narrow(self.bytes, mark, position);
            }
        }
        Some(place)
    }
}

impl Place {
    fn narrow(&mut self, bytes: &[u8], mark: u8, position: usize) {
        let find = |range: &Range<usize>| bytes[range.clone()].iter().position(|&b| b == mark);
        for _ in 1..position {
            match find(&self.range) {
                Some(at) => self.range.start += at + 1,
                None => {
                    self.range.start = self.range.end;
                    self.missing.push(mark);
                }
            }
        }
        if let Some(at) = find(&self.range) {
            self.range.end = self.range.start + at;
        }
    }
}

/// Reads each part and joins them anew, leaving out empty ones at the end.
fn rejoin(written: &[u8], mark: u8, joint: u8, read: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let (mut joined, mut significant) = (Vec::new(), 0);
    for part in written.split(|&byte| byte == mark).map(read) {
        joined.extend(&part);
        if !part.is_empty() {
            significant = joined.len();
        }
        joined.push(joint);
    }
    joined.truncate(significant);
    joined
}
