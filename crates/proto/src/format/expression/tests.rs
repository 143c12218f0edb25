use std::sync::LazyLock;

use proptest::prelude::*;

use super::{MAX_DEPTH, MAX_LEN, MAX_PATTERNS, ubf::parse};
use crate::{
    format::ubf::{
        ErrorKind, Result, Ubf,
        tests::{from_text, names, seeded},
    },
    model::Rules,
};

static BUFFER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let text = "COUNT\t0\nTOTAL\t10\nTOTAL\t9007199254740993\nGRADE\tM\nRATE\t0.1\nPRICE\t2.5\n\
        NAME\tJohn\nNAME\t010\nNAME\tit's\nBLOB\t\\ff\\00\\0a\n\
        ITEM\t\nITEM\t\n\tTOTAL\t3\n\tTOTAL\t4\n\tITEM\t\n\t\tCITY\tRiga\n";
    from_text(text).unwrap()
});

fn evaluate_by(rules: &Rules, text: &str) -> Result<bool> {
    parse(text.as_bytes(), &|name| names().id(name), rules)?.holds(&Ubf::open(&BUFFER)?)
}

fn evaluate(text: &str) -> Result<bool> {
    evaluate_by(&Rules::TUXEDO, text)
}

#[test]
fn each_product_gets_its_own_answer() {
    let (yes, no, fault) = (Some(true), Some(false), None);
    for (text, endurox, tuxedo) in [
        ("NAME %% 'oh'", yes, no),
        ("NAME %% '^Jo'", yes, no),
        ("NAME !% 'oh'", no, yes),
        ("NAME %% '^oh'", no, no),
        ("NAME[?] %% 't.'", yes, no),
        ("TOTAL[5] == 0", no, yes),
        ("TOTAL[5] != 0", yes, no),
        ("TOTAL[5] < 1 || 1 >= TOTAL[5]", no, yes),
        ("TOTAL[5] + 1 == 1", yes, yes),
        ("CITY == ''", no, yes),
        ("CITY == CITY", no, yes),
        ("CITY %% '.*'", no, yes),
        ("CITY !% '.*'", yes, no),
        ("CITY[?] != 'x'", yes, no),
        ("CITY[?] == ''", no, no),
        ("ITEM[7].TOTAL == 0", no, yes),
        ("!COUNT", no, yes),
        ("!CITY && !!NAME && !0", yes, yes),
        ("RATE + 0.2 == 0.3", yes, no),
        ("RATE + 0.2 != 0.3", no, yes),
        ("PRICE == 2.50001", no, no),
        ("TOTAL[1] == 9007199254740992", no, no),
        ("5 / COUNT == 0 && 5.5 / 0. == 0", yes, fault),
        ("5 % COUNT == 5", yes, fault),
        ("7.9 % 2.9 == 1 && 7.9 % 0.5 == 7", yes, no),
        ("2 ^ 1", no, yes),
        ("(2 ^ 0) == 1", yes, no),
        ("0.5 ^ 0", yes, no),
        ("'007' == 7", yes, no),
        ("10 < '9'", no, yes),
        ("'7' == 3 + 4 && 2.5 == '2.500000'", yes, yes),
    ] {
        let answers = [Rules::ENDUROX, Rules::TUXEDO].map(|rules| evaluate_by(&rules, text).ok());
        assert_eq!(answers, [endurox, tuxedo], "{text}");
    }
}

#[track_caller]
fn check(holding: &[&str], failing: &[&str]) {
    for (texts, expected) in [(holding, true), (failing, false)] {
        for text in texts {
            assert_eq!(evaluate(text), Ok(expected), "{text}");
        }
    }
}

#[test]
fn operators_bind_and_compute_as_in_c() {
    check(
        &[
            "1 + 2 * 3 == 7",
            "10 - 3 - 2 == 5",
            "7 / 2 == 3 && 7 / 2. == 3.5 && -7 % 4 == -3",
            "1 || 0 && 0",
            "2 < 3 == 1",
            "(6 ^ 3) == 5 && ~0 == -1 && !!5 == +1",
            "9223372036854775807 + 1 > 9e18 && 1e38 < 170141183460469231731687303715884105727 * 2",
            "TOTAL * PRICE >= 25 && PRICE <= .25e1",
            "1 || 1 / 0",
        ],
        &["(1 || 0) && 0", "1 == 1 ^ 2 == 2", "0 && 1 / 0", "0.0"],
    );
}

