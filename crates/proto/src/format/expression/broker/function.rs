//! The functions of Broker filters. Positions count characters from 0.

use super::operand::{Operand, fault, in_range};
use crate::format::event::Verdict;

#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    CharAt,
    Contains,
    Date,
    EndsWith,
    StartsWith,
    Substring,
    ToDouble,
    ToInt,
    ToLong,
    ToLowerCase,
    ToString,
    ToUpperCase,
}

impl Function {
    /// The function, and the numbers of arguments that it may have.
    pub fn named(name: &str) -> Option<(Self, &'static [usize])> {
        Some(match name {
            "charAt" => (Self::CharAt, &[2]),
            "contains" => (Self::Contains, &[2]),
            "date" => (Self::Date, &[3, 6, 7]),
            "endsWith" => (Self::EndsWith, &[2]),
            "startsWith" => (Self::StartsWith, &[2]),
            "substring" => (Self::Substring, &[3]),
            "toDouble" => (Self::ToDouble, &[1]),
            "toInt" => (Self::ToInt, &[1]),
            "toLong" => (Self::ToLong, &[1]),
            "toLowerCase" => (Self::ToLowerCase, &[1]),
            "toString" => (Self::ToString, &[1]),
            "toUpperCase" => (Self::ToUpperCase, &[1]),
            _ => return None,
        })
    }

    /// The parser has checked the number of arguments.
    pub fn apply(self, arguments: &[Operand]) -> Verdict<Operand<'static>> {
        let first = &arguments[0];
        let text = |at: usize| arguments[at].text();
        let outside = || fault("a position in the filter is outside its string");
        let position = |at: usize| usize::try_from(arguments[at].integer()?).map_err(|_| outside());
        Ok(match self {
            Self::Contains => Operand::Boolean(text(0)?.contains(text(1)?)),
            Self::StartsWith => Operand::Boolean(text(0)?.starts_with(text(1)?)),
            Self::EndsWith => Operand::Boolean(text(0)?.ends_with(text(1)?)),
            Self::ToLowerCase => Operand::Text(text(0)?.to_lowercase().into()),
            Self::ToUpperCase => Operand::Text(text(0)?.to_uppercase().into()),
            Self::ToString => Operand::Text(spell(first).into()),
            Self::CharAt => {
                let letter = text(0)?.chars().nth(position(1)?).ok_or_else(outside)?;
                Operand::Integer(u32::from(letter).into())
            }
            Self::Substring => {
                let (whole, from, to) = (text(0)?, position(1)?, position(2)?);
                if from > to || to > whole.chars().count() {
                    return Err(outside());
                }
                Operand::Text(whole.chars().take(to).skip(from).collect())
            }
            Self::ToDouble => Operand::Real(match first {
                Operand::Text(text) => number_in(text)?,
                _ => first.real()?,
            }),
            Self::ToLong => in_range(whole_number(first)?)?,
            Self::ToInt => in_range(whole_number(first)?.filter(|&n| i32::try_from(n).is_ok()))?,
            Self::Date => {
                let mut parts = [0; 7];
                let ranges = [0..=9999, 1..=12, 1..=31, 0..=23, 0..=59, 0..=60, 0..=999];
                for ((part, argument), range) in parts.iter_mut().zip(arguments).zip(ranges) {
                    let number = i16::try_from(argument.integer()?).ok();
                    *part = number.filter(|n| range.contains(n)).ok_or_else(|| {
                        fault("date takes a year, month, day, hour, minute, second and millisecond")
                    })?;
                }
                Operand::Date(parts)
            }
        })
    }
}

fn number_in<T: std::str::FromStr>(text: &str) -> Verdict<T> {
    let number = text.trim().parse();
    number.map_err(|_| fault("the filter converts a string that is not such a number"))
}

/// `None` if it does not fit.
fn whole_number(operand: &Operand) -> Verdict<Option<i64>> {
    match operand {
        Operand::Text(text) => number_in(text).map(Some),
        Operand::Real(real) => Ok((real.abs() < i64::MAX as f64).then_some(*real as i64)),
        _ => operand.integer().map(Some),
    }
}

fn spell(operand: &Operand) -> String {
    match operand {
        Operand::Boolean(truth) => truth.to_string(),
        Operand::Integer(number) => number.to_string(),
        Operand::Real(number) => number.to_string(),
        Operand::Text(text) => text.to_string(),
        Operand::Date([year, month, day, hour, minute, second, milli]) => {
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}")
        }
    }
}
