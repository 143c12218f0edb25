//! `atmiq topic purge` and `atmiq topic delete`.

use atmiq::{Acks, ErrorKind, Event, Start};
use serde_json::json;

use crate::common::{
    Site, fails,
    queues::{drain, report, run},
    succeeds,
    topics::*,
    wait_until,
};

const KEYED: &str = "[topic.stock]\nkey = ['/n']";

#[test]
fn a_purge_asks_and_then_takes_the_log_of_that_topic_alone() {
    let mut site = Site::configured("");
    site.publish("other", numbered(0..2));
    site.publish("news", numbered(0..20_000));
    let mut stalled = site.stream();
    stalled
        .subscribe(following("news", Start::Epoch), Acks::NONE)
        .unwrap();
    let first = next_message(&mut stalled).bookmark;

    fails(run(&site, "topic purge news"), 2, "Remove 20000 messages");
    fails(run(&site, "topic purge nwes --yes"), 1, "no topic nwes");
    let rehearsal = report(&site, "topic purge news --dry-run");
    assert_eq!([&rehearsal["chosen"], &rehearsal["done"]], [20_000, 0]);
    assert_eq!(
        report(&site, "topic purge news --older-than 1h")["chosen"],
        0
    );
    assert_eq!(report(&site, "topic purge news --yes")["done"], 20_000);

    while !matches!(next_event(&mut stalled), Event::Ended(..)) {}
    site.publish("news", numbered(7..8));
    site.crash_and_restart();
    assert_eq!(numbers(&site.replay("news", Start::Epoch)), [7]);
    assert_eq!(numbers(&site.replay("other", Start::Epoch)), [0, 1]);
    let resumed = following("news", Start::After(first));
    let refusal = site.stream().subscribe(resumed, Acks::NONE).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::BadBookmark);
}

#[test]
fn a_purge_leaves_the_records_and_a_deletion_leaves_nothing() {
    let mut site = Site::configured(KEYED);
    site.publish("stock", numbered(0..1500));
    let first = site.replay("stock", Start::Epoch)[0].bookmark;
    assert!(succeeds(run(&site, "topic purge stock --yes")).contains("left its records"));
    assert_eq!(succeeds(run(&site, "query stock")).lines().count(), 1500);
    site.publish("stock", numbered(0..2));

    fails(run(&site, "topic delete stock"), 2, "and all its records?");
    assert_eq!(report(&site, "topic delete stock --dry-run")["chosen"], 2);
    assert_eq!(report(&site, "topic delete stock --yes")["removed"], 2);
    site.crash_and_restart();
    assert_eq!(report(&site, "topics"), json!([]));
    assert_eq!(succeeds(run(&site, "query stock")), "");
    fails(run(&site, "topic delete stock --yes"), 1, "no topic stock");
    fails(
        run(&site, &format!("subscribe stock --from {first}")),
        1,
        "was deleted",
    );

    site.publish("stock", numbered(5..6));
    assert_eq!(numbers(&site.replay("stock", Start::Epoch)), [5]);
    assert_eq!(report(&site, "topics")[0]["bytes"], 39);
}

#[test]
fn what_a_durable_subscription_needs_is_spared() {
    let site = Site::configured(
        "[subscription.s]\ntopic = 'news'\nto = 'QSPACE/Q'\n[space.QSPACE.queue.Q]\nmax_messages = 2",
    );
    site.publish("news", numbered(0..5));
    fails(
        run(&site, "topic delete news --yes"),
        1,
        "durable subscription",
    );
    let purged = report(&site, "topic purge news --yes");
    assert!(purged["done"] == 2 && purged["held"] == true, "{purged}");
    let mut fed = Vec::new();
    wait_until(|| {
        fed.extend(drain(&mut site.client(), "Q"));
        fed.len() == 5
    });
    assert_eq!(report(&site, "topic delete news --yes")["removed"], 3);
}

#[test]
fn a_topic_whose_records_a_transaction_is_changing_is_not_deleted() {
    let site = Site::configured(KEYED);
    site.publish("stock", [json!({"n": 1, "a": 1})]);
    let (mut client, mut delta) = (site.client(), publication("stock", &json!({"n": 1})));
    delta.is_delta = true;
    client.begin(None).unwrap();
    client.publish(delta).unwrap();
    fails(run(&site, "topic delete stock --yes"), 1, "a transaction");
    client.commit().unwrap();
    assert_eq!(succeeds(run(&site, "query stock")), "{\"a\":1,\"n\":1}\n");
    succeeds(run(&site, "topic delete stock --yes"));
}
