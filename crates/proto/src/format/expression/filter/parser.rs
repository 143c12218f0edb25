//! The grammar. From the loosest: OR, AND, NOT, one test, and arithmetic.

use super::{IdOf, Path};
use crate::format::{
    expression::{
        Expression, MAX_DEPTH, Pattern, Patterns, Unit,
        grammar::{Cursor, Grammar, Mistake, Operators, Result, mistake, too_deep},
        tree::{
            Arithmetic::{self, *},
            Comparison::{self, *},
            Function, Logic, Node, Occurrence, Predicate, Scalar, Unary,
        },
    },
    ubf::number,
};

type Tree = Node<Path>;

/// A symbol comes before those that are its prefixes.
const COMPARISONS: &[(&str, Comparison)] = &[
    ("==", Equal),
    ("=", Equal),
    ("!=", NotEqual),
    ("<>", NotEqual),
    ("<=", LessOrEqual),
    ("<", Less),
    (">=", GreaterOrEqual),
    (">", Greater),
];
const LOGIC: Operators<Logic> = &[("OR", 1, Logic::Or), ("AND", 2, Logic::And)];
const ARITHMETIC: Operators<Arithmetic> = &[
    ("+", 1, Add),
    ("-", 1, Subtract),
    ("*", 2, Multiply),
    ("/", 2, Ratio),
    ("%", 2, Remainder),
    ("MOD", 2, Remainder),
];
const FUNCTIONS: &[(&str, Function)] = &[
    ("INSTR", Function::Position),
    ("INSTR_I", Function::PositionIgnoringCase),
    ("STREQUAL_I", Function::EqualIgnoringCase),
];

pub fn parse(text: &str, id_of: IdOf, unit: Unit) -> Result<Expression<Path>> {
    let mut parser = Parser {
        cursor: super::cursor(text)?,
        id_of,

        deepest: 0,
        patterns: Patterns::new(unit),
    };
    let root = parser.logic(0)?;
    parser.cursor.expect_end("an operator")?;
    let footprint = parser.patterns.footprint_with(text.len());
    Ok(Expression { root, footprint })
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    id_of: IdOf<'a>,

    /// The most levels around any part of the present chain of arithmetic.
    deepest: usize,
    patterns: Patterns,
}

impl<'a> Grammar<'a> for Parser<'a> {
    type Tree = Tree;
    type Error = Mistake;

    fn cursor(&mut self) -> &mut Cursor<'a> {
        &mut self.cursor
    }
}

