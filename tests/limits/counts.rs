//! Counts that a client can drive up. The large ones take long in a debug build.

use atmiq::{Acks, BufferType, Command, ErrorKind, Publication, Topics};
use atmiq_proto::{
    format::event::NewClient,
    model::{Feed, FeedTarget, Numbered},
    wire::request,
};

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
        some.iter().for_each(|_| drop(client.reply().unwrap()));
    }
}

#[test]
fn broker_clients_are_counted() {
    let site = capped("[space.BROKER]\nmax_queues = 2");
    let mut client = Raw::greeted(&site);
    let attach = |id: &str| request::Attach {
        id: Some(id.to_owned()),
        new: Some(NewClient {
            group: "default".to_owned(),
            application: String::new(),
            is_shared: false,
            keeps_publisher_order: false,
        }),
        may_reconnect: false,
    };
    for id in ["a", "b"] {
        client.call(attach(id)).unwrap().unwrap();
    }
    let cause = client.call(attach("c")).unwrap().unwrap_err().message;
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
    let log_on = |n: u32| raw::frame(request::Stream::Logon(Some(name(&n.to_string()))));
    let publish = raw::frame(request::Stream::Commands(vec![Numbered {
        id: None,
        sequence: Some(1),
        acks: Acks::NONE,
        command: Command::Publish(Publication::new(name("T"), BufferType::Carray, "")),
    }]));
    ask_all(
        &mut client,
        (0..100_000).flat_map(|n| [log_on(n), publish.clone()]),
    );
    refused(
        client.ask(&log_on(100_000)),
        ErrorKind::Full,
        "100000 publishers",
    );
    client.ask(&log_on(0)).unwrap();
}

#[test]
fn durable_subscriptions_are_counted() {
    let site = capped("");
    let mut client = Raw::greeted(&site);
    let add = |n: u32| {
        raw::frame(request::AddFeed(Feed {
            topics: Topics::Named(name(&n.to_string())),
            filter: None,
            target: FeedTarget::Service {
                name: name("S"),
                persists: true,
            },
        }))
    };
    ask_all(&mut client, (0..10_000).map(add));
    refused(client.ask(&add(10_000)), ErrorKind::Full, "10000 durable");
}

#[test]
fn the_transactions_of_all_clients_are_counted() {
    let site = capped("");
    let begin = raw::frame(raw::begin());
    let mut clients: Vec<_> = (0..100).map(|_| Raw::greeted(&site)).collect();
    for client in &mut clients {
        ask_all(client, std::iter::repeat_n(begin.clone(), 1000));
    }
    refused(
        clients[0].ask(&begin),
        ErrorKind::Full,
        "100000 transactions",
    );
    assert_serves(&site, 1000);
}
