use super::{
    EventFilter, Node,
    function::Function,
    operand::{Binary, Operand, Unary},
};
use crate::format::expression::{
    Pattern, Patterns, Unit,
    grammar::{Cursor, Grammar, Lexicon, Mistake, Operators, Result, mistake},
    tree::Comparison,
};

const LEXICON: Lexicon = Lexicon {
    is_in_word: |letter| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$' | '\u{a0}'..),
    advice: &[],
};

const BINARY: Operators<Binary> = &[
    ("or", 1, Binary::Or),
    ("||", 1, Binary::Or),
    ("and", 2, Binary::And),
    ("&&", 2, Binary::And),
    ("|", 3, Binary::BitOr),
    ("^", 4, Binary::BitXor),
    ("&", 5, Binary::BitAnd),
    ("==", 6, Binary::Compare(Comparison::Equal)),
    ("=", 6, Binary::Compare(Comparison::Equal)),
    ("!=", 6, Binary::Compare(Comparison::NotEqual)),
    ("<<", 8, Binary::ShiftLeft),
    (">>", 8, Binary::ShiftRight),
    ("<=", 7, Binary::Compare(Comparison::LessOrEqual)),
    ("<", 7, Binary::Compare(Comparison::Less)),
    (">=", 7, Binary::Compare(Comparison::GreaterOrEqual)),
    (">", 7, Binary::Compare(Comparison::Greater)),
    ("+", 9, Binary::Add),
    ("-", 9, Binary::Subtract),
    ("*", 10, Binary::Multiply),
    ("/", 10, Binary::Divide),
    ("%", 10, Binary::Remainder),
];

const UNARY: &[(&str, Unary)] = &[
    ("not", Unary::Not),
    ("!", Unary::Not),
    ("~", Unary::Complement),
    ("-", Unary::Negate),
];

const TRUTHS: &[(&str, bool)] = &[("true", true), ("false", false)];

struct Parser<'a> {
    cursor: Cursor<'a>,
    patterns: Patterns,
    reads_body: bool,
}

pub(super) fn parse(text: &str, unit: Unit) -> Result<EventFilter> {
    let mut parser = Parser {
        cursor: Cursor::new(text.as_bytes(), &LEXICON)?,
        patterns: Patterns::new(unit),
        reads_body: false,
    };
    let root = match parser.cursor.ahead().chars().next() {
        None | Some('{') => Node::Constant(Operand::Boolean(true)),
        Some(_) => parser.whole()?,
    };
    let mut filter = EventFilter {
        root,
        reads_body: parser.reads_body,
        footprint: parser.patterns.footprint_with(text.len()),
        include_deliver: false,
        dead_letter_only: false,
    };
    while parser.cursor.accept("{") {
        parser.hints(&mut filter)?;
    }
    parser.cursor.expect_end("an operator")?;
    Ok(filter)
}

impl<'a> Grammar<'a> for Parser<'a> {
    type Tree = Node;
    type Error = Mistake;

    fn cursor(&mut self) -> &mut Cursor<'a> {
        &mut self.cursor
    }
}

