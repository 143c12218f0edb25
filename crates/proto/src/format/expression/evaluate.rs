use std::cmp::Ordering;

use super::tree::{Arithmetic, Comparison, Expression, Logic, Node, Occurrence, Scalar, Unary};
use crate::format::ubf::{Value, number::real_order};

/// Where an expression gets the values of the fields that `F`s refer to.
pub trait Source<F> {
    type Error: From<Fault>;

    fn occurrences(&self, field: &F) -> Result<usize, Self::Error>;

    /// It is asked for missing occurrences too, and decides what they read as.
    fn value(&self, field: &F, occurrence: usize) -> Result<Scalar<'_>, Self::Error>;

    /// Every occurrence.
    fn values(&self, field: &F) -> Result<Vec<Scalar<'_>>, Self::Error> {
        let occurrences = 0..self.occurrences(field)?;
        occurrences.map(|at| self.value(field, at)).collect()
    }

    /// Is told of an integer result that a C `long` could not hold.
    fn note_overflow(&self) {}
}

/// Why an expression has no value for a message.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Fault {
    #[error("the expression divides by zero")]
    DivisionByZero,
    #[error("the expression does arithmetic on text")]
    NotANumber,
}

impl<F> Expression<F> {
    pub fn holds<S: Source<F>>(&self, source: &S) -> Result<bool, S::Error> {
        self.root.holds(source)
    }
}

impl<F> Node<F> {
    fn holds<S: Source<F>>(&self, source: &S) -> Result<bool, S::Error> {
        Ok(self.value(source)?.is_true())
    }

    pub(super) fn value<'a, S: Source<F>>(&'a self, source: &'a S) -> Result<Scalar<'a>, S::Error> {
        Ok(match self {
            Self::Constant(Scalar::Text(text)) => Scalar::Text(text.as_ref().into()),
            Self::Constant(number) => number.clone(),
            Self::Field(field, occurrence) => source.value(field, occurrence.or_first())?,
            Self::Present(field, occurrence) => {
                (occurrence.or_first() < source.occurrences(field)?).into()
            }
            Self::Unary(operator, operand) => operator.apply(&operand.value(source)?)?,
            Self::Arithmetic(operator, operands) => {
                let [left, right] = &**operands;
                let result = operator.apply(&left.value(source)?, &right.value(source)?)?;
                if matches!(result, Scalar::Integer(exact) if i64::try_from(exact).is_err()) {
                    source.note_overflow();
                }
                result
            }
            Self::Compare {
                comparison,
                operands,
                tolerance,
            } => {
                let [left, right] = &**operands;
                let mut against = |left: &Scalar| {
                    right.any(source, &mut |right| {
                        Ok(comparison.holds(left.order(right, *tolerance)))
                    })
                };
                left.any(source, &mut against)?.into()
            }
            Self::Match {
                subject,
                pattern,
                wanted,
            } => {
                let mut test = |subject: &Scalar| {
                    Ok(matches!(subject, Scalar::Text(text) if pattern.matches(text)) == *wanted)
                };
                subject.any(source, &mut test)?.into()
            }
            Self::Logic(logic, operands) => {
                let decisive = *logic == Logic::Or;
                let mut otherwise = (!decisive).into();
                for operand in operands {
                    match operand.value(source)? {
                        Scalar::Null => otherwise = Scalar::Null,
                        known if known.is_true() == decisive => return Ok(decisive.into()),
                        _ => {}
                    }
                }
                otherwise
            }
            Self::Predicate(subject, predicate) => {
                let truth = predicate.test(&subject.values(source)?, source)?;
                truth.map_or(Scalar::Null, Scalar::from)
            }
            Self::Call(function, operands) => {
                let [left, right] = &**operands;
                function.apply(&left.value(source)?, &right.value(source)?)
            }
            Self::Numeric(operand) => operand.value(source)?.into_numeric(),
        })
    }

