//! The marks that a message declares in its header, and the escapes that stand for them.

use super::boundaries::is_line_end;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Delimiters {
    pub field: u8,
    pub component: u8,
    pub repetition: u8,
    pub escape: u8,
    pub subcomponent: u8,
    pub truncation: Option<u8>,
}

impl Delimiters {
    pub const STANDARD: Self = Self {
        field: b'|',
        component: b'^',
        repetition: b'~',
        escape: b'\\',
        subcomponent: b'&',
        truncation: None,
    };

    /// Reads them from the start of an MSH, BHS or FHS segment.
    pub fn declared_in(segment: &[u8]) -> Option<Self> {
        let (&field, rest) = segment.get(3..)?.split_first()?;
        let is_mark = |byte: &&u8| **byte != field && !is_line_end(byte);
        let marks = &segment[3..4 + rest.iter().take(6).take_while(is_mark).count()];
        let is_usable = |(index, mark): (usize, &u8)| {
            mark.is_ascii_punctuation() && !marks[..index].contains(mark)
        };
        let is_valid = matches!(marks.len(), 5 | 6) && marks.iter().enumerate().all(is_usable);
        is_valid.then(|| Self {
            field,
            component: marks[1],
            repetition: marks[2],
            escape: marks[3],
            subcomponent: marks[4],
            truncation: marks.get(5).copied(),
        })
    }

    /// MSH-2.
    pub fn encoding_characters(&self) -> Vec<u8> {
        self.escapes().skip(1).map(|(mark, _)| mark).collect()
    }

    pub fn hexadecimal(&self, byte: u8) -> Vec<u8> {
        let code = format!("X{byte:02X}");
        [&[self.escape], code.as_bytes(), &[self.escape]].concat()
    }

    /// Each mark, with the letter of its escape.
    fn escapes(&self) -> impl Iterator<Item = (u8, u8)> {
        let always = [
            (self.field, b'F'),
            (self.component, b'S'),
            (self.repetition, b'R'),
            (self.escape, b'E'),
            (self.subcomponent, b'T'),
        ];
        always.into_iter().chain(self.truncation.zip(Some(b'P')))
    }

    /// Writes `text` so that no byte of it can end a field, a segment or a frame.
    pub fn escape(&self, text: &[u8]) -> Vec<u8> {
        let mut written = Vec::with_capacity(text.len());
        for &byte in text {
            match self.escapes().find(|&(mark, _)| mark == byte) {
                Some((_, letter)) => written.extend([self.escape, letter, self.escape]),
                None if byte.is_ascii_control() => written.extend(self.hexadecimal(byte)),
                None => written.push(byte),
            }
        }
        written
    }

    /// Escapes that stand for no bytes, such as those for formatting, are left as written.
    pub fn unescape(&self, written: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(written.len());
        let mut pieces = written.split(|&byte| byte == self.escape);
        text.extend(pieces.next().unwrap_or_default());
        while let Some(code) = pieces.next() {
            let following = pieces.next();
            match following.and_then(|_| self.meaning(code)) {
                Some(bytes) => text.extend(bytes),
                None => {
                    text.push(self.escape);
                    text.extend(code);
                    text.extend(following.map(|_| self.escape));
                }
            }
            text.extend(following.unwrap_or_default());
        }
        text
    }

    fn meaning(&self, code: &[u8]) -> Option<Vec<u8>> {
        match code {
            [letter] => self.escapes().find(|e| e.1 == *letter).map(|e| vec![e.0]),
            [b'X', digits @ ..] => hex::decode(digits).ok(),
            _ => None,
        }
    }
}
