//! Finds the messages in a frame or a file, with or without batch wrappers.

use super::{
    Hl7Error, Stamp, ack,
    delimiters::Delimiters,
    encoding,
    mllp::{END, START, restart},
    segments::{Ends, is_line_end, padding},
};

pub(crate) const MAX_MESSAGES_IN_FRAME: usize = 10_000;

const DOS_END_OF_FILE: u8 = 0x1a;

/// A mistake, and the offset where it was found.
type Misplaced = (usize, Hl7Error);

#[derive(Default)]
pub(crate) struct Batch<'a> {
    /// Each with its offset. They have been found but not parsed.
    pub messages: Vec<(usize, &'a [u8])>,
    file_header: Option<&'a [u8]>,
    batch_header: Option<&'a [u8]>,
    /// What the next BTS should count.
    messages_in_batch: usize,
    /// What the next FTS should count.
    batches_in_file: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Frame { max_messages: usize },
    File,
}

impl<'a> Batch<'a> {
    pub fn in_frame(bytes: &'a [u8], max_messages: usize) -> Result<Self, Hl7Error> {
        let mut batch = Self::default();
        batch
            .read(bytes, 0, Source::Frame { max_messages })
            .map_err(|(_, error)| error)?;
        match batch.messages.is_empty() && padding(bytes) == bytes.len() {
            true => Err(Hl7Error::Empty),
            false => Ok(batch),
        }
    }