impl Parser<'_> {
    fn logic(&mut self, floor: u8) -> Result<Tree> {
        self.climb(
            LOGIC,
            floor,
            Self::negation,
            |parser, left, logic, floor| {
                let mut operands = match left {
                    Node::Logic(same, operands) if same == logic => operands,
                    left => vec![left],
                };
                operands.push(parser.logic(floor)?);
                Ok(Node::Logic(logic, operands))
            },
        )
    }

    fn negation(&mut self) -> Result<Tree> {
        if self.cursor.accept("NOT") {
            return self.nested(Self::negation).map(not);
        }
        let subject = self.sum()?;
        self.test_of(subject)
    }

    /// The subject itself, if no test follows it.
    fn test_of(&mut self, subject: Tree) -> Result<Tree> {
        let (is_negated, predicate) = if let Some(comparison) = self.cursor.accept_one(COMPARISONS)
        {
            (false, Predicate::Compare(comparison, vec![self.sum()?]))
        } else if self.cursor.accept("IS") {
            let is_negated = !self.cursor.accept("NOT");
            self.cursor.expect("NULL")?;
            (is_negated, Predicate::IsNotNull)
        } else {
            match (self.cursor.accept("NOT"), self.negatable()?) {
                (is_negated, Some(predicate)) => (is_negated, predicate),
                (false, None) => return Ok(subject),
                (true, None) => {
                    return Err(self.cursor.expected("BETWEEN, IN, LIKE, BEGINS or ENDS"));
                }
            }
        };
        let test = Node::Predicate(subject.into(), predicate);
        Ok(if is_negated { not(test) } else { test })
    }

    fn negatable(&mut self) -> Result<Option<Predicate<Path>>> {
        Ok(Some(if self.cursor.accept("BETWEEN") {
            let low = self.sum()?;
            self.cursor.expect("AND")?;
            Predicate::Between([low, self.sum()?].into())
        } else if self.cursor.accept("IN") {
            Predicate::Compare(Equal, self.list()?)
        } else if self.cursor.accept("LIKE") {
            Predicate::Like(self.pattern()?)
        } else if self.cursor.accept("BEGINS") {
            Predicate::BeginsWith(self.parts()?)
        } else if self.cursor.accept("ENDS") {
            Predicate::EndsWith(self.parts()?)
        } else {
            return Ok(None);
        }))
    }

    fn list(&mut self) -> Result<Vec<Tree>> {
        self.cursor.expect("(")?;
        self.arguments(Self::sum)
    }

    fn parts(&mut self) -> Result<Vec<Tree>> {
        self.cursor.expect("WITH")?;
        match self.cursor.ahead().starts_with('(') {
            true => self.list(),
            false => Ok(vec![self.sum()?]),
        }
    }

    fn pattern(&mut self) -> Result<Pattern> {
        let offset = self.cursor.offset();
        let Some(source) = self.cursor.quoted()? else {
            return Err(self.cursor.expected("a regular expression in quotes"));
        };
        self.patterns.anywhere(source.as_bytes()).map_err(|bad| {
            let (byte, cause) = (bad.offset + 1, bad.cause);
            mistake(
                offset,
                format!("bad regular expression, at its byte {byte}: {cause}"),
            )
        })
    }

    fn sum(&mut self) -> Result<Tree> {
        self.arithmetic(0)
    }

    /// Each operator puts all that came before it one level deeper.
    fn arithmetic(&mut self, floor: u8) -> Result<Tree> {
        let outside = std::mem::replace(&mut self.deepest, self.cursor.nesting());
        let tree = self.climb(
            ARITHMETIC,
            floor,
            Self::signed,
            |parser, left, operator, floor| {
                parser.deepest += 1;
                if parser.deepest > MAX_DEPTH {
                    return Err(too_deep(parser.cursor.offset()));
                }
                let operands = [left, parser.nested(|parser| parser.arithmetic(floor))?];
                Ok(Node::Arithmetic(operator, operands.map(numeric).into()))
            },
        );
        self.deepest = self.deepest.max(outside);
        tree
    }

    fn signed(&mut self) -> Result<Tree> {
        self.deepest = self.deepest.max(self.cursor.nesting());
        let Some(sign) = self.cursor.accept_one(&[("+", Add), ("-", Subtract)]) else {
            return self.primary();
        };
        let operands = [
            Node::Constant(Scalar::Integer(0)),
            numeric(self.nested(Self::signed)?),
        ];
        Ok(Node::Arithmetic(sign, operands.into()))
    }

    fn primary(&mut self) -> Result<Tree> {
        let offset = self.cursor.offset();
        if self.cursor.accept("(") {
            self.bracketed(|parser| parser.logic(0))
        } else if let Some(function) = self.cursor.accept_one(FUNCTIONS) {
            let arguments = <[Tree; 2]>::try_from(self.list()?)
                .map_err(|_| mistake(offset, "the function takes two arguments"))?;
            Ok(Node::Call(function, arguments.into()))
        } else if self.cursor.ahead().starts_with('/') {
            let path = Path::parse(&mut self.cursor, self.id_of)?;
            Ok(Node::Field(path, Occurrence::Any))
        } else if let Some(header) = Path::parse_header(&mut self.cursor)? {
            Ok(Node::Field(header, Occurrence::Any))
        } else {
            self.constant().map(Node::Constant)
        }
    }

    fn constant(&mut self) -> Result<Scalar<'static>> {
        let keywords = [("TRUE", Some(true)), ("FALSE", Some(false)), ("NULL", None)];
        if let Some(truth) = self.cursor.accept_one(&keywords) {
            return Ok(truth.map_or(Scalar::Null, Scalar::from));
        }
        match self.cursor.quoted()? {
            Some(text) if text.is_empty() => Ok(Scalar::Null),
            Some(text) => Ok(Scalar::Text(text.into_bytes().into())),
            None => self.number(),
        }
    }

    fn number(&mut self) -> Result<Scalar<'static>> {
        let ahead = self.cursor.ahead().as_bytes();
        let len = number::decimal_len(ahead);
        match Scalar::number_in(&ahead[..len]) {
            None => Err(self.cursor.expected("a path, a name, a number or a string")),
            Some(Scalar::Real(real)) if real.is_infinite() => {
                Err(mistake(self.cursor.offset(), "the number is too large"))
            }
            Some(number) => {
                self.cursor.skip(len);
                Ok(number)
            }
        }
    }
}

fn not(operand: Tree) -> Tree {
    Node::Unary(Unary::Not, operand.into())
}

fn numeric(operand: Tree) -> Tree {
    match operand {
        Node::Arithmetic(..) => operand,
        _ => Node::Numeric(operand.into()),
    }
}
