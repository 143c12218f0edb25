//! Which keys a filter can match.
//!
//! A key keeps a number as it was written, and a filter compares values: `/id = 7` matches the
//! keys `7`, `7.0` and `007`. So a topic remembers the ways in which its keys have spelt numbers,
//! and a look-up tries each.

use std::collections::BTreeSet;

use super::{Condition, Document, KeyFields, MAX_KEY_LEN, document::Found, key::escape};
use crate::format::expression::Scalar;

/// Of one topic, besides the plain one.
const MAX_SPELLINGS: usize = 32;

/// A filter that allows more keys is a scan.
const MAX_KEYS: usize = 16_384;

/// Beyond that of any finite number.
const MAX_EXPONENT: u32 = 400;

/// How the keys that were noted spell their numbers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeySpellings {
    /// The signature of the key's fields.
    pub fields: String,
    /// Each with the index of its field.
    pub known: Vec<(usize, Spelling)>,
    /// The fields in which some string spells a number in another way.
    pub with_odd_strings: Vec<usize>,
}

impl KeySpellings {
    pub fn new(fields: &KeyFields) -> Self {
        Self {
            fields: fields.signature.clone(),
            ..Self::default()
        }
    }

    pub fn are_of(&self, fields: &KeyFields) -> bool {
        self.fields == fields.signature
    }

    /// Notes the key that `fields` give for `body`. Says whether look-ups will find it.
    pub fn note(&mut self, fields: &KeyFields, key: &str, body: &Document) -> bool {
        for ((index, path), part) in fields.paths.iter().enumerate().zip(fields.split(key)) {
            let is_known = match Spelling::of(part) {
                Spelt::Plainly => true,
                Spelt::As(spelling) => self.learn((index, spelling)),
                Spelt::Oddly => false,
            };
            if !is_known {
                if matches!(body.find(path)[..], [Found::Literal(_)]) {
                    return false;
                }
                add_new(&mut self.with_odd_strings, index);
            }
        }
        true
    }

    /// Adds what was noted for the same fields.
    pub fn absorb(&mut self, other: Self) {
        for spelling in other.known {
            add_new(&mut self.known, spelling);
        }
        for field in other.with_odd_strings {
            add_new(&mut self.with_odd_strings, field);
        }
    }

    /// The keys among which is that of every noted record that passes. `None` if it takes a scan.
    pub fn keys_for(&self, fields: &KeyFields, filter: &Condition) -> Option<Vec<String>> {
        let mut all = BTreeSet::new();
        for case in filter.content()?.cases_for(&fields.paths) {
            let mut keys = vec![String::new()];
            for (index, values) in case.iter().enumerate() {
                let parts = values.iter().map(|value| self.parts_for(index, value));
                let parts = parts.collect::<Option<Vec<_>>>()?.concat();
                if values.is_empty() || all.len() + keys.len() * parts.len() > MAX_KEYS {
                    return None;
                }
                let join = |start: &String, part: &String| match index {
                    0 if case.len() == 1 => part.clone(),
                    0 => escape(part),
                    _ => format!("{start}|{}", escape(part)),
                };
                let parts = || parts.iter().filter(|part| part.len() <= MAX_KEY_LEN);
                let longer = (keys.iter()).flat_map(|key| parts().map(|part| join(key, part)));
                keys = longer.filter(|key| key.len() <= MAX_KEY_LEN).collect();
            }
            all.extend(keys);
        }
        Some(all.into_iter().collect())
    }

    fn learn(&mut self, spelling: (usize, Spelling)) -> bool {
        let fits = self.known.len() < MAX_SPELLINGS || self.known.contains(&spelling);
        if fits {
            add_new(&mut self.known, spelling);
        }
        fits
    }

    /// What a key can have for a field that equals `value`.
    fn parts_for(&self, field: usize, value: &Scalar) -> Option<Vec<String>> {
        let mut parts = BTreeSet::new();
        match value {
            Scalar::Null => {}
            // A string equals another only byte for byte, but may equal a number.
            Scalar::Text(bytes) => {
                // That may stand for half a surrogate pair, which a key spells out.
                let text = str::from_utf8(bytes)
                    .ok()
                    .filter(|it| !it.contains('\u{fffd}'))?;
                parts.extend([text.to_owned(), bytes.escape_ascii().to_string()]);
            }
            _ if self.with_odd_strings.contains(&field) => return None,
            Scalar::Integer(_) | Scalar::Real(_) => {}
        }
        for plain in plain_forms(&value.clone().into_numeric())? {
            let spellings = self.known.iter().filter(|(index, _)| *index == field);
            parts.extend(spellings.map(|(_, spelling)| spelling.apply(&plain)));
            match &plain[..] {
                "0" => parts.insert("false".to_owned()),
                "1" => parts.insert("true".to_owned()),
                _ => false,
            };
            parts.insert(plain);
        }
        Some(parts.into_iter().collect())
    }
}

