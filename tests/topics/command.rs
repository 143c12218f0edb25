//! `atmiq publish`, `subscribe` and `query`.

use crate::common::{Site, fails, succeeds};

const KEYED: &str = "[topic.stock]\nkey = ['/n']";

fn lines(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers
        .into_iter()
        .map(|n| format!("{{\"n\":{n}}}\n"))
        .collect()
}

fn stocked() -> Site {
    let site = Site::configured(KEYED);
    succeeds(site.run(&["publish", "stock"], lines(1..=5).as_bytes()));
    site
}

fn subscribe(site: &Site, options: &[&str]) -> String {
    succeeds(site.run(
        &[&["subscribe", "stock", "--until-completed"], options].concat(),
        b"",
    ))
}

#[test]
fn publish_reads_untidy_input_and_goes_on_after_a_refusal() {
    let site = Site::configured(KEYED);
    let input = "\u{feff}{\"n\":1}\r\n\r\n \n{\"x\":0}\r\n{\"n\":2}";
    fails(
        site.run(&["publish", "stock"], input.as_bytes()),
        1,
        "line 4: ",
    );
    assert_eq!(subscribe(&site, &["--from", "epoch"]), lines([1, 2]));
    fails(site.run(&["publish", "stock"], b"\xff\xfe{\0"), 1, "UTF-16");
}

#[test]
fn json_as_people_save_it_gives_the_same_messages() {
    let clean = "{\"n\":1,\"s\":\"ë]\\\"\"}\n{\"n\":2,\"a\":[3]}\n";
    let indented = "{\n  \"n\": 1,\n  \"s\": \"ë]\\\"\"\n}\n{\"n\": 2, \"a\": [\n\n3\n]}";
    let marked = format!("\u{feff}{}", indented.replace('\n', "\r\n"));
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let flush_left = indented.replace("\n  ", "\n");
    let texts = [
        clean,
        indented,
        &flush_left,
        &marked,
        &clean.replace('\n', "\r"),
    ];
    let site = Site::configured("");
    for bytes in texts.map(Vec::from).into_iter().chain([utf16]) {
        succeeds(site.run(&["publish", "stock"], &bytes));
        assert_eq!(
            subscribe(&site, &["--from", "epoch"]).replace(' ', ""),
            clean
        );
        succeeds(site.run(&["topic", "purge", "stock", "--yes"], b""));
    }
}

