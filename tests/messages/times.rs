//! Order by time, and what becomes of an expired message.

use std::time::Duration;

use atmiq::{Expiry, Timestamp, When};

use super::*;
use crate::common::{
    queues::{drain, report},
    succeeds,
};

#[test]
fn a_queue_sorts_by_what_its_order_says() {
    for (order, expected) in [
        ("priority", "bac"),
        ("time", "cba"),
        ("expiration", "acb"),
        ("priority,time", "bca"),
    ] {
        let mut site = site(&format!("order = '{order}'"));
        for (body, priority, due, days) in [("a", 50, 3, 1), ("b", 60, 2, 3), ("c", 50, 1, 2)] {
            let mut message = NewMessage::new(body);
            message.priority = priority.try_into().unwrap();
            message.not_before = Some(When::At(Timestamp::from_unix_seconds(due)));
            message.expiry = Expiry::When(When::After(Duration::from_secs(days * 86_400)));
            send(&mut site.client(), message).unwrap();
        }
        let first = take(&mut site.client(), Dequeue::default().peeking());
        assert_eq!(text(first.unwrap()), expected[..1]);
        site.crash_and_restart();
        assert_eq!(drain(&mut site.client(), "Q").concat(), expected, "{order}");
    }
}

#[test]
fn the_command_puts_a_message_for_a_time() {
    let site = site("");
    succeeds(site.run(
        &["put", "QSPACE/Q", "--at", "2990-01-01T00:00:00Z"],
        b"later",
    ));
    assert_eq!(report(&site, "queue show QSPACE/Q")["delayed"], 1);
}

#[test]
fn an_expired_message_moves_with_its_reason() {
    let site = site("expire_after = '1ms'\nexpired_to = 'STALE'");
    let (mut client, sent) = (site.client(), with_header("late", "zone", 1));
    let id = send(&mut client, sent.clone()).unwrap().id;
    let moved = client
        .dequeue(&queue("STALE"), Dequeue::default().waiting())
        .unwrap();
    assert_eq!(
        (moved.id, moved.content, moved.expires_at),
        (id, sent.content, None)
    );
    assert_eq!(moved.failed_in, Some(queue("Q").queue));
    assert!(moved.failure_reason.unwrap().starts_with("it expired at"));
}
