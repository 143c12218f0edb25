use proptest::{prelude::*, sample::select};

use super::{Mistake, Pattern, Patterns, Unit};

fn compile(source: &str) -> Result<Pattern, Mistake> {
    Patterns::new(Unit::Character).anywhere(source.as_bytes())
}

#[test]
fn a_class_of_unicode_costs_little_more_than_one_of_ascii() {
    for class in [r"\w", r"\p{L}", r"(?i)[\w.-]", r"\S", ".", "[^,]"] {
        let size = |class, count| {
            compile(&format!("^{class}{{1,{count}}}$"))
                .unwrap()
                .footprint()
        };
        let growth = |class| size(class, 999) - size(class, 99);
        assert!(growth(class) < 4 * growth("[a-z0-9_]"), "{class}");
    }
}

#[test]
fn the_patterns_of_an_expression_share_one_limit() {
    let count = |mut patterns: Patterns, source: &str| {
        let compiled = std::iter::from_fn(|| patterns.anywhere(source.as_bytes()).ok());
        compiled.count()
    };
    for new in [|| Patterns::new(Unit::Character), Patterns::posix] {
        assert_eq!(count(new(), r"^[a-z0-9._]+@\w{2,9}$"), 64);
        assert!(count(new(), "^.{1,999}$") >= 4);
        assert!(count(new(), "a{5000}") <= 6);
    }
    assert_eq!(count(Patterns::new(Unit::Byte), "a{5000}"), 64);
}

#[test]
fn classes_that_take_long_to_work_out_are_refused_beforehand() {
    for (flags, class, allowed, refused) in [
        ("", r"\w", 300, 400),
        ("", "[^é]", 500, 1200),
        ("(?i)", r"\pL", 25, 30),
        ("(?i)", r"[\D.]", 2, 3),
        ("(?i)", r"[\s\S.]", 2, 3),
        ("(?i)", r"[\w\W.]", 1, 2),
        ("(?i)", r"[\W_]", 25, 30),
        ("(?i)", r"\p{any}", 2, 3),
        ("(?i)", r"[a-\x{10ffff}]", 2, 3),
        ("(?-u)(?iu)", "[[^a]b]", 2, 3),
    ] {
        let repeated = |count| compile(&(flags.to_owned() + &class.repeat(count)));
        assert!(repeated(allowed).is_ok(), "{class}");
        assert!(repeated(refused).unwrap_err().cause.contains("classes"));
    }
}

#[test]
fn the_usual_ways_to_write_any_character_cost_nothing() {
    let source = r"(?i)a[\s\S]*b[\W\w]*c(?:[\d\D]|x)+".repeat(10);
    assert!(
        compile(&source)
            .unwrap()
            .matches("A\nBéCé".repeat(10).as_bytes())
    );
}

const PARTS: &[&str] = &[
    r"[\s\S]",
    r"(?-s)[\W\w]",
    r"\w",
    r"\W",
    r"\d+",
    r"\s?",
    r"\b",
    r"\B",
    r"\p{Lu}",
    r"\PL*",
    ".",
    "[^é]",
    "[à-ÿ]",
    "[aЖ-я]{2}",
    "é",
    "ſ",
    "k",
    "(?i)",
    "^",
    "$",
    "|",
    "(ß|中)",
    r"(?-u:\b)",
    r"(?-u:\w)",
    r"(?-u:\xc3)",
    r"[\x{d7ff}-\x{e000}]",
    r"[^\x{10ffff}]",
];

proptest! {
    #[test]
    fn stand_ins_change_no_answer(
        parts in prop::collection::vec(select(PARTS), 1..5),
        subjects in prop::collection::vec("[ak1 ,éÉèßſKЖж٣中\u{80}\u{a0}\u{d7ff}\u{e000}😀\u{10ffff}]{0,4}", 60),
    ) {
        let source = parts.concat();
        let (ours, plain) = (compile(&source).unwrap(), regex::bytes::Regex::new(&source).unwrap());
        for subject in subjects {
            prop_assert_eq!(ours.matches(subject.as_bytes()), plain.is_match(subject.as_bytes()));
        }
    }
}