#[test]
fn what_is_not_json_is_refused_by_line() {
    let site = Site::configured("");
    let cases: [(&[u8], &str); 6] = [
        (b"hello", "expected value"),
        (b"{\"s\":\"K\xf6rn\"}", "byte 8 is not UTF-8"),
        (b"{\"n\":1}{\"n\":2}", "trailing characters"),
        (b"{\"n\":NaN}", "expected value"),
        (b"{\"n\":[", "EOF"),
        (b"{\n \"n\": [\n  1\n ],\n}", "key must be a string"),
    ];
    for (line, cause) in cases {
        let input = [lines([1]).as_bytes(), line, b"\n", lines([2]).as_bytes()].concat();
        let said = format!("line 2: the body is not JSON: {cause}");
        fails(site.run(&["publish", "stock"], &input), 1, &said);
    }
    assert_eq!(
        subscribe(&site, &["--from", "epoch"]),
        lines([1, 2]).repeat(6)
    );
    for export in [
        "[\n{\"n\": 1},\n{\"n\": 2}\n]\n",
        "[{\"n\": 1},\n{\"n\": 2}]",
        "[{\n \"n\": 1\n}, {\n \"n\": 2\n}]",
    ] {
        let output = site.run(&["publish", "stock"], export.as_bytes());
        fails(output, 1, "line 1: an array over several lines");
    }
    succeeds(site.run(&["publish", "stock"], br#"{"half": "\ud83d"}"#));
    succeeds(site.run(&["publish", "stock", "--type", "string"], b"hello"));
}

#[test]
fn a_part_of_a_value_is_not_published_as_a_message() {
    let site = Site::configured("");
    let publish = |text: &str| site.run(&["publish", "stock"], text.as_bytes());
    let order = "{\"items\":[\n{\"n\":8},\n{\"n\":9}\n]}";
    succeeds(publish(order));
    let cut = order.replace("]}", &lines([1]));
    fails(publish(&cut), 1, "(lines 1 to 3 are left out)");
    fails(
        publish(&format!("{{\"n\":\n{}", lines([2, 3]))),
        1,
        "1 refused",
    );
    assert_eq!(
        subscribe(&site, &["--from", "epoch"]).replace([' ', '\n'], ""),
        [order, &lines(1..=3)].concat().replace('\n', "")
    );
}

#[test]
fn publish_is_safe_to_run_again() {
    let site = Site::configured("");
    let publish = ["publish", "stock", "--client", "loader", "--first-seq", "1"];
    succeeds(site.run(&publish, lines(1..=3).as_bytes()));
    let again = site.run(&publish, lines(1..=4).as_bytes());
    assert!(String::from_utf8_lossy(&again.stderr).contains("3 dropped as duplicates"));
    succeeds(again);
    succeeds(site.run(&publish[..4], lines([5]).as_bytes()));
    assert_eq!(subscribe(&site, &["--from", "epoch"]), lines(1..=5));
}

#[test]
fn subscribe_starts_filters_and_stops() {
    let site = stocked();
    assert_eq!(subscribe(&site, &[]), "");
    for time in ["2001-01-01T00:00:00", "20010101T000000"] {
        assert_eq!(
            subscribe(&site, &["--from", time, "--filter", "/n > 3"]),
            lines([4, 5])
        );
    }
    let first = subscribe(&site, &["--from", "epoch", "--count", "1", "--bookmarks"]);
    let (bookmark, line) = first.split_once('\t').unwrap();
    assert_eq!(line, lines([1]));
    assert_eq!(subscribe(&site, &["--from", bookmark]), lines(2..=5));
}

#[test]
fn subscribe_resumes_where_it_stopped() {
    let mut site = stocked();
    assert_eq!(
        subscribe(&site, &["--resume", "a", "--count", "2"]),
        lines([1, 2])
    );
    assert_eq!(subscribe(&site, &["--resume", "b", "--from", "now"]), "");
    site.crash_and_restart();
    assert_eq!(subscribe(&site, &["--resume", "a"]), lines(3..=5));
    succeeds(site.run(&["publish", "stock"], lines([6]).as_bytes()));
    for name in ["a", "b"] {
        assert_eq!(subscribe(&site, &["--resume", name]), lines([6]));
        assert_eq!(subscribe(&site, &["--resume", name]), "");
    }
    assert_eq!(
        subscribe(&site, &["--resume", "a", "--reset"]),
        lines(1..=6)
    );
    assert_eq!(subscribe(&site, &["--resume", "b"]), "");
}

#[test]
fn query_pages_and_counts() {
    let site = stocked();
    let query = [
        "query",
        "stock",
        "--filter",
        "/n > 1",
        "--order-by",
        "/n DESC",
        "--top",
        "2",
        "--skip",
        "1",
        "--stats",
    ];
    let output = site.run(&query, b"");
    assert_eq!(output.stderr, b"5 examined, 4 matched, 2 returned\n");
    assert_eq!(succeeds(output), lines([4, 3]));
    fails(site.run(&["query", "news"], b""), 1, "not keyed");
}

#[test]
fn a_bad_filter_or_pattern_names_its_position() {
    let site = stocked();
    for verb in ["query", "subscribe"] {
        fails(
            site.run(&[verb, "stock", "--filter", "/n > > 1"], b""),
            1,
            "position 6",
        );
        fails(site.run(&[verb, "--regex", "sto(ck"], b""), 1, "position 4");
    }
}
