//! `atmiq browse`.

use std::{fs, time::Duration};

use atmiq::{Dequeue, NewMessage};
use serde_json::Value;

use crate::common::{
    Site, fails,
    queues::{drain, put, queue, report, run},
    succeeds,
};

pub fn field(page: &Value, key: &str) -> Vec<String> {
    let messages = page["messages"].as_array().unwrap().iter();
    messages.map(|m| m[key].as_str().unwrap().into()).collect()
}

#[test]
fn pages_cover_every_state_once_and_take_nothing() {
    let site = Site::running();
    let (mut client, mut holder) = (site.client(), site.client());
    let later = NewMessage::new("later").delayed(Duration::from_secs(3600));
    client.enqueue(&queue("Q"), later).unwrap();
    for body in ["held", "a", "b", "c"] {
        put(&mut client, "Q", body);
    }
    holder.begin(None).unwrap();
    holder.dequeue(&queue("Q"), Dequeue::default()).unwrap();

    let (mut bodies, mut states, mut after) = (Vec::new(), Vec::new(), String::new());
    loop {
        let page = report(&site, &format!("browse QSPACE/Q --limit 2{after}"));
        assert!(field(&page, "id").len() <= 2);
        bodies.extend(field(&page, "body"));
        states.extend(field(&page, "state"));
        match page["next"].as_str() {
            Some(next) => after = format!(" --after {next}"),
            None => break,
        }
    }
    assert_eq!(bodies, ["held", "a", "b", "c", "later"]);
    assert_eq!(states, ["locked", "ready", "ready", "ready", "delayed"]);
    let delayed = report(&site, "browse QSPACE/Q --state delayed");
    assert_eq!(field(&delayed, "body"), ["later"]);
    assert_eq!(drain(&mut client, "Q"), ["a", "b", "c"]);
}

#[test]
fn each_format_is_readable_and_no_control_character_reaches_the_terminal() {
    let site = Site::running();
    let cases: [(&[u8], &str, &str); 4] = [
        (
            b"{\"b\":1.10,\"a\":[]}",
            "json",
            "{\n  \"b\": 1.10,\n  \"a\": []\n}",
        ),
        (b"MSH|^~\\&|A|B\rPID|1\r", "hl7", "MSH|^~\\&|A|B\nPID|1"),
        (
            "a\x1b[2Jb\u{202e}c".as_bytes(),
            "text",
            "a\\x1b[2Jb\\u{202e}c",
        ),
        (&[0, 1, 2, 0xff], "binary", "00 01 02 ff"),
    ];
    for (body, format, text) in cases {
        let id = put(&mut site.client(), "Q", body);
        let page = report(&site, &format!("browse QSPACE/Q --msgid {id}"));
        let readable = &page["messages"][0]["readable"];
        assert_eq!(readable["format"], format);
        assert!(readable["text"].as_str().unwrap().contains(text), "{page}");
    }
    put(&mut site.client(), "Q", "\u{9b}2J\x7f");
    let is_active = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
    for words in [
        "browse QSPACE/Q",
        "browse QSPACE/Q --json",
        "export QSPACE/Q",
    ] {
        let shown = succeeds(run(&site, words));
        assert!(!shown.contains(is_active), "{shown:?}");
    }
    let page = report(&site, "browse QSPACE/Q");
    assert_eq!(page["messages"][4]["body"], "\u{9b}2J\x7f");
}

#[test]
fn ubf_fields_get_the_names_in_the_tables() {
    let site = Site::running();
    fs::write(site.path("bank.fd"), "AMOUNT 1 long - -\n").unwrap();
    let named = |words: &[&str]| {
        let mut command = site.command(words);
        command.envs([("FIELDTBLS", "bank.fd"), ("FLDTBLDIR", ".")]);
        succeeds(command.output().unwrap())
    };
    // The header, the value 125, and its entry in the index.
    let words: [u32; 9] = [1, 40, !40, 40, 1, 125, 0, 1 << 25 | 1, 32];
    let buffer = [b"AUBF", words.map(u32::to_le_bytes).as_flattened()].concat();
    fs::write(site.path("order"), buffer).unwrap();
    named(&["put", "QSPACE/Q", "order", "--type", "ubf"]);
    assert!(named(&["browse", "QSPACE/Q"]).contains("| AMOUNT  125\n"));
    fs::remove_file(site.path("bank.fd")).unwrap();
    let unnamed = named(&["browse", "QSPACE/Q"]);
    let says_why = unnamed.contains("# no names: ") && unnamed.contains("bank.fd");
    assert!(says_why && unnamed.contains("  125\n"), "{unnamed}");
}

#[test]
fn a_long_body_is_shortened_unless_all_of_it_is_asked_for() {
    let site = Site::running();
    put(&mut site.client(), "Q", "line\n".repeat(50) + "end");
    let brief = succeeds(run(&site, "browse QSPACE/Q"));
    assert!(brief.contains("--full shows") && !brief.contains("| end"));
    assert!(succeeds(run(&site, "browse QSPACE/Q --full")).contains("| end\n"));
}

#[test]
fn a_mistyped_queue_is_named_and_not_made() {
    let site = Site::running();
    for verb in ["browse", "purge", "replay", "export", "queue show"] {
        let output = run(&site, &format!("{verb} QSPACE/TYPO"));
        fails(output, 1, "no queue QSPACE/TYPO");
    }
    assert_eq!(site.client().queues().unwrap(), []);
    fails(run(&site, "browse QSPACE/Q --after x"), 2, "page before");
}
