//! What the three syntaxes share: a cursor over their text, and the loop that applies precedence.

use std::fmt::Display;

use super::{MAX_DEPTH, MAX_LEN};
use crate::{format::ubf, model};

/// What is wrong with the text of an expression or a pattern, and where.
#[derive(Debug, thiserror::Error)]
#[error("position {}: {cause}", offset + 1)]
pub struct Mistake {
    /// In bytes, from 0.
    pub offset: usize,
    pub cause: String,
}

pub type Result<T, E = Mistake> = std::result::Result<T, E>;

pub fn mistake(offset: usize, cause: impl Display) -> Mistake {
    let cause = cause.to_string();
    Mistake { offset, cause }
}

pub fn too_deep(offset: usize) -> Mistake {
    mistake(offset, format!("expressions nest at most {MAX_DEPTH} deep"))
}

impl From<Mistake> for model::Error {
    fn from(mistake: Mistake) -> Self {
        model::invalid(mistake)
    }
}

impl From<Mistake> for ubf::Error {
    fn from(mistake: Mistake) -> Self {
        ubf::ErrorKind::Syntax.because(mistake.to_string())
    }
}

/// How a syntax cuts its text into tokens.
pub struct Lexicon {
    pub is_in_word: fn(char) -> bool,
    /// Tokens that people bring from other syntaxes, each with what to write instead.
    pub advice: &'static [(&'static str, &'static str)],
}

/// Blanks are skipped before a token and not after, since a path ends at one.
pub struct Cursor<'a> {
    lexicon: &'static Lexicon,
    text: &'a [u8],
    taken: usize,
    /// What follows `taken`, as far as it is UTF-8. Only a UBF string may be anything else.
    rest: &'a str,
    /// The levels around the cursor.
    nesting: usize,
}

fn leading_text(bytes: &[u8]) -> &str {
    bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8], lexicon: &'static Lexicon) -> Result<Self> {
        if text.len() > MAX_LEN {
            let problem = format!("there may be at most {MAX_LEN} bytes");
            return Err(mistake(MAX_LEN, problem));
        }
        Ok(Self {
            lexicon,
            text,
            taken: 0,
            rest: leading_text(text),
            nesting: 0,
        })
    }

    /// The text right after the last token, with its blanks.
    pub fn rest(&self) -> &'a str {
        self.rest
    }

    /// The text from the next token on.
    pub fn ahead(&self) -> &'a str {
        self.rest.trim_ascii_start()
    }

    pub fn bytes_ahead(&self) -> &'a [u8] {
        &self.text[self.offset()..]
    }

    /// Where the next token starts.
    pub fn offset(&self) -> usize {
        self.taken + self.rest.len() - self.ahead().len()
    }

    pub fn nesting(&self) -> usize {
        self.nesting
    }

    pub fn skip(&mut self, len: usize) {
        self.taken = self.offset() + len;
        self.rest =
            (self.ahead().get(len..)).unwrap_or_else(|| leading_text(&self.text[self.taken..]));
    }

    pub fn take(&mut self, len: usize) -> &'a str {
        let token = &self.ahead()[..len];
        self.skip(len);
        token
    }

    /// The keyword, name or digits that come next, if any.
    pub fn word(&self) -> &'a str {
        let mut words = self.ahead().split(|next| !(self.lexicon.is_in_word)(next));
        words.next().unwrap_or_default()
    }

    /// `what` is the kind of word that must come.
    pub fn take_word(&mut self, what: &str) -> Result<&'a str> {
        match self.word().len() {
            0 => Err(self.expected(what)),
            len => Ok(self.take(len)),
        }
    }

    /// The rest of `[3]`, after its first bracket.
    pub fn index<T: std::str::FromStr>(&mut self, what: &str) -> Result<T> {
        let index = self.word().parse().map_err(|_| self.expected(what))?;
        self.skip(self.word().len());
        self.expect("]").map(|()| index)
    }

    /// Whether a symbol, or a whole keyword in either case, comes next.
    fn sees(&self, token: &str) -> bool {
        match token.starts_with(self.lexicon.is_in_word) {
            true => self.word().eq_ignore_ascii_case(token),
            false => self.ahead().starts_with(token),
        }
    }

    pub fn accept(&mut self, token: &str) -> bool {
        let found = self.sees(token);
        if found {
            self.skip(token.len());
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
        match self.bytes_ahead() {
            [] => Ok(()),
            _ => Err(self.expected(otherwise)),
        }
    }

    pub fn expected(&self, what: &str) -> Mistake {
        let mut advice = self.lexicon.advice.iter();
        let advice = advice.find(|(token, _)| self.sees(token) && !self.sees(&token.repeat(2)));
        let found = match (self.bytes_ahead(), advice) {
            ([], _) => "the end".into(),
            (_, Some((token, advice))) => format!("{token}; {advice}"),
            (rest, None) => String::from_utf8_lossy(rest).chars().take(16).collect(),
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
                    self.skip(self.ahead().len() - letters.as_str().len());
                    return Ok(Some(text));
                }
            }
        }
        Err(mistake(self.offset(), "the string has no closing quote"))
    }
}

/// Each with how tightly it binds, from 1. A symbol comes before those that are its prefixes.
pub type Operators<O> = &'static [(&'static str, u8, O)];

pub trait Grammar<'a>: Sized {
    type Tree;
    type Error: From<Mistake>;

    fn cursor(&mut self) -> &mut Cursor<'a>;

    /// Reads operands that are joined by operators which bind more tightly than `floor`.
    /// `extend` gets all that is left of an operator, and the floor for what it reads on the right.
    fn climb<O: Copy>(
        &mut self,
        operators: Operators<O>,
        floor: u8,
        operand: fn(&mut Self) -> Parsed<'a, Self>,
        extend: fn(&mut Self, Self::Tree, O, u8) -> Parsed<'a, Self>,
    ) -> Parsed<'a, Self> {
        let mut left = operand(self)?;
        while let Some(&(token, binding, operator)) =
            operators.iter().find(|row| self.cursor().sees(row.0))
            && binding > floor
        {
            self.cursor().skip(token.len());
            left = extend(self, left, operator, binding)?;
        }
        Ok(left)
    }

    /// Reads one level further in, which bounds the stack.
    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<'a, Self>) -> Parsed<'a, Self> {
        if self.cursor().nesting == MAX_DEPTH {
            return Err(too_deep(self.cursor().offset()).into());
        }
        self.cursor().nesting += 1;
        let tree = parse(self);
        self.cursor().nesting -= 1;
        tree
    }

    /// The rest of `(a, b)`, after its first bracket.
    fn arguments(
        &mut self,
        item: fn(&mut Self) -> Parsed<'a, Self>,
    ) -> Result<Vec<Self::Tree>, Self::Error> {
        let mut items = vec![self.nested(item)?];
        while self.cursor().accept(",") {
            items.push(self.nested(item)?);
        }
        self.cursor().expect(")")?;
        Ok(items)
    }

    /// The rest of `(a)`, after its first bracket.
    fn bracketed(&mut self, item: fn(&mut Self) -> Parsed<'a, Self>) -> Parsed<'a, Self> {
        let inner = self.nested(item)?;
        self.cursor().expect(")")?;
        Ok(inner)
    }
}

type Parsed<'a, G> = Result<<G as Grammar<'a>>::Tree, <G as Grammar<'a>>::Error>;
