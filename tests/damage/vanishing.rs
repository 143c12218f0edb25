//! Files that are removed, swapped or overwritten under a running daemon.

use std::fs;

use atmiq::{ErrorKind, NewMessage};
use nix::sys::signal::Signal;

use crate::{
    common::{
        Process,
        machine::tool,
        queues::{queue, run},
    },
    damage::{BODIES, DATABASE, JOURNAL, LOG, Site, fails, wait_until},
};

const KEPT: [&str; 2] = ["first", "second"];

impl Site {
    fn serve_logged(&self) -> Process {
        Process::serving(&mut self.command(&["serve", "--data", "data"]))
    }

    fn copy(&self, from: &str, to: &str) {
        let [from, to] = [from, to].map(|name| self.path(name).display().to_string());
        tool(&["cp", "-a", &from, &to]);
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    #[track_caller]
    fn acknowledges_nothing(&self, cause: &str) {
        let sent = self.client().enqueue(&queue("Q"), NewMessage::new("late"));
        let error = sent.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Storage);
        assert!(error.to_string().contains(cause), "{error}");
    }

    #[track_caller]
    fn keeps_a_second_daemon_out(&self) {
        let mut second = self.command(&["serve", "--data", "data"]);
        second.env("ATMIQ_ADDR", self.path("elsewhere"));
        fails(second.output().unwrap(), 1, "another atmiq daemon");
    }

    /// With a copy in `old` of the store as an earlier run left it.
    fn with_messages() -> (Self, Process) {
        let mut site = Self::new();
        site.start_on_sqlite(&["--data", "data"]);
        site.put("QSPACE/Q", &["old"]);
        site.stop(Signal::SIGTERM);
        site.copy("data", "old");
        let daemon = site.serve_logged();
        site.drain("QSPACE/Q");
        site.put("QSPACE/Q", &KEPT);
        (site, daemon)
    }
}

#[test]
fn it_waits_for_what_was_moved_away_and_then_serves_again() {
    for name in ["data", DATABASE, LOG, JOURNAL, BODIES, "data/lock"] {
        let (site, daemon) = Site::with_messages();
        site.rename(name, "away");
        // No request wakes it.
        let cause = format!("{name} was removed or moved");
        daemon.await_log(&cause);
        site.acknowledges_nothing(&cause);
        assert!(!site.path(name).exists());
        site.rename("away", name);
        wait_until(|| site.client().queues().is_ok());
        assert_eq!(site.drain("QSPACE/Q"), KEPT, "{name}");
    }
}

#[test]
fn all_that_was_acknowledged_outlives_the_log_the_journal_or_the_lock() {
    for name in [LOG, JOURNAL, "data/lock"] {
        let (site, daemon) = Site::with_messages();
        let (mut client, mut acknowledged) = (site.client(), KEPT.len());
        fs::remove_file(site.path(name)).unwrap();
        wait_until(|| {
            let sent = client.enqueue(&queue("Q"), NewMessage::new("x"));
            acknowledged += usize::from(sent.is_ok());
            sent.is_err()
        });
        site.keeps_a_second_daemon_out();
        fails(run(&site, "check --data data"), 1, "a daemon is using it");
        site.acknowledges_nothing(name);
        drop(daemon);
        let _daemon = site.serve_logged();
        assert_eq!(site.drain("QSPACE/Q").len(), acknowledged, "{name}");
    }
}

#[test]
fn a_removed_folder_can_be_saved_from_the_daemon() {
    let (site, daemon) = Site::with_messages();
    fs::remove_dir_all(site.path("data")).unwrap();
    let line = daemon.await_log("its database is at");
    site.keeps_a_second_daemon_out();
    assert!(!site.path("data").exists());
    fs::create_dir(site.path("data")).unwrap();
    fs::copy(line.rsplit(' ').next().unwrap(), site.path(DATABASE)).unwrap();
    site.acknowledges_nothing("acknowledges nothing");
    drop(daemon);
    let _daemon = site.serve_logged();
    assert_eq!(site.drain("QSPACE/Q"), KEPT);
}

