//! `atmiq remove`, `purge`, `move`, `replay` and `retry`.

use std::time::Duration;

use atmiq::{Client, Dequeue, NewMessage};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    common::{
        Site, fails,
        queues::{drain, put, queue, report, run},
        succeeds, wait_until,
    },
    operator::browsing::field,
};

const FRAGILE: &str = "[space.QSPACE.queue.'@']\n[space.QSPACE.queue.A]\nmax_rollbacks = 2\n\
                       [space.QSPACE.queue.B]\nmax_rollbacks = 2";

fn fumble(client: &mut Client, name: &str) {
    client.begin(None).unwrap();
    client.dequeue(&queue(name), Dequeue::default()).unwrap();
    client.rollback().unwrap();
}

fn depth(site: &Site, name: &str) -> u64 {
    let mut queues = site.client().queues().unwrap().into_iter();
    let status = queues.find(|status| status.queue.as_str() == name);
    status.map_or(0, |status| status.depth)
}

#[test]
fn nothing_changes_without_consent() {
    let site = Site::running();
    let id = put(&mut site.client(), "Q", "kept");
    for words in [
        "purge QSPACE/Q",
        "move QSPACE/Q QSPACE/R",
        "queue delete QSPACE/Q",
        &format!("remove QSPACE/Q {id}"),
    ] {
        let words: Vec<_> = words.split(' ').collect();
        fails(site.run(&words, b"y\n"), 2, "pass --yes");
    }
    let plan = report(&site, "purge QSPACE/Q --dry-run --yes");
    assert_eq!([&plan["chosen"], &plan["done"]], [1, 1]);
    assert_eq!(plan["ids"], json!([id.to_string()]));
    assert_eq!(drain(&mut site.client(), "Q"), ["kept"]);
}

#[test]
fn a_purge_takes_delayed_messages_spares_locked_ones_and_outlasts_a_crash() {
    let mut site = Site::configured("");
    let (mut client, mut holder) = (site.client(), site.client());
    let held = put(&mut client, "Q", "held");
    let many = (0..700).map(|_| NewMessage::new("x")).collect();
    client.enqueue_batch(&queue("Q"), many).unwrap();
    let later = NewMessage::new("later").delayed(Duration::from_secs(3600));
    client.enqueue(&queue("Q"), later).unwrap();
    holder.begin(None).unwrap();
    holder.dequeue(&queue("Q"), Dequeue::default()).unwrap();

    assert_eq!(
        succeeds(run(&site, "purge QSPACE/Q --yes")),
        "removed 701 messages from QSPACE/Q; 1 held by a transaction, and left\n"
    );
    let by_name = run(&site, &format!("remove QSPACE/Q {held} --yes"));
    assert_eq!(by_name.status.code(), Some(1));
    site.crash_and_restart();
    assert_eq!(depth(&site, "Q"), 1);
    assert_eq!(drain(&mut site.client(), "Q"), ["held"]);
}

#[test]
fn conditions_choose_what_goes() {
    let site = Site::running();
    let lines = br#"{"body": "old", "enqueued_at": "2020-01-01T00:00:00Z"}
        {"body": "marked", "corrid": "c"}
        {"body": "first"}
        {"body": "binary", "corrid_hex": "6100ff0000000000000000000000000000000000000000000000000000000000"}
        {"body": "named"}
        {"body": "kept"}"#;
    succeeds(site.run(&["import", "QSPACE/Q"], lines));
    let named = field(&report(&site, "browse QSPACE/Q"), "id").remove(4);
    for words in [
        "purge QSPACE/Q --older-than 1d",
        "purge QSPACE/Q --corrid c",
        "purge QSPACE/Q --corrid-hex 0x6100ff",
        "purge QSPACE/Q --limit 1",
        &format!("remove QSPACE/Q {named} {named}"),
    ] {
        assert_eq!(report(&site, &format!("{words} -y"))["done"], 1, "{words}");
    }
    fails(run(&site, "purge QSPACE/Q -y --older-than 0"), 2, "unit");
    fails(run(&site, "purge QSPACE/Q -y --reason="), 2, "--reason");
    assert_eq!(drain(&mut site.client(), "Q"), ["kept"]);
}

