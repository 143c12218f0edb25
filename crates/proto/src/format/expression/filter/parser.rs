//! The grammar, parsed by recursive descent from the loosest operator to the tightest.

use super::{Cursor, IdOf, Path, mistake};
use crate::{
    format::{
        expression::{
            Expression, MAX_DEPTH, Pattern, Patterns, Unit,
            tree::{
                Arithmetic::{self, *},
                Comparison::{self, *},
                Function, Logic, Node, Occurrence, Predicate, Scalar, Unary,
            },
        },
        ubf::number,
    },
    model::Result,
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
const SUMS: &[(&str, Arithmetic)] = &[("+", Add), ("-", Subtract)];
const PRODUCTS: &[(&str, Arithmetic)] = &[
    ("*", Multiply),
    ("/", Ratio),
    ("%", Remainder),
    ("MOD", Remainder),
];
const FUNCTIONS: &[(&str, Function)] = &[
    ("INSTR", Function::Position),
    ("INSTR_I", Function::PositionIgnoringCase),
    ("STREQUAL_I", Function::EqualIgnoringCase),
];

pub fn parse(text: &str, id_of: IdOf, unit: Unit) -> Result<Expression<Path>> {
    let mut parser = Parser {
        cursor: Cursor::new(text)?,
        id_of,
        nesting: 0,
        deepest: 0,
        patterns: Patterns::new(unit),
    };
    let root = parser.disjunction()?;
    parser.cursor.expect_end("an operator")?;
    Ok(Expression { root })
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    id_of: IdOf<'a>,
    /// The levels around the cursor.
    nesting: usize,
    /// The most levels around any part of the present chain of arithmetic.
    deepest: usize,
    patterns: Patterns,
}

impl Parser<'_> {
    fn reach(&mut self, depth: usize) -> Result<()> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            let problem = format!("filters nest at most {MAX_DEPTH} deep");
            return Err(mistake(self.cursor.offset(), problem));
        }
        Ok(())
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Tree>) -> Result<Tree> {
        self.nesting += 1;
        self.reach(self.nesting)?;
        let tree = parse(self);
        self.nesting -= 1;
        tree
    }

    fn separated(
        &mut self,
        separator: &str,
        item: fn(&mut Self) -> Result<Tree>,
    ) -> Result<Vec<Tree>> {
        let mut items = vec![item(self)?];
        while self.cursor.accept(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn disjunction(&mut self) -> Result<Tree> {
        Ok(joined(Logic::Or, self.separated("OR", Self::conjunction)?))
    }

    fn conjunction(&mut self) -> Result<Tree> {
        Ok(joined(Logic::And, self.separated("AND", Self::negation)?))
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
        let items = self.separated(",", |parser| parser.nested(Self::sum))?;
        self.cursor.expect(")").map(|()| items)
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
        self.chain(SUMS, |parser| parser.chain(PRODUCTS, Self::signed))
    }

    /// Each operator puts all that came before it one level deeper.
    fn chain(
        &mut self,
        operators: &[(&str, Arithmetic)],
        operand: fn(&mut Self) -> Result<Tree>,
    ) -> Result<Tree> {
        let outside = std::mem::replace(&mut self.deepest, self.nesting);
        let mut left = operand(self)?;
        while let Some(operator) = self.cursor.accept_one(operators) {
            self.reach(self.deepest + 1)?;
            let operands = [left, self.nested(operand)?].map(numeric);
            left = Node::Arithmetic(operator, operands.into());
        }
        self.deepest = self.deepest.max(outside);
        Ok(left)
    }

    fn signed(&mut self) -> Result<Tree> {
        let Some(sign) = self.cursor.accept_one(SUMS) else {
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
            let inner = self.nested(Self::disjunction)?;
            self.cursor.expect(")").map(|()| inner)
        } else if let Some(function) = self.cursor.accept_one(FUNCTIONS) {
            let arguments = <[Tree; 2]>::try_from(self.list()?)
                .map_err(|_| mistake(offset, "the function takes two arguments"))?;
            Ok(Node::Call(function, arguments.into()))
        } else if self.cursor.ahead().starts_with('/') {
            let path = Path::parse(&mut self.cursor, self.id_of)?;
            Ok(Node::Field(path, Occurrence::Any))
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
            None => Err(self.cursor.expected("a path, a number or a string")),
            Some(Scalar::Real(real)) if real.is_infinite() => {
                Err(mistake(self.cursor.offset(), "the number is too large"))
            }
            Some(number) => {
                self.cursor.take(len);
                Ok(number)
            }
        }
    }
}

fn joined(logic: Logic, operands: Vec<Tree>) -> Tree {
    match <[Tree; 1]>::try_from(operands) {
        Ok([only]) => only,
        Err(operands) => Node::Logic(logic, operands),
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