#[test]
fn a_store_that_is_swapped_in_is_served_only_after_a_restart_and_unspoilt() {
    for (old, name) in [("old", "data"), ("old/atmiq.db", DATABASE)] {
        let (site, daemon) = Site::with_messages();
        if old == "old" {
            site.rename(name, "away");
        }
        site.rename(old, name);
        daemon.await_log("acknowledges nothing");
        site.keeps_a_second_daemon_out();
        site.acknowledges_nothing(&format!("{name} was replaced"));
        drop(daemon);
        assert_eq!(site.check(&[]), "");
        let _daemon = site.serve_logged();
        assert_eq!(site.drain("QSPACE/Q"), ["old"], "{name}");
    }
}

#[test]
fn a_file_that_is_overwritten_in_place_seals_the_store() {
    for (source, name, cause) in [
        ("old/atmiq.db", DATABASE, "overwrote its database"),
        ("empty", DATABASE, "overwrote its database"),
        ("old/atmiq.db-wal", LOG, "overwrote its write-ahead log"),
        ("empty", LOG, "overwrote its write-ahead log"),
    ] {
        let (site, daemon) = Site::with_messages();
        fs::write(site.path("empty"), "").unwrap();
        site.copy(source, name);
        daemon.await_log(cause);
        site.acknowledges_nothing(cause);
        drop(daemon);
        fails(run(&site, "serve --data data"), 1, cause);
    }
}

#[test]
fn a_journal_that_is_overwritten_in_place_loses_nothing() {
    for source in ["old/atmiq.db-redo", "empty"] {
        let (site, daemon) = Site::with_messages();
        fs::write(site.path("empty"), "").unwrap();
        site.copy(source, JOURNAL);
        daemon.await_log("overwrote its journal");
        drop(daemon);
        let _daemon = site.serve_logged();
        assert_eq!(site.drain("QSPACE/Q"), KEPT);
    }
}

#[test]
fn what_other_programs_may_do_raises_no_alarm() {
    let (site, daemon) = Site::with_messages();
    site.copy("data", "live");
    tool(&["touch", &site.path(DATABASE).display().to_string()]);
    let db = rusqlite::Connection::open(site.path(DATABASE)).unwrap();
    db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    // The daemon has looked at its files by the time that it mends this.
    fs::remove_file(site.path("socket")).unwrap();
    daemon.await_log("made again");
    assert_eq!(site.drain("QSPACE/Q"), KEPT);
    assert!(!daemon.log().contains("ERROR"), "{}", daemon.log());
}

#[test]
fn an_idle_daemon_stops_looking_at_its_files_and_still_misses_nothing() {
    let (site, daemon) = Site::with_messages();
    // The fourth argument of the call that it sleeps in is its timeout, in milliseconds.
    let sleeps_long = || {
        let call = fs::read_to_string(format!("/proc/{}/syscall", daemon.pid())).unwrap();
        let numbers = call.split(" 0x").map(|hex| u64::from_str_radix(hex, 16));
        matches!(
            numbers.collect::<Vec<_>>()[..],
            [_, _, _, Ok(256), Ok(1000..), ..]
        )
    };
    wait_until(sleeps_long);
    fs::remove_file(site.path("socket")).unwrap();
    daemon.await_log("made again");
    wait_until(sleeps_long);
    site.rename("data", "away");
    daemon.await_log("data was removed or moved");
}

#[test]
fn only_a_start_that_makes_a_store_says_so() {
    let site = Site::new();
    let warning = "WARN made a new, empty store";
    assert!(site.serve_logged().log().contains(warning));
    assert_eq!(site.serve_logged().log(), "");
    fs::remove_dir_all(site.path("data")).unwrap();
    assert!(site.serve_logged().log().contains(warning));
}
