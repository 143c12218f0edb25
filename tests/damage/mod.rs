//! Real stores with bits flipped and files cut short, under the daemon and `atmiq check`.

mod file_systems;
mod journal;
mod seeded;
mod vanishing;

use std::{collections::BTreeMap, fs, path::PathBuf};

use atmiq::{Acks, Dequeue, ErrorKind, Event, NewMessage, Start};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::{Site, fails, succeeds, topics::*, wait_until};

const SERVE: [&str; 4] = ["--data", "data", "--config", "atmiq.toml"];
const DATABASE: &str = "data/atmiq.db";
const LOG: &str = "data/atmiq.db-wal";
const JOURNAL: &str = "data/atmiq.db-redo";
const BODIES: &str = "data/atmiq.db-bodies";

impl Site {
    fn put(&self, queue: &str, bodies: &[&str]) {
        let mut client = self.client();
        for &body in bodies {
            let message = NewMessage::new(body.to_owned());
            client.enqueue(&queue.parse().unwrap(), message).unwrap();
        }
    }

    /// Empties a queue, going past what is damaged.
    fn drain(&self, queue: &str) -> Vec<String> {
        let (mut client, mut bodies) = (self.client(), Vec::new());
        loop {
            match client.dequeue(&queue.parse().unwrap(), Dequeue::default()) {
                Ok(message) => bodies.push(String::from_utf8(message.content.data.into()).unwrap()),
                Err(error) if error.kind() == ErrorKind::Damaged => {}
                Err(error) if error.kind() == ErrorKind::NoMessage => return bodies,
                Err(error) => panic!("{error}"),
            }
        }
    }

    fn damaged_counts(&self) -> Value {
        let queues = self.client().queues().unwrap().into_iter();
        let damaged = queues.filter(|queue| queue.damaged > 0);
        damaged
            .map(|q| (format!("{}/{}", q.space, q.queue), q.damaged))
            .collect()
    }

    fn read_only(&self) -> rusqlite::Connection {
        let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
        rusqlite::Connection::open_with_flags(self.path(DATABASE), flags).unwrap()
    }

    /// Waits until the daemon has brought a table of its database to this size.
    pub(crate) fn await_rows(&self, table: &str, count: usize) {
        let (db, sql) = (self.read_only(), format!("SELECT count(*) FROM {table}"));
        wait_until(|| db.query_row(&sql, [], |row| row.get(0)) == Ok(count as i64));
    }

    fn sql(&self, statement: &str) {
        let db = rusqlite::Connection::open(self.path(DATABASE)).unwrap();
        assert!(db.execute(statement, []).unwrap() > 0, "{statement}");
    }

    /// Flips a bit `offset` bytes from each place where `text` is.
    fn flip_near(&self, file: &str, text: &str, offset: isize) {
        let mut bytes = fs::read(self.path(file)).unwrap();
        let places = regex::bytes::Regex::new(&regex::escape(text)).unwrap();
        let places: Vec<_> = places
            .find_iter(&bytes)
            .map(|found| found.start())
            .collect();
        assert!(!places.is_empty(), "{text}");
        places
            .into_iter()
            .for_each(|at| bytes[at.strict_add_signed(offset)] ^= 1);
        fs::write(self.path(file), bytes).unwrap();
    }

