//! The tokens of ADL.

/// A problem, and the offset of the token that has it.
pub(super) type Parsed<T> = Result<T, (usize, String)>;

#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    len: usize,
    /// Counted on the way, since a large export asks for it thousands of times.
    pub line: usize,
    /// It starts at a token: blanks and comments are skipped as soon as they are reached.
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut scanner = Self {
            len: text.len(),
            line: 1,
            rest: text,
        };
        scanner.move_to(text);
        scanner
    }

    fn move_to(&mut self, rest: &'a str) {
        let rest = skip_blanks(rest);
        let passed = &self.rest[..self.rest.len() - rest.len()];
        self.line += passed.matches('\n').count();
        self.rest = rest;
    }

    pub fn offset(&self) -> usize {
        self.len - self.rest.len()
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    fn take(&mut self, len: usize) -> &'a str {
        let (token, rest) = self.rest.split_at(len);
        self.move_to(rest);
        token
    }

    pub fn accept(&mut self, symbol: char) -> bool {
        self.rest.starts_with(symbol) && !self.take(symbol.len_utf8()).is_empty()
    }

    pub fn expect(&mut self, symbol: char) -> Parsed<()> {
        match self.accept(symbol) {
            true => Ok(()),
            false => Err(self.expected(&format!("`{symbol}`"))),
        }
    }

    pub fn expected(&self, what: &str) -> (usize, String) {
        let line = self.rest.lines().next().unwrap_or("the end");
        let found: String = line.chars().take(24).collect();
        let problem = match self.rest.starts_with("/*") {
            true => "the comment has no end".to_owned(),
            false => format!("expected {what}, found {found}"),
        };
        (self.offset(), problem.replace(char::is_control, " "))
    }

    /// A name, keyword or number, bare or in quotes.
    pub fn word(&mut self, what: &str) -> Parsed<String> {
        let start = self.offset();
        let word = self.text(what)?;
        // A comment or description in a legacy encoding does no harm; a name would be misread.
        match word.contains(char::REPLACEMENT_CHARACTER) {
            true => Err((start, "not UTF-8; save the file as UTF-8".into())),
            false => Ok(word),
        }
    }

    pub fn text(&mut self, what: &str) -> Parsed<String> {
        if self.rest.starts_with('"') {
            return self.quoted();
        }
        let ends = |letter: char| {
            let is_symbol = letter.is_ascii_punctuation() && !"_$:.*-".contains(letter);
            is_symbol || letter.is_whitespace() || letter.is_control()
        };
        match self.rest.find(ends).unwrap_or(self.rest.len()) {
            0 => Err(self.expected(what)),
            len => Ok(self.take(len).to_owned()),
        }
    }

    fn quoted(&mut self) -> Parsed<String> {
        let mut text = String::new();
        let mut letters = self.rest[1..].chars();
        while let Some(letter) = letters.next() {
            match letter {
                '\\' => text.extend(letters.next()),
                '"' => {
                    self.move_to(letters.as_str());
                    return Ok(text);
                }
                _ => text.push(letter),
            }
        }
        Err((self.offset(), "the string has no closing quote".into()))
    }
}

/// It stops at a comment that has no end, for `expected` to report.
fn skip_blanks(mut text: &str) -> &str {
    loop {
        // Files that were joined end to end have byte order marks inside.
        text = text.trim_start_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        if text.starts_with("//") || text.starts_with('#') {
            text = text.split_once('\n').map_or("", |(_, rest)| rest);
        } else if let Some((_, rest)) = text.strip_prefix("/*").and_then(|it| it.split_once("*/")) {
            text = rest;
        } else {
            return text;
        }
    }
}
