//! Numbers in text, read and written as C does, but in no locale.

use std::{
    cmp::Ordering,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static HAS_COMPARED_NEAR_DOUBLES: AtomicBool = AtomicBool::new(false);

/// Whether this process has made a comparison that another tolerance could have changed.
pub fn has_compared_near_doubles() -> bool {
    HAS_COMPARED_NEAR_DOUBLES.load(Relaxed)
}

/// Numbers that are closer than `tolerance` are equal. A NaN has no order.
pub fn real_order(left: f64, right: f64, tolerance: f64) -> Option<Ordering> {
    let gap = (left - right).abs();
    if gap > 0.0 && gap < 100.0 * tolerance && !HAS_COMPARED_NEAR_DOUBLES.swap(true, Relaxed) {
        tracing::warn!(
            "atmiq differs: a UBF filter compares doubles that are nearly equal; \
             Enduro/X may have another tolerance"
        );
    }
    match gap < tolerance {
        true => Some(Ordering::Equal),
        false => left.partial_cmp(&right),
    }
}

/// What `atol` gives: the integer that starts the text, or 0. It saturates.
pub fn leading_integer(text: &[u8]) -> i64 {
    let text = text.trim_ascii_start();
    let sign = if text.starts_with(b"-") { -1 } else { 1 };
    let digits = text[sign_len(text)..].iter();
    (digits.take_while(|byte| byte.is_ascii_digit())).fold(0, |number: i64, digit| {
        (number.saturating_mul(10)).saturating_add(sign * i64::from(digit - b'0'))
    })
}

/// What `atof` gives: the decimal number that starts the text, or 0.
pub fn leading_float(text: &[u8]) -> f64 {
    let text = text.trim_ascii();
    let sign = sign_len(text);
    let leading = || whole(&text[..sign + decimal_len(&text[sign..])]);
    whole(text).or_else(leading).unwrap_or(0.0)
}

/// The number that is all of the text, but for blanks around it.
pub fn whole<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text.trim_ascii()).ok()?.parse().ok()
}

/// The length of the digits, fraction and exponent that start the text.
pub fn decimal_len(text: &[u8]) -> usize {
    let digits_end = |from: usize| {
        let digits = text[from..].iter().take_while(|byte| byte.is_ascii_digit());
        from + digits.count()
    };
    let mut end = digits_end(0);
    if text.get(end) == Some(&b'.') {
        end = digits_end(end + 1);
    }
    if let Some(b'e' | b'E') = text.get(end) {
        let exponent = end + 1 + sign_len(&text[end + 1..]);
        if digits_end(exponent) > exponent {
            end = digits_end(exponent);
        }
    }
    end
}

fn sign_len(text: &[u8]) -> usize {
    usize::from(matches!(text, [b'+' | b'-', ..]))
}

/// What `%.*f` gives.
pub(super) fn fixed_point(number: f64, decimals: usize) -> String {
    format!("{number:.decimals$}").to_ascii_lowercase()
}

/// The byte that two hexadecimal digits at the start of the text stand for.
pub fn hex_pair(text: &[u8]) -> Option<u8> {
    let [high, low] = text
        .first_chunk()?
        .map(|byte| char::from(byte).to_digit(16));
    Some((high? * 16 + low?) as u8)
}
