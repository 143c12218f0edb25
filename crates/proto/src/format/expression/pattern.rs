//! Regular expressions, matched in time linear in the subject.

use std::borrow::Cow;

// The engine under `regex`, since only it tells how large a pattern is.
use regex_automata::{meta::Regex, util::syntax};

use super::Mistake;
use super::{MAX_LEN, MAX_PATTERNS, posix};

/// The compiled size that counts as one of [`MAX_PATTERNS`].
const SHARE: usize = 256 << 10;
const MAX_NESTING: u32 = 32;

/// What a pattern takes besides its automata.
const LEAST_FOOTPRINT: usize = 6 << 10;

/// The most that a tree takes for a byte of its text.
const TREE_BYTES_PER_BYTE: usize = 32;

/// What `.` and a class in brackets match one of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Byte,
    Character,
}

#[derive(Debug)]
pub struct Pattern {
    regex: Regex,
    unit: Unit,
}

/// Compiles the patterns of one expression, and bounds their memory together.
pub struct Patterns {
    unit: Unit,
    is_posix: bool,
    shares_left: usize,
    footprint: usize,
}

impl Patterns {
    pub fn new(unit: Unit) -> Self {
        Self {
            unit,
            is_posix: false,
            shares_left: MAX_PATTERNS,
            footprint: 0,
        }
    }

    /// For the patterns of UBF and FML calls. Both products match bytes.
    pub fn posix() -> Self {
        Self {
            is_posix: true,
            ..Self::new(Unit::Byte)
        }
    }

    /// A pattern that must match all of its subject.
    pub fn whole(&mut self, source: &[u8]) -> Result<Pattern, Mistake> {
        // Alone first, or "a)|(b" would pair its brackets with those around it.
        let source = self.translate(source)?;
        Self::new(self.unit).compile(&source)?;
        self.compile(&[b"^(?:", &*source, b")$"].concat())
    }

    /// A pattern that may match any part of its subject.
    pub fn anywhere(&mut self, source: &[u8]) -> Result<Pattern, Mistake> {
        self.compile(&self.translate(source)?)
    }

    /// The memory of an expression that has these patterns, and this much text.
    pub(super) fn footprint_with(&self, text_len: usize) -> usize {
        self.footprint + text_len * TREE_BYTES_PER_BYTE
    }

    fn translate<'a>(&self, source: &'a [u8]) -> Result<Cow<'a, [u8]>, Mistake> {
        if source.len() > MAX_LEN {
            let cause = format!("a pattern has at most {MAX_LEN} bytes");
            return Err(Mistake {
                offset: MAX_LEN,
                cause,
            });
        }
        match self.is_posix {
            true => (posix::translate(source).map(Cow::Owned))
                .map_err(|cause| Mistake { offset: 0, cause }),
            false => Ok(source.into()),
        }
    }

    fn compile(&mut self, source: &[u8]) -> Result<Pattern, Mistake> {
        let unit = match source.starts_with(b"(?-u)") {
            true => Unit::Byte,
            false => self.unit,
        };
        let (text, sizes) = match unit {
            Unit::Byte => (source.iter().map(escaped).collect(), &[1][..]),
            // Over all of Unicode, \w{8} alone is larger than one share.
            Unit::Character => (String::from_utf8_lossy(source), &[1, 4, 16, 64][..]),
        };
        let syntax = syntax::Config::new()
            .utf8(false)
            .unicode(unit == Unit::Character)
            .dot_matches_new_line(true)
            .nest_limit(MAX_NESTING);
        let mut cause = format!("there may be at most {MAX_PATTERNS} regular expressions");
        for &shares in sizes.iter().filter(|&&shares| shares <= self.shares_left) {
            let size = shares * SHARE;
            let limits = Regex::config()
                .utf8_empty(false)
                .nfa_size_limit(Some(size))
                .hybrid_cache_capacity(size);
            let error = match Regex::builder()
                .syntax(syntax)
                .configure(limits)
                .build(&text)
            {
                Ok(regex) => {
                    let pattern = Pattern { regex, unit };
                    self.shares_left -= shares;
                    self.footprint += pattern.footprint();
                    return Ok(pattern);
                }
                Err(error) => error,
            };
            cause = match (error.syntax_error(), error.size_limit()) {
                (Some(mistake), _) => return Err(locate(&mistake.to_string(), source, unit)),
                (_, Some(limit)) => format!("Compiled regex exceeds size limit of {limit} bytes."),
                _ => error.to_string(),
            };
        }
        Err(Mistake { offset: 0, cause })
    }
}

impl Pattern {
    /// Its memory, with half as much again for matching.
    pub fn footprint(&self) -> usize {
        LEAST_FOOTPRINT + self.regex.memory_usage() * 3 / 2
    }

    pub fn matches(&self, subject: &[u8]) -> bool {
        match self.unit {
            Unit::Byte => self.regex.is_match(subject),
            Unit::Character => self.regex.is_match(&as_characters(subject)),
        }
    }
}

/// C programs send text in any encoding. A byte that is not UTF-8 becomes the character of its
/// number, so that `.` and `\xf6` still match it.
fn as_characters(subject: &[u8]) -> Cow<'_, [u8]> {
    if str::from_utf8(subject).is_ok() {
        return subject.into();
    }
    let mut text = String::new();
    for chunk in subject.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().copied().map(char::from));
    }
    text.into_bytes().into()
}

fn escaped(&byte: &u8) -> String {
    match byte {
        ..0x80 => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    }
}

/// The library draws the pattern, indented, then carets under the mistake, then the cause.
fn locate(report: &str, source: &[u8], unit: Unit) -> Mistake {
    let mut lines = report.lines().rev();
    let cause = lines.next().unwrap_or_default();
    let carets = lines.next().filter(|_| !source.contains(&b'\n'));
    let column = carets.and_then(|line| line.strip_prefix("    ")?.find('^'));
    let columns = |byte: &u8| match unit {
        Unit::Byte => escaped(byte).len(),
        Unit::Character => usize::from(!matches!(byte, 0x80..0xc0)),
    };
    let origins = (source.iter().enumerate())
        .flat_map(|(offset, byte)| std::iter::repeat_n(offset, columns(byte)));
    Mistake {
        offset: origins.take(column.unwrap_or(0) + 1).last().unwrap_or(0),
        cause: cause.trim_start_matches("error: ").to_owned(),
    }
}
