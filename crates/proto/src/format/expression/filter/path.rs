//! Paths to the fields of JSON and UBF bodies, and the names of headers.

use super::is_in_word;
use crate::format::{
    expression::{
        MAX_DEPTH,
        grammar::{Cursor, Result, mistake},
    },
    ubf::FieldId,
};

const KEYWORDS: &[&str] = &[
    "AND", "BEGINS", "BETWEEN", "ENDS", "FALSE", "IN", "IS", "LIKE", "MOD", "NOT", "NULL", "OR",
    "TRUE", "WITH",
];

/// Looks up the name of a UBF field.
pub type IdOf<'a> = &'a dyn Fn(&str) -> Option<FieldId>;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{written}")]
pub struct Path {
    written: String,
    /// Empty for a header.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A JSON member, and the UBF field of that name or id if there is one.
    Field(String, Option<FieldId>),
    Index(usize),
}

impl Path {
    /// Reads a word that starts with a letter and is no operator, or any name between backticks.
    pub fn parse_header(cursor: &mut Cursor) -> Result<Option<Self>> {
        let (offset, word) = (cursor.offset(), cursor.word());
        let name = if let Some(rest) = cursor.ahead().strip_prefix('`') {
            let unclosed = || mistake(offset, "the name has no closing backtick");
            let (name, _) = rest.split_once('`').ok_or_else(unclosed)?;
            cursor.skip(name.len() + 2);
            name
        } else if word.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && !KEYWORDS.iter().any(|it| it.eq_ignore_ascii_case(word))
        {
            let name = cursor.take(word.len());
            // It would be a subtraction of two headers, which is seldom what is meant.
            let after_hyphen = cursor.rest().strip_prefix('-');
            if after_hyphen.is_some_and(|rest| rest.starts_with(char::is_alphabetic)) {
                let problem =
                    "put a name with a hyphen between backticks, or spaces around a minus";
                return Err(mistake(offset, problem));
            }
            name
        } else {
            return Ok(None);
        };
        let (written, steps) = (name.to_owned(), Vec::new());
        Ok(Some(Self { written, steps }))
    }

    /// The name of the header, if it is one.
    pub fn header(&self) -> Option<&str> {
        self.steps.is_empty().then_some(&self.written)
    }

    pub fn parse(cursor: &mut Cursor, id_of: IdOf) -> Result<Self> {
        let start = cursor.ahead();
        if !start.starts_with('/') {
            return Err(cursor.expected("a path such as /name"));
        }
        cursor.skip(0);
        let mut steps = Vec::new();
        while cursor.rest().starts_with(['/', '[']) {
            if steps.len() == MAX_DEPTH {
                let problem = format!("a path has at most {MAX_DEPTH} steps");
                return Err(mistake(cursor.offset(), problem));
            }
            steps.push(match cursor.take(1) {
                "/" => field(cursor, id_of)?,
                _ => Step::Index(cursor.index("an index")?),
            });
        }
        let written = start[..start.len() - cursor.rest().len()].to_owned();
        Ok(Self { written, steps })
    }
}

fn field(cursor: &mut Cursor, id_of: IdOf) -> Result<Step> {
    if !cursor
        .rest()
        .starts_with(|next| is_in_word(next) || matches!(next, '\'' | '"'))
    {
        return Err(cursor.expected("a name right after / (to divide, put spaces around it)"));
    }
    let name = (cursor.quoted()?).unwrap_or_else(|| cursor.take(cursor.word().len()).to_owned());
    let id = match name.parse() {
        Ok(code) => FieldId::from_code(code).ok(),
        Err(_) => id_of(&name),
    };
    Ok(Step::Field(name, id))
}
