//! Writes acknowledgements, and reads those of other systems.

use super::{FieldPath, Message, delimiters::Delimiters};
use crate::model::{Timestamp, rfc3339};

const DEFAULT_VERSION: &[u8] = b"2.5";

/// MSH-9 has no third component in these.
const EARLY_VERSIONS: [&[u8]; 4] = [b"2.0", b"2.1", b"2.2", b"2.3"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is on disk.
    Accepted,
    /// Its frame, header or encoding is at fault.
    Unreadable,
    /// It was read, and sending it again will not help.
    Invalid,
    /// It may succeed later.
    Unavailable,
}

/// Which messages are answered.
#[derive(Clone, Copy, PartialEq)]
pub enum Acking {
    /// As MSH-15 and MSH-16 say.
    AsAsked,
    /// Also those that ask for no ack, in original mode.
    Always,
}

/// What tells one ack from another: MSH-7 and MSH-10.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub time: Timestamp,
    pub serial: u64,
}

impl Stamp {
    fn time(self) -> Vec<u8> {
        let digits = rfc3339(self.time, 0).replace(|c: char| !c.is_ascii_digit(), "");
        format!("{digits}+0000").into_bytes()
    }
}

pub struct Ack {
    pub verdict: Verdict,
    /// MSA-3.
    pub text: String,
    /// MSA-4.
    pub number: Option<i64>,
}

impl Ack {
    pub fn negative(verdict: Verdict, text: impl ToString) -> Self {
        Self {
            verdict,
            text: text.to_string(),
            number: None,
        }
    }

    /// The reply to `received`, which may be anything. `None` if its sender asked for none.
    pub fn answer(&self, received: &[u8], acking: Acking, stamp: Stamp) -> Option<Vec<u8>> {
        let message = Message::parse_in_any_encoding(received).ok();
        let value = |field| message.map(|m| m.header(field)).unwrap_or_default();
        let code = self.code(&value(15), &value(16), acking)?;

        let marks = message.map_or(Delimiters::STANDARD, |m| m.delimiters);
        let is_readable = Message::parse(received).is_ok();
        let raw = |path: FieldPath| message.map(|m| m.raw(&path)).unwrap_or_default();
        let copy = |field| echo(marks, raw(FieldPath::header(field)), is_readable);
        let copy_or = |field, default| match copy(field) {
            value if value.is_empty() => marks.escape(default),
            value => value,
        };
        let event = echo(marks, raw(FieldPath::new(*b"MSH", 9, Some(2))), is_readable);
        let version = raw(FieldPath::new(*b"MSH", 12, Some(1)));
        let kind: &[&[u8]] = match EARLY_VERSIONS.contains(&version) {
            true if event.is_empty() => &[b"ACK"],
            true => &[b"ACK", &event],
            false => &[b"ACK", &event, b"ACK"],
        };

        let mut header = addressed_back(marks, copy, &stamp);
        header.extend([
            Vec::new(),
            kind.join(&marks.component),
            stamp.serial.to_string().into_bytes(),
            copy_or(11, b"P"),
            copy_or(12, DEFAULT_VERSION),
        ]);
        if is_readable {
            header.resize(16, Vec::new());
            header.push(copy(18));
        }
        // Our text is UTF-8, which the sender may not read.
        let text = echo(marks, &marks.escape(self.text.as_bytes()), false);
        let number = self.number.map(|n| n.to_string()).unwrap_or_default();
        let result = [code.into(), copy(10), text, marks.escape(number.as_bytes())];
        let mut ack = segment(marks, "MSH", &header, 0);
        ack.extend(segment(marks, "MSA", &result, 2));
        Some(ack)
    }

    /// A message gets one reply at most, since most senders read exactly one: the accept ack if
    /// MSH-15 asks for it, or else the application ack.
    fn code(&self, accept: &[u8], application: &[u8], acking: Acking) -> Option<&'static str> {
        let (commit_code, application_code) = match self.verdict {
            Verdict::Accepted => ("CA", "AA"),
            Verdict::Unreadable => ("CR", "AR"),
            Verdict::Invalid => ("CE", "AE"),
            Verdict::Unavailable => ("CE", "AR"),
        };
        let asks = |condition| asks(condition, self.verdict == Verdict::Accepted);

        match (asks(accept), asks(application)) {
            (Some(true), _) | (None, Some(false)) => Some(commit_code),
            (None, None) | (_, Some(true)) => Some(application_code),
            (Some(false), _) => (acking == Acking::Always).then_some(application_code),
        }
    }
}

