//! The daemon's socket, and which daemon a client finds, when folders are cleaned.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, net::UnixListener},
    path::Path,
    process::Command,
};

use atmiq::{Client, ErrorKind};

use crate::common::{
    Process, Site, fails,
    machine::{empty_temporary_folders, take_own_mounts, tool},
    queues::put,
    succeeds, wait_until,
};

fn serve_at(site: &Site, socket: &Path, data: &str) -> Command {
    let mut serve = site.command(&["serve", "--data", data, "--config", "atmiq.toml"]);
    serve.env("ATMIQ_ADDR", socket);
    serve
}

#[test]
fn a_socket_is_made_again_with_its_folder_lock_and_mode() {
    let site = Site::new();
    fs::write(site.path("atmiq.toml"), "[[allow]]\nwho = ['user:61001']").unwrap();
    let (socket, lock) = (site.path("run/a/socket"), site.path("run/a/socket.lock"));
    let connect = || Client::connect_to(socket.to_str().unwrap());
    let _daemon = Process::serving(&mut serve_at(&site, &socket, "data"));
    let mut attached = connect().unwrap();
    for (depth, removed) in (1..).zip([&socket, &lock, &site.path("run")]) {
        tool(&["rm", "-r", removed.to_str().unwrap()]);
        put(&mut attached, "Q", "x");
        wait_until(|| lock.exists() && connect().is_ok());
        assert_eq!(connect().unwrap().queues().unwrap()[0].depth, depth);
        assert_eq!(
            socket.metadata().unwrap().permissions().mode() & 0o777,
            0o666
        );
    }
    fs::remove_dir_all(site.path("run")).unwrap();
    let second = serve_at(&site, &socket, "other").output().unwrap();
    fails(second, 1, "another atmiq daemon");
}

#[test]
fn what_has_taken_the_sockets_place_is_left_alone() {
    let site = Site::new();
    let daemon = Process::serving(&mut site.command(&["serve", "--data", "data"]));
    let other = UnixListener::bind(site.path("other")).unwrap();
    fs::rename(site.path("other"), site.path("socket")).unwrap();
    daemon.await_log("another program is listening there");
    drop(other);
    daemon.await_log("has been made again");
    site.client();
}

#[test]
fn a_stop_leaves_a_file_that_has_taken_the_sockets_place() {
    let mut site = Site::running();
    fs::write(site.path("other"), "precious").unwrap();
    fs::rename(site.path("other"), site.path("socket")).unwrap();
    site.stop(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(fs::read(site.path("socket")).unwrap(), b"precious");
}

#[test]
#[ignore = "needs root"]
fn a_cleaned_tmp_sends_no_client_to_the_systems_daemon() {
    take_own_mounts();
    empty_temporary_folders();
    let site = Site::new();
    let by_default = |words: &[&str]| {
        let mut command = site.command(words);
        command.env_remove("ATMIQ_ADDR");
        command
    };
    let list = || by_default(&["ls"]).output().unwrap();
    fs::write(site.path("atmiq.toml"), "[space.SYSTEM.queue.Q]").unwrap();
    let _system = Process::serving(&mut serve_at(
        &site,
        Path::new("/run/atmiq/socket"),
        "system",
    ));
    assert!(succeeds(list()).contains("SYSTEM"));

    let own = Process::serving(&mut by_default(&["serve"]));
    put(&mut Client::connect_to("").unwrap(), "OWN", "x");
    fs::remove_dir_all("/tmp/atmiq-0").unwrap();
    wait_until(|| {
        let listed = list();
        assert!(!String::from_utf8_lossy(&listed.stdout).contains("SYSTEM"));
        listed.status.success()
    });

    drop(own);
    fs::remove_dir_all("/tmp/atmiq-0").unwrap();
    fails(list(), 4, "no atmiq daemon at /tmp/atmiq-0/socket");
    fs::remove_file(site.path(".local/state/atmiq/own-daemon-0")).unwrap();
    assert!(succeeds(list()).contains("SYSTEM"));
    // A process that has attached keeps to its daemon even so.
    assert_eq!(
        Client::connect_to("").err().unwrap().kind(),
        ErrorKind::NoDaemon
    );
}
