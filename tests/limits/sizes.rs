//! Past each limit comes a refusal that names it, and the daemon serves on.

use std::{fmt::Debug, process::Command as Process};

use atmiq::{
    Acks, BufferType, Content, Dequeue, ErrorKind, Event, Name, NewMessage, Priority, Publication,
    Query, Start, Subscription, Topics,
};
use atmiq_proto::wire::{Ending, ReplyMode, Response, request};

use crate::{
    common::{
        Site, fails,
        raw::{self, Raw},
        topics::{following, name, next_event},
    },
    limits::{MESSAGE_SIZE, MIB, assert_serves, capped, queue, status, volatile},
};

#[track_caller]
pub fn refused<T: Debug>(result: atmiq::Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(error.kind(), kind, "{error}");
}

#[test]
fn a_message_a_transaction_and_a_name_have_a_greatest_size() {
    let site = capped("max_transaction_size = '10MiB'");
    let too_large = || volatile(vec![0; MESSAGE_SIZE + 1]);
    let (mut client, mut raw) = (site.client(), Raw::greeted(&site));
    refused(
        client.enqueue(&queue("Q"), too_large()),
        ErrorKind::InvalidArgument,
        "max_message_size",
    );
    refused(
        raw.ask(&raw::enqueue(None, "Q", too_large())),
        ErrorKind::InvalidArgument,
        "max_message_size",
    );

    client.begin(None).unwrap();
    let mut enqueue = || client.enqueue(&queue("Q"), volatile(vec![0; MESSAGE_SIZE]));
    enqueue().and_then(|_| enqueue()).unwrap();
    refused(enqueue(), ErrorKind::Full, "max_transaction_size");

    let mut holders = vec![client];
    let refusal = loop {
        let mut holder = site.client();
        holder.begin(None).unwrap();
        match holder.enqueue(&queue("Q"), volatile(vec![0; MESSAGE_SIZE])) {
            Ok(_) => holders.push(holder),
            refusal => break refusal,
        }
    };
    refused(refusal, ErrorKind::Full, "max_transaction_size");
    // With the first one's two, nine messages fit in four times the limit.
    assert_eq!(holders.len(), 8);

    site.client()
        .enqueue(&queue(&"n".repeat(127)), volatile(""))
        .unwrap();
    refused(
        "n".repeat(128).parse::<Name>(),
        ErrorKind::InvalidArgument,
        "127 bytes",
    );
    assert_serves(&site, MESSAGE_SIZE);
}

#[test]
fn a_request_of_tiny_items_is_refused_before_it_swells() {
    let site = capped("");
    let mut client = Raw::greeted(&site);
    // Two million names would take a hundred megabytes, and the daemon keeps three copies.
    let names = advertise(vec![name("a"); MESSAGE_SIZE / 2]);
    refused(
        client.ask(&names),
        ErrorKind::InvalidArgument,
        "too many items",
    );
    let names = advertise(vec![name("a"); 10_001]);
    refused(client.ask(&names), ErrorKind::Busy, "10000 services");
}

#[test]
fn queues_messages_and_transactions_are_counted() {
    let site = capped("[space.QSPACE]\nmax_queues = 2\nmax_messages = 3");
    let mut client = site.client();
    let mut enqueue = |name| client.enqueue(&queue(name), volatile(""));
    enqueue("A").and_then(|_| enqueue("B")).unwrap();
    refused(enqueue("C"), ErrorKind::Full, "max_queues is 2");
    enqueue("A").unwrap();
    refused(enqueue("A"), ErrorKind::Full, "max_messages");

    let mut client = Raw::greeted(&site);
    let begin = raw::frame(raw::begin());
    client.send(&begin.repeat(1025));
    (0..1024).for_each(|_| drop(client.reply().unwrap()));
    refused(client.reply(), ErrorKind::Full, "1024 transactions");
}

