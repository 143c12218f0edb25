//! Taking only the messages that pass a filter.

use super::*;
use crate::common::{
    queues::{await_reader, drain},
    succeeds,
};

fn filled() -> Site {
    let (site, numbers) = (site(""), 0..300);
    let message = |n: i64| with_header(&format!("{{\"n\":{n}}}"), "zone", n % 100);
    (site
        .client()
        .enqueue_batch(&queue("Q"), numbers.map(message).collect()))
    .unwrap();
    site
}

#[test]
fn a_dequeue_takes_the_first_that_passes() {
    let mut site = filled();
    site.crash_and_restart();
    let mut client = site.client();
    for (filter, number) in [
        ("zone = 99", Some(99)),
        ("zone IN (99, 98) AND /n > 200", Some(298)),
        ("/n > 297", Some(299)),
        ("zone > 97", Some(98)),
        ("zone = 100 OR other IS NOT NULL", None),
    ] {
        let taken = take(&mut client, Dequeue::matching(filter)).map(text);
        assert_eq!(taken, number.map(|n| format!("{{\"n\":{n}}}")), "{filter}");
    }
    let malformed = client.dequeue(&queue("Q"), Dequeue::matching("zone ="));
    assert_eq!(kind(malformed), Some(ErrorKind::InvalidArgument));
}

#[test]
fn a_waiting_reader_is_woken_by_a_match_only() {
    let site = filled();
    let (mut reader, mut sender) = (site.client(), site.client());
    let wanted = Dequeue::matching("zone > 100").waiting();
    let waiter = std::thread::spawn(move || take(&mut reader, wanted));
    await_reader(&mut sender);
    send(&mut sender, with_header("other", "zone", 100)).unwrap();
    let mut urgent = with_header("wanted", "zone", 101);
    urgent.priority = 90.try_into().unwrap();
    send(&mut sender, urgent).unwrap();
    assert_eq!(text(waiter.join().unwrap().unwrap()), "wanted");
}

#[test]
fn the_verbs_of_an_operator_take_one() {
    let site = filled();
    let run = |words: &str, filter| {
        let words: Vec<_> = words.split(' ').chain(["--filter", filter]).collect();
        succeeds(site.run(&words, b""))
    };
    assert_eq!(run("export QSPACE/Q", "zone = 5").lines().count(), 3);
    assert_eq!(run("get QSPACE/Q", "/n = 205").trim(), r#"{"n":205}"#);
    run("purge QSPACE/Q --yes", "zone <> 5");
    assert_eq!(
        drain(&mut site.client(), "Q"),
        [r#"{"n":5}"#, r#"{"n":105}"#]
    );
}
