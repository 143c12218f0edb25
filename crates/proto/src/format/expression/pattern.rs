//! Regular expressions, matched in time linear in the subject.

mod alphabet;
mod effort;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

// The engine under `regex`, since only it tells how large a pattern is.
use regex_automata::{meta::Regex, nfa::thompson::WhichCaptures};
use regex_syntax::{
    ast,
    hir::{Hir, translate::TranslatorBuilder},
};

use self::alphabet::Alphabet;
use super::{MAX_LEN, MAX_PATTERNS, Mistake, posix};

/// The compiled size of an expression's patterns. The time that compiling takes follows it.
const MAX_SIZE: usize = 1 << 20;

/// For the states that matching a pattern keeps.
const CACHE_SIZE: usize = 256 << 10;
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
    alphabet: Option<Alphabet>,
}

/// Compiles the patterns of one expression, and bounds their memory and time together.
pub struct Patterns {
    unit: Unit,
    is_posix: bool,
    count: usize,
    size: usize,
    effort: usize,
    footprint: usize,
}

impl Patterns {
    pub fn new(unit: Unit) -> Self {
        Self {
            unit,
            is_posix: false,
            count: 0,
            size: 0,
            effort: 0,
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
        Self::new(self.unit).parse(&source)?;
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
            true => posix::translate(source).map(Cow::Owned).map_err(refusal),
            false => Ok(source.into()),
        }
    }

    /// That bounded each pattern alone, and what it stored must load.
    fn is_of_format_1(&self) -> bool {
        self.unit == Unit::Byte && !self.is_posix
    }

    fn parse(&mut self, source: &[u8]) -> Result<(Hir, Unit), Mistake> {
        let unit = match source.starts_with(b"(?-u)") {
            true => Unit::Byte,
            false => self.unit,
        };
        let text = match unit {
            Unit::Byte => source.iter().map(escaped).collect(),
            Unit::Character => String::from_utf8_lossy(source),
        };
        let mut parser = ast::parse::ParserBuilder::new()
            .nest_limit(MAX_NESTING)
            .build();
        let mut tree = (parser.parse(&text)).map_err(|it| locate(&it.to_string(), source, unit))?;
        effort::simplify(&mut tree);
        self.effort += effort::of(&tree, unit);
        if self.effort > effort::MOST && !self.is_of_format_1() {
            return Err(refusal(
                "the regular expressions have too many classes of characters; with (?-u) they count for nothing"
                    .into(),
            ));
        }
        let mut translator = TranslatorBuilder::new()
            .utf8(false)
            .unicode(unit == Unit::Character)
            .dot_matches_new_line(true)
            .build();
        match translator.translate(&text, &tree) {
            Ok(pattern) => Ok((pattern, unit)),
            Err(mistake) => Err(locate(&mistake.to_string(), source, unit)),
        }
    }

    fn compile(&mut self, source: &[u8]) -> Result<Pattern, Mistake> {
        self.count += 1;
        if self.count > MAX_PATTERNS {
            return Err(refusal(format!(
                "there may be at most {MAX_PATTERNS} regular expressions"
            )));
        }
        let (parsed, unit) = self.parse(source)?;
        let narrowed = (unit == Unit::Character).then(|| Alphabet::of(&parsed));
        let (alphabet, narrowed) = narrowed.flatten().unzip();
        let size = MAX_SIZE.saturating_sub(if self.is_of_format_1() { 0 } else { self.size });
        let limits = Regex::config()
            .utf8_empty(false)
            .which_captures(WhichCaptures::Implicit)
            .onepass(false)
            .nfa_size_limit(Some(size))
            .hybrid_cache_capacity(CACHE_SIZE);
        let built =
            (Regex::builder().configure(limits)).build_from_hir(&narrowed.unwrap_or(parsed));
        let regex = built.map_err(|error| match error.size_limit() {
            Some(_) => refusal(format!(
                "its automaton exceeds size limit {MAX_SIZE}, which an expression's patterns share"
            )),
            None => refusal(error.to_string()),
        })?;
        self.size += regex.memory_usage();
        let pattern = Pattern {
            regex,
            unit,
            alphabet,
        };
        self.footprint += pattern.footprint();
        Ok(pattern)
    }
}

fn refusal(cause: String) -> Mistake {
    Mistake { offset: 0, cause }
}

impl Pattern {
    /// Its memory, with half as much again for matching.
    pub fn footprint(&self) -> usize {
        let alphabet = self.alphabet.as_ref().map_or(0, Alphabet::footprint);
        LEAST_FOOTPRINT + alphabet + self.regex.memory_usage() * 3 / 2
    }

    pub fn matches(&self, subject: &[u8]) -> bool {
        match (self.unit, &self.alphabet) {
            (Unit::Character, Some(alphabet)) if !subject.is_ascii() => {
                let text: String = characters(subject).map(|it| alphabet.spell(it)).collect();
                self.regex.is_match(&text)
            }
            (Unit::Character, None) if str::from_utf8(subject).is_err() => {
                self.regex.is_match(&String::from_iter(characters(subject)))
            }
            _ => self.regex.is_match(subject),
        }
    }
}

/// C programs send text in any encoding. A byte that is not UTF-8 becomes the character of its
/// number, so that `.` and `\xf6` still match it.
fn characters(subject: &[u8]) -> impl Iterator<Item = char> {
    subject.utf8_chunks().flat_map(|chunk| {
        let others = chunk.invalid().iter().copied().map(char::from);
        chunk.valid().chars().chain(others)
    })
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