#[test]
fn a_field_alone_asks_for_presence_and_a_missing_one_reads_as_empty() {
    check(
        &[
            "COUNT",
            "(TOTAL[1])",
            "ITEM[?]",
            "!CITY",
            "!COUNT",
            "!LINK",
            "CITY == ''",
            "NAME ^ CITY",
        ],
        &[
            "CITY",
            "TOTAL[2]",
            "+COUNT",
            "!NAME",
            "!ITEM",
            "TOTAL[5] != 0",
            "CITY[?] == ''",
        ],
    );
}

#[test]
fn quotes_decide_whether_a_comparison_is_of_text() {
    check(
        &[
            "NAME[1] == 10 && NAME[1] == TOTAL && NAME[1] + 1 == '11'",
            "TOTAL == '10' && TOTAL < '9'",
            "GRADE == 'M' && NAME < GRADE",
            "RATE == 0.1",
            r"NAME == 'Joh\6e' && NAME[2] == 'it\'s' && BLOB == '\ff\00\0a'",
        ],
        &["NAME[1] == '10'", "TOTAL[1] == 9007199254740992"],
    );
}

#[test]
fn a_pattern_matches_the_whole_value() {
    check(
        &[
            "NAME %% 'J.*n'",
            "NAME !% 'oh'",
            "TOTAL %% '[0-9]+'",
            r"PRICE %% '2\.50*'",
            r"BLOB %% '\ff..'",
        ],
        &["NAME %% 'Jo|x'", "NAME !% 'John|Joan'"],
    );
}

#[test]
fn patterns_have_posix_s_syntax() {
    check(
        &[
            r"'\\' %% '[\.]' && '\\]' %% '[\]]' && ']' %% '[]a]' && 'x' %% '[^]a]'",
            "'&' %% '[a&&b]' && '[' %% '[[]' && '.' %% '[--/]' && '-' %% '[a-]'",
            r"NAME %% '[[:upper:]][[:lower:]_]\w{2}' && 'a+' %% 'a\+?'",
            r"'ö' %% '..' && BLOB %% '[\80-\ff].*'",
        ],
        &["'b' %% '[^a-c]'", "'-' %% '[a-c]'"],
    );
    for pattern in [
        r"\d+",
        r"[\w]",
        "a+?",
        "(a)$0",
        "[[:number:]]",
        "[[=a=]]",
        "[a",
    ] {
        let error = evaluate(&format!("NAME %% '{pattern}'")).unwrap_err();
        assert!(
            error
                .message
                .starts_with("position 9: bad regular expression"),
            "{error}"
        );
    }
}

#[test]
fn any_occurrence_and_nested_fields_are_reached() {
    check(
        &[
            "NAME[?] == '010' && NAME[?] != '010' && 11 < TOTAL[?] && NAME[?] %% 'it.s'",
            "ITEM[1].TOTAL[?] == 4 && ITEM[1].ITEM.CITY == 'Riga' && ITEM[7].TOTAL == 0",
        ],
        &["NAME[?] == 'Jo'", "ITEM.TOTAL", "ITEM[7].TOTAL"],
    );
}