    pub(super) fn values<'a, S: Source<F>>(
        &'a self,
        source: &'a S,
    ) -> Result<Vec<Scalar<'a>>, S::Error> {
        match self {
            Self::Field(field, Occurrence::Any) => source.values(field),
            _ => Ok(vec![self.value(source)?]),
        }
    }

    /// Whether some value of this node passes the test.
    fn any<S: Source<F>>(
        &self,
        source: &S,
        test: &mut dyn FnMut(&Scalar) -> Result<bool, S::Error>,
    ) -> Result<bool, S::Error> {
        let Self::Field(field, Occurrence::Any) = self else {
            return test(&self.value(source)?);
        };
        let count = source.occurrences(field)?;
        // Where a missing field has no value, != holds for it. Elsewhere there is nothing to try.
        if count == 0 {
            return Ok(matches!(source.value(field, 0)?, Scalar::Null) && test(&Scalar::Null)?);
        }
        for occurrence in 0..count {
            if test(&source.value(field, occurrence)?)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Occurrence {
    fn or_first(self) -> usize {
        match self {
            Self::At(occurrence) => occurrence,
            Self::Any => 0,
        }
    }
}

impl From<bool> for Scalar<'_> {
    fn from(holds: bool) -> Self {
        Self::Integer(holds.into())
    }
}

impl Scalar<'_> {
    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Integer(number) => *number != 0,
            Self::Real(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
        }
    }

    fn real(&self) -> Result<f64, Fault> {
        match self {
            Self::Integer(number) => Ok(*number as f64),
            Self::Real(number) => Ok(*number),
            Self::Null | Self::Text(_) => Err(Fault::NotANumber),
        }
    }

    fn integer(&self) -> Result<i128, Fault> {
        match self {
            Self::Integer(number) => Ok(*number),
            _ => Ok((self.real()? as i64).into()),
        }
    }

    /// Text has no order with a number, nor has NaN or Null.
    fn order(&self, other: &Scalar, tolerance: f64) -> Option<Ordering> {
        match (self, other) {
            (Scalar::Integer(left), Scalar::Integer(right)) => Some(left.cmp(right)),
            (Scalar::Text(left), Scalar::Text(right)) => Some(left.cmp(right)),
            _ => real_order(self.real().ok()?, other.real().ok()?, tolerance),
        }
    }
}

impl Unary {
    fn apply(self, operand: &Scalar) -> Result<Scalar<'static>, Fault> {
        match self {
            _ if matches!(operand, Scalar::Null) => Ok(Scalar::Null),
            Self::Not => Ok((!operand.is_true()).into()),
            Self::Negate => Arithmetic::Subtract.apply(&Scalar::Integer(0), operand),
            Self::Complement => Ok(Scalar::Integer(!operand.integer()?)),
            Self::Truncate => Ok(Scalar::Integer(operand.integer()?)),
            Self::Spell => Ok(Scalar::Text(match operand {
                Scalar::Integer(number) => number.to_string().into_bytes().into(),
                _ => Value::double(operand.real()?).into_text(),
            })),
        }
    }
}

impl Arithmetic {
    /// Integers stay integers unless the result would overflow.
    fn apply(self, left: &Scalar, right: &Scalar) -> Result<Scalar<'static>, Fault> {
        type Forms = (fn(i128, i128) -> Option<i128>, fn(f64, f64) -> f64);
        let (exact, real): Forms = match self {
            _ if matches!((left, right), (Scalar::Null, _) | (_, Scalar::Null)) => {
                return Ok(Scalar::Null);
            }
            Self::Xor => return Ok(Scalar::Integer(left.integer()? ^ right.integer()?)),
            Self::Divide | Self::Ratio | Self::Remainder if right.real()? == 0.0 => {
                return Err(Fault::DivisionByZero);
            }
            Self::DivideOrZero if right.real()? == 0.0 => return Ok(Scalar::Integer(0)),
            Self::RemainderOrAll if right.real()? == 0.0 => return Self::Add.apply(left, right),
            Self::Add => (i128::checked_add, |a, b| a + b),
            Self::Subtract => (i128::checked_sub, |a, b| a - b),
            Self::Multiply => (i128::checked_mul, |a, b| a * b),
            Self::Divide | Self::DivideOrZero => (i128::checked_div, |a, b| a / b),
            Self::Ratio => (|a, b| a.checked_div(b).filter(|_| a % b == 0), |a, b| a / b),
            Self::Remainder | Self::RemainderOrAll => (i128::checked_rem, |a, b| a % b),
        };
        if let (Scalar::Integer(left), Scalar::Integer(right)) = (left, right)
            && let Some(result) = exact(*left, *right)
        {
            return Ok(Scalar::Integer(result));
        }
        Ok(Scalar::Real(real(left.real()?, right.real()?)))
    }
}

impl Comparison {
    pub(super) fn holds(self, order: Option<Ordering>) -> bool {
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::NotEqual => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::LessOrEqual => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
        }
    }
}
