//! A field table: the file that gives fields their names.

use std::path::Path;

use super::{ErrorKind, FieldId, FieldType, Result};
use crate::format::text::{self, FileError};

/// Tuxedo's limit, which is above Enduro/X's.
const MAX_NAME_LEN: usize = 256;

#[derive(Debug, PartialEq)]
pub enum TableLine {
    /// What follows a `$`, for the C header.
    Verbatim(Vec<u8>),
    Field {
        name: String,
        id: FieldId,
    },
}

#[derive(Debug, PartialEq)]
pub struct FieldTable {
    pub lines: Vec<TableLine>,
}

impl FieldTable {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = text::read_bytes(path)
            .map_err(|error| ErrorKind::TableUnreadable.because(error.to_string()))?;
        Self::parse(path, &bytes)
    }

    /// Comments and `$` lines may be in any encoding: all that has a meaning is ASCII.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        let (mut lines, mut base) = (Vec::new(), 0);
        for (number, line) in text::numbered_lines(&text::normalize(bytes)) {
            lines.extend(parse_line(line, &mut base).map_err(|problem| {
                let error = FileError::at(path, number, None, problem);
                ErrorKind::TableSyntax.because(error.to_string())
            })?);
        }
        Ok(Self { lines })
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, FieldId)> {
        self.lines.iter().filter_map(|line| match line {
            TableLine::Field { name, id } => Some((name.as_str(), *id)),
            TableLine::Verbatim(_) => None,
        })
    }
}

type Parsed<T> = std::result::Result<T, String>;

/// A `*base` line changes `base`.
fn parse_line(line: &[u8], base: &mut i64) -> Parsed<Option<TableLine>> {
    if let [b'$', verbatim @ ..] = line.trim_ascii() {
        return Ok(Some(TableLine::Verbatim(verbatim.to_vec())));
    }
    let line = String::from_utf8_lossy(line);
    let line = line.split('#').next().unwrap_or_default();
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [keyword, number, ..] if keyword.eq_ignore_ascii_case("*base") => {
            *base = whole_number(number).map_err(|problem| format!("*base: {problem}"))?;
            Ok(None)
        }
        [first, ..] if first.starts_with('*') => Err("write *base NUMBER".into()),
        [name, number, word, ..] => {
            check_name(name)?;
            let id = id(*base, number, word).map_err(|problem| format!("{name}: {problem}"))?;
            let name = name.to_owned();
            Ok(Some(TableLine::Field { name, id }))
        }
        _ => Err("write NAME NUMBER TYPE, with blanks between them".into()),
    }
}

fn id(base: i64, number: &str, word: &str) -> Parsed<FieldId> {
    let number = base + whole_number(number)?;
    let field_type = FieldType::from_word(word).ok_or_else(|| {
        let known = FieldType::ALL.map(|known| known.to_string()).join(", ");
        format!("{word:?} is not a type; the types are {known}")
    })?;
    FieldId::new(field_type, number).map_err(|error| error.message)
}

fn whole_number(word: &str) -> Parsed<i64> {
    let number = word.parse::<i32>().map(i64::from);
    number.map_err(|_| format!("{word:?} is not a field number"))
}

/// Digits alone would be taken for an id in the text form and in filters.
fn check_name(name: &str) -> Parsed<()> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || character == '_';
    if !name.chars().all(allowed) || name.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!(
            "{name:?} is not a name; use ASCII letters, digits and _, and not only digits"
        ));
    }
    match name.len() {
        ..=MAX_NAME_LEN => Ok(()),
        _ => Err(format!("{name} has over {MAX_NAME_LEN} characters")),
    }
}
