//! Counts that a client can drive up. The large ones take long in a debug build.

use atmiq::{Acks, BufferType, Command, ErrorKind, Publication, Topics};

use crate::{
    common::{
        raw::{self, Raw},
        topics::name,
    },
    limits::{assert_serves, capped, sizes::refused},
};

/// Sends many requests at a time, none of which may be refused.
fn ask_all(client: &mut Raw, requests: impl Iterator<Item = Vec<u8>>) {
    for some in requests.collect::<Vec<_>>().chunks(200) {
        client.send(&some.concat());
        some.iter().for_each(|_| client.reply::<()>().unwrap());
    }
}

#[test]
fn broker_clients_are_counted() {
    let site = capped("[space.BROKER]\nmax_queues = 2");
    let mut client = Raw::greeted(&site);
    let attach = |id| {
        raw::frame((
            raw::BROKER,
            0u32,
            Some(id),
            Some(("default", "", false, false)),
            false,
        ))
    };
    ask_all(&mut client, ["a", "b"].map(attach).into_iter());
    let (_refused, _code, cause): (u32, u32, String) = client.ask(&attach("c")).unwrap();
    assert!(cause.contains("max_queues of space BROKER is 2"), "{cause}");
}

#[test]
fn topics_are_counted() {
    let site = capped("");
    let mut stream = site.stream();
    for n in 0..=100_000 {
        stream
            .publish(Publication::new(
                name(&n.to_string()),
                BufferType::Carray,
                "",
            ))
            .unwrap();
    }
    let failures = stream.flush().unwrap();
    assert_eq!(failures.len(), 1);
    refused::<()>(
        Err(failures[0].error.clone()),
        ErrorKind::Full,
        "100000 topics",
    );
    assert_serves(&site, 1000);
}

#[test]
fn publishers_are_counted() {
    let site = capped("");
    let mut client = Raw::greeted(&site);
    let log_on = |n: u32| raw::frame((raw::STREAM, 0u32, Some(n.to_string())));
    let publish = Command::Publish(Publication::new(name("T"), BufferType::Carray, ""));
    let publish = raw::frame((
        raw::STREAM,
        1u32,
        vec![(None::<u64>, Some(1u64), Acks::NONE, publish)],
    ));
    ask_all(
        &mut client,
        (0..100_000).flat_map(|n| [log_on(n), publish.clone()]),
    );
    refused(
        client.ask::<()>(&log_on(100_000)),
        ErrorKind::Full,
        "100000 publishers",
    );
    client.ask::<()>(&log_on(0)).unwrap();
}

#[test]
fn durable_subscriptions_are_counted() {
    let site = capped("");
    let mut client = Raw::greeted(&site);
    let add = |n: u32| {
        let feed = (
            Topics::Named(name(&n.to_string())),
            None::<()>,
            (1u32, "S", true),
        );
        raw::frame((raw::STREAM, 4u32, feed))
    };
    ask_all(&mut client, (0..10_000).map(add));
    refused(
        client.ask::<()>(&add(10_000)),
        ErrorKind::Full,
        "10000 durable",
    );
}

#[test]
fn the_transactions_of_all_clients_are_counted() {
    let site = capped("");
    let begin = raw::frame((raw::BEGIN, None::<()>, false));
    let mut clients: Vec<_> = (0..100).map(|_| Raw::greeted(&site)).collect();
    for client in &mut clients {
        ask_all(client, std::iter::repeat_n(begin.clone(), 1000));
    }
    refused(
        clients[0].ask::<()>(&begin),
        ErrorKind::Full,
        "100000 transactions",
    );
    assert_serves(&site, 1000);
}
