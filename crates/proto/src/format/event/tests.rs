use proptest::{collection::vec, prelude::*};

use super::*;
use crate::format::ubf::tests::seeded;

fn sample() -> Event {
    let mut event = Event::new("A::B");
    let values = [
        Value::Boolean(true),
        Value::Byte(-1),
        Value::Char(b'x'),
        Value::Short(2),
        Value::Int(3),
        Value::Long(4),
        Value::Float(1.0),
        Value::Double(2.0),
        Value::Date(Date::from_unix_millis(1)),
        Value::String(b"s".into()),
        Value::UnicodeChar(0xe9),
        Value::text("u"),
    ];
    for (name, value) in ('a'..).zip(values) {
        event.set(&name.to_string(), value, None).unwrap();
    }
    event.set("m.n[1][0]", Value::Byte(5), None).unwrap();
    event.stamp("tag", Some(Value::Int(7)));
    event
}

fn sealed(mut content: Vec<u8>) -> Vec<u8> {
    content.extend(crc32fast::hash(&content).to_le_bytes());
    content
}

fn code<T>(verdict: Verdict<T>) -> Option<Code> {
    verdict.err().map(|refusal| refusal.code)
}

#[test]
fn the_stored_form_is_permanent() {
    let pinned = "41514556 01 04000000413a3a42 0d000000
        0100000061 01 01  0100000062 02 ff  0100000063 03 78  0100000064 04 0200
        0100000065 05 03000000  0100000066 06 0400000000000000
        0100000067 07 0000803f  0100000068 08 0000000000000040
        0100000069 09 b207 0100 0100 0000 0000 0000 0100 01
        010000006a 0a 0100000073  010000006b 0b e900  010000006c 0c 010000007500
        010000006d 0d 01000000 010000006e 0e 0e02000000 0000000000 020100000005
        01000000 03000000746167 05 07000000";
    let bytes = sealed(hex::decode(pinned.split_whitespace().collect::<String>()).unwrap());
    assert_eq!(sample().to_bytes(), bytes);
    assert_eq!(Event::from_bytes(&bytes), Ok(sample()));
}

#[test]
fn every_cut_and_flipped_bit_is_noticed() {
    let bytes = sample().to_bytes();
    for at in 0..bytes.len() {
        assert_eq!(code(Event::from_bytes(&bytes[..at])), Some(Code::Corrupt));
        for bit in 0..8 {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << bit;
            assert_eq!(code(Event::from_bytes(&damaged)), Some(Code::Corrupt));
        }
    }
}

#[test]
fn what_can_be_set_can_be_read_back_and_no_more() {
    let mut event = Event::new("A::B");
    let deepest = vec!["a"; MAX_DEPTH].join(".");
    event.set(&deepest, Value::Int(1), None).unwrap();
    assert_eq!(Event::from_bytes(&event.to_bytes()).as_ref(), Ok(&event));

    let whole = event.to_struct();
    assert_eq!(
        code(event.set("b", whole.clone(), None)),
        Some(Code::OutOfRange)
    );
    let far = format!("c[{MAX_ELEMENTS}]");
    assert_eq!(
        code(event.set(&far, Value::Int(1), None)),
        Some(Code::OutOfRange)
    );
    event.stamp("b", Some(whole));
    assert_eq!(
        code(Event::from_bytes(&event.to_bytes())),
        Some(Code::Corrupt)
    );
}