impl Parser<'_> {
    fn hints(&mut self, filter: &mut EventFilter) -> Result<()> {
        self.cursor.expect("hint")?;
        self.cursor.expect(":")?;
        loop {
            let setting = if self.cursor.accept("IncludeDeliver") {
                &mut filter.include_deliver
            } else if self.cursor.accept("DeadLetterOnly") {
                &mut filter.dead_letter_only
            } else if self.cursor.accept("LocalOnly") {
                // With one Broker, every event is local.
                &mut false
            } else {
                let known = "IncludeDeliver, DeadLetterOnly or LocalOnly";
                return Err(self.cursor.expected(known));
            };
            self.cursor.expect("=")?;
            let truth = self.cursor.accept_one(TRUTHS);
            *setting = truth.ok_or_else(|| self.cursor.expected("true or false"))?;
            if !self.cursor.accept(",") {
                return self.cursor.expect("}");
            }
        }
    }

    fn whole(&mut self) -> Result<Node> {
        self.binary(0)
    }

    fn binary(&mut self, floor: u8) -> Result<Node> {
        self.climb(
            BINARY,
            floor,
            Self::unary,
            |parser, left, operator, floor| {
                let (first, mut rest) = match left {
                    Node::Chain(first, rest) => (first, rest),
                    left => (left.into(), Vec::new()),
                };
                rest.push((operator, parser.nested(|parser| parser.binary(floor))?));
                Ok(Node::Chain(first, rest))
            },
        )
    }

    fn unary(&mut self) -> Result<Node> {
        let start = self.cursor.offset();
        if let Some(operator) = self.cursor.accept_one(UNARY) {
            return Ok(Node::Unary(operator, self.nested(Self::unary)?.into()));
        }
        if self.cursor.accept("(") {
            return self.bracketed(Self::whole);
        }
        if let Some(constant) = self.constant()? {
            return Ok(Node::Constant(constant));
        }
        let name = self.cursor.take_word("a value")?;
        match self.cursor.accept("(") {
            true => self.call(name, start),
            false => self.field(name),
        }
    }

    fn constant(&mut self) -> Result<Option<Operand<'static>>> {
        let (start, ahead) = (self.cursor.offset(), self.cursor.ahead());
        if let Some(text) = self.cursor.quoted()? {
            let mut letters = text.chars();
            return match (ahead.starts_with('"'), letters.next(), letters.next()) {
                (true, ..) => Ok(Some(Operand::Text(text.into()))),
                (_, Some(only), None) => Ok(Some(Operand::Integer(u32::from(only).into()))),
                _ => Err(mistake(start, "put a string in double quotes")),
            };
        }
        if let Some(truth) = self.cursor.accept_one(TRUTHS) {
            return Ok(Some(Operand::Boolean(truth)));
        }
        if !ahead.starts_with(|letter: char| letter.is_ascii_digit() || letter == '.') {
            return Ok(None);
        }
        let ends = |&(at, letter): &(usize, char)| match letter {
            '+' | '-' => !ahead[..at].ends_with(['e', 'E']),
            _ => letter != '.' && !letter.is_ascii_alphanumeric(),
        };
        let end = ahead.char_indices().find(ends);
        let written = self.cursor.take(end.map_or(ahead.len(), |(at, _)| at));
        let number = match written.contains(['.', 'e', 'E']) {
            true => written.parse().ok().map(Operand::Real),
            false => written.parse().ok().map(Operand::Integer),
        };
        let problem = || mistake(start, format!("{written} is not a 64-bit decimal number"));
        number.map(Some).ok_or_else(problem)
    }

    fn field(&mut self, first: &str) -> Result<Node> {
        self.reads_body |= first != "_env";
        let mut path = first.to_owned();
        loop {
            if self.cursor.accept(".") {
                path = path + "." + self.cursor.take_word("a field's name")?;
            } else if self.cursor.accept("[") {
                let index: u32 = self.cursor.index("an index")?;
                path += &format!("[{index}]");
            } else {
                return Ok(Node::Field(path));
            }
        }
    }

    fn call(&mut self, name: &str, start: usize) -> Result<Node> {
        if name == "regexpMatch" {
            let subject = self.nested(Self::whole)?;
            self.cursor.expect(",")?;
            let pattern = self.pattern()?;
            self.cursor.expect(")")?;
            return Ok(Node::Match(subject.into(), pattern));
        }
        let (function, counts) = Function::named(name)
            .ok_or_else(|| mistake(start, format!("there is no function {name}")))?;
        let arguments = self.arguments(Self::whole)?;
        if !counts.contains(&arguments.len()) {
            let counts: Vec<_> = counts.iter().map(usize::to_string).collect();
            let problem = format!(
                "the number of arguments to {name} is {}",
                counts.join(" or ")
            );
            return Err(mistake(start, problem));
        }
        Ok(Node::Call(function, arguments))
    }

    /// Only a constant, so that nothing is compiled for each event.
    fn pattern(&mut self) -> Result<Pattern> {
        let start = self.cursor.offset();
        let source = self.cursor.quoted()?;
        let source = source.ok_or_else(|| self.cursor.expected("a pattern in quotes"))?;
        (self.patterns.anywhere(translate(&source).as_bytes()))
            .map_err(|it| mistake(start, it.cause))
    }
}

/// Escapes what is plain text to the Broker but has a meaning in our patterns.
fn translate(source: &str) -> String {
    let mut pattern = String::new();
    let mut is_in_set = false;
    let mut letters = source.chars();
    while let Some(letter) = letters.next() {
        let plain = match letter {
            '\\' => letters.next(),
            '{' | '}' | '&' | '~' => Some(letter),
            '[' if is_in_set => Some(letter),
            '[' | ']' => {
                is_in_set = letter == '[';
                None
            }
            _ => None,
        };
        match plain {
            Some(plain) => pattern += &regex::escape(&plain.to_string()),
            None => pattern.push(letter),
        }
    }
    pattern
}
