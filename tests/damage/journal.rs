//! The journal and the file of large bodies, torn, damaged, missing or swapped after a stop.

use std::fs;

use nix::sys::signal::Signal;

use super::{BODIES, DATABASE, JOURNAL, LOG, SERVE, Site, assert_names, fails, three_messages};

const ALL: [&str; 3] = ["first", "second", "third"];

/// Killed with these messages in the journal alone: the applier cannot write while another does.
fn with_unapplied(bodies: &[&str]) -> Site {
    let mut site = Site::configured("");
    let other = rusqlite::Connection::open(site.path(DATABASE)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    site.put("QSPACE/Q", bodies);
    site.stop(Signal::SIGKILL);
    site
}

impl Site {
    /// It may have copied SQLite's log into the database first.
    #[track_caller]
    fn fails_to_start(&self, cause: &str) {
        fails(self.run(&[&["serve"], &SERVE[..]].concat(), b""), 1, cause);
    }
}

fn large(text: &str) -> String {
    format!("{text} {}", "x".repeat(200_000))
}

#[test]
fn the_database_is_up_to_date_soon_after_the_last_commit() {
    let site = Site::configured("");
    site.put("QSPACE/Q", &ALL);
    site.await_rows("body", 3);
    site.drain("QSPACE/Q");
    site.await_rows("body", 0);
}

#[test]
fn a_clean_stop_leaves_nothing_in_the_journal() {
    let mut site = three_messages(Signal::SIGTERM);
    fs::remove_file(site.path(JOURNAL)).unwrap();
    assert_eq!(site.check(&[]), "");
    site.start(&SERVE);
    assert_eq!(site.drain("QSPACE/Q"), ALL);
}

#[test]
fn a_torn_last_commit_is_dropped_and_stays_dropped() {
    let large = large("third");
    for (file, last) in [(JOURNAL, "third"), (BODIES, &large)] {
        let mut site = with_unapplied(&["first", "second", last]);
        site.flip_near(file, "third", 0);
        assert_eq!(site.check(&[]), "");
        site.start(&SERVE);
        site.put("QSPACE/Q", &["later"]);
        site.crash_and_restart();
        assert_eq!(site.drain("QSPACE/Q"), ["first", "second", "later"]);
    }
}

#[test]
fn damage_before_the_last_commit_stops_the_start_and_the_rest_can_be_salvaged() {
    let mut site = with_unapplied(&ALL);
    site.flip_near(JOURNAL, "second", 0);
    let cause = "is damaged or missing, and 1 more follow it";
    site.refuses(cause);
    assert_names(&site.salvage(), cause);
    assert_eq!(site.drain("QSPACE/Q"), ["first", "third"]);
}

#[test]
fn after_a_crash_only_its_own_journal_will_do() {
    let foreign = fs::read(three_messages(Signal::SIGKILL).path(JOURNAL)).unwrap();
    let mut site = Site::configured("");
    let of_last_run = fs::read(site.path(JOURNAL)).unwrap();
    site.crash_and_restart();
    let of_this_run = fs::read(site.path(JOURNAL)).unwrap();
    site.put("QSPACE/Q", &ALL);
    site.await_rows("body", 3);
    site.stop(Signal::SIGKILL);
    let mut cut_short = fs::read(site.path(JOURNAL)).unwrap();
    cut_short.truncate(1 << 20);
    for (journal, cause) in [
        (Some(cut_short), "it has been cut short"),
        (Some(foreign), "it is another store's"),
        (Some(of_last_run), "it is an older copy"),
        (Some(of_this_run), "it is an older copy"),
        (Some(Vec::new()), "its first block is empty"),
        (None, "it is missing"),
    ] {
        match journal {
            Some(bytes) => fs::write(site.path(JOURNAL), bytes).unwrap(),
            None => fs::remove_file(site.path(JOURNAL)).unwrap(),
        }
        site.fails_to_start(&format!("the journal: {cause}"));
        assert_names(&site.check(&[]), cause);
    }
    site.salvage();
    assert_eq!(site.drain("QSPACE/Q"), ALL);
}

#[test]
fn an_older_database_does_not_discard_the_commits_in_the_journal() {
    let mut site = three_messages(Signal::SIGTERM);
    let older = fs::read(site.path(DATABASE)).unwrap();
    site.start(&SERVE);
    site.put("QSPACE/Q", &["later"]);
    site.stop(Signal::SIGKILL);
    fs::write(site.path(DATABASE), older).unwrap();
    fs::remove_file(site.path(LOG)).unwrap();
    site.fails_to_start("or to a later state of this one");
}

#[test]
fn a_damaged_large_body_is_set_aside_and_the_others_are_salvaged() {
    let bodies = ALL.map(large);
    let mut site = Site::configured("");
    site.put("QSPACE/Q", &bodies.each_ref().map(String::as_str));
    site.stop(Signal::SIGTERM);
    site.flip_near(BODIES, "second", 0);
    assert_names(&site.salvage(), "its body: it fails its checksum");
    assert!(site.drain("QSPACE/Q") == [&*bodies[0], &bodies[2]]);
    site.stop(Signal::SIGTERM);

    fs::rename(site.path(BODIES), site.path("away")).unwrap();
    site.refuses("the file of large bodies: it is missing");
    fs::rename(site.path("away"), site.path(BODIES)).unwrap();
    site.start(&SERVE);
    assert!(site.drain("QSPACE/Q") == [&*bodies[0], &bodies[2]]);
}

#[test]
fn another_stores_large_bodies_are_not_served() {
    let [mut site, other] = ["ours", "odds"].map(|text| {
        let mut site = Site::configured("");
        site.put("QSPACE/Q", &[&large(text)]);
        site.stop(Signal::SIGTERM);
        site
    });
    fs::copy(other.path(BODIES), site.path(BODIES)).unwrap();
    assert_names(&site.check(&[]), "its body");
    site.start(&SERVE);
    let got = site.run(&["get", "QSPACE/Q"], b"");
    assert!(!got.status.success() && got.stdout.is_empty());
}

#[test]
fn large_bodies_are_salvaged_without_the_first_page() {
    let (mut site, body) = (Site::configured(""), large("first"));
    site.put("QSPACE/Q", &[&body]);
    site.stop(Signal::SIGTERM);
    let mut bytes = fs::read(site.path(DATABASE)).unwrap();
    bytes[..4096].fill(0);
    fs::write(site.path(DATABASE), bytes).unwrap();
    assert_names(&site.salvage(), "its definition is lost");
    assert!(site.drain("QSPACE/Q") == [body]);
}
