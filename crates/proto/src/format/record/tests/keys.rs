use super::*;

#[test]
fn keys_are_readable_and_unambiguous() {
    let key = |paths: &[&str], body| key_fields(paths).key_of(&json(body));
    assert_eq!(key(&["/a"], r#"{"a":"x|y"}"#).unwrap(), "x|y");
    assert_eq!(
        key(&["/a/b"], r#"{"a":{"b":18446744073709551617}}"#).unwrap(),
        "18446744073709551617"
    );
    assert_eq!(
        key(&["/a", "/b"], r#"{"a":"x|\\","b":1}"#).unwrap(),
        r"x\|\\|1"
    );
    for body in [
        "{}",
        "junk",
        r#"{"a":null}"#,
        r#"{"a":""}"#,
        r#"{"a":[1,2]}"#,
        r#"{"a":{}}"#,
    ] {
        refused(key(&["/a"], body), "key field /a ");
    }
    refused(KeyFields::parse(&["id".into()]), "position 1:");

    let body = from_text("TOTAL\t5\nNAME\tJo\nBLOB\t\\ffa\n").unwrap();
    let fields = KeyFields::parse(&["NAME", "TOTAL", "BLOB"].map(by_id)).unwrap();
    assert_eq!(
        fields
            .key_of(&Document::new(BufferType::Ubf, &body))
            .unwrap(),
        r"Jo|5|\\xffa"
    );
}

#[test]
fn half_a_surrogate_pair_is_part_of_a_key_and_survives_a_merge() {
    let strings = [r"\ud83d", r"\ud83e", r"\ufffd", r"\\ud83d"];
    let key = |text| {
        key_fields(&["/a"])
            .key_of(&json(&format!(r#"{{"a":"{text}"}}"#)))
            .unwrap()
    };
    assert_eq!(
        strings.map(key),
        ["\u{fffd}d83d", "\u{fffd}d83e", "\u{fffd}", r"\ud83d"]
    );
    let merged = merge(BufferType::Json, br#"{"\udc00":"\ud83d"}"#, br#"{"b":1}"#);
    assert_eq!(merged.unwrap(), br#"{"\udc00":"\ud83d","b":1}"#);
}

#[test]
fn a_key_field_that_no_table_has_is_named() {
    let body = from_text("TOTAL\t5\n").unwrap();
    let key = key_fields(&["/TOTLA"]).key_of(&Document::new(BufferType::Ubf, &body));
    refused(key, "no field table has \"TOTLA\"");
}

fn sort_key(ordering: &str, a: &str, b: u8) -> SortKey {
    let body = format!(r#"{{"a":{a},"b":{b}}}"#);
    Ordering::parse(ordering).unwrap().key_of(&json(&body))
}

#[test]
fn nulls_sort_before_numbers_and_those_before_text() {
    let values = [
        "null",
        "-1e999",
        "-2",
        "-0.5",
        "0",
        r#""9""#,
        "10",
        "9007199254740992.0",
        "9007199254740993",
        "9223372036854775807",
        "1e19",
        "12000000000000000001",
        r#""12000000000000000002""#,
        "18446744073709551615",
        "18446744073709551617",
        r#""a""#,
        r#""a\u0000""#,
        r#""ab""#,
        r#""ab\ud83d""#,
    ];
    for pair in values.windows(2) {
        assert!(
            sort_key("/a, /b", pair[0], 2) < sort_key("/a, /b", pair[1], 1),
            "{pair:?}"
        );
        assert!(
            sort_key("/a DESC, /b", pair[0], 1) > sort_key("/a DESC, /b", pair[1], 2),
            "{pair:?}"
        );
    }
    assert!(sort_key("/a, /b desc", "-0.0", 2) < sort_key("/a, /b desc", "0", 1));
    assert!(sort_key("/a ASC TEXT", "10", 0) < sort_key("/a TEXT ASC", "9", 0));
    assert!(sort_key("/a", r#""long text""#, 0).size() > sort_key("/a", "null", 0).size());
    refused(Ordering::parse("/a UP"), "position 4:");
    refused(Ordering::parse("/a,"), "position 4:");
    refused(Ordering::parse(&["/a"; 17].join(",")), "16 fields");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn neighbouring_integers_sort_exactly(low in i128::MIN..i128::MAX, shift in 0..128) {
        let low = low >> shift;
        let key = |number: i128| sort_key("/a", &number.to_string(), 0);
        prop_assert!(key(low) < key(low + 1));
    }
}
