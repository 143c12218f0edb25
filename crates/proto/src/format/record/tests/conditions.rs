use super::*;
use crate::{
    format::record::{json::MAX_DEPTH, names::fields_in},
    model::{Dialect, Filter},
};

const ORDER: &str = r#"{"id": 7, "price": 2.5, "name": "Jo\u00e9 Smith", "code": "010", "ok": true,
    "none": null, "blank": "", "empty": [], "tags": ["a", "b"], "sizes": [1, 9], "order-id": 3,
    "big": 9007199254740993, "to": {"@x": 1}, "lines": [{"n": 1}, {"n": 2}]}"#;

fn compile(text: &str) -> Result<Condition> {
    let fields = fields_in(text, names());
    Condition::compile(&Filter {
        fields,
        ..text.into()
    })
}

/// True, false, or unknown: that for which neither a filter nor its negation holds.
fn truth(text: &str, document: &Document) -> Option<bool> {
    let holds = |text: &str| compile(text).unwrap().holds(document);
    let is_true = holds(text);
    (is_true != holds(&format!("NOT ({text})"))).then_some(is_true)
}

#[track_caller]
fn check(document: &Document, expected: Option<bool>, filters: &[&str]) {
    for text in filters {
        assert_eq!(truth(text, document), expected, "{text}");
    }
}

#[test]
fn operators_bind_and_compute() {
    check(
        &json(ORDER),
        Some(true),
        &[
            "1=1 or 1=0 and 1=0",
            "/id == 7 AND /id <> 8 AND /id != 6 AND /id <= 7 AND NOT /id < 7",
            "1 + /id * 2 = 15 AND /id / 2 = 3.5 AND 10 - 3 - 2 = 5",
            "-/id % 4 = -3 AND /id MOD -4 = 3",
            "/id BETWEEN 7 AND 7 AND /price NOT BETWEEN 3 AND 4",
            "/id IN (1, 3 + 4) AND /id NOT IN (1, 2)",
            "/ok AND /ok = TRUE AND /to/@x = 1 AND /'order-id' = 3",
            "/big > 9007199254740992.0",
        ],
    );
}

#[test]
fn strings_match_and_convert_only_against_numbers() {
    check(
        &json(ORDER),
        Some(true),
        &[
            r#"/name = "Joé Smith" AND /name != 'joé smith' AND 'it\'s' = "it's""#,
            "/name BEGINS WITH 'Jo' AND /name ENDS WITH ('x', 'th') AND /name NOT ENDS WITH 'Jo'",
            "INSTR(/name, 'S') = 6 AND INSTR(/name, 's') = 0 AND INSTR_I(/name, 's') = 6",
            "STREQUAL_I(/tags, 'A')",
            r"/name LIKE 'é\sS' AND /name NOT LIKE 'J%' AND /id LIKE '^7$'",
            "/code = 10 AND /code != '10' AND /code + 1 = 11 AND /name > 1e300 AND 'nan' > 1",
        ],
    );
}

#[test]
fn null_is_unknown() {
    let order = json(ORDER);
    for path in ["/absent", "/none", "/blank", "/empty", "/tags[2]", "/id/x"] {
        check(&order, Some(true), &[&format!("{path} + 1 IS NULL")]);
        for test in [
            "= 1",
            "!= 1",
            "IN (1)",
            "LIKE ''",
            "BETWEEN 1 AND 2",
            "BEGINS WITH 'a'",
        ] {
            check(&order, None, &[&format!("{path} {test}")]);
        }
    }
    check(&order, Some(true), &["/none = 1 OR 1=1", "/to IS NOT NULL"]);
    check(
        &order,
        Some(false),
        &["/none = 1 AND 1=0", "/id BETWEEN NULL AND 1"],
    );
    check(
        &order,
        None,
        &["/none = 1 OR 1=0", "/id NOT IN (1, NULL)", "/to = 1"],
    );
}

#[test]
fn a_fault_is_no_match() {
    check(
        &json(ORDER),
        None,
        &["1 / 0 = 1", "1 % 0 = 1", "/name + 1 > 0"],
    );
}

#[test]
fn any_element_of_an_array_will_do() {
    check(
        &json(ORDER),
        Some(true),
        &[
            "/tags = 'a' AND /tags != 'a' AND /tags LIKE 'b' AND /tags[1] = 'b'",
            "/lines/n = 2 AND /lines[0]/n = 1 AND /sizes + 0 = 1 AND /sizes = /lines/n",
            "/sizes NOT BETWEEN 2 AND 8",
        ],
    );
}

#[test]
fn ubf_fields_go_by_name_or_id() {
    let body = from_text("TOTAL\t1\nTOTAL\t2\nRATE\t0.1\nNAME\tJo\nITEM\t\nITEM\t\n\tCITY\tRiga\n")
        .unwrap();
    check(
        &Document::new(BufferType::Ubf, &body),
        Some(true),
        &[
            "/TOTAL = 2 AND /TOTAL[0] = 1 AND /RATE = 0.1 AND /COUNT IS NULL AND /UNKNOWN IS NULL",
            "/ITEM/CITY = 'Riga' AND /ITEM[0]/CITY IS NULL",
            &format!("{} = 'Jo'", by_id("NAME")),
        ],
    );
    check(
        &Document::new(BufferType::Ubf, &body[1..]),
        Some(true),
        &["/NAME IS NULL"],
    );
}

