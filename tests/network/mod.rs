//! Clients over TLS and TCP, against real daemons on loopback.

mod failures;
mod logons;
mod relay;
mod setup;

use std::{io::Read, net::TcpStream, thread, time::Duration};

use atmiq::{Client, Dequeue, NewMessage, QueuePath, Timeout};

use crate::common::{queues::drain, station::Station, succeeds, wait_until};

fn queue() -> QueuePath {
    "QSPACE/Q".parse().unwrap()
}

fn put(client: &mut Client, text: &'static str) {
    client.enqueue(&queue(), NewMessage::new(text)).unwrap();
}

#[test]
fn bodies_of_every_size_cross_both_kinds_of_port() {
    let station = Station::running("");
    let mut random = fastrand::Rng::with_seed(1);
    for mut client in [station.by_certificate(), station.by_password(&station.tcp)] {
        for size in [0, 1, 16_370, 16_384, 131_072, 3 << 20] {
            let mut body = vec![0; size];
            random.fill(&mut body);
            client
                .enqueue(&queue(), NewMessage::new(body.clone()))
                .unwrap();
            let message = client.dequeue(&queue(), Dequeue::default()).unwrap();
            assert!(message.content.data == body, "{size} bytes");
        }
    }
}

#[test]
fn the_command_logs_on_as_its_environment_says() {
    let station = Station::running("");
    let run = |arguments: &[&str], variables: &[(&str, &str)]| {
        let mut command = station.site.command(arguments);
        command
            .env("ATMIQ_ADDR", &station.tls)
            .env("ATMIQ_CA_FILE", "tls/ca.pem");
        succeeds(command.envs(variables.iter().copied()).output().unwrap())
    };
    station.write("body", "hello");
    station.write(
        "secret",
        &format!("\u{feff}{}\r\n", crate::common::station::PASSWORD),
    );
    let certificate = [
        ("ATMIQ_CERT_FILE", "tls/billing.pem"),
        ("ATMIQ_KEY_FILE", "tls/billing.key"),
    ];
    run(&["put", "QSPACE/Q", "body"], &certificate);
    let seen = station
        .site
        .client()
        .dequeue(&queue(), Dequeue::default().peeking());
    assert!(
        seen.unwrap()
            .sender
            .starts_with("net=billing,from=127.0.0.1,")
    );
    let password = [("ATMIQ_USER", "ann"), ("ATMIQ_PASSWORD_FILE", "secret")];
    assert_eq!(run(&["get", "QSPACE/Q"], &password), "hello");
}

#[test]
fn a_wait_outlasts_the_silence_limit_and_ends_cleanly() {
    let station = Station::running("dead_peer_timeout = '3s'");
    let mut client = station.by_certificate();
    client.begin(None).unwrap();
    put(&mut client, "kept");
    let (other, wait) = (
        "QSPACE/EMPTY".parse().unwrap(),
        Dequeue::default().waiting(),
    );
    let mut options = atmiq::CallOptions::from(Timeout::After(Duration::from_secs(4)));
    options.outside_transaction = true;
    let error = client.dequeue_with(&other, wait, options).unwrap_err();
    assert!(!error.kind().outcome_is_unknown(), "{error}");
    client.commit().unwrap();
    assert_eq!(drain(&mut client, "Q"), ["kept"]);
}

#[test]
fn idle_strangers_keep_nobody_out_and_are_sent_away() {
    let station = Station::running("logon_timeout = '3s'");
    let address = station.tls.trim_start_matches("tls://");
    let strangers: Vec<_> = (0..600)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();
    put(&mut station.by_certificate(), "in");
    put(&mut station.by_password(&station.tls), "too");
    for mut stranger in strangers {
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
    }
    station.await_log("others need its place");
    station.await_log("it did not log on in time");
    assert!(station.log().lines().count() < 300);
}

#[test]
fn a_full_daemon_says_so() {
    let station = Station::with_settings("max_clients = 1", "");
    let first = station.by_certificate();
    let refusal = station.refusal(station.certificate("tls/billing"));
    assert!(refusal.to_string().contains("its limit"), "{refusal}");
    drop(first);
    wait_until(|| {
        Client::connect_as(Some(&station.tls), station.certificate("tls/billing")).is_ok()
    });
}

#[test]
fn many_clients_at_once_each_get_their_answers() {
    let station = Station::running("");
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut client = station.by_password(&station.tls);
                (0..20).for_each(|_| put(&mut client, "x"));
            });
        }
    });
    assert_eq!(drain(&mut station.by_certificate(), "Q").len(), 160);
}
