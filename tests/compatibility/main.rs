//! The real daemon against a store that an earlier build wrote, and clients of other versions.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, unsafe_code, reason = "shared with the tests of limits")]
#[path = "../limits/raw.rs"]
mod raw;
mod store;

use atmiq::{ErrorKind, MessageId, NewMessage};
use common::{Site, queues::queue, wait_until};
use raw::{BEGIN, Raw, STREAM, enqueue, frame};

/// Gives the version that the daemon chose.
fn greet(client: &mut Raw, version: u32) -> atmiq::Result<u32> {
    client.ask(&frame((0u32, version, "another version")))
}

#[test]
fn a_newer_client_is_served_in_the_daemons_version() {
    let site = Site::running();
    let mut client = Raw::stranger(&site);
    assert_eq!(greet(&mut client, 1000), Ok(1));
    let message = NewMessage::new("x");
    client
        .ask::<MessageId>(&enqueue(None, "Q", message))
        .unwrap();
}

#[test]
fn a_client_that_is_too_old_is_told_so() {
    let site = Site::running();
    let mut client = Raw::stranger(&site);
    let refusal = greet(&mut client, 0).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Protocol);
    assert!(
        refusal
            .to_string()
            .contains("client speaks protocol version 0"),
        "{refusal}"
    );
    assert!(
        client
            .ask::<MessageId>(&enqueue(None, "Q", NewMessage::new("x")))
            .is_err()
    );
}

#[test]
fn an_unknown_request_is_refused_and_its_transaction_goes_on() {
    let site = Site::running();
    let mut client = Raw::greeted(&site);
    let transaction = client.begin();
    for request in [
        frame((1000u32, "a new request")),
        frame((STREAM, 1000u32)),
        frame((BEGIN, None::<()>, false, "a new field")),
    ] {
        let refusal = client.ask::<()>(&request).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Protocol);
        assert!(
            refusal.to_string().contains("upgrade the daemon"),
            "{refusal}"
        );
    }
    client
        .ask::<MessageId>(&enqueue(transaction, "Q", NewMessage::new("x")))
        .unwrap();
    assert_eq!(site.client().queues().unwrap()[0].uncommitted, 1);
}
