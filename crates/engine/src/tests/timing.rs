//! Waits after failures, expiry and age.

use std::time::Duration;

use atmiq_proto::{
    model::{Dequeue, ErrorKind, Expiry, NewMessage, When},
    wire::{Reply, request},
};

use super::rig::Rig;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn with_queue(settings: &str) -> Rig {
    Rig::configured(&format!("[space.QSPACE.queue.Q]\n{settings}"))
}

/// Says whether there was a message to take.
fn take_and_roll_back(rig: &mut Rig) -> bool {
    let begin = request::Begin {
        timeout: None,
        has_resources: false,
    };
    let Ok(Reply::Begun(id)) = rig.call(1, begin).result else {
        panic!("no transaction");
    };
    let dequeue = request::Dequeue {
        transaction: Some(id),
        queue: "QSPACE/Q".parse().unwrap(),
        options: Dequeue::default(),
    };
    let was_there = rig.call(1, dequeue).result.is_ok();
    rig.call(1, request::Rollback(id)).result.unwrap();
    was_there
}

#[test]
fn tries_and_waits_hold_for_rolled_back_dequeues() {
    let mut rig = with_queue("tries = 4\nfirst_wait = 3\nretry_wait = 10\nmax_retry_wait = 25");
    rig.put(NewMessage::new("poison")).unwrap();
    for wait in [3, 10, 20, 25] {
        rig.restart();
        rig.pass(seconds(wait - 1));
        assert!(!take_and_roll_back(&mut rig), "before {wait}");
        rig.pass(seconds(1));
        assert!(take_and_roll_back(&mut rig), "after {wait}");
    }
    assert_eq!((rig.depth("Q"), rig.depth("ERRORQ")), (0, 1));
}

#[test]
fn expire_after_counts_from_the_due_time() {
    let mut rig = with_queue("expire_after = 10");
    rig.put(NewMessage::new("later").delayed(seconds(60)))
        .unwrap();
    rig.pass(seconds(69));
    assert!(take_and_roll_back(&mut rig));
    rig.pass(seconds(1));
    assert_eq!(rig.depth("Q"), 0);
}

#[test]
fn a_message_that_would_expire_before_it_is_due_is_refused() {
    let mut rig = with_queue("");
    let mut message = NewMessage::new("never").delayed(seconds(60));
    message.expiry = Expiry::When(When::After(seconds(60)));
    assert_eq!(
        rig.put(message).unwrap_err().kind(),
        ErrorKind::InvalidOption
    );
}

#[test]
fn age_counts_from_the_first_due_time() {
    let mut rig = with_queue("retry_wait = 100");
    let age = |rig: &Rig| rig.status("Q").unwrap().oldest_seconds;
    rig.put(NewMessage::new("later").delayed(seconds(60)))
        .unwrap();
    rig.pass(seconds(59));
    assert_eq!(age(&rig), Some(0));
    rig.pass(seconds(6));
    assert!(take_and_roll_back(&mut rig));
    rig.restart();
    rig.pass(seconds(2));
    assert_eq!(age(&rig), Some(7));
}