fn add_new<T: PartialEq>(all: &mut Vec<T>, one: T) {
    if !all.contains(&one) {
        all.push(one);
    }
}

/// A number in decimal, as an integer and as a real where it is both. `None` if it is not finite.
fn plain_forms(value: &Scalar) -> Option<Vec<String>> {
    let (integer, real) = match *value {
        Scalar::Integer(integer) => (integer, integer as f64),
        Scalar::Real(real) if real.is_finite() => (real as i128, real),
        Scalar::Real(_) => return None,
        Scalar::Null | Scalar::Text(_) => return Some(Vec::new()),
    };
    let is_both = integer as f64 == real && real as i128 == integer;
    Some(match value {
        _ if real == 0.0 => vec!["0".to_owned(), "-0".to_owned()],
        _ if is_both => vec![integer.to_string(), real.to_string()],
        Scalar::Integer(_) => vec![integer.to_string()],
        _ => vec![real.to_string()],
    })
}

/// A way to write numbers, such as that of `+007`, `7.50` or `75e-1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Spelling {
    pub has_plus: bool,
    /// The fewest digits before the point, and after it.
    pub width: usize,
    pub decimals: usize,
    /// As it was written, with its letter.
    pub exponent: String,
}

enum Spelt {
    /// Or it is no number that a look-up would ask for.
    Plainly,
    As(Spelling),
    Oddly,
}

impl Spelling {
    fn of(part: &str) -> Spelt {
        let is_digits = part.bytes().all(|byte| byte.is_ascii_digit());
        if is_digits && !part.starts_with('0') && part.len() < 39 {
            return Spelt::Plainly;
        }
        // A CARRAY may have blanks around a number, and its key has escapes for those.
        if part.contains('\\')
            && part
                .chars()
                .all(|it| r"0123456789+-.eE \tnrxc".contains(it))
        {
            return Spelt::Oddly;
        }
        let Some(forms) = Scalar::number_in(part.as_bytes()).and_then(|it| plain_forms(&it)) else {
            return Spelt::Plainly;
        };
        if forms.iter().any(|plain| plain == part) {
            return Spelt::Plainly;
        }
        let (digits, exponent) = part.split_at(part.find(['e', 'E']).unwrap_or(part.len()));
        let (whole, fraction) = at_point(digits.trim_start_matches(['+', '-']));
        let spelling = Self {
            has_plus: part.starts_with('+'),
            width: match whole.bytes().next() {
                Some(b'0') | None => whole.len(),
                Some(_) => 1,
            },
            decimals: usize::from(fraction.ends_with('0')) * fraction.len(),
            exponent: exponent.to_owned(),
        };
        match forms.iter().any(|plain| spelling.apply(plain) == part) {
            true => Spelt::As(spelling),
            false => Spelt::Oddly,
        }
    }

    fn apply(&self, plain: &str) -> String {
        let (sign, digits) = match plain.strip_prefix('-') {
            Some(digits) => ("-", digits),
            None => (if self.has_plus { "+" } else { "" }, plain),
        };
        let shift = (self.exponent.get(1..)).and_then(|it| it.parse::<i32>().ok());
        let shift = (shift.filter(|it| it.unsigned_abs() <= MAX_EXPONENT)).unwrap_or(0);
        let (whole, fraction) = at_point(digits);
        let zeros = "0".repeat(shift.unsigned_abs() as usize);
        let digits = [&zeros, whole, fraction, &zeros].concat();
        let point = (zeros.len() + whole.len()).saturating_add_signed(-shift as isize);
        let whole = digits[..point].trim_start_matches('0');
        let fraction = digits[point..].trim_end_matches('0');
        let (width, decimals) = (self.width, self.decimals);
        let point = if decimals + fraction.len() > 0 {
            "."
        } else {
            ""
        };
        format!(
            "{sign}{whole:0>width$}{point}{fraction:0<decimals$}{}",
            self.exponent
        )
    }
}

fn at_point(digits: &str) -> (&str, &str) {
    digits.split_once('.').unwrap_or((digits, ""))
}
