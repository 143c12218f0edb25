use super::*;
use crate::format::event::{Date, Value};

fn run(text: &str) -> Verdict<bool> {
    let mut event = Event::new("Shop::Order");
    event.stamp("tag", Some(Value::Int(7)));
    event.stamp("pubId", Some(Value::text("Zürich-1")));
    let noon = Date::from_unix_millis(12 * 3_600_000);
    event.stamp("recvTime", Some(Value::Date(noon)));
    let buyer = FieldType::Struct(vec![("name".into(), FieldType::String)]);
    let definition = TypeDef {
        name: "Shop::Order".into(),
        fields: vec![
            ("not$yet".into(), FieldType::Boolean),
            ("buyer".into(), buyer),
            ("sizes".into(), FieldType::Sequence(FieldType::Int.into())),
        ],
        is_guaranteed: true,
        time_to_live: None,
    };
    EventFilter::parse(text)?.matches(&event, Some(&definition))
}

#[test]
fn operators_and_functions_give_their_values() {
    for text in [
        "1 + 2 * 3 = _env.tag and 10 - 3 - 2 == 5",
        "7 / 2 = 3 && 7 / 2.0 = 3.5 && -7 % 4 = -3 && 1e-1 < .2",
        "1 << 2 + 1 = 8 and (6 & 3 | 8 ^ 1) = 11 and ~0 = -1",
        "true or false and false",
        "not not$yet AND 1 < 2 = true",
        r#"buyer.name + "a\"" = "a\"" and "a" < "b" and 'a' + 1 = 'b'"#,
        r#"substring(_env.pubId, 1, 3) = "ür" and charAt(_env.pubId, 1) = 'ü'"#,
        r#"startsWith(toUpperCase(_env.pubId), "ZÜ") and contains("abc", "b")"#,
        r#"toLong("12") + toInt(1.9) = toDouble("13") and toString(1) = "1""#,
        r#"regexpMatch(_env.pubId, "h-[0-9]$") and regexpMatch("d{2}", "^\d{2}")"#,
        "_env.recvTime > date(1970, 1, 1) and _env.recvTime = date(1970, 1, 1, 12, 0, 0)",
    ] {
        assert_eq!(run(text), Ok(true), "{text}");
        assert_eq!(run(&format!("!({text})")), Ok(false), "{text}");
    }
}

#[test]
fn a_fault_on_either_side_is_reported() {
    for text in [
        "true or 1 / 0 = 1",
        "false and _env.appSeqn = 0",
        "true + 1 = 2",
        "1",
        "_env.pubId = 1",
        "sizes[0] = 0",
        "buyer = 0",
        "9223372036854775807 + 1 > 0",
        "1 << 64 = 0",
        r#"substring("a", 0, 2) = "a""#,
    ] {
        assert_eq!(run(text).unwrap_err().code, Code::FilterRuntime, "{text}");
    }
}

#[test]
fn a_mistake_is_refused_with_its_position() {
    for (text, position) in [
        ("a = ", 5),
        ("a = 'bc'", 5),
        ("a b", 3),
        ("a[x] = 1", 3),
        ("size(a) = 1", 1),
        ("contains(a)", 1),
        (r#"regexpMatch(a, "(")"#, 16),
        ("a {hint: Fast=true}", 10),
        (&"(".repeat(9000), 66),
        (&"!".repeat(9000), 66),
        (&" ".repeat(20_000), 16_385),
    ] {
        let refusal = run(text).unwrap_err();
        assert_eq!(refusal.code, Code::FilterParse);
        let place = format!("position {position}:");
        assert!(refusal.message.contains(&place), "{text}: {refusal}");
    }
}

#[test]
fn a_long_chain_is_not_deep() {
    assert_eq!(run(&format!("{}0 = 5000", "1+".repeat(5000))), Ok(true));
}

#[test]
fn hints_and_the_fields_in_use_are_noted() {
    let filter = EventFilter::parse("_env.tag = 1 {hint: IncludeDeliver=true}").unwrap();
    assert!(filter.include_deliver && !filter.dead_letter_only && filter.uses_only_envelope());
    let filter = EventFilter::parse("{hint: LocalOnly=true, DeadLetterOnly=true}").unwrap();
    assert!(filter.dead_letter_only && !filter.include_deliver);
    assert!(!EventFilter::parse("a = 1").unwrap().uses_only_envelope());
}

#[test]
fn patterns_match_characters_unless_bytes_are_asked_for() {
    let text = r#"regexpMatch("Zürich", "^Z[öü].ich$")"#;
    assert!(run(text).unwrap());
    let on_bytes = EventFilter::parse_for(text, Unit::Byte).unwrap();
    assert!(!on_bytes.matches(&Event::new("Shop::Order"), None).unwrap());
}
