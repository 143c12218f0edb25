//! What makes a message a duplicate, and which fields the checks need.

use super::{Disposition::*, *};

fn about(patient: &str, id: &str, number: impl std::fmt::Display) -> String {
    hl7("LAB", id, number).replace("PID|1", &format!("PID|{patient}"))
}

impl Bench {
    fn fate(&mut self, message: String) -> (Disposition, bool) {
        let answer = self.offer(message).unwrap();
        (answer.disposition, answer.reused)
    }

    fn patients(&mut self, ending: &str) -> String {
        let patient = |message: &Message| {
            let text = str::from_utf8(&message.content.data).unwrap();
            text.split_once("PID|").unwrap().1.trim().to_owned()
        };
        let patients: Vec<_> = self.drain(ending).iter().map(patient).collect();
        patients.join(" ")
    }
}

#[test]
fn a_different_message_under_a_used_control_id_or_number_is_delivered_and_counted() {
    let mut bench = Bench::new("");
    let messages = [
        (about("Quill", "a", 1), (Released, false)),
        (about("Marsh", "a", 2), (Released, true)),
        (about("Fern", "b", 2), (Released, true)),
        (about("Reed", "a", 1), (Released, true)),
        (about("Moss", "a", ""), (Unnumbered, true)),
        (about("Lake", "c", 4), (Held, false)),
        (about("Hill", "c", 4), (Held, true)),
        (about("Dale", "d", 3), (Released, false)),
    ];
    for (message, expected) in &messages {
        assert_eq!(bench.fate(message.clone()), *expected, "{message}");
        bench.0.restart();
        assert_eq!(bench.fate(message.clone()), (Duplicate, false), "{message}");
    }
    for (message, _) in messages {
        assert_eq!(bench.fate(message), (Duplicate, false));
    }
    let recent = bench.recent().into_iter();
    let recent: Vec<_> = recent.filter(|i| i.kind == IncidentKind::Reused).collect();
    let queues = [&recent[0].queue, &recent[4].queue];
    assert_eq!(queues, ["SEQUENCER/adt.out", "SEQUENCER/adt.held"]);
    assert_eq!((recent.len(), bench.status().counters.reused), (5, 5));
    assert_eq!(
        bench.patients("out"),
        "Quill Marsh Fern Reed Moss Dale Lake Hill"
    );
}

#[test]
fn a_reused_number_waits_for_no_other() {
    let mut bench = Bench::new("on_gap = 'hold'");
    bench.send(&[1, 2, 3]);
    bench.pass(200);
    bench.send(&[4]);
    assert_eq!(bench.fate(about("Quill", "x", 1)), (Released, true));
    bench.pass(200);
    assert_eq!(bench.fate(about("Marsh", "y", 4)), (Released, true));
    assert_eq!(bench.send(&[5]), [Released]);
    assert_eq!(bench.status().counters.resent, 0);
}

#[test]
fn a_time_stamp_line_ends_and_padding_make_no_difference() {
    let mut bench = Bench::new("");
    let first = about("Quill", "a", 1);
    bench.fate(first.clone());
    for again in [
        first.replace("WEST||", "WEST|20270101120000^S|"),
        first.replace('\r', "\r\n"),
        first.replace('\r', "\n").trim_end().to_owned(),
        format!("\u{feff}{first}\r\0\0"),
    ] {
        assert_eq!(bench.fate(again), (Duplicate, false));
    }
    let other = first.replace("WEST||", "WEST||secret");
    assert_eq!(bench.fate(other), (Released, true));
}

#[test]
fn each_content_is_forgotten_at_its_own_time() {
    let mut bench = Bench::new("stream = 'none'");
    bench.fate(about("Quill", "a", ""));
    bench.pass(200);
    bench.fate(about("Marsh", "a", ""));
    bench.pass(200);
    assert_eq!(bench.fate(about("Marsh", "a", "")), (Duplicate, false));
    assert_eq!(bench.fate(about("Quill", "a", "")), (Released, true));
}