#[test]
fn text_forms_leave_out_the_password() {
    let mut event = Event::new("A::B");
    event.set("s.n[1]", Value::Int(4), None).unwrap();
    event.stamp("appPassword", Some(Value::text("secret")));
    event.stamp("pubId", Some(Value::text("p")));
    assert_eq!(event.to_json(), r#"{"s":{"n":[0,4]},"_env":{"pubId":"p"}}"#);
    assert_eq!(
        event.to_string(),
        "event A::B {\n    struct s = {\n        int n[] = [0, 4];\n    };\n    \
         unicode_string _env.pubId = \"p\";\n}\n"
    );
}

#[test]
fn the_bytes_of_a_sequence_are_reached_like_other_elements() {
    let mut event = Event::new("A::B");
    let some = Sequence::of_bytes(vec![7, 8, 0xff]);
    event.set_elements("b", 1, some, None).unwrap();
    event.set("b[5]", Value::Byte(-2), None).unwrap();
    event.clear_field("b[2]", None).unwrap();
    assert_eq!(event.lookup("b[3]"), Some(&Value::Byte(-1)));
    assert_eq!(event.to_json(), r#"{"b":[0,7,0,-1,0,-2],"_env":{}}"#);
    let tail = event.get_elements("b", None, 3, 9, None).unwrap();
    assert_eq!(tail.bytes(), [0xff, 0, 0xfe]);
    let other = event.set("b[0]", Value::Int(1), None);
    assert_eq!(code(other), Some(Code::FieldTypeMismatch));
}

#[test]
fn dates_follow_the_calendar() {
    for (millis, text) in [
        (-1, "1969-12-31T23:59:59.999Z"),
        (951_782_400_000, "2000-02-29T00:00:00.000Z"),
        (4_107_542_400_000, "2100-03-01T00:00:00.000Z"),
        (i64::MIN, "0001-01-01T00:00:00.000Z"),
        (i64::MAX, "9999-12-31T23:59:59.999Z"),
    ] {
        assert_eq!(Date::from_unix_millis(millis).to_string(), text);
    }
}

fn values() -> impl Strategy<Value = Value> {
    prop_oneof![
        any::<i8>().prop_map(Value::Byte),
        any::<i32>().prop_map(Value::Int),
        vec(any::<u8>(), 0..4).prop_map(Value::String),
        vec(any::<u16>(), 0..4).prop_map(Value::UnicodeString),
        Just(Value::Struct(Vec::new())),
    ]
}

fn definition() -> TypeDef {
    let list = |element| FieldType::Sequence(Box::new(element));
    let row = vec![
        ("a".into(), FieldType::Int),
        ("b".into(), list(FieldType::UnicodeString)),
    ];
    TypeDef {
        name: "A::B".into(),
        fields: vec![
            ("a".into(), list(FieldType::Struct(row))),
            ("b".into(), list(list(FieldType::Int))),
        ],
        is_guaranteed: true,
        time_to_live: None,
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn edits_apply_wholly_or_not_at_all(
        is_checked: bool,
        edits in vec((0..5, r"[ab](\.[ab]|\[[0-2]\]){0,3}", values(), 0..3usize), 0..40),
    ) {
        let definition = is_checked.then(definition);
        let definition = definition.as_ref();
        let mut event = Event::new("A::B");
        for (edit, path, value, n) in edits {
            let before = event.clone();
            let verdict = match edit {
                0 => event.clear_field(&path, definition),
                1 => event.resize(&path, n, definition),
                2 => {
                    let one = Sequence::new(Some(value.kind()), vec![value]);
                    event.set_elements(&path, n, one, definition)
                }
                _ => event.set(&path, value.clone(), definition).map(|()| {
                    let stored = event.lookup(&path).unwrap();
                    assert_eq!(*stored, value.converted(stored.kind()));
                }),
            };
            prop_assert!(verdict.is_ok() || event == before);
            prop_assert!(definition.is_none_or(|definition| event.validate(definition).is_ok()));
            prop_assert_eq!(&Event::from_bytes(&event.to_bytes()).unwrap(), &event);
        }
    }

    #[test]
    fn damage_under_a_good_checksum_is_refused_or_read_exactly(
        changes in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = sample().to_bytes();
        bytes.truncate(bytes.len() - 4);
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        let bytes = sealed(bytes);
        if let Ok(event) = Event::from_bytes(&bytes) {
            prop_assert!(serde_json::from_str::<serde_json::Value>(&event.to_json()).is_ok());
            prop_assert_eq!(event.to_bytes(), bytes);
        }
    }
}
