//! The real daemon against a store that an earlier build wrote, and clients of other versions.

mod store;

use atmiq::{ErrorKind, NewMessage};
use atmiq_proto::wire::{Reply, Request};

use crate::common::{
    Site,
    raw::{self, Raw, enqueue, frame_of},
};

#[test]
fn a_client_of_any_other_version_is_refused_and_told_both() {
    let site = Site::running();
    let mut served = Vec::new();
    let mut refusals = Vec::new();
    for version in [0u32, 1, 2, 3, 1000] {
        let mut client = Raw::attached(&site);
        match client.ask(&frame_of((0u32, version, "another version"))) {
            Ok(Reply::Welcome {
                version: answered, ..
            }) => served.push((version, answered)),
            Ok(other) => panic!("{other:?}"),
            Err(refusal) => {
                let sent = client.ask(&enqueue(None, "Q", NewMessage::new("x")));
                assert!(sent.is_err());
                refusals.push((version, refusal));
            }
        }
    }
    let [(own, answered)] = served[..] else {
        panic!("{served:?} were served");
    };
    assert_eq!(own, answered);
    for (version, refusal) in refusals {
        assert_eq!(refusal.kind(), ErrorKind::Protocol);
        let text = refusal.to_string();
        let (_, rest) = text
            .split_once(&format!("client speaks protocol version {version}"))
            .expect(&text);
        assert!(rest.contains(&own.to_string()), "{text}");
    }
}

#[test]
fn an_unknown_request_is_refused_and_its_transaction_goes_on() {
    let site = Site::running();
    let mut client = Raw::greeted(&site);
    let transaction = client.begin();
    for request in [
        frame_of((1000u32, "a new request")),
        // One of a known family.
        frame_of((2u32, 1000u32)),
        frame_of((Request::from(raw::begin()), "a new field")),
    ] {
        let refusal = client.ask(&request).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Protocol);
        assert!(
            refusal.to_string().contains("upgrade the daemon"),
            "{refusal}"
        );
    }
    client
        .ask(&enqueue(transaction, "Q", NewMessage::new("x")))
        .unwrap();
    assert_eq!(site.client().queues().unwrap()[0].uncommitted, 1);
}