fn for_events(text: &str, dialect: Option<Dialect>) -> Filter {
    Filter {
        text: text.into(),
        is_for_events: true,
        fields: fields_in(text, names()),
        dialect,
    }
}

#[test]
fn a_filter_that_format_1_stored_keeps_its_meaning() {
    let stored: Filter =
        serde_json::from_str(r#"{"text":"","is_for_events":true,"fields":[]}"#).unwrap();
    let body = from_text("NAME\thammer\nCOUNT\t0\n").unwrap();
    let fields = Document::new(BufferType::Ubf, &body);
    let text = Document::new(BufferType::String, "Körn".as_bytes());
    for (filter, document, expected) in [
        ("NAME %% 'mm'", &fields, [false, true, false]),
        (
            "TOTAL == 0 && !COUNT && 2 ^ 1",
            &fields,
            [true, false, true],
        ),
        (r"NAME %% '[\w]+' || 1", &fields, [true, false, false]),
        ("'007' == 7", &fields, [true, true, false]),
        ("^K..rn$", &text, [true, false, false]),
    ] {
        let dialects = [
            stored.dialect,
            Some(Dialect::Endurox),
            Some(Dialect::Tuxedo),
        ];
        let holds = |dialect| {
            Condition::compile(&for_events(filter, dialect))
                .unwrap()
                .holds(document)
        };
        assert_eq!(dialects.map(holds), expected, "{filter}");
    }
    let like = Filter {
        dialect: stored.dialect,
        ..r"/s LIKE '^K..rn$' OR /s LIKE '\w{999}'".into()
    };
    assert!(
        Condition::compile(&like)
            .unwrap()
            .holds(&json(r#"{"s":"Körn"}"#))
    );
}

#[test]
fn an_event_filter_on_a_field_that_no_table_has_is_refused() {
    let check = |text| Condition::check_new(&for_events(text, Some(Dialect::Endurox)));
    for text in ["TOTLA > 4", "NAME == 'x' && TOTLA", "TOTLA.CITY %% 'x'"] {
        refused(check(text), "no field table has \"TOTLA\"");
    }
    refused(check(r"NAME %% '\d+'"), "the syntax is POSIX's");
    for text in ["TOTAL > 4", "hello", "a|b", "<order>", "(?:state==ok)"] {
        check(text).unwrap();
    }
}

#[test]
fn patterns_match_characters() {
    let holds = |pattern: &str, document: &Document| {
        let filter = format!("/s LIKE '{pattern}' OR /NAME LIKE '{pattern}'");
        compile(&filter).unwrap().holds(document)
    };
    let (utf8, latin1) = (
        from_text("NAME\tKörn").unwrap(),
        from_text(b"NAME\tK\xf6rn").unwrap(),
    );
    let spellings = [
        json(r#"{"s":"Körn"}"#),
        json(r#"{"s":"K\u00f6rn"}"#),
        Document::new(BufferType::Ubf, &utf8),
        Document::new(BufferType::Ubf, &latin1),
    ];
    for pattern in [
        "[öü]",
        "^K[öü]rn$",
        "^K.rn$",
        "(?i)KÖRN",
        r"^\w{4,9}$",
        r"^K\p{Ll}rn",
    ] {
        assert!(
            spellings.iter().all(|body| holds(pattern, body)),
            "{pattern}"
        );
        assert!(!holds(pattern, &json(r#"{"s":"Bär"}"#)), "{pattern}");
    }
    assert!(holds(r"(?-u)K\xc3\xb6", &spellings[0]) && !holds("(?-u)K.r", &spellings[0]));
    assert!(TopicPattern::compile("^k.ln$").unwrap().matches("köln"));
    assert!(!TopicPattern::compile("[öü]").unwrap().matches("bär"));
}

#[test]
fn integers_compare_exactly() {
    let body =
        r#"{"id":18446744073709551614,"text":"18446744073709551614","low":-9223372036854775809}"#;
    check(
        &json(body),
        Some(true),
        &[
            "/id = 18446744073709551614 AND /id != 18446744073709551615",
            "/id = '18446744073709551614' AND /id != '18446744073709551613' AND /id = /text",
            "/id NOT IN (18446744073709551613, 18446744073709551615) AND /id < 18446744073709551616.0",
            "/id + 1 - /id = 1 AND /id % 10 = 4 AND /id LIKE '614$'",
            "/low < -9223372036854775808 AND /text > 18446744073709551613",
        ],
    );
}

#[test]
fn half_a_surrogate_pair_reads_as_a_replacement_character() {
    let body =
        r#"{"ok":1,"\udc00":2,"note":"cut \ud83d","mixed":"\ude00\ud83d\ud83d\ude00\ud83d\n"}"#;
    check(
        &json(body),
        Some(true),
        &[
            "/ok = 1 AND /note BEGINS WITH 'cut' AND /note LIKE '^cut .$' AND /'\u{fffd}' = 2",
            "/mixed = '\u{fffd}\u{fffd}\u{1f600}\u{fffd}\n'",
        ],
    );
}

#[test]
fn event_filters_depend_on_the_buffer_type() {
    let event = |text| Condition::compile(&for_events(text, Some(Dialect::Endurox)));
    let body = from_text("TOTAL\t5\n").unwrap();
    let documents = [
        Document::new(BufferType::Ubf, &body),
        Document::new(BufferType::String, b"hello"),
        Document::new(BufferType::Carray, b"hello"),
    ];
    let verdicts = |text| {
        documents
            .each_ref()
            .map(|body| event(text).unwrap().holds(body))
    };
    assert_eq!(verdicts("TOTAL > 4"), [true, false, false]);
    assert_eq!(verdicts("^h.l"), [false, true, false]);
    refused(event("(TOTAL"), "neither");
}

#[test]
fn mistakes_have_positions() {
    for (text, wanted) in [
        ("", "position 1:"),
        ("/a = ", "position 6:"),
        ("/a = 'x", "position 6:"),
        ("/a = 1 b", "position 8:"),
        ("/a[x]", "position 4:"),
        ("/a NOT 1", "position 8:"),
        ("INSTR(/a)", "two arguments"),
        (
            "/a LIKE 'ab('",
            "position 9: bad regular expression, at its byte 3",
        ),
        ("/a LIKE '(a{999}){999}'", "size limit"),
        ("/a LIKE 'öö('", "at its byte 5"),
    ] {
        refused(compile(text), wanted);
    }
    refused(TopicPattern::compile("é.["), "position 4:");
    let pattern = TopicPattern::compile("ord.rs").unwrap();
    assert!(pattern.matches("eu.orders.new") && !pattern.matches("trades"));
}

#[test]
fn filters_have_limits() {
    for (open, close) in [
        ("(", ")"),
        ("NOT ", ""),
        ("-", ""),
        ("1+", ""),
        ("INSTR(1,", ")"),
    ] {
        let nested = |depth| compile(&format!("{}1{}", open.repeat(depth), close.repeat(depth)));
        assert!(nested(64).unwrap().holds(&json("{}")), "{open}");
        refused(nested(65), "64 deep");
    }
    refused(
        compile(&format!(
            "{}1{}",
            "(".repeat(9),
            format!("{})", "+1".repeat(9)).repeat(9)
        )),
        "64 deep",
    );
    refused(compile(&" ".repeat(16385)), "16384 bytes");
    refused(compile(&"/a".repeat(65)), "64 steps");
    refused(compile(&["/a LIKE 'a'"; 65].join(" OR ")), "64 regular");
    assert!(
        compile(&["/id + 1 = 8"; 1000].join(" AND "))
            .unwrap()
            .holds(&json(ORDER))
    );
}

#[test]
fn json_that_is_broken_or_too_deep_has_no_fields() {
    let nested = |depth| format!(r#"{{"a":{}1{}}}"#, "[".repeat(depth), "]".repeat(depth));
    check(&json(&nested(MAX_DEPTH - 1)), Some(true), &["/a = 1"]);
    for body in [
        &nested(MAX_DEPTH),
        &nested(100_000),
        r#"{"a":1"#,
        r#"{"a":"\ud80"}"#,
        "",
    ] {
        check(&json(body), Some(true), &["/a IS NULL"]);
    }
}

#[test]
fn two_long_arrays_compare_without_trying_every_pair() {
    let [a, b] = [0, 1].map(|odd| (0..50_000).map(|n| 2 * n + odd).collect::<Vec<_>>());
    let body = serde_json::json!({"a": a, "b": b}).to_string();
    assert!(!compile("/a = /b").unwrap().holds(&json(&body)));
}

fn mixed_array() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec(r#"1|2|2\.0|10|"2"|"02"|"10"|"x"|null"#, 0..4)
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn arrays_compare_as_their_pairs_do(a in mixed_array(), b in mixed_array(), operator in "=|!=|<|<=|>|>=") {
        let body = format!(r#"{{"a":[{}],"b":[{}]}}"#, a.join(","), b.join(","));
        let pairs: Vec<_> = (0..a.len().max(1))
            .flat_map(|i| (0..b.len().max(1)).map(move |j| (i, j)))
            .map(|(i, j)| format!("/a[{i}] {operator} /b[{j}]"))
            .collect();
        let whole = truth(&format!("/a {operator} /b"), &json(&body));
        prop_assert_eq!(whole, truth(&pairs.join(" OR "), &json(&body)));
    }

    #[test]
    fn junk_is_refused_with_a_position_or_evaluated(
        text in r#"(/id|/tags| NOT | AND | IN | LIKE |INSTR|1|[-+*/%=<(),'"\\\[\] .eé]|\PC){0,8}"#,
    ) {
        match compile(&text) {
            Ok(condition) => {
                let negated = compile(&format!("NOT ({text})")).unwrap();
                prop_assert!(!(condition.holds(&json(ORDER)) && negated.holds(&json(ORDER))));
            }
            refusal => refused(refusal, "position "),
        }
    }
}
