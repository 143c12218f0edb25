//! How filters convert and compare values of mixed types.

use std::{borrow::Cow, cmp::Ordering};

use super::tree::{Comparison, Scalar};
use crate::format::ubf::number;

impl Scalar<'_> {
    /// The number that all of the text spells in decimal.
    pub fn number_in(text: &[u8]) -> Option<Scalar<'static>> {
        // Rust would read "inf" and "nan" too.
        let is_decimal = text.iter().any(u8::is_ascii_digit);
        let real = || number::whole(text).filter(|_| is_decimal).map(Scalar::Real);
        number::whole(text).map(Scalar::Integer).or_else(real)
    }

    /// Text that is no number stays as it is.
    pub fn into_numeric(self) -> Self {
        match &self {
            Self::Text(text) => Scalar::number_in(text).unwrap_or(self),
            _ => self,
        }
    }

    /// Null and NaN have none.
    pub fn text(&self) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Text(text) => Some(text.as_ref().into()),
            Self::Integer(number) => Some(number.to_string().into_bytes().into()),
            Self::Real(number) if !number.is_nan() => Some(number.to_string().into_bytes().into()),
            _ => None,
        }
    }
}

/// Orders integers and reals together, exactly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Number {
    /// The nearest real, with its bits arranged to order as it does.
    nearest: u64,
    /// How far an integer is from that, biased.
    excess: u128,
}

impl Number {
    const ABOVE_ALL: Self = Self {
        nearest: u64::MAX,
        excess: 0,
    };

    /// Null, text and NaN are not numbers.
    pub fn of(value: &Scalar) -> Option<Self> {
        let (nearest, excess) = match *value {
            Scalar::Integer(exact) => (exact as f64, exact - exact as f64 as i128),
            // The sum turns -0 into 0.
            Scalar::Real(real) if !real.is_nan() => (real + 0.0, 0),
            _ => return None,
        };
        let flipped = if nearest < 0.0 { u64::MAX } else { 1 << 63 };
        Some(Self {
            nearest: nearest.to_bits() ^ flipped,
            excess: excess.cast_unsigned() ^ (1 << 127),
        })
    }

    /// Bytes that order as the numbers do.
    pub fn sortable_bytes(self) -> impl Iterator<Item = u8> {
        (self.nearest.to_be_bytes().into_iter()).chain(self.excess.to_be_bytes())
    }
}

/// A value that is converted once, however often it is compared.
pub(super) struct Comparable<'a> {
    text: Option<&'a [u8]>,
    number: Number,
}

impl<'a> Comparable<'a> {
    /// Null and NaN compare with nothing.
    pub fn new(value: &'a Scalar) -> Option<Self> {
        let Scalar::Text(text) = value else {
            return Number::of(value).map(|number| Self { text: None, number });
        };
        let number = Scalar::number_in(text).as_ref().and_then(Number::of);
        Some(Self {
            text: Some(text),
            number: number.unwrap_or(Number::ABOVE_ALL),
        })
    }

    pub fn order(&self, other: &Self) -> Ordering {
        match (self.text, other.text) {
            (Some(left), Some(right)) => left.cmp(right),
            _ => self.number.cmp(&other.number),
        }
    }
}

impl Comparison {
    /// Trying every pair would take two long arrays quadratic time.
    pub(super) fn holds_for_some(self, left: &[Comparable], right: &[Comparable]) -> bool {
        if left.len() == 1 || right.len() == 1 {
            let holds = |left: &Comparable| {
                right
                    .iter()
                    .any(|right| self.holds(Some(left.order(right))))
            };
            return left.iter().any(holds);
        }
        // Mixed values have no one order, but each pairing of types has.
        let numbers = |side: &[Comparable], of_text: bool| -> Vec<Number> {
            let chosen = side.iter().filter(|value| value.text.is_some() == of_text);
            chosen.map(|value| value.number).collect()
        };
        let [left_texts, right_texts] =
            [left, right].map(|side| side.iter().filter_map(|value| value.text).collect());
        self.search(left_texts, right_texts)
            || [(false, false), (false, true), (true, false)]
                .into_iter()
                .any(|(ours, theirs)| self.search(numbers(left, ours), numbers(right, theirs)))
    }

    fn search<T: Ord>(self, left: Vec<T>, mut right: Vec<T>) -> bool {
        right.sort_unstable();
        left.iter().any(|left| {
            let nearest = right.get(right.partition_point(|right| right < left));
            let mut candidates = [right.first(), nearest, right.last()].into_iter().flatten();
            candidates.any(|right| self.holds(Some(left.cmp(right))))
        })
    }
}
