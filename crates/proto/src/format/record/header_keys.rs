//! Digests of headers, by which a queue finds the messages that a filter may pass.

use crate::{
    format::expression::{Number, Scalar},
    model::{HeaderValue, Headers},
};

/// A name and a value. Those that a filter finds equal have the same key. Keys are stored.
pub type HeaderKey = u32;

/// Each only once.
pub fn keys_of(headers: &Headers) -> Box<[HeaderKey]> {
    let keys = (headers.iter()).filter_map(|(name, value)| key_of(name, scalar(value)));
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    keys.dedup();
    keys.into()
}

/// NULL equals nothing, and so has none.
pub(super) fn key_of(name: &str, value: Scalar) -> Option<HeaderKey> {
    let mut digest = crc32fast::Hasher::new();
    digest.update(name.as_bytes());
    digest.update(&[0]);
    match value.into_numeric() {
        Scalar::Text(text) => digest.update(&text),
        number => digest.update(&Vec::from_iter(Number::of(&number)?.sortable_bytes())),
    }
    Some(digest.finalize())
}

/// A value as a filter reads it.
pub(super) fn scalar(value: HeaderValue<'_>) -> Scalar<'_> {
    match value {
        HeaderValue::Text("") | HeaderValue::Bytes([]) => Scalar::Null,
        HeaderValue::Text(text) => Scalar::Text(text.as_bytes().into()),
        HeaderValue::Bytes(bytes) => Scalar::Text(bytes.into()),
        HeaderValue::Integer(number) => Scalar::Integer(number.into()),
        HeaderValue::Real(number) => Scalar::Real(number),
        HeaderValue::Flag(flag) => flag.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        format::record::{Condition, Document},
        model::BufferType,
    };

    fn headers() -> Headers {
        let mut headers = Headers::default();
        headers.set("region", "north").unwrap();
        headers.set("trace-id", "007").unwrap();
        headers.set("count", 5_i64).unwrap();
        headers.set("urgent", true).unwrap();
        headers.append("rate", 1.5).unwrap();
        headers.append("rate", 2.0).unwrap();
        headers
    }

    #[test]
    fn a_bare_name_is_a_header_and_no_match_is_missed_by_its_keys() {
        let (headers, body) = (headers(), br#"{"amount": 150, "region": "south"}"#);
        let document = Document::new(BufferType::Json, body).with_headers(&headers);
        for (text, holds, is_looked_up) in [
            ("region = 'north' AND /amount > 100", true, true),
            ("region = 'south'", false, true),
            ("/region = 'south' AND region <> /region", true, false),
            ("`trace-id` = 7", true, true),
            ("`trace-id` = '7'", false, true),
            ("'5' = count AND urgent", true, true),
            ("count = 5.0 OR region IN ('east', 'west')", true, true),
            ("count = 4 OR /amount = 150", true, false),
            ("rate = 2 AND urgent = TRUE", true, true),
            ("NOT region = 'south'", true, false),
            ("missing IS NULL", true, false),
        ] {
            let condition = Condition::compile(&text.into()).unwrap();
            assert_eq!(condition.holds(&document), holds, "{text}");
            let wanted = condition.header_keys();
            assert_eq!(wanted.is_some(), is_looked_up, "{text}");
            let has_one = |keys: Vec<_>| keys.iter().any(|it| keys_of(&headers).contains(it));
            assert!(!holds || wanted.is_none_or(has_one), "{text}");
        }
    }

    #[test]
    fn the_keys_are_fixed() {
        assert_eq!(
            key_of("region", scalar("north".into())),
            Some(2_576_779_768)
        );
        assert_eq!(key_of("count", Scalar::Integer(5)), Some(2_604_985_864));
    }
}
