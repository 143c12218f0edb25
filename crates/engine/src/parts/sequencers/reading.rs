//! What a sequencer reads in a message, and what it rewrites.

use std::fmt::Write;

use atmiq_proto::{
    format::{
        hl7::{Batch, FieldPath, Hl7Error, Message},
        record::Document,
    },
    model::{Content, FirstNumber, Result, invalid},
};
use ring::digest::{Context, SHA256};

use super::record::{Digest, Label};
use crate::config::{Field, LARGEST_NUMBER, Rewrite, SequencerConfig};

const CONTROL_ID: FieldPath = FieldPath::header(10);
const SEQUENCE_NUMBER: FieldPath = FieldPath::header(13);

/// Of a stream's name, a sender's, or a control id.
pub(super) const MAX_KEY_LEN: usize = 512;

#[derive(Default)]
pub(super) struct Reading {
    pub label: Label,
    /// Its sender and control id, if duplicates are looked for.
    pub identity: Option<String>,
    pub digest: Option<Digest>,
    pub is_passed_through: bool,
    pub link: Option<Link>,
    /// Whose outbound counter it will use.
    pub outbound: Option<String>,
}

/// An MSH-13 of 0 or -1.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub resynchronises: bool,
    /// Whether there is more to the message than its header.
    pub has_content: bool,
}

enum Source<'a> {
    Hl7(Message<'a>),
    Record(Document<'a>),
}

impl Source<'_> {
    fn value(&self, field: &Field) -> Result<Option<Vec<u8>>> {
        Ok(match (self, field) {
            (_, Field::Constant(text)) => Some(text.as_bytes().to_vec()),
            (Self::Hl7(message), Field::Hl7(path)) => {
                Some(message.get(path)).filter(|value| !value.is_empty())
            }
            (Self::Record(document), Field::Record(path)) => {
                path.value_in(document)?.map(String::into_bytes)
            }
            _ => None,
        })
    }

    /// An HL7 field may be empty, but a record must have every part.
    fn name(&self, fields: &[Field]) -> Result<String> {
        let part = |field: &Field| match (self, field) {
            (Self::Record(document), Field::Record(path)) => {
                path.key_of(document).map(String::into_bytes)
            }
            _ => self.value(field).map(Option::unwrap_or_default),
        };
        name_of(&fields.iter().map(part).collect::<Result<Vec<_>>>()?)
    }

    /// Digests are stored, so the way that they are made must not change.
    fn digest(&self, data: &[u8]) -> Digest {
        let mut hash = Context::new(&SHA256);
        match self {
            Self::Hl7(message) => {
                let parts = message.lasting_parts().flat_map(|part| [part, b"\r"]);
                parts.for_each(|bytes| hash.update(bytes));
            }
            Self::Record(_) => hash.update(data),
        }
        let hash = hash.finish();
        Digest::from_be_bytes(*hash.as_ref().first_chunk().expect("it has 32 bytes"))
    }

    fn control_id(&self, field: &Field) -> Result<Option<String>> {
        let printable = |id: Vec<u8>| within_limit(escaped(&id, &[]), "the control id");
        self.value(field)?.map(printable).transpose()
    }

    fn number(&self, field: &Field) -> Result<Option<i64>> {
        if let (Self::Hl7(message), Field::Hl7(SEQUENCE_NUMBER)) = (self, field) {
            return message.sequence_number().map_err(unreadable);
        }
        let value = self.value(field)?.unwrap_or_default();
        let text = String::from_utf8_lossy(value.trim_ascii());
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        match whole.parse() {
            Ok(number @ 0..) if fraction.bytes().all(|digit| digit == b'0') => Ok(Some(number)),
            _ if text.is_empty() => Ok(None),
            _ => Err(invalid(
                "the sequence number is not a whole number of up to 18 digits",
            )),
        }
    }
}

pub(super) fn unreadable(cause: impl ToString) -> atmiq_proto::model::Error {
    invalid(cause.to_string())
}

/// Parts joined by `/`, in a form that is safe to print and that no other parts share.
fn name_of(parts: &[Vec<u8>]) -> Result<String> {
    match parts {
        [] => Ok("all".to_owned()),
        [only] if only.is_empty() => Ok("%".to_owned()),
        _ => {
            let parts: Vec<_> = parts.iter().map(|part| escaped(part, &['/'])).collect();
            within_limit(parts.join("/"), "the name of the stream or sender")
        }
    }
}

fn escaped(bytes: &[u8], reserved: &[char]) -> String {
    let mut text = String::new();
    let escape = |text: &mut String, bytes: &[u8]| {
        bytes
            .iter()
            .for_each(|byte| _ = write!(text, "%{byte:02X}"));
    };
    // One byte over the limit is enough to be refused.
    for chunk in bytes[..bytes.len().min(MAX_KEY_LEN + 1)].utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter == '%' || letter.is_control() || reserved.contains(&letter) {
                true => escape(&mut text, letter.encode_utf8(&mut [0; 4]).as_bytes()),
                false => text.push(letter),
            }
        }
        escape(&mut text, chunk.invalid());
    }
    text
}

