//! MLLP framing: 0x0B, the content, 0x1C 0x0D.

use super::boundaries::{is_line_end, padding};

pub(super) const START: u8 = 0x0b;
pub(super) const END: u8 = 0x1c;

pub fn frame(content: &[u8]) -> Vec<u8> {
    [&[START], content, &[END, b'\r']].concat()
}

/// Whether a receiver would find the frame's end, or another's start, inside `content`.
pub fn breaks_framing(content: &[u8]) -> bool {
    let is_end = |pair: &[u8]| match *pair {
        [END, after] if completes_end(after) => true,
        [before, END] => is_line_end(&before),
        _ => false,
    };
    content.windows(2).any(is_end) || restart(content).is_some()
}

/// LF is what a conversion of line ends makes of the CR. Some senders leave it out, or pad with NULs.
fn completes_end(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n' | 0 | START)
}

/// Where a sender that gave up on a frame began another. A 0x0B elsewhere is data.
pub(super) fn restart(content: &[u8]) -> Option<usize> {
    let starts_header = |rest: &[u8]| match &rest[padding(rest)..] {
        [b'M', b'S', b'H', mark, ..] | [b'B' | b'F', b'H', b'S', mark, ..] => {
            mark.is_ascii_punctuation()
        }
        _ => false,
    };
    (0..content.len()).rfind(|&at| content[at] == START && starts_header(&content[at + 1..]))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Frame(Vec<u8>),
    /// As much as the limit allows of a frame that is over it.
    Oversize(Vec<u8>),
    /// What ended as a frame does but had no start.
    Unframed(Vec<u8>),
    /// So many bytes that were not part of a whole frame, and that a frame followed.
    Skipped(usize),
}

/// Gives the same pieces however the bytes are divided, and keeps one frame's worth at most.
#[derive(Default)]
pub struct Decoder {
    limit: usize,
    kept: Vec<u8>,
    length: usize,
    is_in_frame: bool,
    /// The last byte was 0x1C, which is data unless the next completes it.
    may_end: bool,
    /// The last byte ended a segment. None starts with 0x1C, so that needs no CR to complete it.
    is_between_segments: bool,
}

impl Decoder {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    pub fn feed(&mut self, mut input: &[u8], pieces: &mut impl Extend<Piece>) {
        while let Some((&byte, rest)) = input.split_first() {
            if std::mem::take(&mut self.may_end) {
                match completes_end(byte) {
                    true => self.end(pieces),
                    false => self.keep(&[END]),
                }
            }
            input = match byte {
                END if self.is_in_frame && self.is_between_segments => {
                    self.end(pieces);
                    rest
                }
                END => {
                    self.may_end = true;
                    rest
                }
                START if !self.is_in_frame => {
                    let length = self.length;
                    pieces.extend(self.take_stray().map(|_| Piece::Skipped(length)));
                    (self.is_in_frame, self.is_between_segments) = (true, false);
                    rest
                }
                _ if !self.is_in_frame && self.length == 0 && byte.is_ascii_whitespace() => rest,
                _ => {
                    let run = rest.iter().position(|&b| b == START || b == END);
                    let (run, rest) = input.split_at(1 + run.unwrap_or(rest.len()));
                    self.keep(run);
                    rest
                }
            };
        }
    }

    /// Whether a frame has begun and not ended.
    pub fn is_in_frame(&self) -> bool {
        self.is_in_frame
    }

    /// Whether silence would decide something: a 0x1C awaits its CR, or stray bytes a frame.
    pub fn is_undecided(&self) -> bool {
        (self.is_in_frame && self.may_end) || self.has_stray()
    }

    /// Decides it, since no more has come.
    pub fn stop_waiting(&mut self, pieces: &mut impl Extend<Piece>) {
        if std::mem::take(&mut self.may_end) || !self.is_in_frame {
            self.end(pieces);
        }
    }

    /// Whether something other than padding has come outside a frame.
    fn has_stray(&self) -> bool {
        !self.is_in_frame && padding(&self.kept) < self.kept.len()
    }

    fn take_stray(&mut self) -> Option<Vec<u8>> {
        let has_stray = self.has_stray();
        (self.length, self.may_end) = (0, false);
        Some(std::mem::take(&mut self.kept)).filter(|_| has_stray)
    }

    fn keep(&mut self, run: &[u8]) {
        self.is_between_segments = run.last().is_some_and(is_line_end);
        let room = self.limit - self.kept.len();
        self.kept.extend_from_slice(&run[..run.len().min(room)]);
        self.length = self.length.saturating_add(run.len());
    }

    fn end(&mut self, pieces: &mut impl Extend<Piece>) {
        if !self.is_in_frame {
            return pieces.extend(self.take_stray().map(Piece::Unframed));
        }
        let mut content = std::mem::take(&mut self.kept);
        let is_whole = content.len() == self.length;
        (self.length, self.is_in_frame) = (0, false);
        if let Some(at) = restart(&content) {
            content.drain(..=at);
            pieces.extend([Piece::Skipped(at + 1)]);
        }
        pieces.extend([match is_whole {
            true => Piece::Frame(content),
            false => Piece::Oversize(content),
        }]);
    }
}
