//! Counting failed tries, waiting between them, and mending what has had its last.

use std::time::Duration;

use atmiq::{Fate, Rejection, Selector, When};

use super::*;
use crate::common::{
    fails,
    queues::{put, report, run},
    succeeds,
};

const HOUR: Duration = Duration::from_secs(3600);

fn reject_next(client: &mut Client, options: Dequeue, fate: Fate) -> Message {
    client.begin(None).unwrap();
    let message = take(client, options).unwrap();
    (client.reject(&queue("Q"), message.id, Rejection::new(fate, "no funds"))).unwrap();
    client.rollback().unwrap();
    message
}

#[test]
fn every_rollback_is_counted() {
    let site = site("");
    let mut client = site.client();
    put(&mut client, "Q", "body");
    for failures in 0..3 {
        client.begin(None).unwrap();
        assert_eq!(
            take(&mut client, Dequeue::default()).unwrap().failures,
            failures
        );
        client.rollback().unwrap();
    }
}

#[test]
fn waits_double_up_to_their_limit_until_the_last_try() {
    let site = site("tries = 5\nretry_wait = '1h'\nbackoff = 'exponential'\nmax_retry_wait = '5h'");
    let mut client = site.client();
    let own = Dequeue::of(Selector::Id(put(&mut client, "Q", "body")));
    for hours in [1, 2, 4, 5] {
        reject_next(&mut client, own.clone(), Fate::Retry);
        let waiting = take(&mut client, own.clone().peeking()).unwrap();
        let wait = waiting.not_before.unwrap().since(waiting.enqueued_at);
        let expected = HOUR * hours / 2..HOUR * hours + HOUR / 10;
        assert!(
            expected.contains(&wait) && next(&mut client).is_empty(),
            "{wait:?}"
        );
    }
    reject_next(&mut client, own, Fate::RetryAt(When::After(HOUR)));
    client.begin(None).unwrap();
    (client.dequeue(&queue("ERRORQ"), Dequeue::default())).unwrap();
    client.rollback().unwrap();
    let parked = client
        .dequeue(&queue("ERRORQ"), Dequeue::default())
        .unwrap();
    assert_eq!(parked.failure_reason.unwrap(), "no funds");
}

#[test]
fn a_rejection_dooms_its_transaction_and_counts_against_no_other_message() {
    let mut site = site("");
    let mut client = site.client();
    let ids = ["bad", "good", "unread"].map(|body| put(&mut client, "Q", body));
    let later = || Rejection::new(Fate::RetryAt(When::After(HOUR)), "later");
    assert_eq!(
        kind(client.reject(&queue("Q"), ids[0], later())),
        Some(ErrorKind::WrongState)
    );
    client.begin(None).unwrap();
    assert_eq!([(); 2].map(|()| next(&mut client)), ["bad", "good"]);
    let unread = client.reject(&queue("Q"), ids[2], later());
    assert_eq!(kind(unread), Some(ErrorKind::UnknownMessage));
    client.reject(&queue("Q"), ids[0], later()).unwrap();
    assert_eq!(kind(client.commit()), Some(ErrorKind::RolledBack));
    let good = take(&mut client, Dequeue::default().peeking()).unwrap();
    assert_eq!((good.id, good.failures), (ids[1], 0));
    site.crash_and_restart();
    let bad = take(&mut site.client(), Dequeue::of(Selector::Id(ids[0]))).unwrap();
    assert_eq!((bad.failures, bad.not_before.is_some()), (1, true));
}

#[test]
fn a_parked_message_is_edited_and_replayed_in_one_commit() {
    for size in [10, 2 << 20] {
        let mut site = site("");
        let mut client = site.client();
        let id = send(&mut client, with_header(&"o".repeat(size), "old", 1))
            .unwrap()
            .id;
        fails(
            run(&site, &format!("edit QSPACE/Q {id} --header new=x")),
            1,
            "",
        );
        reject_next(&mut client, Dequeue::default(), Fate::Park);
        fails(
            run(&site, &format!("edit QSPACE/ERRORQ {id}")),
            2,
            "give a new body",
        );
        std::fs::write(site.path("body"), "n".repeat(size + 1)).unwrap();
        let words = format!("edit QSPACE/ERRORQ {id} body --header new=x --remove-header old");
        succeeds(run(&site, &words));
        site.crash_and_restart();
        assert_eq!(report(&site, "queue show QSPACE/ERRORQ")["depth"], 0);
        let mended = take(&mut site.client(), Dequeue::matching("new = 'x'")).unwrap();
        let expected = with_header(&"n".repeat(size + 1), "new", "x").content;
        assert!(mended.id == id && mended.content == expected);
    }
}