/// Whether MSH-15 or MSH-16 calls for an ack of this outcome. `None` if it is empty.
fn asks(condition: &[u8], is_success: bool) -> Option<bool> {
    match &condition.trim_ascii().to_ascii_uppercase()[..] {
        b"" => None,
        b"NE" => Some(false),
        b"ER" => Some(!is_success),
        b"SU" => Some(is_success),
        _ => Some(true),
    }
}

impl Message<'_> {
    /// Whether its sender would be told of a refusal.
    pub fn hears_refusals(&self, acking: Acking) -> bool {
        let refusal = Ack::negative(Verdict::Unavailable, "");
        refusal
            .code(&self.header(15), &self.header(16), acking)
            .is_some()
    }

    /// A copy with `AL` in MSH-15, if a peer might otherwise take the message in silence.
    pub fn asking_for_ack(&self) -> Option<Vec<u8>> {
        match [15, 16].map(|field| asks(&self.header(field), true)) {
            [None, None] | [Some(true), _] | [_, Some(true)] => None,
            _ => self.with_fields(&[(FieldPath::header(15), b"AL")]).ok(),
        }
    }
}

/// Fields 2 to 7 of an answer's MSH, BHS or FHS: sender and receiver change places.
fn addressed_back(
    marks: Delimiters,
    copy: impl Fn(usize) -> Vec<u8>,
    stamp: &Stamp,
) -> Vec<Vec<u8>> {
    let mut fields = vec![marks.encoding_characters()];
    fields.extend([5, 6, 3, 4].map(copy));
    fields.push(marks.escape(&stamp.time()));
    fields
}

/// Copies what is already escaped for `marks`, but for bytes that could end a segment or frame.
fn echo(marks: Delimiters, written: &[u8], keeps_non_ascii: bool) -> Vec<u8> {
    let mut copy = Vec::with_capacity(written.len());
    for &byte in written {
        match byte.is_ascii_control() || !(byte.is_ascii() || keeps_non_ascii) {
            true => copy.extend(marks.hexadecimal(byte)),
            false => copy.push(byte),
        }
    }
    copy
}

/// Empty fields at the end are left out, except the first `required`.
fn segment(marks: Delimiters, name: &str, fields: &[Vec<u8>], required: usize) -> Vec<u8> {
    let used = fields.iter().rposition(|field| !field.is_empty());
    let mut written = name.as_bytes().to_vec();
    for field in &fields[..used.map_or(0, |last| last + 1).max(required)] {
        written.push(marks.field);
        written.extend(field);
    }
    written.push(b'\r');
    written
}

/// Puts `inner` between a header that answers `received`, an FHS or BHS, and its trailer.
pub(super) fn wrap(
    received: &[u8],
    trailer: &str,
    inner: &[u8],
    count: usize,
    stamp: Stamp,
) -> Vec<u8> {
    let marks = Delimiters::declared_in(received).unwrap_or(Delimiters::STANDARD);
    let copy = |field: usize| {
        let written = received.split(|&byte| byte == marks.field).nth(field - 1);
        echo(marks, written.unwrap_or_default(), true)
    };
    let mut header = addressed_back(marks, copy, &stamp);
    header.resize(9, Vec::new());
    header.extend([stamp.serial.to_string().into_bytes(), copy(11)]);
    let header = segment(marks, &String::from_utf8_lossy(&received[..3]), &header, 0);
    let trailer = segment(marks, trailer, &[count.to_string().into_bytes()], 0);
    [&header, inner, &trailer].concat()
}

/// Another system's ack.
pub struct Receipt {
    /// MSA-1.
    pub code: &'static str,
    /// MSA-2, without padding.
    pub control_id: Vec<u8>,
}

impl Receipt {
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let message = Message::parse_in_any_encoding(bytes).ok()?;
        let field = |number| message.get(&FieldPath::new(*b"MSA", number, None));
        let written = field(1);
        let mut codes = ["AA", "AE", "AR", "CA", "CE", "CR"].into_iter();
        Some(Self {
            code: codes.find(|code| code.as_bytes().eq_ignore_ascii_case(written.trim_ascii()))?,
            control_id: field(2).trim_ascii().to_vec(),
        })
    }

    pub fn is_positive(&self) -> bool {
        self.code.ends_with('A')
    }
}
