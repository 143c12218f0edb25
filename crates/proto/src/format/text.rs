//! Reads a text file as editors really save it.

pub mod ini;

use std::{
    fmt,
    path::{Path, PathBuf},
};

pub const NOT_UTF8: &str = "not UTF-8; save the file as UTF-8";

/// A mistake in a file, shown as `file:line: key: problem`.
#[derive(Debug, thiserror::Error)]
pub struct FileError {
    file: PathBuf,
    line: Option<usize>,
    key: Option<String>,
    problem: String,
}

impl FileError {
    pub fn at(file: &Path, line: usize, key: Option<&str>, problem: impl Into<String>) -> Self {
        Self {
            line: Some(line),
            key: key.map(str::to_owned),
            ..Self::of(file, problem)
        }
    }

    /// For a mistake that is on no one line.
    pub fn of(file: &Path, problem: impl Into<String>) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            key: None,
            problem: problem.into(),
        }
    }

    /// For text that came from no file.
    pub fn without_place(self) -> String {
        match self.key {
            Some(key) => format!("{key}: {}", self.problem),
            None => self.problem,
        }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if let Some(key) = &self.key {
            write!(f, ": {key}")?;
        }
        write!(f, ": {}", self.problem)
    }
}

/// A file's text, with LF line ends and no byte order mark.
#[derive(Default)]
pub struct TextFile {
    pub path: PathBuf,
    pub text: String,
}

impl TextFile {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::decode(path, &read_bytes(path)?)
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self, FileError> {
        let text = String::from_utf8(normalize(bytes)).map_err(|cause| {
            let valid = &cause.as_bytes()[..cause.utf8_error().valid_up_to()];
            let line = numbered_lines(valid).count();
            FileError::at(path, line, None, NOT_UTF8)
        })?;
        let path = path.to_owned();
        Ok(Self { path, text })
    }

    /// The number of the line that holds the byte at `offset`.
    pub fn line_at(&self, offset: usize) -> usize {
        let before = self.text.bytes().take(offset);
        before.filter(|&byte| byte == b'\n').count() + 1
    }

    /// Resolves a path written in this file against the file's folder.
    pub fn resolve(&self, written: &Path) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(written)
    }

    pub fn error(&self, line: usize, key: Option<&str>, problem: impl Into<String>) -> FileError {
        FileError::at(&self.path, line, key, problem)
    }
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>, FileError> {
    std::fs::read(path).map_err(|cause| FileError::of(path, format!("cannot read it: {cause}")))
}

/// Turns UTF-16 into UTF-8, ends lines with LF, and drops byte order and end-of-file marks.
/// Other bytes are kept, for formats that pass text through in whatever encoding it has.
pub fn normalize(bytes: &[u8]) -> Vec<u8> {
    let (decoded, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let mut rest = if is_malformed {
        bytes
    } else {
        decoded.as_bytes()
    };
    while let [0xef, 0xbb, 0xbf, inner @ ..] | [inner @ .., 0x1a] = rest {
        rest = inner;
    }
    let mut text = Vec::with_capacity(rest.len());
    while let Some(end) = memchr::memchr(b'\r', rest) {
        text.extend(&rest[..end]);
        rest = &rest[end + 1..];
        text.extend((!rest.starts_with(b"\n")).then_some(b'\n'));
    }
    text.extend(rest);
    text
}

/// The lines of normalized text, each with its number.
pub fn numbered_lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    (1..).zip(text.split(|&byte| byte == b'\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> Result<String, String> {
        let file = TextFile::decode("f".as_ref(), bytes);
        file.map(|file| file.text).map_err(|e| e.to_string())
    }

    #[test]
    fn any_character_is_read_in_utf8_or_utf16() {
        let clean = "a = '\u{fffd}'\n# \u{1f600}\n";
        let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let wide = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
        let (little, big): (Vec<u8>, _) = (wide(u16::to_le_bytes), wide(u16::to_be_bytes));
        for bytes in [clean.into(), marked.into(), little, big] {
            assert_eq!(decode(&bytes).as_deref(), Ok(clean));
        }
    }

    #[test]
    fn what_is_not_text_is_refused_with_its_line() {
        let latin1 = ["\u{fffd}\r\n".as_bytes(), b"Z\xfcrich"].concat();
        assert_eq!(decode(&latin1), Err(format!("f:2: {NOT_UTF8}")));
        let half_a_pair = b"\xff\xfe\x00\xd8";
        assert_eq!(decode(half_a_pair), Err(format!("f:1: {NOT_UTF8}")));
    }
}
