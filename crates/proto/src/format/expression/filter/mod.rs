//! Content filters: SQL's operators over headers, and over paths such as `/a/b[0]`.

mod equalities;
mod parser;
mod path;

pub use parser::parse;
pub use path::{IdOf, Path, Step};

use super::grammar::{Cursor, Lexicon, Result};

/// For a filter, or for the paths of a key or an ordering.
pub fn cursor(text: &str) -> Result<Cursor<'_>> {
    Cursor::new(
        text.as_bytes(),
        &Lexicon {
            is_in_word,
            advice: &[],
        },
    )
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '@')
}