    /// The messages in a queued body, or `None` if it is one message and nothing else.
    pub fn parts_of(body: &'a [u8]) -> Result<Option<Vec<&'a [u8]>>, Hl7Error> {
        let messages = Self::in_frame(body, MAX_MESSAGES_IN_FRAME)?.messages;
        Ok(match messages[..] {
            [(_, only)] if padding(body) + only.len() == body.len() => None,
            _ => Some(messages.into_iter().map(|(_, part)| part).collect()),
        })
    }

    /// Keeps further messages from passing as segments of the first.
    pub fn check_single(body: &'a [u8]) -> Result<(), Hl7Error> {
        Self::parts_of(body)?.map_or(Ok(()), |_| Err(Hl7Error::NotSingle))
    }

    /// A file may also have blank lines between messages, or be a capture of MLLP frames.
    pub fn in_file(bytes: &'a [u8]) -> Result<Self, Misplaced> {
        if let Some(name) = encoding::wide(bytes) {
            return Err((0, Hl7Error::Encoding(name)));
        }
        let bytes = bytes.strip_suffix(&[DOS_END_OF_FILE]).unwrap_or(bytes);
        if padding(bytes) == bytes.len() {
            return Err((0, Hl7Error::Empty));
        }
        let is_capture = bytes.get(padding(bytes)) == Some(&START);
        let (mut batch, mut offset) = (Self::default(), 0);
        for piece in bytes.split(|&byte| is_capture && byte == END) {
            let first = padding(piece);
            let skipped = if is_capture && piece.get(first) == Some(&START) {
                first + 1
            } else {
                0
            };
            let is_last = offset + piece.len() == bytes.len();
            if skipped > 0 && (is_last || restart(&piece[skipped..]).is_some()) {
                return Err((offset + first, Hl7Error::CutShort));
            }
            batch.read(&piece[skipped..], offset + skipped, Source::File)?;
            offset += piece.len() + 1;
        }
        Ok(batch)
    }

    /// One reply that holds `acks`, wrapped as the messages were. `None` if there is nothing to say.
    pub fn reply(&self, acks: &[Vec<u8>], stamp: Stamp) -> Option<Vec<u8>> {
        if acks.is_empty() && !self.messages.is_empty() {
            return None;
        }
        let mut reply = acks.concat();
        if let Some(header) = self.batch_header {
            reply = ack::wrap(header, "BTS", &reply, acks.len(), stamp);
        }
        if let Some(header) = self.file_header {
            let batches = usize::from(!reply.is_empty());
            reply = ack::wrap(header, "FTS", &reply, batches, stamp);
        }
        (!reply.is_empty()).then_some(reply)
    }

    fn read(&mut self, bytes: &'a [u8], offset: usize, source: Source) -> Result<(), Misplaced> {
        let mut at = padding(bytes);
        while at < bytes.len() {
            let length = self.take(&bytes[at..], offset + at, source);
            at += length.map_err(|error| (offset + at, error))?;
            at += padding(&bytes[at..]);
        }
        Ok(())
    }

    /// Takes the message or wrapper that `rest` starts with, and gives its length.
    fn take(&mut self, rest: &'a [u8], offset: usize, source: Source) -> Result<usize, Hl7Error> {
        let line = first_line(rest);
        match boundary(line) {
            Some(b"MSH") => {
                if let Source::Frame { max_messages } = source
                    && self.messages.len() == max_messages
                {
                    return Err(Hl7Error::TooMany(max_messages));
                }
                let message = self.first_message(rest, source);
                self.messages.push((offset, message));
                self.messages_in_batch += 1;
                return Ok(message.len());
            }
            Some(b"FHS") => {
                self.file_header.get_or_insert(line);
                (self.messages_in_batch, self.batches_in_file) = (0, 0);
            }
            Some(b"BHS") => {
                self.batch_header.get_or_insert(line);
                self.messages_in_batch = 0;
                self.batches_in_file += 1;
            }
            Some(b"BTS") => {
                check_count(
                    line,
                    "BTS",
                    std::mem::take(&mut self.messages_in_batch),
                    "messages",
                )?;
            }
            // Where batches have no headers, senders disagree on what there is to count.
            Some(_) => match std::mem::take(&mut self.batches_in_file) {
                0 => {}
                batches => check_count(line, "FTS", batches, "batches")?,
            },
            None => return Err(encoding::wide(rest).map_or(Hl7Error::NoHeader, Hl7Error::Encoding)),
        }
        Ok(line.len())
    }

    fn first_message(&self, rest: &'a [u8], source: Source) -> &'a [u8] {
        let ends = Ends::of(rest);
        let is_wrapped = self.file_header.or(self.batch_header).is_some();
        let mut last_end = first_line(rest).len();
        let next_start = loop {
            let next = last_end + padding(&rest[last_end..]);
            let line = first_line(&rest[next..]);
            let ends_segment = ends == Ends::AnyLineEnd || rest[last_end..next].contains(&b'\r');
            let is_next = match boundary(line) {
                None => line.is_empty(),
                Some(_) if ends_segment => true,
                // A bare LF is data, except in a file that has one message to a line.
                Some(b"BTS" | b"FTS") => source == Source::File && is_wrapped,
                Some(_) => source == Source::File && Delimiters::declared_in(line).is_some(),
            };
            if is_next {
                break next;
            }
            last_end = next + line.len();
        };
        if source != Source::File && next_start == rest.len() {
            return rest;
        }
        // The message keeps the end of its last segment, and no blank lines.
        let gap = &rest[last_end..next_start];
        let first_return = gap.iter().position(|&byte| byte == b'\r');
        let kept = match first_return.filter(|&at| at == 0 || ends == Ends::Return) {
            Some(at) => at + 1 + usize::from(gap.get(at + 1) == Some(&b'\n')),
            None => usize::from(!gap.is_empty()),
        };
        &rest[..last_end + kept]
    }
}

fn first_line(bytes: &[u8]) -> &[u8] {
    bytes.split(is_line_end).next().unwrap_or_default()
}

/// The name of the segment, if it cannot be inside a message.
fn boundary(line: &[u8]) -> Option<&[u8; 3]> {
    let (name, rest) = line.split_first_chunk()?;
    let is_boundary = matches!(name, b"MSH" | b"FHS" | b"BHS" | b"BTS" | b"FTS");
    (is_boundary && rest.first().is_none_or(u8::is_ascii_punctuation)).then_some(name)
}

fn check_count(
    trailer: &[u8],
    name: &'static str,
    found: usize,
    what: &'static str,
) -> Result<(), Hl7Error> {
    let stated = trailer[3..]
        .split(|byte| Some(byte) == trailer.get(3))
        .nth(1);
    let stated = String::from_utf8_lossy(stated.unwrap_or_default().trim_ascii());
    match stated.is_empty() || stated.parse() == Ok(found) {
        true => Ok(()),
        false => Err(Hl7Error::Count(name, found, what)),
    }
}