#[test]
fn a_repeat_of_a_held_message_is_known_after_the_window() {
    let mut bench = Bench::new("on_gap = 'hold'");
    bench.fate(about("Quill", "a", 2));
    bench.pass(1000);
    assert_eq!(bench.fate(about("Quill", "a", 2)), (Duplicate, false));
    assert_eq!(bench.fate(about("Marsh", "a", 2)), (Held, true));
}

#[test]
fn the_id_or_number_alone_decides_if_that_is_asked_for() {
    let mut bench = Bench::new("duplicates_by = 'id'");
    for (patient, id, number) in [("Quill", "a", 1), ("Marsh", "a", 2), ("Fern", "b", 1)] {
        bench.fate(about(patient, id, number));
    }
    assert_eq!(bench.patients("duplicates"), "Marsh Fern");
}

#[test]
fn json_is_compared_byte_for_byte() {
    let mut bench = Bench::new("stream = 'none'\ncontrol_id = '/id'");
    for sum in [5, 5, 6] {
        let body = format!(r#"{{"id": "x", "sum": {sum}}}"#);
        let content = Content::new(BufferType::Json, body);
        bench
            .call(request::Sequence {
                sequencer: adt(),
                content,
            })
            .unwrap();
    }
    let counters = bench.status().counters;
    assert_eq!([counters.duplicated, counters.reused], [1, 1]);
}

#[test]
fn records_of_format_1_have_no_digest_and_go_by_id_until_the_window_ends() {
    let mut bench = Bench::new("");
    bench.send(&[1, 3]);
    let newer_fields = regex::Regex::new(r#","(digest|reused)":\d+"#).unwrap();
    for record in bench.0.disk.state.values_mut() {
        *record = newer_fields.replace(record, "").into_owned();
    }
    bench.0.restart();
    assert_eq!(bench.send(&[1, 3, 2]), [Duplicate, Duplicate, Released]);
    assert_eq!(bench.fate(about("Marsh", "1", "")), (Duplicate, false));
    assert_eq!(bench.fate(about("Marsh", "2", "")), (Unnumbered, true));
    assert_eq!(bench.ids("out"), "1 2 3 2");
}

#[test]
fn a_stored_digest_keeps_its_value() {
    let mut bench = Bench::new("");
    bench.send(&[1]);
    let mut records = bench.0.disk.state.values();
    assert!(records.any(|record| record.contains("\"digest\":5719897948966023316}")));
}

#[test]
fn only_fields_that_a_check_uses_must_be_right() {
    let (long_id, ack) = ("x".repeat(600), hl7("LAB", "", "AL").replace("ADT", "ACK"));
    for (settings, message, complaint) in [
        ("", hl7("LAB", "a", "AL"), Some("MSH-13")),
        ("", hl7("LAB", "", 1), Some("MSH-10")),
        ("", hl7("LAB", &long_id, 1), Some("512 bytes")),
        ("", hl7("LAB", "", -1), None),
        ("", ack, None),
        ("stream = 'none'", hl7("LAB", "a", "AL"), None),
        ("number = 'PID-1'", hl7("LAB", "a", "AL"), None),
        ("control_id = 'PID-1'", hl7("LAB", "", 1), None),
        ("check_duplicates = false", hl7("LAB", "", 1), None),
        ("check_duplicates = false", hl7("LAB", &long_id, 1), None),
    ] {
        let mut bench = Bench::new(settings);
        let checked = bench.call(request::CheckFields {
            sequencer: adt(),
            content: NewMessage::new(message.clone()).content,
        });
        assert_eq!(bench.status().counters.total, 0);
        match complaint {
            Some(words) => assert!(checked.unwrap_err().to_string().contains(words)),
            None => assert!(checked.and(bench.offer(message)).is_ok(), "{settings}"),
        }
    }
}
