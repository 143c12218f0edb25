//! Topics that feed queues, and queues that are consumed under leases.

use std::time::Duration;

use atmiq::{Acks, Client, Command, Delivery, Dequeue, NewMessage, QueuePath, Start, Stream};

use crate::common::{Site, topics::*, wait_until};

const FEED: &str =
    "[subscription.billing]\ntopic = 'news'\nfilter = '/n % 2 = 0'\nto = 'QSPACE/JOBS'\n";

fn jobs() -> QueuePath {
    "QSPACE/JOBS".parse().unwrap()
}

fn small_queue(topic: &str) -> Site {
    Site::configured(&format!(
        "{FEED}[space.QSPACE.queue.JOBS]\nmax_messages = 3\n[topic.news]\n{topic}"
    ))
}

fn take(client: &mut Client) -> u64 {
    number(
        &client
            .dequeue(&jobs(), Dequeue::default().waiting())
            .unwrap()
            .content
            .data,
    )
}

fn fill(site: &Site, count: u64) {
    let mut client = site.client();
    for body in numbered(0..count) {
        client
            .enqueue(&jobs(), NewMessage::new(body.to_string()))
            .unwrap();
    }
}

/// Also gives the backlog that is granted.
fn consumer(site: &Site, max_backlog: u32, lease: Option<Duration>) -> (Stream, u32) {
    let mut stream = site.stream();
    let consume = Command::Consume {
        filter: None,
        id: name("test"),
        queue: jobs(),
        max_backlog,
        lease,
    };
    stream.execute(consume, Acks::PROCESSED).unwrap();
    let granted = until_ack(&mut stream, Acks::PROCESSED)
        .1
        .max_backlog
        .unwrap();
    (stream, granted)
}

fn acknowledge(stream: &mut Stream, message: &Delivery, cancel: bool) -> atmiq::Result<u64> {
    stream.execute(
        Command::Acknowledge {
            bookmarks: vec![message.bookmark],
            cancel,
        },
        Acks::NONE,
    )
}

#[test]
fn a_feed_whose_queue_fills_catches_up_across_restarts_and_retention() {
    let mut site = small_queue("max_bytes = '1KiB'");
    site.publish("news", numbered(0..600));
    for round in 0..6 {
        let mut client = site.client();
        (round * 50..round * 50 + 50).for_each(|n| assert_eq!(take(&mut client), n * 2));
        site.crash_and_restart();
    }
    site.publish("news", numbered(600..601));
    assert_eq!(take(&mut site.client()), 600);
    assert_eq!(site.client().queues().unwrap()[0].depth, 0);
}

#[test]
fn retention_resumes_once_a_feed_has_caught_up() {
    let site = small_queue("max_bytes = '1B'");
    site.publish("news", numbered(0..7));
    wait_until(|| numbers(&site.replay("news", Start::Epoch)) == [6]);
    assert_eq!(take(&mut site.client()), 0);
    wait_until(|| site.replay("news", Start::Epoch).is_empty());
}

#[test]
fn a_consumer_holds_no_more_than_its_backlog() {
    let site = Site::configured("");
    fill(&site, 4);
    let (mut stream, granted) = consumer(&site, 2, None);
    let held = [(); 2].map(|()| next_message(&mut stream));
    assert_eq!((granted, numbers(&held)), (2, vec![0, 1]));
    assert_quiet(&mut stream);
    acknowledge(&mut stream, &held[0], false).unwrap();
    assert_eq!(number(&next_message(&mut stream).data), 2);
    acknowledge(&mut stream, &held[1], true).unwrap();
    assert_eq!(number(&next_message(&mut stream).data), 1);
    assert!(acknowledge(&mut stream, &held[0], false).is_err());
    drop(stream);
    wait_until(|| site.client().queues().unwrap()[0].ready == 3);
}

#[test]
fn the_whole_of_a_granted_backlog_is_delivered() {
    let site = Site::configured("");
    fill(&site, 300);
    let (mut stream, granted) = consumer(&site, u32::MAX, None);
    (0..granted).for_each(|n| assert_eq!(number(&next_message(&mut stream).data), u64::from(n)));
    assert_quiet(&mut stream);
}

#[test]
fn a_message_comes_again_when_its_lease_ends() {
    let site = Site::configured("");
    fill(&site, 2);
    let (mut stream, _) = consumer(&site, 1, Some(Duration::from_millis(30)));
    assert_eq!(
        numbers(&[(); 3].map(|()| next_message(&mut stream))),
        [0, 0, 0]
    );
}

#[test]
fn a_lease_that_ends_makes_room_even_if_its_message_does_not_return() {
    let site = Site::configured("");
    let (mut stream, _) = consumer(&site, 1, Some(Duration::from_millis(600)));
    let mut brief = NewMessage::new(r#"{"n": 7}"#);
    brief.expiry = atmiq::Expiry::When(atmiq::When::After(Duration::from_millis(500)));
    site.client().enqueue(&jobs(), brief).unwrap();
    fill(&site, 1);
    while number(&next_message(&mut stream).data) == 7 {}
    assert_eq!(site.client().queues().unwrap()[0].depth, 1);
}

#[test]
#[cfg(target_os = "linux")]
fn the_daemon_rests_when_nothing_can_move() {
    let site = small_queue("max_bytes = '1B'\nmax_age = '1ms'\nkey = ['/n']\nexpire_after = '1h'");
    site.publish("news", numbered(0..20));
    let (mut stream, _) = consumer(&site, 1, Some(Duration::from_secs(3600)));
    next_message(&mut stream);
    let mut following = following("other", Start::Epoch);
    following.id = name("quiet");
    stream.subscribe(following, Acks::PERSISTED).unwrap();
    let processor_time = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", site.pid())).unwrap();
        stat.split(' ')
            .skip(13)
            .take(2)
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    wait_until(|| {
        let before = processor_time();
        stream
            .next(Some(Duration::from_millis(300)))
            .unwrap()
            .is_none()
            && processor_time() == before
    });
}
