//! A queue stores a message with a unique id once.

use atmiq::Durability;

use super::*;
use crate::common::{
    queues::{drain, report, run},
    succeeds, wait_until,
};

fn payment(body: &str) -> NewMessage {
    NewMessage::new(body.to_owned()).with_unique_id("p1")
}

#[test]
fn an_id_outlasts_its_message_a_crash_and_a_backup() {
    let mut site = site("");
    let mut client = site.client();
    let first = send(&mut client, payment("pay")).unwrap();
    assert_eq!((first.is_repeat, drain(&mut client, "Q").len()), (false, 1));
    site.crash_and_restart();
    succeeds(run(&site, "backup all.db"));
    let mut copy = Site::new();
    let file = site.path("all.db");
    succeeds(copy.run(&["restore", file.to_str().unwrap(), "--data", "data"], b""));
    copy.start_on_sqlite(&["--data", "data"]);
    for site in [&site, &copy] {
        let mut client = site.client();
        let again = send(&mut client, payment("pay")).unwrap();
        assert!(again.is_repeat && next(&mut client).is_empty());
        assert_eq!(
            kind(send(&mut client, payment("other"))),
            Some(ErrorKind::Conflict)
        );
        assert_eq!(report(site, "queue show QSPACE/Q")["repeats"], 1);
    }
    assert_eq!(
        send(&mut site.client(), payment("pay")).unwrap().id,
        first.id
    );
    let elsewhere = site.client().enqueue(&queue("OTHER"), payment("pay"));
    assert!(!elsewhere.unwrap().is_repeat);
}

#[test]
fn an_open_transaction_holds_an_id_and_its_rollback_frees_it() {
    let site = site("unique_by = 'header:ref'");
    let (mut sender, mut other) = (in_transaction(&site), site.client());
    let message = || with_header("pay", "ref", 7);
    let batch = sender
        .enqueue_batch(&queue("Q"), vec![message(), message()])
        .unwrap();
    assert_eq!((batch[1].id, batch[1].is_repeat), (batch[0].id, true));
    assert_eq!(kind(send(&mut other, message())), Some(ErrorKind::Busy));
    sender.rollback().unwrap();
    assert!(!send(&mut other, message()).unwrap().is_repeat);
    assert_eq!(drain(&mut other, "Q"), ["pay"]);
}

#[test]
fn an_id_is_free_again_after_its_window() {
    let site = site("unique_window = '1ms'");
    let mut client = site.client();
    send(&mut client, payment("first")).unwrap();
    wait_until(|| send(&mut client, payment("second")).is_ok());
    assert_eq!(drain(&mut client, "Q"), ["first", "second"]);
}

#[test]
fn an_id_that_could_not_be_kept_is_refused() {
    let site = site("");
    let mut volatile = payment("pay");
    volatile.durability = Some(Durability::Volatile);
    assert_eq!(
        kind(send(&mut site.client(), volatile)),
        Some(ErrorKind::InvalidOption)
    );
    for id in ["", "a\tb", &"x".repeat(256)] {
        let refusal = send(&mut site.client(), NewMessage::new("").with_unique_id(id));
        assert_eq!(kind(refusal), Some(ErrorKind::InvalidArgument));
    }
}
