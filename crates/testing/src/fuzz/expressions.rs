//! An input is an expression, tried in all three syntaxes, and two bodies to evaluate it on.

use std::sync::LazyLock;

use atmiq_proto::{
    format::{
        event::Event,
        expression::{self, broker::EventFilter},
        record::{self, Condition, Difference, Document, KeyFields, Ordering},
        ubf::Ubf,
    },
    model::{BufferType, Filter, Rules},
};

use super::{events, joined, parts, ubf};

static BUFFER: LazyLock<Vec<u8>> = LazyLock::new(ubf::sample);
static EVENT: LazyLock<Event> = LazyLock::new(events::sample);

fn assert_same_negated_twice(text: &str, not: &str, holds: impl Fn(&str) -> Option<bool>) {
    if let Some(plain) = holds(text)
        && let Some(negated) = holds(&format!("{not}({not}({text}))"))
    {
        assert_eq!(negated, plain);
    }
}

fn in_ubf_syntax(text: &str, rules: &Rules) -> bool {
    let parse =
        |text: &str| expression::ubf::parse(text.as_bytes(), &|name| ubf::NAMES.id(name), rules);
    let buffer = Ubf::open(&BUFFER).unwrap();
    assert_same_negated_twice(text, "!", |text| parse(text).ok()?.holds(&buffer).ok());
    parse(text).is_ok()
}

fn in_broker_syntax(text: &str) -> bool {
    let Ok(filter) = EventFilter::parse(text) else {
        return false;
    };
    let _ = filter.matches(&EVENT, None);
    let _ = (
        filter.undeclared_field(&events::ORDER),
        filter.uses_only_envelope(),
    );
    assert_same_negated_twice(text, "not ", |text| {
        let filter = EventFilter::parse(text).ok()?;
        filter.matches(&EVENT, Some(&events::ORDER)).ok()
    });
    true
}

fn in_topic_syntax(text: &str, json: &[u8]) -> bool {
    let fields =
        ["L", "NAME", "SUB"].map(|name| (name.to_owned(), ubf::NAMES.id(name).unwrap().code()));
    let compile = |text: &str| {
        let fields = fields.to_vec();
        Condition::compile(&Filter {
            fields,
            ..text.into()
        })
        .ok()
    };
    let (ordering, key) = (Ordering::parse(text), KeyFields::parse(&[text.to_owned()]));
    let documents = [
        Document::new(BufferType::Json, json),
        Document::new(BufferType::Ubf, &BUFFER),
    ];
    for document in &documents {
        let _ = ordering.as_ref().map(|ordering| ordering.key_of(document));
        let _ = key.as_ref().map(|key| key.key_of(document));
    }
    let Some(condition) = compile(text) else {
        return ordering.is_ok();
    };
    let negated = compile(&format!("NOT ({text})"));
    for document in &documents {
        // With NULL neither may hold, but never both.
        assert!(
            !(condition.holds(document) && negated.as_ref().is_some_and(|n| n.holds(document)))
        );
    }
    true
}

/// A subscriber that merges a delta has nothing left to be told.
fn check_delta(before: &[u8], after: &[u8]) {
    let difference =
        |from: &[u8]| record::difference(BufferType::Json, from, after, &KeyFields::default());
    let _ = record::merge(BufferType::Json, before, after);
    if let Difference::Changed(delta) = difference(before) {
        let merged = record::merge(BufferType::Json, before, &delta).unwrap();
        // Where a name repeats, no difference is worked out at all.
        assert!(!matches!(difference(&merged), Difference::Changed(_)));
    }
}

pub(super) fn run(input: &[u8]) -> bool {
    let [text, json, next_json] = parts(input);
    let text = &*String::from_utf8_lossy(text);
    check_delta(json, next_json);
    in_ubf_syntax(text, &Rules::ENDUROX)
        | in_ubf_syntax(text, &Rules::TUXEDO)
        | in_broker_syntax(text)
        | in_topic_syntax(text, json)
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let before = br#"{"a":1,"b":{"c":[2.5,"x\u00e9",null],"d":true},"s":"Text"}"#;
    let after = br#"{"a":2,"b":{"c":[],"d":true,"e":-1e3},"s":"Text"}"#;
    [
        "L[1] / 2 + S * -3 % 4 >= 16 && !(NAME %% 'A.*' || D < 1.5e3) ^ (L[?] == 2)",
        "SUB.NAME != 'it\\'s' || ~F",
        "/a BETWEEN 0 AND 2 AND NOT (/b/c[0] * 2 IN (5, 'x') OR /s LIKE '^T.x+') OR /SUB/NAME IS NULL",
        "INSTR_I(/s, 'ex') - /a MOD 2 > 0 AND /NAME NOT BEGINS WITH ('a', \"b\")",
        "/b/c DESC, /s TEXT",
        "rows[1].count * price > 1 and startsWith(_env.pubId, \"s\") {hint: IncludeDeliver=true}",
        "(id << 2 & 12) != 0 or not regexpMatch(substring(name + toString(due), 0, 5), \"^A[a-z]+\")",
        "due > date(2020, 2, 29, 1, 2, 3) && charAt(toUpperCase(note), 1) = 'N' || toInt(\"4\") % 3 = 1",
    ]
    .map(|text| joined(&[text.as_bytes(), before, after]))
    .into()
}
