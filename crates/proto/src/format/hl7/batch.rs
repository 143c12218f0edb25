//! Finds the messages in a frame or a file, with or without batch wrappers.

use super::{
    Hl7Error, Stamp, ack,
    boundaries::{Ends, LONGEST_HEADER, Source, boundary, filler, is_line_end, padding},
    encoding,
    mllp::{END, START},
};

pub const MAX_MESSAGES_IN_FRAME: usize = 10_000;

#[derive(Default)]
pub struct Batch<'a> {
    /// Each with its offset. They have been found but not parsed.
    pub messages: Vec<(usize, &'a [u8])>,
    /// What is wrong around them, in order of offset.
    pub mistakes: Vec<(usize, Hl7Error)>,
    file_header: Option<&'a [u8]>,
    batch_header: Option<&'a [u8]>,
    /// What the next BTS should count.
    messages_in_batch: usize,
    /// What the next FTS should count.
    batches_in_file: usize,
    marks: FrameMarks,
}

/// The MLLP frame marks that were met between messages.
#[derive(Default)]
struct FrameMarks {
    /// How many messages came before the frame that is open.
    open: Option<usize>,
    has_whole_frame: bool,
    /// The last message of each frame that had no end, by index.
    unended: Vec<usize>,
}

impl FrameMarks {
    fn note(&mut self, filler: &[u8], messages: usize) {
        for &byte in filler {
            if byte == START {
                self.give_up(messages);
                self.open = Some(messages);
            } else if byte == END {
                self.has_whole_frame |= self.open.take().is_some_and(|before| before < messages);
            }
        }
    }

    fn give_up(&mut self, messages: usize) {
        if self.open.take().is_some_and(|before| before < messages) {
            self.unended.push(messages - 1);
        }
    }
}

impl<'a> Batch<'a> {
    pub fn in_frame(bytes: &'a [u8], max_messages: usize) -> Result<Self, Hl7Error> {
        let batch = Self::read(bytes, Source::Frame { max_messages });
        match batch.mistakes.first() {
            Some((_, mistake)) => Err(mistake.clone()),
            None => Ok(batch),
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

    /// Reads past each mistake, to find all the messages that are whole.
    pub fn in_file(bytes: &'a [u8]) -> Self {
        Self::read(bytes, Source::File)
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

    fn read(bytes: &'a [u8], source: Source) -> Self {
        let (mut batch, mut at) = (Self::default(), 0);
        let (start, mut is_lost) = (filler(bytes), false);
        if start == bytes.len() {
            batch.mistakes.push((0, Hl7Error::Empty));
        }
        loop {
            let gap = &bytes[at..][..filler(&bytes[at..])];
            batch.marks.note(gap, batch.messages.len());
            at += gap.len();
            if at == bytes.len() {
                break;
            }
            let line = source.first_line(&bytes[at..]);
            // Lines that belong to no message are one mistake, however many they are.
            let was_lost = std::mem::replace(&mut is_lost, boundary(line).is_none());
            at += match batch.take(line, &bytes[at..], at, source) {
                Ok(length) => length,
                Err(_) if was_lost && is_lost => line.len(),
                Err(mistake) => {
                    batch.mistakes.push((at, mistake));
                    if source != Source::File {
                        return batch;
                    }
                    line.len()
                }
            };
        }
        batch.drop_cut_messages(bytes[..start].contains(&START));
        batch
    }

    /// A start mark with no end is a stray one, unless this looks like a capture that broke off.
    fn drop_cut_messages(&mut self, starts_with_frame: bool) {
        self.marks.give_up(self.messages.len());
        for &index in &self.marks.unended {
            let (offset, message) = &mut self.messages[index];
            let ends_midway = starts_with_frame && !message.last().is_some_and(is_line_end);
            if self.marks.has_whole_frame || ends_midway {
                self.mistakes.push((*offset, Hl7Error::CutShort));
                *message = &[];
            }
        }
        self.messages.retain(|(_, message)| !message.is_empty());
        self.mistakes.sort_by_key(|&(offset, _)| offset);
    }

    /// Takes the message or wrapper that `rest` starts with, and gives its length.
    fn take(
        &mut self,
        line: &'a [u8],
        rest: &'a [u8],
        offset: usize,
        source: Source,
    ) -> Result<usize, Hl7Error> {
        match boundary(line) {
            Some(b"MSH") => {
                if let Source::Frame { max_messages } = source
                    && self.messages.len() == max_messages
                {
                    return Err(Hl7Error::TooMany(max_messages));
                }
                let message = self.first_message(rest, line.len(), source);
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
                let messages = std::mem::take(&mut self.messages_in_batch);
                check_count(line, "BTS", messages, "messages")?;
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

    fn first_message(&self, rest: &'a [u8], header_len: usize, source: Source) -> &'a [u8] {
        let ends = Ends::of(&rest[..rest.len().min(header_len + LONGEST_HEADER)]);
        let is_wrapped = self.file_header.or(self.batch_header).is_some();
        let heeds_marks = source == Source::File || self.marks.open.is_some();
        let mut last_end = header_len;
        let next_start = loop {
            let next = last_end + filler(&rest[last_end..]);
            let (gap, line) = (&rest[last_end..next], source.first_line(&rest[next..]));
            let is_next = match boundary(line) {
                _ if line.is_empty() || (heeds_marks && gap.contains(&END)) => true,
                Some(_) if ends == Ends::AnyLineEnd || gap.contains(&b'\r') => true,
                // A bare LF is data, except in a file that has one message to a line.
                Some(b"BTS" | b"FTS") => source == Source::File && is_wrapped,
                _ => source.starts_header(&rest[next..]),
            };
            if is_next {
                break next;
            }
            last_end = next + line.len();
        };
        if !heeds_marks && self.messages.is_empty() && next_start == rest.len() {
            return rest;
        }
        // The message keeps the end of its last segment, and no blank lines.
        let gap = &rest[last_end..next_start];
        let gap = &gap[..gap.iter().take_while(|byte| is_line_end(byte)).count()];
        let first_return = gap.iter().position(|&byte| byte == b'\r');
        let kept = match first_return.filter(|&at| at == 0 || ends == Ends::Return) {
            Some(at) => at + 1 + usize::from(gap.get(at + 1) == Some(&b'\n')),
            None => usize::from(!gap.is_empty()),
        };
        &rest[..last_end + kept]
    }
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