#[test]
fn a_mistake_gives_its_position_and_cause() {
    use ErrorKind::*;
    for (text, kind, message) in [
        ("", Syntax, "position 1: expected a field, a number"),
        ("GRADE = 'M'", Syntax, "7: expected an operator, found =;"),
        ("NAME == \"x\"", Syntax, "strings go in single quotes"),
        ("(1 + 2", Syntax, "position 7: expected ), found the end"),
        ("1 && 'abc", Syntax, "6: the string has no closing quote"),
        ("NAME[-1]", Syntax, "6: expected an occurrence number"),
        ("1e999", Syntax, "1: the number is too large"),
        ("1 + NOPE", BadName, "5: no field table has \"NOPE\""),
        ("ITEM == 1", BadOperation, "only be tested for presence"),
        ("FORM", BadOperation, "VIEW fields are not supported"),
        ("NAME.CITY", Syntax, "has no fields inside it"),
        ("1 + TOTAL[?]", Syntax, "5: [?] cannot be used in arith"),
        ("NAME[?] == CITY[?]", Syntax, "only one side may have [?]"),
        ("NAME %% CITY", Syntax, "9: expected a regular expression"),
        ("NAME %% 'a)|(b'", Syntax, "expression: unopened group"),
        ("NAME %% '(a{999}){999}'", Syntax, "exceeds size limit"),
        ("TOTAL / COUNT", InvalidArgument, "divides by zero"),
    ] {
        let error = evaluate(text).unwrap_err();
        assert!(
            error.kind == kind && error.message.contains(message),
            "{text}: {error:?}"
        );
    }
}

#[test]
fn size_and_nesting_have_limits() {
    let refusal = |text: String| evaluate(&text).unwrap_err().message;
    // An operand is a level of the tree, and brackets are not.
    for (open, close, operand) in [("(", ")", 0), ("-", "", 1), ("", "+1", 1)] {
        let nest =
            |levels: usize| open.repeat(levels - operand) + "1" + &close.repeat(levels - operand);
        assert_eq!(evaluate(&nest(MAX_DEPTH)), Ok(true));
        assert!(refusal(nest(MAX_DEPTH + 1)).contains("nest at most 64 deep"));
        assert!(refusal(nest(8000)).contains("nest at most 64 deep"));
    }
    assert_eq!(evaluate(&("0||".repeat(MAX_LEN / 3) + "1")), Ok(true));
    assert!(refusal(" ".repeat(MAX_LEN) + "1").contains("at most 16384 bytes"));
    let patterns = |count| "NAME %% 'x' ||".repeat(count) + "1";
    assert_eq!(evaluate(&patterns(MAX_PATTERNS)), Ok(true));
    assert!(refusal(patterns(MAX_PATTERNS + 1)).contains("at most 64 regular"));
}

/// A fully bracketed expression, and its value.
fn arithmetic() -> impl Strategy<Value = (String, i64)> {
    type Operator = (&'static str, fn(i64, i64) -> i64);
    const OPERATORS: [Operator; 8] = [
        ("+", |a, b| a + b),
        ("-", |a, b| a - b),
        ("*", |a, b| a * b),
        ("^", |a, b| a ^ b),
        ("<", |a, b| (a < b).into()),
        ("!=", |a, b| (a != b).into()),
        ("&&", |a, b| (a != 0 && b != 0).into()),
        ("||", |a, b| (a != 0 || b != 0).into()),
    ];
    let leaf = (-9..9_i64).prop_map(|number| (number.to_string(), number));
    leaf.prop_recursive(4, 16, 2, |inner| {
        let operator = prop::sample::select(&OPERATORS);
        (inner.clone(), operator, inner).prop_map(|(left, (symbol, apply), right)| {
            (
                format!("({}{symbol}{})", left.0, right.0),
                apply(left.1, right.1),
            )
        })
    })
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn an_expression_has_the_value_that_rust_computes((text, value) in arithmetic()) {
        prop_assert_eq!(evaluate(&format!("{text} == {value}")), Ok(true));
    }

    #[test]
    fn junk_has_a_value_or_an_error_with_a_position(
        text in r"(NAME|TOTAL|ITEM|\[\?\]|\[1\]|'a*'|%%|&&|==|[-+*/%^<!~()\[\]'\\.e01é ]){0,8}",
    ) {
        if let Err(error) = evaluate(&text) {
            let position = error.message.strip_prefix("position ").and_then(|rest| {
                rest.split(':').next()?.parse::<usize>().ok()
            });
            let is_located = position.is_some_and(|position| position <= text.len() + 1);
            prop_assert!(is_located || error.message.contains("divides by zero"), "{error}");
        }
    }
}
