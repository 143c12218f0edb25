//! The order of a query's records.

use super::{Document, MAX_PATHS, names::resolver};
use crate::{
    format::expression::{
        Number, Scalar,
        filter::{self, Path},
        mistake,
    },
    model::Result,
};

#[derive(Clone, Debug)]
pub struct Ordering(Vec<Term>);

#[derive(Clone, Debug)]
struct Term {
    path: Path,
    is_descending: bool,
    as_text: bool,
}

/// A record's place in an [`Ordering`], as bytes that compare as the records do.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey(Box<[u8]>);

/// What starts a value's bytes, in ascending order.
enum Rank {
    Null,
    Number,
    Text,
}

impl Ordering {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut cursor, id_of) = (filter::cursor(text)?, resolver(&[]));
        let mut terms = Vec::new();
        while terms.is_empty() || cursor.accept(",") {
            if terms.len() == MAX_PATHS {
                let problem = format!("an ordering has at most {MAX_PATHS} fields");
                return Err(mistake(cursor.offset(), problem).into());
            }
            let path = Path::parse(&mut cursor, &id_of)?;
            let text_came_first = cursor.accept("TEXT");
            let is_descending = !cursor.accept("ASC") && cursor.accept("DESC");
            let as_text = text_came_first || cursor.accept("TEXT");
            terms.push(Term {
                path,
                is_descending,
                as_text,
            });
        }
        cursor.expect_end("ASC, DESC, TEXT or a comma")?;
        Ok(Self(terms))
    }

    pub fn key_of(&self, document: &Document) -> SortKey {
        let mut key = Vec::new();
        for term in &self.0 {
            let (start, value) = (key.len(), document.nth(&term.path, 0));
            match term.as_text {
                true => encode_text(&value, &mut key),
                false => encode(&value.into_numeric(), &mut key),
            }
            // No value's bytes are a prefix of another's, so their complements order in reverse.
            if term.is_descending {
                key[start..].iter_mut().for_each(|byte| *byte = !*byte);
            }
        }
        SortKey(key.into())
    }
}

fn encode(value: &Scalar, key: &mut Vec<u8>) {
    let Some(number) = Number::of(value) else {
        return encode_text(value, key);
    };
    key.push(Rank::Number as u8);
    key.extend(number.sortable_bytes());
}

fn encode_text(value: &Scalar, key: &mut Vec<u8>) {
    let Some(text) = value.text() else {
        return key.push(Rank::Null as u8);
    };
    key.push(Rank::Text as u8);
    for &byte in text.iter() {
        key.push(byte);
        // A NUL in the text must sort after the two that end it.
        key.extend((byte == 0).then_some(1));
    }
    key.extend([0, 0]);
}

impl SortKey {
    /// The bytes of memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.0.len()
    }
}
