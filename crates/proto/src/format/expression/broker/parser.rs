use super::{
    EventFilter, Node,
    function::Function,
    operand::{Binary, Operand, Unary},
};
use crate::{
    format::expression::{
        MAX_DEPTH, Pattern, Patterns, Unit,
        filter::{Cursor, mistake},
        tree::Comparison,
    },
    model::Result,
};

/// Each with how tightly it binds. A symbol comes before those that it starts with.
const BINARY: &[(&str, u8, Binary)] = &[
    ("or", 0, Binary::Or),
    ("||", 0, Binary::Or),
    ("and", 1, Binary::And),
    ("&&", 1, Binary::And),
    ("|", 2, Binary::BitOr),
    ("^", 3, Binary::BitXor),
    ("&", 4, Binary::BitAnd),
    ("==", 5, Binary::Compare(Comparison::Equal)),
    ("=", 5, Binary::Compare(Comparison::Equal)),
    ("!=", 5, Binary::Compare(Comparison::NotEqual)),
    ("<<", 7, Binary::ShiftLeft),
    (">>", 7, Binary::ShiftRight),
    ("<=", 6, Binary::Compare(Comparison::LessOrEqual)),
    ("<", 6, Binary::Compare(Comparison::Less)),
    (">=", 6, Binary::Compare(Comparison::GreaterOrEqual)),
    (">", 6, Binary::Compare(Comparison::Greater)),
    ("+", 8, Binary::Add),
    ("-", 8, Binary::Subtract),
    ("*", 9, Binary::Multiply),
    ("/", 9, Binary::Divide),
    ("%", 9, Binary::Remainder),
];

const UNARY: &[(&str, Unary)] = &[
    ("not", Unary::Not),
    ("!", Unary::Not),
    ("~", Unary::Complement),
    ("-", Unary::Negate),
];

struct Parser<'a> {
    cursor: Cursor<'a>,
    patterns: Patterns,
    reads_body: bool,
}

pub(super) fn parse(text: &str, unit: Unit) -> Result<EventFilter> {
    let mut parser = Parser {
        cursor: Cursor::new(text)?,
        patterns: Patterns::new(unit),
        reads_body: false,
    };
    let root = match parser.cursor.ahead().chars().next() {
        None | Some('{') => Node::Constant(Operand::Boolean(true)),
        Some(_) => parser.binary(0, 0)?,
    };
    let mut filter = EventFilter {
        root,
        reads_body: parser.reads_body,
        include_deliver: false,
        dead_letter_only: false,
    };
    while parser.cursor.accept("{") {
        parser.hints(&mut filter)?;
    }
    parser.cursor.expect_end("an operator")?;
    Ok(filter)
}

impl<'a> Parser<'a> {
    /// The name or keyword that comes next, if any.
    fn name(&self) -> &'a str {
        let mut names = self.cursor.ahead().split(|letter| !is_in_name(letter));
        names.next().unwrap_or_default()
    }

    fn sees(&self, token: &str) -> bool {
        match token.starts_with(is_in_name) {
            true => self.name().eq_ignore_ascii_case(token),
            false => self.cursor.ahead().starts_with(token),
        }
    }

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
            let truth = self.cursor.accept_one(&[("true", true), ("false", false)]);
            *setting = truth.ok_or_else(|| self.cursor.expected("true or false"))?;
            if !self.cursor.accept(",") {
                return self.cursor.expect("}");
            }
        }
    }

    fn binary(&mut self, loosest: u8, depth: usize) -> Result<Node> {
        let first = self.unary(depth)?;
        let mut rest = Vec::new();
        while let Some(&(token, level, operator)) = BINARY.iter().find(|row| self.sees(row.0))
            && level >= loosest
        {
            self.cursor.take(token.len());
            rest.push((operator, self.binary(level + 1, depth + 1)?));
        }
        Ok(match rest.is_empty() {
            true => first,
            false => Node::Chain(first.into(), rest),
        })
    }

    fn unary(&mut self, depth: usize) -> Result<Node> {
        let start = self.cursor.offset();
        if depth > MAX_DEPTH {
            let problem = format!("there may be at most {MAX_DEPTH} levels");
            return Err(mistake(start, problem));
        }
        if let Some(&(token, operator)) = UNARY.iter().find(|row| self.sees(row.0)) {
            self.cursor.take(token.len());
            return Ok(Node::Unary(operator, self.unary(depth + 1)?.into()));
        }
        if self.cursor.accept("(") {
            let inner = self.binary(0, depth + 1)?;
            return self.cursor.expect(")").map(|()| inner);
        }
        if let Some(constant) = self.constant()? {
            return Ok(Node::Constant(constant));
        }
        let name = self.take_name("a value")?;
        match self.cursor.accept("(") {
            true => self.call(name, start, depth + 1),
            false => self.field(name),
        }
    }

    fn take_name(&mut self, what: &str) -> Result<&'a str> {
        match self.name().len() {
            0 => Err(self.cursor.expected(what)),
            len => Ok(self.cursor.take(len)),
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
        if let Ok(truth) = self.name().to_ascii_lowercase().parse() {
            self.cursor.take(self.name().len());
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
                path = path + "." + self.take_name("a field's name")?;
            } else if self.cursor.accept("[") {
                let index = self.name().parse::<u32>();
                let index = index.map_err(|_| self.cursor.expected("an index"))?;
                self.cursor.take(self.name().len());
                self.cursor.expect("]")?;
                path += &format!("[{index}]");
            } else {
                return Ok(Node::Field(path));
            }
        }
    }

    fn call(&mut self, name: &str, start: usize, depth: usize) -> Result<Node> {
        if name == "regexpMatch" {
            let subject = self.binary(0, depth)?;
            self.cursor.expect(",")?;
            let pattern = self.pattern()?;
            self.cursor.expect(")")?;
            return Ok(Node::Match(subject.into(), pattern));
        }
        let (function, counts) = Function::named(name)
            .ok_or_else(|| mistake(start, format!("there is no function {name}")))?;
        let mut arguments = vec![self.binary(0, depth)?];
        while self.cursor.accept(",") {
            arguments.push(self.binary(0, depth)?);
        }
        self.cursor.expect(")")?;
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

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$' | '\u{a0}'..)
}
