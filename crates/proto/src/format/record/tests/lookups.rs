use std::collections::BTreeSet;

use super::*;

fn condition(text: &str) -> Condition {
    Condition::compile(&text.into()).unwrap()
}

fn keys(paths: &[&str], filter: &str) -> Option<Vec<String>> {
    let fields = key_fields(paths);
    KeySpellings::new(&fields).keys_for(&fields, &condition(filter))
}

#[test]
fn every_way_to_fix_a_key_is_a_look_up() {
    for filter in [
        "/a = 7",
        "7 == /a",
        "/a = '7'",
        "/a = 7.0",
        "/a = 0.7e1",
        "/a = 3 + 4",
        "/a = -(-7)",
        "/a[0] = 7",
        "/'a' IN (7, 7.0, NULL)",
        "7 IN (/a)",
        "/a BETWEEN 7 AND 7",
        "NOT /a != 7",
        "NOT (/a NOT IN (7) OR /b = 1)",
        "/b > 1 AND /a = 7 AND /c LIKE 'x'",
        "/a IN (5, 6, 7) AND /a = 7",
        "(/a = 7 AND /b = 1) OR (/a = 7 AND /b = 2) OR 1 = 2",
    ] {
        assert_eq!(keys(&["/a"], filter).unwrap(), ["7"], "{filter}");
    }
    let both = ["/a", "/b/c"];
    assert_eq!(
        keys(&both, "/b/c IN (2, 'x|y') AND (/a = 3 OR /a = 4)").unwrap(),
        ["3|2", r"3|x\|y", "4|2", r"4|x\|y"]
    );
    assert_eq!(
        keys(&both, "/a = 2 AND /b/c = 3 OR /a = 4 AND /b/c = 5").unwrap(),
        ["2|3", "4|5"]
    );
    for filter in ["/a = 7", "/a = 7 OR /b/c = 7", "/a = /b/c", "/a > 7", "1=1"] {
        assert_eq!(keys(&both, filter), None, "{filter}");
    }
}

#[test]
fn a_number_is_looked_up_as_the_keys_have_spelt_it() {
    let fields = key_fields(&["/a"]);
    let mut spellings = KeySpellings::new(&fields);
    let note = |spellings: &mut KeySpellings, value: &str| {
        let body = format!(r#"{{"a":{value}}}"#);
        spellings.note(&fields, &fields.key_of(&json(&body)).unwrap(), &json(&body))
    };
    for value in [r#""0042""#, "1.50", "2E+3", r#""+1""#, "12", r#""x""#] {
        assert!(note(&mut spellings, value));
    }
    let found = |spellings: &KeySpellings, filter| spellings.keys_for(&fields, &condition(filter));
    assert_eq!(
        found(&spellings, "/a = 7").unwrap(),
        ["+7", "0.007E+3", "0007", "7", "7.00"]
    );
    // A string like this equals only a number, so strings can still be looked up.
    assert!(note(&mut spellings, r#"" 7""#));
    assert_eq!(found(&spellings, "/a = 7"), None);
    assert_eq!(found(&spellings, "/a = 'x'").unwrap(), ["x"]);
    assert!(!note(&mut spellings, "0.10000000000000001"));
}

#[test]
fn the_keys_of_ubf_records_are_found() {
    for (field, value, constant) in [
        ("TOTAL", "5", "'5.0'"),
        ("NAME", "005", "5"),
        ("BLOB", r"\c3\a9'", r#""é'""#),
        ("BLOB", r"\095", "5"),
    ] {
        let (path, body) = (
            by_id(field),
            from_text(format!("{field}\t{value}\n")).unwrap(),
        );
        let (fields, body) = (key_fields(&[&path]), Document::new(BufferType::Ubf, &body));
        let (key, mut spellings) = (fields.key_of(&body).unwrap(), KeySpellings::new(&fields));
        let filter = condition(&format!("{path} = {constant}"));
        assert!(spellings.note(&fields, &key, &body) && filter.holds(&body));
        let found = spellings.keys_for(&fields, &filter);
        assert!(found.is_none_or(|keys| keys.contains(&key)), "{value}");
    }
}

/// Few values in many spellings, so that they meet.
const NUMBER: &str = r"-?(0|1|10|15|9007199254740993|100000000000000000000000|99999999999999991611392)(\.(0|5|50|00))?([eE][-+]?(0|1|23|999))?";

fn value() -> impl Strategy<Value = String> {
    let text = r"[ +]?0{0,2}(1|10|15|\.5|1\.|1e1|x|true|\|)0?";
    prop_oneof![
        4 => NUMBER,
        2 => prop_oneof![NUMBER, text].prop_map(|text| format!("\"{text}\"")),
        1 => "true|false",
    ]
}

fn filter() -> impl Strategy<Value = String> {
    let test =
        ("/[ab](\\[0\\])?", 0..5, value(), value()).prop_map(|(path, form, x, y)| match form {
            0 => format!("{x} = {path}"),
            1 => format!("{path} IN ({x}, {y})"),
            2 => format!("{path} != {x}"),
            3 => format!("{path} BETWEEN {x} AND {x}"),
            _ => format!("{path} = {x}"),
        });
    test.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), "AND|AND|OR|AND NOT", inner, "(NOT )?")
            .prop_map(|(left, logic, right, not)| format!("{not}({left} {logic} {right})"))
    })
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_look_up_misses_no_record_that_a_scan_finds(
        records in prop::collection::vec((value(), value()), 1..12),
        filter in filter(),
        field_count in 1..=2_usize,
    ) {
        let fields = key_fields(&["/a", "/b"][..field_count]);
        // A constant may be too large.
        let Ok(filter) = Condition::compile(&filter.as_str().into()) else { return Ok(()) };
        let (mut spellings, mut passing) = (KeySpellings::new(&fields), BTreeSet::new());
        for (a, b) in records {
            let body = format!(r#"{{"a":{a},"b":[{b}]}}"#);
            let key = fields.key_of(&json(&body)).unwrap();
            if spellings.note(&fields, &key, &json(&body)) && filter.holds(&json(&body)) {
                passing.insert(key);
            }
        }
        if let Some(keys) = spellings.keys_for(&fields, &filter) {
            prop_assert!(passing.iter().all(|key| keys.contains(key)), "{passing:?} {keys:?}");
        }
    }
}