#[test]
fn a_dry_run_says_what_the_real_one_does() {
    let site = Site::configured("[space.QSPACE]\n[space.STRICT.queue.LISTED]");
    let mut holder = site.client();
    let elsewhere = put(&mut holder, "OTHER", "a");
    for body in ["held", "free"] {
        put(&mut holder, "Q", body);
    }
    holder.begin(None).unwrap();
    holder.dequeue(&queue("Q"), Dequeue::default()).unwrap();

    fails(run(&site, "move QSPACE/Q STRICT/TYPO -n"), 1, "TYPO");
    let plan = report(&site, &format!("purge QSPACE/Q --msgid {elsewhere} -n"));
    assert_eq!([&plan["done"], &plan["gone"]], [0, 1]);
    let fate =
        "1 message from QSPACE/Q to a new queue, QSPACE/R; 1 held by a transaction, and left\n";
    for (option, verb) in [("-n", "would move"), ("-n", "would move"), ("-y", "moved")] {
        let told = succeeds(run(&site, &format!("move QSPACE/Q QSPACE/R {option}")));
        assert_eq!(told, format!("{verb} {fate}"));
    }
}

/// With no server, so that each try fails at once and the next is an hour later.
fn site_with_a_failed_message() -> Site {
    let site = Site::configured(
        "server_grace = 0\n[space.QSPACE.queue.'@']\n\
         [space.QSPACE.queue.PAY]\nforward_to = 'ABSENT'\nwait_for_server = false\ntries = 5\nretry_wait = '1h'",
    );
    put(&mut site.client(), "PAY", "failed");
    await_failures(&site, 1);
    site
}

fn await_failures(site: &Site, count: u64) {
    wait_until(|| report(site, "queue show QSPACE/PAY")["failures"] == count);
}

#[test]
fn a_retry_ends_the_wait_after_a_failure_and_no_senders_delay() {
    let site = site_with_a_failed_message();
    let later = NewMessage::new("later").delayed(Duration::from_secs(60));
    let later = site.client().enqueue(&queue("PAY"), later).unwrap().id;
    let told = succeeds(run(&site, "retry QSPACE/PAY --yes"));
    assert_eq!(told, "retried 1 message in QSPACE/PAY\n");
    await_failures(&site, 2);
    assert!(succeeds(run(&site, "browse QSPACE/PAY")).contains("failed 2 times"));
    let plan = report(&site, &format!("retry QSPACE/PAY --msgid {later} -n"));
    assert_eq!([&plan["done"], &plan["not_waiting"]], [0, 1]);
}

#[test]
fn a_message_parked_between_tries_is_ready_and_can_be_replayed() {
    let site = site_with_a_failed_message();
    succeeds(run(&site, "move QSPACE/PAY QSPACE/PARKED -y"));
    assert_eq!(succeeds(run(&site, "get QSPACE/PARKED --peek")), "failed");
    assert_eq!(report(&site, "replay QSPACE/PARKED -y")["done"], 1);
    await_failures(&site, 2);
}

#[test]
fn a_replay_passes_over_a_lost_origin_and_names_a_full_one() {
    let site = Site::configured("[space.QSPACE.queue.A]\nmax_messages = 1");
    let line = |origin| {
        format!(
            "{}\n",
            json!({ "body": origin, "failed_in": origin, "failure_reason": "no" })
        )
    };
    let lines = ["GONE", "A", "A"].map(line).concat();
    succeeds(site.run(&["import", "QSPACE/ERRORQ"], lines.as_bytes()));
    let told = report(&site, "replay QSPACE/ERRORQ --limit 2 -y");
    assert_eq!([&told["done"], &told["without_origin"]], [1, 1]);

    let output = run(&site, "replay QSPACE/ERRORQ --failed-in A -y --json");
    let told: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        told["obstacle"]
            .as_str()
            .unwrap()
            .contains("QSPACE/A is full")
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("--failed-in"));
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn a_move_keeps_ids_and_stops_where_the_target_is_full() {
    let config = "[space.QSPACE]\n[space.OTHER.queue.SMALL]\nmax_messages = 2";
    let mut site = Site::configured(config);
    let ids = ["a", "b", "c"].map(|body| put(&mut site.client(), "Q", body).to_string());
    let output = run(&site, "move QSPACE/Q OTHER/SMALL --yes");
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stdout.starts_with(b"moved 2 messages"));
    fails(run(&site, "move QSPACE/Q OTHER/TYPO -y"), 1, "TYPO");

    site.crash_and_restart();
    assert_eq!(field(&report(&site, "browse OTHER/SMALL"), "id"), ids[..2]);
    assert_eq!(drain(&mut site.client(), "OTHER/SMALL"), ["a", "b"]);
    assert_eq!(drain(&mut site.client(), "Q"), ["c"]);
}