    fn files(&self) -> BTreeMap<PathBuf, u32> {
        let paths = fs::read_dir(self.path("data"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        paths
            .map(|path| (path.clone(), crc32fast::hash(&fs::read(path).unwrap())))
            .collect()
    }

    /// The findings, a line each. The store must be left as it was.
    fn check(&self, more: &[&str]) -> String {
        let before = self.files();
        let output = self.run(
            &[&["check", "--data", "data", "--json"], more].concat(),
            b"",
        );
        assert_eq!(self.files(), before);
        let report: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let damage = report["damage"].as_array().unwrap();
        assert_eq!(output.status.code(), Some(i32::from(!damage.is_empty())));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        damage
            .iter()
            .map(|d| text(&d["what"]) + ": " + &text(&d["problem"]) + "\n")
            .collect()
    }

    /// Serves a salvaged copy, which must be sound, and gives the findings.
    fn salvage(&mut self) -> String {
        let findings = self.check(&["--salvage", "new/"]);
        let again = succeeds(self.run(&["check", "--data", "new"], b""));
        assert!(again.ends_with("no damage found\n"));
        self.start(&["--data", "new", "--config", "atmiq.toml"]);
        findings
    }

    #[track_caller]
    fn refuses(&self, cause: &str) {
        let stored = || [DATABASE, LOG].map(|file| fs::read(self.path(file)).unwrap_or_default());
        let before = stored();
        let output = self.run(&[&["serve"], &SERVE[..]].concat(), b"");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("--salvage"),
            "{output:?}"
        );
        fails(output, 1, cause);
        // A start may take room in reserve before it finds the damage.
        assert!(
            stored()
                .iter()
                .zip(&before)
                .all(|(now, then)| now.starts_with(then))
        );
    }
}

fn three_messages(stop: Signal) -> Site {
    let mut site = Site::configured("");
    site.put("QSPACE/Q", &["first", "second", "third"]);
    site.stop(stop);
    site
}

#[track_caller]
fn assert_names(findings: &str, cause: &str) {
    assert!(findings.contains(cause), "{findings}");
}

#[test]
fn check_passes_a_sound_store_and_keeps_off_one_in_use() {
    let mut site = three_messages(Signal::SIGKILL);
    assert_eq!(site.check(&[]), "");
    site.start(&SERVE);
    fails(
        site.run(&["check", "--data", "data"], b""),
        1,
        "a daemon is using it",
    );
    site.stop(Signal::SIGTERM);
    assert_eq!(site.check(&[]), "");
    fs::remove_file(site.path(LOG)).unwrap();
    assert_eq!(site.check(&[]), "");
    fails(
        site.run(&["check", "--data", "elsewhere"], b""),
        1,
        "there is no store",
    );
    let onto_itself = ["check", "--data", "data", "--salvage", "data"];
    fails(site.run(&onto_itself, b""), 1, "exists already");
}

#[test]
fn a_damaged_header_is_set_aside_and_its_body_can_be_salvaged() {
    for (change, queue) in [
        ("priority = 99", "QSPACE/Q"),
        ("queue = 77", "DAMAGED/unknown"),
    ] {
        let mut site = three_messages(Signal::SIGTERM);
        site.sql(&format!("UPDATE message SET {change} WHERE size = 6"));
        site.start(&SERVE);
        assert_eq!(site.damaged_counts(), json!({ queue: 1 }));
        assert_eq!(site.drain("QSPACE/Q"), ["first", "third"]);
        site.stop(Signal::SIGTERM);
        assert_names(&site.salvage(), "its header: it fails its checksum");
        assert_eq!(site.drain("SALVAGED/no-header"), ["second"]);
    }
}

#[test]
fn a_body_that_sqlite_cannot_parse_fails_no_commit() {
    let mut site = three_messages(Signal::SIGTERM);
    // The last byte of the row's own header gives the length of its data.
    let mut bytes = fs::read(site.path(DATABASE)).unwrap();
    let row = regex::bytes::Regex::new(r"(?s-u)\x18[A-Z_]+uid=[^\x00]{1,90}?.{0,6}second").unwrap();
    let at = row.find(&bytes).unwrap().start();
    bytes[at] |= 0x40;
    fs::write(site.path(DATABASE), bytes).unwrap();
    site.start(&SERVE);
    assert_eq!(site.drain("QSPACE/Q"), ["first", "third"]);
    site.stop(Signal::SIGTERM);
    assert_names(&site.check(&[]), "in QSPACE/Q: its body");
}

#[test]
fn a_damaged_entry_is_reported_and_blocks_no_subscriber_feed_or_retention() {
    let config = |most: u32, retention: &str| {
        format!(
            "[space.QSPACE.queue.FED]\nmax_messages = {most}\n[topic.T]\n{retention}\n\
             [subscription.feed]\ntopic = 'T'\nto = 'QSPACE/FED'\n"
        )
    };
    let mut site = Site::configured(&config(1, ""));
    site.publish("T", numbered(0..6));
    site.stop(Signal::SIGTERM);
    site.flip_near(DATABASE, r#"{"n":2}"#, 5);
    site.sql(r#"UPDATE log SET at = at * 2 WHERE data = CAST('{"n":4}' AS BLOB)"#);
    fs::write(site.path("atmiq.toml"), config(9, "")).unwrap();
    site.start(&SERVE);

    let mut stream = site.stream();
    stream
        .subscribe(following("T", Start::Epoch), Acks::COMPLETED)
        .unwrap();
    let mut seen = Vec::new();
    loop {
        match next_event(&mut stream) {
            Event::Message(message) => seen.push(Ok(number(&message.data))),
            Event::Ack(ack) if ack.kind == Acks::COMPLETED => break,
            Event::Ack(ack) => seen.push(Err(ack.status.unwrap_err().kind())),
            other => panic!("{other:?}"),
        }
    }
    let gap = Err(ErrorKind::Damaged);
    assert_eq!(seen, [Ok(0), Ok(1), gap, Ok(3), gap, Ok(5)]);
    assert_eq!(site.damaged_counts(), json!({ "DAMAGED/T": 2 }));
    let mut fed = Vec::new();
    wait_until(|| {
        fed.extend(
            site.drain("QSPACE/FED")
                .iter()
                .map(|body| number(body.as_bytes())),
        );
        fed.last() == Some(&5)
    });
    assert_eq!(fed, [0, 1, 3, 5]);

    fs::write(site.path("atmiq.toml"), config(9, "max_age = '1ms'")).unwrap();
    site.crash_and_restart();
    let replay = ["subscribe", "T", "--from", "epoch", "--until-completed"];
    wait_until(|| {
        let output = site.run(&replay, b"");
        output.status.success() && output.stdout.is_empty()
    });
}

#[test]
fn a_damaged_record_is_left_out_until_a_whole_one_replaces_it() {
    let mut site = Site::configured("[topic.K]\nkey = ['/id']\n");
    site.publish("K", [json!({"id": 1, "v": "spoilt"}), json!({"id": 2})]);
    site.stop(Signal::SIGTERM);
    site.flip_near(DATABASE, "spoilt", 0);
    site.start(&SERVE);
    let output = site.run(&["query", "K"], b"");
    assert_names(
        &String::from_utf8_lossy(&output.stderr),
        "of topic K is damaged",
    );
    assert_eq!(succeeds(output), "{\"id\":2}\n");

    let mut delta = publication("K", &json!({"id": 1, "w": 1}));
    delta.is_delta = true;
    assert_names(
        &site.client().publish(delta).unwrap_err().to_string(),
        "publish the whole record",
    );
    site.publish("K", [json!({"id": 1})]);
    assert_eq!(
        succeeds(site.run(&["query", "K"], b"")),
        "{\"id\":2}\n{\"id\":1}\n"
    );
}

#[test]
fn damage_that_cannot_be_set_aside_stops_the_start_and_can_be_salvaged() {
    let branch = "INSERT INTO branch SELECT 5, '{\"dequeued\":[' || serial || ']}', 0 FROM message WHERE size = 6";
    let all = &["first", "second", "third"][..];
    for (change, table, finding, queue, bodies) in [
        (
            "UPDATE meta SET epoch = 0",
            "meta",
            "the store's id",
            "QSPACE/Q",
            all,
        ),
        (
            "UPDATE space SET srvid = 5",
            "space",
            "space QSPACE",
            "QSPACE/Q",
            all,
        ),
        (
            "UPDATE queue SET name = 'R'",
            "queue",
            "queue 1",
            "SALVAGED/queue.1",
            all,
        ),
        (
            "INSERT INTO outcome VALUES (5, 0)",
            "outcome",
            "outcome 5",
            "QSPACE/Q",
            all,
        ),
        (
            "INSERT INTO decision VALUES (5, '{}', 0)",
            "decision",
            "by hand",
            "QSPACE/Q",
            all,
        ),
        (
            branch,
            "branch",
            "branch 5",
            "SALVAGED/in-doubt",
            &["second"],
        ),
    ] {
        let mut site = three_messages(Signal::SIGTERM);
        site.sql(change);
        site.refuses(&format!("the {table} table"));
        assert_names(&site.salvage(), finding);
        assert_eq!(site.drain(queue), bodies);
    }
}

#[test]
fn a_damaged_log_stops_the_start_and_its_later_commits_can_be_salvaged() {
    let mut site = Site::configured("");
    // A read keeps the log from starting over, so that it comes to have two commits.
    let reader = site.read_only();
    (reader.execute_batch("BEGIN; SELECT * FROM outcome")).unwrap();
    for (bodies, count) in [(&["first"][..], 1), (&["second", "third"], 3)] {
        site.put("QSPACE/Q", bodies);
        site.await_rows("message", count);
    }
    site.stop(Signal::SIGKILL);
    drop(reader);
    let sound = fs::read(site.path(LOG)).unwrap();
    for (at, cause) in [
        (17, "its header is damaged"),
        (32 + 4120 + 99, "frame 2 is damaged"),
    ] {
        let mut log = sound.clone();
        log[at] ^= 4;
        fs::write(site.path(LOG), log).unwrap();
        site.refuses(cause);
        assert_names(&site.salvage(), cause);
        assert_eq!(site.drain("QSPACE/Q"), ["first", "second", "third"]);
        site.stop(Signal::SIGKILL);
        fs::remove_dir_all(site.path("new")).unwrap();
    }
}

#[test]
fn a_lost_database_does_not_become_a_new_store() {
    let mut site = three_messages(Signal::SIGKILL);
    fs::write(site.path(DATABASE), b"").unwrap();
    site.refuses("has only 0 bytes, but atmiq.db-wal shows");
    fs::remove_file(site.path(DATABASE)).unwrap();
    site.refuses("is missing");
    assert_names(&site.salvage(), "is missing");
    assert_eq!(site.drain("QSPACE/Q"), ["first", "second", "third"]);
    site.stop(Signal::SIGKILL);
    fs::remove_file(site.path(LOG)).unwrap();
    site.refuses("atmiq.db-redo shows");
    fs::remove_file(site.path(JOURNAL)).unwrap();
    site.refuses("atmiq.db-made shows");
}

#[test]
fn all_rows_are_salvaged_without_the_first_page() {
    let mut site = three_messages(Signal::SIGTERM);
    let mut bytes = fs::read(site.path(DATABASE)).unwrap();
    bytes[..4096].fill(0);
    fs::write(site.path(DATABASE), bytes).unwrap();
    assert_names(&site.salvage(), "its definition is lost");
    assert_eq!(site.drain("QSPACE/Q"), ["first", "second", "third"]);
}
