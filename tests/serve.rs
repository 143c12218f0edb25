//! Starting, stopping and refusing to start.

use std::{fs, os::unix::fs::PermissionsExt};

use atmiq::{Client, Dequeue, NewMessage, QueuePath};
use nix::sys::signal::Signal;

use crate::common::{Site, fails, succeeds};

#[test]
fn it_starts_with_no_set_up_and_stops_cleanly() {
    let mut site = Site::new();
    site.start(&[]);
    succeeds(site.run(&["put", "QSPACE/Q"], b"kept"));
    assert!(site.stop(Signal::SIGTERM).success());
    assert!(!site.path("socket").exists());
    let store = site.path(".local/share/atmiq/atmiq.db").metadata().unwrap();
    assert_eq!(store.permissions().mode() & 0o777, 0o600);
    site.start(&[]);
    assert_eq!(succeeds(site.run(&["get", "QSPACE/Q"], b"")), "kept");
}

#[test]
fn a_second_daemon_is_refused_and_the_first_serves_on() {
    let site = Site::running();
    let holder = format!("another atmiq daemon (pid {})", site.pid());
    fails(site.run(&["serve", "--data", "other"], b""), 1, &holder);
    let mut same_data = site.command(&["serve", "--data", "data"]);
    same_data.env("ATMIQ_ADDR", site.path("elsewhere"));
    fails(same_data.output().unwrap(), 1, &holder);
    succeeds(site.run(&["put", "QSPACE/Q"], b""));
}

#[test]
fn a_file_at_the_address_is_left_alone() {
    let site = Site::new();
    fs::write(site.path("socket"), "precious").unwrap();
    fails(
        site.run(&["serve"], b""),
        1,
        "something other than a socket",
    );
    assert_eq!(fs::read(site.path("socket")).unwrap(), b"precious");
}

#[test]
fn a_store_that_it_cannot_read_is_refused_and_left_as_it_is() {
    for (change, cause) in [
        ("PRAGMA user_version = 3", "format version 3"),
        ("PRAGMA application_id = 5", "not an atmiq store"),
        ("UPDATE queue SET name = 'R'", "fails its checksum"),
    ] {
        let mut site = Site::running();
        succeeds(site.run(&["put", "QSPACE/Q"], b"x"));
        site.stop(Signal::SIGTERM);
        let path = site.path("data/atmiq.db");
        rusqlite::Connection::open(&path)
            .unwrap()
            .execute_batch(change)
            .unwrap();
        let before = fs::read(&path).unwrap();
        fails(site.run(&["serve", "--data", "data"], b""), 1, cause);
        assert!(fs::read(&path).unwrap() == before, "{change}");
    }
}

#[test]
fn flags_override_the_file_and_its_paths_start_at_its_folder() {
    let mut site = Site::new();
    fs::create_dir(site.path("etc")).unwrap();
    fs::write(site.path("etc/a.toml"), "data = 'here'\n[space.BANK]").unwrap();
    site.start(&["--config", "etc/a.toml"]);
    assert!(site.path("etc/here/atmiq.db").exists());
    fails(
        site.run(&["put", "QSPACE/Q"], b""),
        1,
        "this daemon serves BANK",
    );
    site.stop(Signal::SIGINT);
    site.start(&[
        "--config",
        "etc/a.toml",
        "--data",
        "there",
        "--space",
        "SHOP",
    ]);
    assert!(site.path("there/atmiq.db").exists());
    fails(site.run(&["put", "QSPACE/Q"], b""), 1, "serves BANK, SHOP");
}

#[test]
fn a_mistake_in_the_configuration_stops_the_start() {
    let site = Site::new();
    fs::write(site.path("a.toml"), "[space.A.queue.Q]\r\nmood = 'lifo'").unwrap();
    let output = site.run(&["serve", "--config", "a.toml"], b"");
    fails(output, 1, "a.toml:2: space.A.queue.Q.mood: unknown key");
}

#[test]
fn requests_arrive_through_one_message_queue() {
    let site = Site::running();
    let mut client = site.client();
    let queue: QueuePath = "QSPACE/Q".parse().unwrap();
    client.enqueue(&queue, NewMessage::new("x")).unwrap();
    let queued_bytes = || {
        let files = fs::read_dir(format!("/proc/{}/fd", site.pid())).unwrap();
        let is_queue = |path: &_| {
            fs::read_link(path)
                .unwrap()
                .to_string_lossy()
                .starts_with("/atmiq-")
        };
        let path = files
            .map(|file| file.unwrap().path())
            .find(is_queue)
            .unwrap();
        fs::read_to_string(path).unwrap()
    };
    // Until it sleeps, the daemon looks for this client's next request without a notice.
    let status = format!("/proc/{}/status", site.pid());
    crate::common::wait_until(|| fs::read_to_string(&status).unwrap().contains("(sleeping)"));
    nix::sys::signal::kill(site.pid(), Signal::SIGSTOP).unwrap();
    nix::sys::wait::waitpid(site.pid(), Some(nix::sys::wait::WaitPidFlag::WUNTRACED)).unwrap();
    let call = std::thread::spawn(move || client.dequeue(&queue, Dequeue::default()));
    crate::common::wait_until(|| !queued_bytes().starts_with("QSIZE:0"));
    nix::sys::signal::kill(site.pid(), Signal::SIGCONT).unwrap();
    assert_eq!(call.join().unwrap().unwrap().content.data, "x");
}

#[test]
fn a_client_takes_the_first_address_that_has_a_daemon() {
    let site = Site::running();
    let list = format!("{}, {}", site.path("absent").display(), site.address());
    assert_eq!(Client::connect_to(&list).unwrap().queues().unwrap(), []);
}

#[test]
fn a_long_list_of_queues_comes_whole() {
    let mut site = Site::new();
    let tables = (0..2500).map(|n| format!("[space.S{}.queue.Q{n:04}]\n", n / 1200));
    fs::write(site.path("a.toml"), tables.collect::<String>()).unwrap();
    site.start(&["--config", "a.toml"]);
    let names = site
        .client()
        .queues()
        .unwrap()
        .into_iter()
        .map(|q| q.queue.to_string());
    assert!(names.eq((0..2500).map(|n| format!("Q{n:04}"))));
}