#[test]
fn filters_and_bodies_have_a_greatest_length_and_depth() {
    let site = capped("[topic.T]\nkey = ['/id']");
    let nested = |open: &str, core: &str, close: &str, depth| {
        open.repeat(depth) + core + &close.repeat(depth)
    };
    for (filter, cause) in [
        (format!("/a = '{}'", "x".repeat(16 << 10)), "16384"),
        (nested("(", "/a = 1", ")", 5000), "64"),
        (vec!["/a LIKE 'x'"; 65].join(" OR "), "64"),
        ("/a LIKE '(x{1000}){1000}'".to_owned(), "regular expression"),
    ] {
        let mut subscription = following("T", Start::Now);
        subscription.filter = Some(filter.as_str().into());
        refused(
            site.stream().subscribe(subscription, Acks::NONE),
            ErrorKind::InvalidArgument,
            cause,
        );
    }
    let publish = |body: String| {
        site.client()
            .publish(Publication::new(name("T"), BufferType::Json, body))
    };
    let deep = |depth| format!(r#"{{"id":1,"a":{}}}"#, nested("[", "", "]", depth));
    publish(deep(100)).unwrap();
    refused(publish(deep(MIB)), ErrorKind::InvalidArgument, "128");
    refused(
        publish(format!(r#"{{"id":"{}"}}"#, "k".repeat(1025))),
        ErrorKind::InvalidArgument,
        "1024",
    );
    assert_serves(&site, 1000);
}

#[test]
fn subscriptions_are_counted() {
    let site = capped("");
    let mut stream = site.stream();
    let mut subscribe = |n: usize| {
        let topics = Topics::Named(name("T"));
        stream.subscribe(
            Subscription::new(name(&n.to_string()), topics, Start::Now),
            Acks::NONE,
        )
    };
    (0..1024).for_each(|n| _ = subscribe(n).unwrap());
    refused(subscribe(1024), ErrorKind::Full, "1024 subscriptions");
}

#[test]
fn a_transaction_saves_so_many_bookmarks() {
    let site = capped("");
    let mut client = Raw::greeted(&site);
    let transaction = client.begin();
    for n in 0..=1024 {
        client.send(&raw::frame(request::SaveBookmarks {
            transaction,
            key: (name("store"), name(&n.to_string())),
            version: 0,
            value: "x".into(),
        }));
    }
    (0..1024).for_each(|_| drop(client.reply().unwrap()));
    refused(client.reply(), ErrorKind::Full, "1024 subscriptions");
}

#[test]
fn a_subscription_with_top_n_ends_before_its_keys_fill_the_memory() {
    let site = capped("[topic.T]\nkey = ['/id']");
    let query = Query {
        top_n: Some(1),
        ..Query::default()
    };
    let mut subscription = following("T", Start::Now);
    (subscription.query, subscription.deltas) = (Some(query), true);
    let mut stream = site.stream();
    stream.subscribe(subscription, Acks::NONE).unwrap();
    site.publish(
        "T",
        (0..17_000).map(|n| serde_json::json!({ "id": format!("{n:01000}") })),
    );
    let mut received = 0;
    let cause = loop {
        match next_event(&mut stream) {
            Event::Ended(_, cause) => break cause,
            _ => received += 1,
        }
    };
    assert!(received > 15_000);
    refused::<()>(Err(cause), ErrorKind::Full, "remembers the keys");
}

fn advertise(names: Vec<Name>) -> Vec<u8> {
    raw::frame(request::Advertise(names))
}

/// A call whose reply is collected later.
fn call(descriptor: u32, len: usize) -> Vec<u8> {
    raw::frame(request::CallService {
        service: name("S"),
        content: Content::new(BufferType::Carray, vec![0; len]),
        priority: Priority::default(),
        transaction: None,
        no_abort: false,
        may_wait: false,
        reply: ReplyMode::Collect(descriptor),
    })
}

fn server(site: &Site) -> Raw {
    let mut server = Raw::greeted(site);
    server.ask(&advertise(vec![name("S")])).unwrap();
    server
}

#[test]
fn no_caller_takes_all_the_room_for_calls() {
    let site = capped("");
    let _stuck = server(&site);
    let accepted = [(); 3].map(|()| {
        let mut caller = Raw::greeted(&site);
        let refusal = |n| Some((n, caller.ask(&call(n, MIB)).err()?));
        let (accepted, cause) = (0..100).find_map(refusal).unwrap();
        refused::<()>(Err(cause), ErrorKind::WouldBlock, "too many calls");
        accepted
    });
    assert_eq!(accepted, [32, 16, 8]);
}

#[test]
fn replies_that_nobody_collects_count_too() {
    let site = capped("");
    let (mut server, mut caller) = (server(&site), Raw::greeted(&site));
    let reply = Content::new(BufferType::Carray, vec![0; MESSAGE_SIZE]);
    let finish = raw::frame(request::Finish {
        ending: Ending::Return(Response::Success(reply)),
        doom: None,
        holds: false,
        prepared: Vec::new(),
    });
    for descriptor in 0..9 {
        caller.ask(&call(descriptor, 0)).unwrap();
    }
    for _ in 0..9 {
        server
            .ask(&raw::frame(request::NextJob {
                has_resources: false,
                holding: Vec::new(),
            }))
            .unwrap();
        server.ask(&finish).unwrap();
    }
    let mut collect = |descriptor| {
        let (descriptor, wait) = (Some(descriptor), false);
        caller
            .call(request::Collect { descriptor, wait })
            .unwrap()
            .1
    };
    let Response::Error(lost) = collect(8) else {
        panic!("the last reply was kept")
    };
    refused::<()>(Err(lost), ErrorKind::ServiceError, "was dropped");
    assert_eq!(collect(0).content().unwrap().data.len(), MESSAGE_SIZE);
}

#[test]
fn a_closed_standard_stream_neither_swallows_a_message_nor_makes_one() {
    let site = Site::running();
    let shell = |line: &str| {
        let mut shell = Process::new("sh");
        shell.args(["-c", line, env!("CARGO_BIN_EXE_atmiq")]);
        shell.env("ATMIQ_ADDR", site.address()).output().unwrap()
    };
    for body in ["kept", ""] {
        site.client()
            .enqueue(&queue("Q"), NewMessage::new(body))
            .unwrap();
        fails(shell(r#""$0" get QSPACE/Q >&-"#), 1, "Bad file descriptor");
        fails(shell(r#""$0" put QSPACE/Q <&-"#), 1, "Bad file descriptor");
        assert_eq!(status(&site, "Q").ready, 1);
        site.client()
            .dequeue(&queue("Q"), Dequeue::default())
            .unwrap();
    }
}

#[test]
fn a_definition_that_nests_without_end_stops_the_start() {
    let site = Site::new();
    std::fs::write(
        site.path("a.adl"),
        format!("eventtype A {{ {}", "struct {".repeat(MIB)),
    )
    .unwrap();
    std::fs::write(site.path("a.toml"), "[broker]\nadl = ['a.adl']").unwrap();
    fails(
        site.run(&["serve", "--config", "a.toml"], b""),
        1,
        "16 levels",
    );
}
