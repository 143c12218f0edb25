//! `atmiq put`, `get` and `ls`.

use std::{fs, process::Stdio};

use crate::common::{Site, fails, queues::await_reader, succeeds};

fn get(site: &Site, options: &[&str]) -> std::process::Output {
    site.run(&[&["get", "QSPACE/Q"], options].concat(), b"")
}

fn put(site: &Site, body: &str, options: &[&str]) -> String {
    succeeds(site.run(&[&["put", "QSPACE/Q"], options].concat(), body.as_bytes()))
}

#[test]
fn a_body_comes_back_byte_for_byte() {
    let site = Site::running();
    let body: Vec<u8> = b"\xef\xbb\xbfa\r\n\0\xff".repeat(100_000);
    fs::write(site.path("body"), &body).unwrap();
    put(&site, "", &["body"]);
    put(&site, "", &[]);
    assert!(get(&site, &[]).stdout == body);
    assert_eq!(succeeds(get(&site, &[])), "");
    fails(get(&site, &[]), 3, "no message is available in QSPACE/Q");
}

#[test]
fn options_choose_the_message() {
    let site = Site::running();
    put(&site, "later", &["--delay", "1h", "--priority", "100"]);
    put(&site, "gone", &["--expire", "1us", "--priority", "100"]);
    put(&site, "labelled", &["--corrid", "a b"]);
    let id = put(&site, "named", &["--volatile", "--type", "string"]);
    put(&site, "urgent", &["--priority", "99"]);
    assert_eq!(succeeds(get(&site, &["--peek"])), "urgent");
    assert_eq!(succeeds(get(&site, &["--corrid", "a b"])), "labelled");
    assert_eq!(succeeds(get(&site, &["--msgid", id.trim()])), "named");
    assert_eq!(succeeds(get(&site, &["--wait", "1us"])), "urgent");
    fails(get(&site, &["--wait", "50ms"]), 3, "no message");
}

#[test]
fn get_waits_for_a_put() {
    let site = Site::running();
    let mut command = site.command(&["get", "QSPACE/Q", "--wait", "1m"]);
    let reader = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut client = site.client();
    await_reader(&mut client);
    put(&site, "hello", &[]);
    assert_eq!(succeeds(reader.wait_with_output().unwrap()), "hello");
}

#[test]
fn a_message_that_cannot_be_written_out_stays_queued() {
    let site = Site::running();
    put(&site, "precious", &[]);
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let output = site.command(&["get", "QSPACE/Q"]).stdout(full).output();
    fails(output.unwrap(), 1, "cannot write to standard output");
    assert_eq!(succeeds(get(&site, &[])), "precious");
}

#[test]
fn ls_shows_what_each_queue_holds() {
    let site = Site::running();
    put(&site, "12345", &[]);
    put(&site, "678", &["--delay", "1h"]);
    let table = succeeds(site.run(&["ls"], b""));
    let (titles, row) = table.split_once('\n').unwrap();
    let counts = "QUEUE     DEPTH  READY  DELAYED  LOCKED  WAITING  SIZE";
    assert_eq!(titles, format!("{counts}  OLDEST  IN/S  OUT/S"));
    let counts = "QSPACE/Q      2      1        1       0        0    8B";
    assert!(row.starts_with(counts), "{table}");
    let json = succeeds(site.run(&["ls", "--json"], b""));
    let queues: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(queues[0]["queue"], "Q");
    assert_eq!(queues[0]["depth"], 2);
}

#[test]
fn mistakes_are_named_and_queue_nothing() {
    fails(Site::new().run(&["ls"], b""), 4, "no atmiq daemon at /");
    let site = Site::running();
    let cases: [(&[&str], i32, &str); 9] = [
        (&["QSPACE/Q", "--type", "ubf"], 1, "UBF"),
        (
            &["QSPACE/Q", "--delay", "1h", "--expire", "1m"],
            2,
            "would expire",
        ),
        (&["Q"], 2, "SPACE/QUEUE"),
        (&["QSPACE/"], 2, "the name is empty"),
        (&["QSPACE/Q", "--priority", "0"], 2, "outside 1 to 100"),
        (&["QSPACE/Q", "--delay", "soon"], 2, "such as 500ms"),
        (
            &["QSPACE/Q", "--corrid", &"x".repeat(256)],
            2,
            "at most 255 bytes",
        ),
        (&["QSPACE/Q", "missing.txt"], 1, "cannot read missing.txt"),
        (&["QSPACE/Q", "--type", "json"], 1, "cannot hold a NUL"),
    ];
    for (arguments, code, cause) in cases {
        fails(
            site.run(&[&["put"], arguments].concat(), b"a\0b"),
            code,
            cause,
        );
    }
    assert_eq!(site.client().queues().unwrap(), []);
}
