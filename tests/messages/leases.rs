//! What a consumer can do with a message under lease.

use std::time::Duration;

use atmiq::{Acks, Command, Fate, Rejection, Stream};

use super::*;
use crate::common::{
    queues::{drain, put},
    topics::{assert_quiet, name, next_message},
    wait_until,
};

const HOUR: Duration = Duration::from_secs(3600);

fn consumer(site: &Site, max_backlog: u32, filter: Option<&str>) -> Stream {
    let consume = Command::Consume {
        id: name("test"),
        queue: queue("Q"),
        max_backlog,
        lease: Some(HOUR),
        filter: filter.map(Into::into),
    };
    let mut stream = site.stream();
    stream.execute(consume, Acks::NONE).unwrap();
    stream
}

#[test]
fn it_gets_the_whole_of_each_message_that_passes_its_filter() {
    let site = site("");
    let (mut client, mut stream) = (site.client(), consumer(&site, 9, Some("zone > 1")));
    send(&mut client, with_header("other", "zone", 1)).unwrap();
    assert_quiet(&mut stream);
    let sent = with_header("wanted", "zone", 2).in_group("g");
    send(&mut client, sent.correlated("7".parse().unwrap())).unwrap();
    let expected = take(&mut client, Dequeue::matching("zone = 2").peeking());
    assert_eq!(next_message(&mut stream).message(), expected);
    let waiter = std::thread::spawn(move || next_message(&mut stream).data);
    send(&mut client, with_header("later", "zone", 3)).unwrap();
    assert_eq!(waiter.join().unwrap(), "later");
}

#[test]
fn it_moves_the_end_of_a_lease_and_rejects_a_message() {
    let site = site("");
    let (mut client, mut stream) = (site.client(), consumer(&site, 1, None));
    put(&mut client, "Q", "body");
    let held = vec![next_message(&mut stream).bookmark];
    let mut run = |command| stream.execute(command, Acks::NONE).unwrap();
    run(Command::Extend(held.clone(), 2 * HOUR));
    run(Command::Extend(held.clone(), Duration::from_millis(1)));
    assert_eq!(next_message(&mut stream).message().unwrap().failures, 1);
    let rejection = Command::Reject(held.clone(), Rejection::new(Fate::Park, "bad"));
    stream.execute(rejection, Acks::NONE).unwrap();
    assert_eq!(drain(&mut client, "ERRORQ"), ["body"]);
    let late = stream.execute(Command::Extend(held, HOUR), Acks::NONE);
    assert_eq!(kind(late), Some(ErrorKind::TransactionEnded));
}

#[test]
fn a_lease_joins_a_transaction() {
    let site = site("");
    let (mut client, mut stream) = (site.client(), consumer(&site, 1, None));
    put(&mut client, "Q", "order");
    for commits in [false, true] {
        let held = [next_message(&mut stream).bookmark];
        assert_eq!(kind(client.take_leases(&held)), Some(ErrorKind::WrongState));
        client.begin(None).unwrap();
        client.take_leases(&held).unwrap();
        put(&mut client, "OUT", "invoice");
        let mut rival = in_transaction(&site);
        assert_eq!(
            kind(rival.take_leases(&held)),
            Some(ErrorKind::TransactionEnded)
        );
        if commits {
            client.commit()
        } else {
            client.rollback()
        }
        .unwrap();
    }
    assert_quiet(&mut stream);
    assert_eq!(drain(&mut client, "OUT"), ["invoice"]);
}

#[test]
fn what_a_lost_consumer_had_only_fetched_ahead_has_not_failed() {
    let site = site("max_rollbacks = 1");
    let (mut client, mut stream) = (site.client(), consumer(&site, 3, None));
    for body in ["in work", "second", "third"] {
        put(&mut client, "Q", body);
        next_message(&mut stream);
    }
    drop(stream);
    wait_until(|| client.queues().unwrap().iter().all(|it| it.locked == 0));
    assert_eq!(drain(&mut client, "Q"), ["second", "third"]);
    assert_eq!(drain(&mut client, "ERRORQ"), ["in work"]);
}
