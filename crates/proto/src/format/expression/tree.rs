use std::borrow::Cow;

use super::pattern::Pattern;

/// A parsed condition whose field references are `F`s.
#[derive(Debug)]
pub struct Expression<F> {
    pub(super) root: Node<F>,
    /// The memory that it takes.
    pub footprint: usize,
}

/// A condition gives the integer 1 or 0.
#[derive(Clone, Debug)]
pub enum Scalar<'a> {
    /// No value, or as a condition, unknown.
    Null,
    /// Wide enough for any 64-bit number, signed or not, and for sums of them.
    Integer(i128),
    Real(f64),
    Text(Cow<'a, [u8]>),
}

#[derive(Debug)]
pub(super) enum Node<F> {
    Constant(Scalar<'static>),
    Field(F, Occurrence),
    Present(F, Occurrence),
    Unary(Unary, Box<Self>),
    Arithmetic(Arithmetic, Box<[Self; 2]>),
    Compare {
        comparison: Comparison,
        operands: Box<[Self; 2]>,
        /// For equality: reals that are closer than this are equal.
        tolerance: f64,
    },
    Match {
        subject: Box<Self>,
        pattern: Pattern,
        /// False asks for a value that does not match.
        wanted: bool,
    },
    /// Evaluated from the left, as far as is needed. A list, so that a long chain is not deep.
    Logic(Logic, Vec<Self>),
    /// Holds if it does for some value of the subject.
    Predicate(Box<Self>, Predicate<F>),
    Call(Function, Box<[Self; 2]>),
    /// Reads text that spells a number as that number.
    Numeric(Box<Self>),
}

/// A test by SQL's rules for NULL. A list is of alternatives.
#[derive(Debug)]
pub(super) enum Predicate<F> {
    Compare(Comparison, Vec<Node<F>>),
    Between(Box<[Node<F>; 2]>),
    BeginsWith(Vec<Node<F>>),
    EndsWith(Vec<Node<F>>),
    Like(Pattern),
    IsNotNull,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    Position,
    PositionIgnoringCase,
    EqualIgnoringCase,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Occurrence {
    At(usize),
    /// A comparison or match holds if it does for some occurrence. All else reads the first.
    Any,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Unary {
    Not,
    Negate,
    Complement,
    /// Cuts off a fraction.
    Truncate,
    /// A number as the text that a field of its type converts to.
    Spell,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Division that keeps the fraction, even of integers.
    Ratio,
    Remainder,
    /// x / 0 is 0.
    DivideOrZero,
    /// x % 0 is x.
    RemainderOrAll,
    Xor,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Logic {
    And,
    Or,
}
