//! Each refusal names its cause, on the client and in the log.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use atmiq::{Client, Credentials, ErrorKind};

use crate::{
    common::{
        station::{PASSWORD, Station},
        wait_until,
    },
    network::put,
};

#[track_caller]
fn is_refused(station: &Station, credentials: Credentials, told: &str, logged: &str) {
    // A certificate that lasts no time is still good within the second in which it was made.
    wait_until(|| Client::connect_as(Some(&station.tls), credentials.clone()).is_err());
    let refusal = station.refusal(credentials);
    assert_eq!(refusal.kind(), ErrorKind::PermissionDenied, "{refusal}");
    assert!(refusal.to_string().contains(told), "{refusal}");
    station.await_log(logged);
}

#[test]
fn a_clients_certificate_must_be_current_trusted_and_named_in_a_rule() {
    let station = Station::running("");
    station.run("cert tls --client ann --valid-for 0s", "");
    station.run("cert other --client billing", "");
    for (stem, told, logged) in [
        (
            "tls/ann",
            "of this client: it has expired",
            "of the client has expired",
        ),
        (
            "other/billing",
            "of this client: it is not signed by a trusted",
            "of the client is not signed by a trusted",
        ),
        (
            "tls/server",
            "it is not made for this use",
            "of the client is not made for this use",
        ),
        ("tls/nobody", "nobody", "nobody"),
    ] {
        is_refused(&station, station.certificate(stem), told, logged);
    }
    is_refused(
        &station,
        station.anonymous(),
        "ATMIQ_CERT_FILE",
        "a logon needs",
    );
}

#[test]
fn the_daemons_certificate_must_be_current_trusted_and_for_its_host() {
    let station = Station::running("");
    let mut earlier = station.by_certificate();
    let renew = |options: &str| {
        for file in ["tls/server.pem", "tls/server.key"] {
            std::fs::remove_file(station.site.path(file)).unwrap();
        }
        station.run(&format!("cert tls {options}"), "");
        station.site.run(&["reload"], b"").status.success()
    };
    let billing = || station.certificate("tls/billing");
    station.run("cert other", "");
    is_refused(
        &station,
        billing().trusting(station.site.path("other/ca.pem")),
        "of the daemon is not signed by a trusted",
        "of this daemon: it is not signed by a trusted",
    );
    assert!(renew("--host elsewhere.example"));
    is_refused(
        &station,
        billing(),
        "is for another host name",
        "it is for another host name",
    );
    // It must outlast the reload, and then expires in use.
    assert!((1..60).any(|seconds| renew(&format!("--valid-for {seconds}s"))));
    is_refused(
        &station,
        billing(),
        "of the daemon has expired",
        "of this daemon: it has expired",
    );
    assert!(renew("--host 127.0.0.1"));
    put(&mut station.by_certificate(), "new");
    put(&mut earlier, "old");
}

#[test]
fn certificates_of_the_wrong_kind_are_explained() {
    let station = Station::running("");
    // These characters end with the version's number.
    let first_version = station
        .read("tls/billing.pem")
        .replacen("AwIBAg", "AwIBAA", 1);
    station.write("tls/billing.pem", &first_version);
    let refusal = station
        .refusal(station.certificate("tls/billing"))
        .to_string();
    assert!(
        refusal.contains("billing.pem is not X.509 version 3"),
        "{refusal}"
    );

    let config = station.read("atmiq.toml").replace("tls/server", "tls/ca");
    station.write("atmiq.toml", &config);
    station.run("reload", "");
    let refusal = station.refusal(station.anonymous()).to_string();
    assert!(
        refusal.contains("of the daemon is an authority's"),
        "{refusal}"
    );
}

#[test]
fn a_plain_client_at_a_tls_port_is_told_what_to_write() {
    let station = Station::running("logon_timeout = '2s'");
    let mistaken = station.tls.replace("tls", "tcp");
    let refusal = Client::connect_as(Some(&mistaken), station.anonymous());
    let refusal = refusal.err().unwrap().to_string();
    assert!(refusal.contains("write tls://"), "{refusal}");
}

#[test]
fn wrong_passwords_are_slowed_alike_and_never_logged() {
    let station = Station::running("");
    let guess = |user| {
        let began = Instant::now();
        let refusal = station.refusal(station.anonymous().with_password(user, "hunter2"));
        assert!(began.elapsed() >= Duration::from_secs(1));
        refusal
    };
    let began = Instant::now();
    let refusals = thread::scope(|scope| {
        let guessers =
            ["ann", "ann", "ann", "mistyped"].map(|user| scope.spawn(move || guess(user)));
        guessers.map(|guesser| guesser.join().unwrap())
    });
    // Guessing in parallel is no faster.
    assert!(began.elapsed() >= Duration::from_secs(3));
    assert_eq!(refusals[0].kind(), ErrorKind::PermissionDenied);
    assert!(refusals.iter().all(|refusal| *refusal == refusals[0]));
    put(&mut station.by_password(&station.tls), "in");
    let said = format!("{}{}", station.log(), refusals[0]);
    assert!(said.contains("the password of ann is wrong") && said.contains("no such user"));
    for secret in ["hunter2", "mistyped", PASSWORD, "$argon2", "PRIVATE"] {
        assert!(!said.contains(secret), "{secret}");
    }
}

#[test]
fn a_changed_password_counts_from_the_reload() {
    let station = Station::running("");
    let with = |password: &str| station.anonymous().with_password("ann", password);
    station.run("passwd passwords ann", "new\r\n");
    station.by_password(&station.tls);
    station.run("reload", "");
    Client::connect_as(Some(&station.tls), with("new")).unwrap();
    station.run("passwd passwords ann --delete", "");
    station.run("reload", "");
    assert_eq!(
        station.refusal(with("new")).kind(),
        ErrorKind::PermissionDenied
    );
}

#[test]
fn a_plain_port_needs_a_logon_too() {
    let station = Station::running("");
    let refusal = Client::connect_as(Some(&station.tcp), station.certificate("tls/billing"));
    assert_eq!(refusal.err().unwrap().kind(), ErrorKind::PermissionDenied);
    let mistaken = station.tcp.replace("tcp", "tls");
    let refusal = Client::connect_as(Some(&mistaken), station.anonymous())
        .err()
        .unwrap();
    assert!(
        refusal.to_string().contains("does not speak TLS"),
        "{refusal}"
    );
}

#[test]
fn what_is_not_a_logon_ends_the_connection() {
    let station = Station::running("");
    for (address, bytes, logged) in [
        (
            &station.tls,
            &b"GET / HTTP/1.1\r\n\r\n"[..],
            "does not speak TLS",
        ),
        (&station.tcp, &u32::MAX.to_le_bytes(), "is not a logon"),
    ] {
        let mut stranger = TcpStream::connect(&address["tls://".len()..]).unwrap();
        stranger.write_all(bytes).unwrap();
        assert!(stranger.read_to_end(&mut Vec::new()).unwrap() < 100);
        station.await_log(logged);
    }
    put(&mut station.by_certificate(), "in");
}