#[test]
fn a_crash_during_a_move_leaves_each_message_in_one_queue() {
    let mut site = Site::configured("");
    let mut bodies: Vec<_> = (0..5000).map(|number| format!("{number:04}")).collect();
    for part in bodies.chunks(1000) {
        let batch = part.iter().cloned().map(NewMessage::new).collect();
        site.client().enqueue_batch(&queue("Q"), batch).unwrap();
    }
    let mut command = site.command(&["move", "QSPACE/Q", "QSPACE/R", "--yes"]);
    let mover = std::thread::spawn(move || command.output().unwrap());
    wait_until(|| depth(&site, "R") > 0);
    site.stop(Signal::SIGKILL);
    mover.join().unwrap();
    site.start(&["--data", "data"]);
    let left = bodies.split_off(depth(&site, "R") as usize);
    assert_eq!(drain(&mut site.client(), "R"), bodies);
    assert_eq!(drain(&mut site.client(), "Q"), left);
}

#[test]
fn a_replay_shows_why_and_sends_each_home_with_fresh_tries() {
    let mut site = Site::configured(FRAGILE);
    let mut client = site.client();
    for name in ["A", "B"] {
        put(&mut client, name, name);
        fumble(&mut client, name);
        fumble(&mut client, name);
    }
    put(&mut client, "ERRORQ", "stray");
    site.crash_and_restart();

    let plan = report(&site, "replay QSPACE/ERRORQ --failed-in QSPACE/B -n");
    assert_eq!(plan["chosen"], 1);
    assert_eq!(plan["failures"][0]["failed_in"], "B");
    let reason = plan["failures"][0]["reason"].as_str().unwrap();
    assert!(reason.contains("roll"), "{reason}");
    let told = succeeds(run(&site, "replay QSPACE/ERRORQ --yes"));
    assert!(told.contains(reason), "{told}");
    let summary = "replayed 2 messages from QSPACE/ERRORQ; 1 with no queue to go back to";
    assert!(told.contains(summary), "{told}");

    site.crash_and_restart();
    let mut client = site.client();
    fumble(&mut client, "A");
    for (name, body) in [("A", "A"), ("B", "B"), ("ERRORQ", "stray")] {
        assert_eq!(drain(&mut client, name), [body]);
    }
}

#[test]
fn damaged_messages_go_only_when_they_are_asked_for() {
    let mut site = Site::new();
    site.start_on_sqlite(&["--data", "data"]);
    for body in ["spoiled", "sound"] {
        put(&mut site.client(), "Q", body);
    }
    site.stop(Signal::SIGTERM);
    let database = rusqlite::Connection::open(site.path("data/atmiq.db")).unwrap();
    let spoil = "UPDATE message SET priority = 99 WHERE size = 7";
    database.execute_batch(spoil).unwrap();
    drop(database);
    site.start_on_sqlite(&["--data", "data"]);

    assert!(succeeds(run(&site, "browse QSPACE/Q")).contains("it cannot be read"));
    let export = run(&site, "export QSPACE/Q some.jsonl");
    assert_eq!(export.status.code(), Some(1));
    assert_eq!(report(&site, "purge QSPACE/Q -y")["done"], 1);
    assert_eq!(
        report(&site, "purge QSPACE/Q --state damaged -y")["done"],
        1
    );
    site.stop(Signal::SIGTERM);
    succeeds(run(&site, "check --data data"));
}
