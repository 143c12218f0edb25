//! Values, and the operators on them.

use std::{borrow::Cow, cmp::Ordering};

use crate::format::{
    event::{Code, FieldType, Refusal, Value, Verdict},
    expression::tree::Comparison,
};

/// Without it, a short filter could join one large field to itself thousands of times.
const MAX_JOINED: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) enum Operand<'a> {
    Boolean(bool),
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    /// From the year to the millisecond, so that the array's order is the date's.
    Date([i16; 7]),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Unary {
    Not,
    Negate,
    Complement,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Binary {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Compare(Comparison),
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub(super) fn fault(problem: impl Into<String>) -> Refusal {
    Code::FilterRuntime.because(problem)
}

impl<'a> Operand<'a> {
    /// `None` for a struct or a sequence.
    pub fn of(value: &'a Value) -> Option<Self> {
        Some(match value {
            Value::Boolean(truth) => Self::Boolean(*truth),
            Value::Byte(number) => Self::Integer((*number).into()),
            Value::Char(code) => Self::Integer((*code).into()),
            Value::UnicodeChar(code) => Self::Integer((*code).into()),
            Value::Short(number) => Self::Integer((*number).into()),
            Value::Int(number) => Self::Integer((*number).into()),
            Value::Long(number) => Self::Integer(*number),
            Value::Float(number) => Self::Real((*number).into()),
            Value::Double(number) => Self::Real(*number),
            Value::String(bytes) => Self::Text(String::from_utf8_lossy(bytes)),
            Value::UnicodeString(units) => Self::Text(String::from_utf16_lossy(units).into()),
            Value::Date(date) => {
                let mut parts = [date.year, date.month, date.day, 0, 0, 0, 0];
                if date.has_time {
                    let time = [date.hour, date.minute, date.second, date.millisecond];
                    parts[3..].copy_from_slice(&time);
                }
                Self::Date(parts)
            }
            Value::Struct(..) | Value::Sequence(..) => return None,
        })
    }

    pub fn unset(kind: &FieldType) -> Option<Self> {
        Some(match kind {
            FieldType::Boolean => Self::Boolean(false),
            FieldType::Float | FieldType::Double => Self::Real(0.0),
            FieldType::String | FieldType::UnicodeString => Self::Text("".into()),
            FieldType::Date => Self::Date([0; 7]),
            FieldType::Struct(_) | FieldType::Sequence(_) => return None,
            _ => Self::Integer(0),
        })
    }

    fn is_not(&self, wanted: &str) -> Refusal {
        let found = match self {
            Self::Boolean(_) => "a boolean",
            Self::Integer(_) => "an integer",
            Self::Real(_) => "a decimal number",
            Self::Text(_) => "a string",
            Self::Date(_) => "a date",
        };
        fault(format!("the filter needs {wanted} where it has {found}"))
    }

    pub fn truth(&self) -> Verdict<bool> {
        match self {
            Self::Boolean(truth) => Ok(*truth),
            _ => Err(self.is_not("a boolean")),
        }
    }

    pub fn integer(&self) -> Verdict<i64> {
        match self {
            Self::Integer(number) => Ok(*number),
            _ => Err(self.is_not("an integer")),
        }
    }

    pub fn real(&self) -> Verdict<f64> {
        match self {
            Self::Integer(number) => Ok(*number as f64),
            Self::Real(number) => Ok(*number),
            _ => Err(self.is_not("a number")),
        }
    }

    pub fn text(&self) -> Verdict<&str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(self.is_not("a string")),
        }
    }

    fn order(&self, other: &Operand) -> Verdict<Option<Ordering>> {
        Ok(match (self, other) {
            (Self::Integer(left), Operand::Integer(right)) => Some(left.cmp(right)),
            (Self::Boolean(left), _) => Some(left.cmp(&other.truth()?)),
            (Self::Text(left), _) => Some(left.as_ref().cmp(other.text()?)),
            (Self::Date(left), Operand::Date(right)) => Some(left.cmp(right)),
            (Self::Date(_), _) => return Err(other.is_not("a date")),
            _ => self.real()?.partial_cmp(&other.real()?),
        })
    }
}

impl Unary {
    pub fn apply(self, operand: &Operand) -> Verdict<Operand<'static>> {
        match (self, operand) {
            (Self::Not, _) => Ok(Operand::Boolean(!operand.truth()?)),
            (Self::Complement, _) => Ok(Operand::Integer(!operand.integer()?)),
            (Self::Negate, Operand::Integer(number)) => in_range(number.checked_neg()),
            (Self::Negate, _) => Ok(Operand::Real(-operand.real()?)),
        }
    }
}

impl Binary {
    pub fn apply(self, left: Operand, right: &Operand) -> Verdict<Operand<'static>> {
        if let (Self::Add, Operand::Text(start)) = (self, &left) {
            let end = right.text()?;
            return match start.len() + end.len() {
                ..=MAX_JOINED => Ok(Operand::Text([start, end].concat().into())),
                _ => Err(fault("the filter joins strings to more than 1 MiB")),
            };
        }
        let integers =
            |work: fn(i64, i64) -> Option<i64>| in_range(work(left.integer()?, right.integer()?));
        let numbers = |exact, inexact: fn(f64, f64) -> f64| match (&left, right) {
            (Operand::Integer(_), Operand::Integer(_)) => integers(exact),
            _ => Ok(Operand::Real(inexact(left.real()?, right.real()?))),
        };
        match self {
            Self::Or => Ok(Operand::Boolean(left.truth()? | right.truth()?)),
            Self::And => Ok(Operand::Boolean(left.truth()? & right.truth()?)),
            Self::Compare(test) => Ok(Operand::Boolean(test.holds(left.order(right)?))),
            Self::BitOr => integers(|a, b| Some(a | b)),
            Self::BitXor => integers(|a, b| Some(a ^ b)),
            Self::BitAnd => integers(|a, b| Some(a & b)),
            Self::ShiftLeft => integers(|a, b| a.checked_shl(b.try_into().ok()?)),
            Self::ShiftRight => integers(|a, b| a.checked_shr(b.try_into().ok()?)),
            Self::Add => numbers(i64::checked_add, |a, b| a + b),
            Self::Subtract => numbers(i64::checked_sub, |a, b| a - b),
            Self::Multiply => numbers(i64::checked_mul, |a, b| a * b),
            Self::Divide | Self::Remainder if right.real()? == 0.0 => {
                Err(fault("the filter divides by zero"))
            }
            Self::Divide => numbers(i64::checked_div, |a, b| a / b),
            Self::Remainder => numbers(i64::checked_rem, |a, b| a % b),
        }
    }
}

pub(super) fn in_range(number: Option<i64>) -> Verdict<Operand<'static>> {
    let number = number.ok_or_else(|| fault("an integer in the filter is out of range"))?;
    Ok(Operand::Integer(number))
}
