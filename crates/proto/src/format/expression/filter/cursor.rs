//! The tokens of filters, paths and orderings.

use std::fmt::Display;

use crate::{
    format::expression::MAX_LEN,
    model::{Error, ErrorKind, Result},
};

/// Says at which byte of the text, counting from 1, the problem is.
pub fn mistake(offset: usize, problem: impl Display) -> Error {
    ErrorKind::InvalidArgument.because(format!("position {}: {problem}", offset + 1))
}

/// Blanks are skipped before a token and not after, since a path ends at one.
pub struct Cursor<'a> {
    len: usize,
    pub(super) rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        match text.len() {
            len @ ..=MAX_LEN => Ok(Self { len, rest: text }),
            _ => Err(mistake(
                MAX_LEN,
                format!("there may be at most {MAX_LEN} bytes"),
            )),
        }
    }

    /// The text from the next token on.
    pub fn ahead(&self) -> &'a str {
        self.rest.trim_ascii_start()
    }

    /// Where the next token starts.
    pub fn offset(&self) -> usize {
        self.len - self.ahead().len()
    }

    pub fn take(&mut self, len: usize) -> &'a str {
        let token;
        (token, self.rest) = self.ahead().split_at(len);
        token
    }

    /// The keyword, name or digits that come next, if any.
    pub(super) fn word(&self) -> &'a str {
        let mut words = self.ahead().split(|letter| !is_in_word(letter));
        words.next().unwrap_or_default()
    }

    /// Takes a symbol, or a whole keyword in either case, if it comes next.
    pub fn accept(&mut self, token: &str) -> bool {
        let found = match token.starts_with(is_in_word) {
            true => self.word().eq_ignore_ascii_case(token),
            false => self.ahead().starts_with(token),
        };
        if found {
            self.take(token.len());
        }
        found
    }

    pub fn accept_one<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let found = table.iter().find(|(token, _)| self.accept(token));
        found.map(|&(_, meaning)| meaning)
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        match self.accept(token) {
            true => Ok(()),
            false => Err(self.expected(token)),
        }
    }

    /// `otherwise` is what else could have come.
    pub fn expect_end(&self, otherwise: &str) -> Result<()> {
        match self.ahead() {
            "" => Ok(()),
            _ => Err(self.expected(otherwise)),
        }
    }

    pub fn expected(&self, what: &str) -> Error {
        let found: String = match self.ahead() {
            "" => "the end".into(),
            rest => rest.chars().take(16).collect(),
        };
        mistake(self.offset(), format!("expected {what}, found {found}"))
    }

    /// A backslash escapes the quote and itself. Others stay, for the sake of regular expressions.
    pub fn quoted(&mut self) -> Result<Option<String>> {
        let mut letters = self.ahead().chars();
        let Some(quote @ ('\'' | '"')) = letters.next() else {
            return Ok(None);
        };
        let mut text = String::new();
        while let Some(letter) = letters.next() {
            match letter {
                '\\' if letters.as_str().starts_with([quote, '\\']) => text.extend(letters.next()),
                _ if letter != quote => text.push(letter),
                _ => {
                    self.rest = letters.as_str();
                    return Ok(Some(text));
                }
            }
        }
        Err(mistake(self.offset(), "the string has no closing quote"))
    }
}

pub(super) fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '@')
}
