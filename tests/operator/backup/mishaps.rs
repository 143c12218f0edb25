//! Clients that stall or die, and disks that fill. A limit on a file's size stands for the latter.

use std::{fs, os::unix::process::ExitStatusExt, process::Command};

use atmiq::{ErrorKind, NewMessage};
use atmiq_proto::wire::{BackupReply, request::Backup};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{Raw, Site, fails, leftovers, put, queue, run, succeeds, wait_until};

/// More than the usual length of the log, and of the journal.
const LONG_LOG: u64 = 40 << 20;

/// With more than the daemon reads ahead.
fn filled_site() -> Site {
    let mut site = Site::new();
    site.start_on_sqlite(&["--data", "data"]);
    put(&mut site.client(), "KEPT", vec![7; 3 << 20]);
    site
}

fn stalled_client(site: &Site) -> Raw {
    let mut client = Raw::greeted(site);
    client.call(Backup::Begin).unwrap();
    client
}

fn next(client: &mut Raw) -> atmiq::Result<BackupReply> {
    client.call(Backup::Next)
}

/// With messages that go in SQLite, and stay long enough to get there.
fn churn(site: &Site, bytes: u64) {
    const ROUND: usize = 90;
    let (mut client, body) = (site.client(), vec![1; 100 << 10]);
    for _ in 0..bytes.div_ceil((ROUND * body.len()) as u64) {
        let batch = vec![NewMessage::new(body.clone()); ROUND];
        client.enqueue_batch(&queue("CHURN"), batch).unwrap();
        site.await_rows("message", ROUND + 1);
        succeeds(run(site, "purge QSPACE/CHURN --yes"));
        site.await_rows("message", 1);
    }
}

fn log_len(site: &Site) -> u64 {
    site.path("data/atmiq.db-wal").metadata().unwrap().len()
}

fn limit_files(site: &Site, bytes: u64) {
    let mut limit = Command::new("prlimit");
    limit.args([format!("--pid={}", site.pid()), format!("--fsize={bytes}:")]);
    succeeds(limit.output().unwrap());
}

fn is_reading(site: &Site) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", site.pid())).unwrap();
    let mut names = threads.filter_map(|task| fs::read(task.ok()?.path().join("comm")).ok());
    names.any(|name| name == b"backup\n")
}

#[test]
fn a_stalled_backup_holds_up_only_another_backup() {
    let site = filled_site();
    let mut stalled = stalled_client(&site);
    churn(&site, LONG_LOG);
    assert!(log_len(&site) > LONG_LOG);
    fails(
        run(&site, "backup second.db"),
        1,
        "another backup is under way",
    );
    let stranger = next(&mut Raw::greeted(&site));
    assert_eq!(stranger.unwrap_err().kind(), ErrorKind::WrongState);
    while next(&mut stalled).unwrap() != BackupReply::End {}

    // The log starts over, and so stops growing.
    wait_until(|| {
        let len = log_len(&site);
        churn(&site, 8 << 20);
        log_len(&site) <= len
    });
    let dying = stalled_client(&site);
    assert!(is_reading(&site));
    drop(dying);
    wait_until(|| !is_reading(&site));
    succeeds(run(&site, "backup second.db"));
}

#[test]
fn a_backup_gives_way_before_a_full_disk_can_fail_a_commit() {
    let site = filled_site();
    limit_files(&site, LONG_LOG);
    let mut stalled = stalled_client(&site);
    churn(&site, LONG_LOG);
    assert_eq!(next(&mut stalled).unwrap_err().kind(), ErrorKind::Full);
    succeeds(run(&site, "backup later.db"));
}

#[test]
fn a_stop_does_not_wait_for_a_backup() {
    let mut site = filled_site();
    let _stalled = stalled_client(&site);
    put(&mut site.client(), "KEPT", "later");
    assert!(site.stop(Signal::SIGTERM).success());
    // Only a log that nobody holds is emptied.
    let log = fs::read(site.path("data/atmiq.db-wal")).unwrap();
    assert_eq!(log[..32], [0; 32]);
}

#[test]
fn a_full_disk_at_the_clients_end_leaves_nothing() {
    let site = filled_site();
    let cramped = |words: &str| {
        let mut command = Command::new("prlimit");
        command.args(["--fsize=1000000", env!("CARGO_BIN_EXE_atmiq")]);
        command.args(words.split(' ')).current_dir(site.path(""));
        command.env("ATMIQ_ADDR", site.address()).output().unwrap()
    };
    fails(cramped("backup big.db"), 1, "cannot write the file");
    assert!(leftovers(&site).is_empty());
    succeeds(run(&site, "backup big.db"));
    fails(
        cramped("restore big.db --data up/new"),
        1,
        "cannot restore to",
    );
    assert_eq!(leftovers(&site), ["big.db"]);
}

#[test]
fn an_interrupted_backup_removes_its_file() {
    let site = filled_site();
    kill(site.pid(), Signal::SIGSTOP).unwrap();
    let mut backup = site.command(&["backup", "never.db"]).spawn().unwrap();
    wait_until(|| !leftovers(&site).is_empty());
    assert!(leftovers(&site)[0].ends_with(".partial"));
    kill(Pid::from_raw(backup.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(backup.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert!(leftovers(&site).is_empty());
}
