//! Broker events: an input is the path of a field, and an event's binary form.

use std::sync::LazyLock;

use atmiq_proto::format::event::{Date, Event, Kind, TypeDef, Value};

use super::{configuration, joined, parts};

pub(super) static ORDER: LazyLock<TypeDef> = LazyLock::new(|| {
    let adl = configuration::ORDER_ADL.as_bytes();
    let config = configuration::load("[broker]\nadl = ['FILE']", adl).unwrap();
    config.broker.types["Shop::Order"].clone()
});

pub(super) fn sample() -> Event {
    let mut event = Event::new("Shop::Order");
    for (path, value) in [
        ("id", Value::Long(7)),
        ("price", Value::Double(2.5)),
        ("name", Value::String(b"Ada".into())),
        (
            "note",
            Value::UnicodeString("n\u{f6}t\u{1f600}".encode_utf16().collect()),
        ),
        (
            "due",
            Value::Date(Date::from_unix_millis(1_700_000_000_123)),
        ),
        ("paid", Value::Boolean(true)),
        ("grade", Value::Char(b'a')),
        ("blob[1]", Value::Byte(-1)),
        ("grid[1][1]", Value::Short(4)),
        ("rows[0].item", Value::String(b"crate".into())),
        ("rows[1].count", Value::Int(2)),
    ] {
        event.set(path, value, Some(&ORDER)).unwrap();
    }
    event.stamp("pubId", Some(Value::text("shop")));
    event
}

fn round_trip(event: &Event) {
    let bytes = event.to_bytes();
    assert_eq!(Event::from_bytes(&bytes).unwrap().to_bytes(), bytes);
}

/// A long index is valid, and would have a setter fill millions of elements.
fn is_cheap(path: &str) -> bool {
    let mut numbers = path.split(|letter: char| !letter.is_ascii_digit());
    numbers.all(|digits| digits.len() < 3)
}

pub(super) fn run(input: &[u8]) -> bool {
    let [path, bytes] = parts(input);
    let Ok(event) = Event::from_bytes(bytes) else {
        return false;
    };
    round_trip(&event);
    serde_json::from_str::<serde::de::IgnoredAny>(&event.to_json()).unwrap();
    assert!(event.to_string().contains(&event.type_name));
    let is_valid = event.validate(&ORDER).is_ok();
    let path = &*String::from_utf8_lossy(path);
    for definition in [None, Some(&*ORDER).filter(|_| is_valid)] {
        let _ = event.get(path, Some(Kind::Long), definition);
        let _ = event.get_elements(path, None, 1, 8, definition);
        let _ = event.field_names(Some(path), definition);
        let mut changed = event.clone();
        if is_cheap(path) && changed.set(path, Value::Int(5), definition).is_ok() {
            assert_eq!(changed.is_set(path, definition), Ok(true));
        }
        round_trip(&changed);
        let _ = changed.clear_field(path, definition);
        round_trip(&changed);
        definition.inspect(|definition| changed.validate(definition).unwrap());
    }
    true
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let event = sample().to_bytes();
    ["rows[1].count", "grid[1]", "_env.tag"]
        .map(|path| joined(&[path.as_bytes(), &event]))
        .into()
}