fn within_limit(key: String, what: &str) -> Result<String> {
    match key.len() {
        ..=MAX_KEY_LEN => Ok(key),
        _ => Err(invalid(format!("{what} has over {MAX_KEY_LEN} bytes"))),
    }
}

fn is_passed_through(config: &SequencerConfig, message: &Message) -> bool {
    let (kind, event) = message.type_and_event();
    let full = [&kind[..], b"_", &event].concat();
    let mut names = config.pass_through.iter().map(String::as_bytes);
    names.any(|name| name.eq_ignore_ascii_case(&kind) || name.eq_ignore_ascii_case(&full))
}

fn has_several_segments(message: &[u8]) -> bool {
    let lines = message.split(|byte| b"\r\n".contains(byte));
    let mut segments = lines.filter(|line| line.iter().any(u8::is_ascii_alphanumeric));
    segments.nth(1).is_some()
}

pub(super) fn read(config: &SequencerConfig, content: &Content) -> Result<Reading> {
    let fields = &config.fields;
    let mut reading = Reading::default();
    let source = match fields.is_hl7 {
        true => {
            Batch::check_single(&content.data).map_err(unreadable)?;
            Source::Hl7(Message::parse(&content.data).map_err(unreadable)?)
        }
        false => Source::Record(Document::new(content.buffer_type, &content.data)),
    };
    if let Source::Hl7(message) = &source {
        reading.is_passed_through = is_passed_through(config, message);
        let rewrite = config.rewrite.as_ref();
        let rewrite = rewrite.filter(|_| !reading.is_passed_through);
        reading.outbound = rewrite.map(|how| outbound(how, message)).transpose()?;
    }
    let is_ordered = fields.stream.is_some() && !reading.is_passed_through;
    let number = match fields.number.as_ref().map(|field| source.number(field)) {
        Some(Err(cause)) if is_ordered => return Err(cause),
        number => number.and_then(Result::ok).flatten(),
    };
    let counts_from_zero = config.first_sequence == FirstNumber::Exactly(0);
    let is_link = fields.number == Some(Field::Hl7(SEQUENCE_NUMBER))
        && (number == Some(-1) || (number == Some(0) && !counts_from_zero));
    reading.label.number = number.filter(|_| !is_link).map(i64::unsigned_abs);
    if reading.is_passed_through {
        return Ok(reading);
    }
    if is_ordered && reading.label.number > Some(LARGEST_NUMBER) {
        return Err(invalid("the sequence number has over 18 digits"));
    }
    reading.link = is_link.then(|| Link {
        resynchronises: number == Some(-1),
        has_content: has_several_segments(&content.data),
    });
    reading.label.stream = match fields.stream.as_ref().map(|parts| source.name(parts)) {
        Some(Err(_)) if number.is_none() => None,
        name => name.transpose()?,
    };
    reading.label.control_id = match fields.control_id.as_ref().map(|id| source.control_id(id)) {
        Some(Err(cause)) if config.check_duplicates => return Err(cause),
        id => id.and_then(Result::ok).flatten(),
    };
    if let Some(id) = (reading.label.control_id.as_ref()).filter(|_| config.check_duplicates) {
        reading.identity = Some(format!("{}\t{id}", source.name(&fields.sender)?));
    }
    let is_compared = reading.identity.is_some() || (is_ordered && number.is_some());
    if is_compared && config.compares_content {
        reading.digest = Some(source.digest(&content.data));
    }
    Ok(reading)
}

/// Stricter than [`read`], for senders that can be told: a check needs its field filled in.
pub(super) fn check(config: &SequencerConfig, content: &Content) -> Result<()> {
    let reading = read(config, content)?;
    let is_exempt = reading.is_passed_through || reading.link.is_some();
    let needs_id =
        config.check_duplicates && config.fields.control_id == Some(Field::Hl7(CONTROL_ID));
    match needs_id && !is_exempt && reading.label.control_id.is_none() {
        true => Err(unreadable(Hl7Error::NoControlId)),
        false => Ok(()),
    }
}

/// The counter goes by the rewritten fields, which are what the next system sees.
fn outbound(rewrite: &Rewrite, message: &Message) -> Result<String> {
    let part = |field: &Field| {
        let mut values = rewrite.values.iter();
        match values.find(|(path, _)| matches!(field, Field::Hl7(own) if own == path)) {
            Some((_, value)) => Ok(value.as_bytes().to_vec()),
            None => (Source::Hl7(*message).value(field)).map(Option::unwrap_or_default),
        }
    };
    let parts = rewrite.counter.iter().map(part);
    name_of(&parts.collect::<Result<Vec<_>>>()?)
}

/// The rewritten message, and whose counter gave its number.
pub(super) fn rewritten(
    rewrite: &Rewrite,
    data: &[u8],
    next_number: impl FnOnce(&str) -> u64,
) -> Result<(Vec<u8>, String)> {
    let message = Message::parse(data).map_err(unreadable)?;
    let party = outbound(rewrite, &message)?;
    let number = next_number(&party).to_string();
    let values = rewrite.values.iter();
    let mut changes: Vec<_> = values
        .map(|(path, v)| (path.clone(), v.as_bytes()))
        .collect();
    changes.push((SEQUENCE_NUMBER, number.as_bytes()));
    Ok((message.with_fields(&changes).map_err(unreadable)?, party))
}
