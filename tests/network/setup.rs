//! `atmiq cert`, `atmiq passwd`, and mistakes in `[network]` and in the environment.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::{
    common::{
        fails,
        station::{PASSWORD, Station},
    },
    network::put,
};

#[test]
fn secrets_are_private_and_no_certificate_is_replaced() {
    let station = Station::configured("", "");
    for file in [
        "tls/ca.key",
        "tls/server.key",
        "tls/billing.key",
        "passwords",
    ] {
        let mode = fs::metadata(station.site.path(file))
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600, "{file}");
    }
    let before = station.read("tls/billing.pem");
    fails(
        station
            .site
            .run(&["cert", "tls", "--client", "billing"], b""),
        1,
        "already has",
    );
    fails(
        station.site.run(&["cert", "tls", "--client", "../x"], b""),
        2,
        "no slash",
    );
    assert_eq!(station.read("tls/billing.pem"), before);
}

#[test]
fn passwd_changes_one_line() {
    let station = Station::configured("", "");
    let ann = station.read("passwords");
    assert!(ann.starts_with("ann:$argon2id$") && !ann.contains(PASSWORD));
    station.write("passwords", &format!("# staff\n{ann}"));
    station.run("passwd passwords bob", "one");
    station.run("passwd passwords bob", "two");
    assert_eq!(station.read("passwords").lines().count(), 3);
    fails(
        station.site.run(&["passwd", "passwords", "bob"], b"\n"),
        1,
        "is empty",
    );
    fails(
        station.site.run(&["passwd", "passwords", "a:b"], b"x"),
        2,
        "has no :",
    );
    fails(
        station
            .site
            .run(&["passwd", "passwords", "eve", "--delete"], b""),
        1,
        "no user eve",
    );
    station.run("passwd passwords bob --delete", "");
    assert_eq!(station.read("passwords"), format!("# staff\n{ann}"));
}

#[test]
fn files_work_as_editors_save_them() {
    let mut station = Station::configured("", "");
    for file in ["tls/ca.pem", "tls/billing.key", "passwords"] {
        station.write(
            file,
            &format!("\u{feff}{}\r\n", station.read(file).replace('\n', " \r\n")),
        );
    }
    for file in ["tls/server.pem", "tls/server.key"] {
        let text = format!("\u{feff}{}", station.read(file));
        let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(station.site.path(file), bytes).unwrap();
    }
    station.start();
    put(&mut station.by_certificate(), "one");
    put(&mut station.by_password(&station.tls), "two");
}

#[test]
fn a_mistake_in_the_settings_is_named_and_changes_nothing() {
    let station = Station::running("");
    let good = station.read("atmiq.toml");
    station.write("plain", "ann:hunter2\n");
    for (old, new, cause) in [
        ("tcp://127.0.0.1", "tcp://192.0.2.1", "only on loopback"),
        ("tls://127.0.0.1", "tls://127.0.0.2", "needs a restart"),
        (
            "tls://127.0.0.1",
            "tls://host.example",
            "write an IP address",
        ),
        ("tls/server.key", "tls/billing.key", "is not the key of"),
        ("tls/server.key", "tls/server.pem", "has no private key"),
        ("tls/ca.pem", "tls/ca.key", "has no whole certificate"),
        ("tls/server.pem", "absent", "absent: cannot read it"),
        ("key = 'tls/server.key'", "", "needs certificate and key"),
        ("passwords = 'passwords'", "", "tcp:// needs passwords"),
        (
            "'passwords'",
            "'plain'",
            "plain:1: not a name, a colon and an Argon2 hash",
        ),
        (
            "[network]",
            "[network]\ndead_peer_timeout = 0",
            "from 2s to 1h",
        ),
    ] {
        station.write("atmiq.toml", &good.replace(old, new));
        fails(station.site.run(&["reload"], b""), 1, cause);
    }
    assert!(!station.log().contains("hunter2"));
    put(&mut station.by_certificate(), "still");
}

#[test]
fn a_mistake_in_the_environment_is_named() {
    let station = Station::configured("", "");
    let ls = |variables: &[(&str, &str)]| {
        let mut command = station.site.command(&["ls"]);
        command
            .env("ATMIQ_ADDR", &station.tls)
            .env("ATMIQ_CA_FILE", "tls/ca.pem");
        command.envs(variables.iter().copied()).output().unwrap()
    };
    fails(ls(&[]), 4, "no atmiq daemon at tls://127.0.0.1");
    fails(
        ls(&[("ATMIQ_ADDR", "localhost:7433")]),
        4,
        "write tls://localhost:7433",
    );
    fails(
        ls(&[("ATMIQ_ADDR", "tls://localhost")]),
        1,
        "tls://host:7433",
    );
    fails(
        ls(&[("ATMIQ_USER", "ann")]),
        1,
        "ATMIQ_PASSWORD_FILE is not",
    );
    fails(ls(&[("ATMIQ_KEY_FILE", "k")]), 1, "ATMIQ_CERT_FILE is not");
    fails(
        ls(&[("ATMIQ_CA_FILE", "absent")]),
        1,
        "absent: cannot read it",
    );
}
