//! Where a subscription starts, how it turns live, and what retention does to it.

use std::{thread, time::Duration};

use atmiq::{Acks, Bookmark, ErrorKind, Event, Start, Timestamp, Topics};
use serde_json::json;

use crate::common::{Site, topics::*, wait_until};

fn refusal(site: &Site, bookmark: Bookmark) -> Option<ErrorKind> {
    let subscribed = site
        .stream()
        .subscribe(following("news", Start::After(bookmark)), Acks::NONE);
    subscribed.err().map(|error| error.kind())
}

#[test]
fn replay_turns_live_with_no_gap_or_repeat() {
    let site = Site::configured("");
    site.publish("news", numbered(0..2000));
    let mut stream = site.stream();
    stream
        .subscribe(following("news", Start::Epoch), Acks::COMPLETED)
        .unwrap();
    thread::scope(|scope| {
        scope.spawn(|| site.publish("news", numbered(2000..6000)));
        assert!(
            numbers(&until_ack(&mut stream, Acks::COMPLETED).0)
                .into_iter()
                .eq(0..2000)
        );
        // Waits this short often end just as the reply is on its way.
        let mut expected = 2000;
        while expected < 6000 {
            match stream.next(Some(Duration::from_micros(200))).unwrap() {
                Some(Event::Message(message)) => assert_eq!(number(&message.data), expected),
                Some(other) => panic!("{other:?}"),
                None => continue,
            }
            expected += 1;
        }
    });
    assert_quiet(&mut stream);
}

#[test]
fn each_kind_of_start() {
    let site = Site::configured("");
    (0..3).for_each(|n| site.publish("news", numbered(n..n + 1)));
    let all = site.replay("news", Start::Epoch);
    assert_eq!(numbers(&all), [0, 1, 2]);
    assert_eq!(site.replay("news", Start::After(all[0].bookmark)), all[1..]);
    assert_eq!(
        site.replay("news", Start::Time(all[1].published_at)),
        all[2..]
    );
    assert_eq!(site.replay("news", Start::Now), []);
    assert_eq!(site.replay("unheard of", Start::Epoch), []);
}

#[test]
fn a_subscription_goes_on_after_a_restart() {
    let mut site = Site::configured("");
    let mut stream = site.stream();
    stream
        .subscribe(following("news", Start::Now), Acks::NONE)
        .unwrap();
    for n in 0..3 {
        site.publish("news", numbered(n..n + 1));
        site.crash_and_restart();
        assert_eq!(number(&next_message(&mut stream).data), n);
    }
    assert_quiet(&mut stream);
}

#[test]
fn a_start_in_the_future_holds_after_a_restart() {
    let mut site = Site::configured("");
    let mut stream = site.stream();
    let tomorrow = Timestamp::now().after(Duration::from_secs(86_400));
    stream
        .subscribe(following("news", Start::Time(tomorrow)), Acks::COMPLETED)
        .unwrap();
    until_ack(&mut stream, Acks::COMPLETED);
    site.crash_and_restart();
    site.publish("news", numbered(0..1));
    assert_eq!(stream.next(Some(Duration::from_millis(300))).unwrap(), None);
}

#[test]
fn a_pattern_and_a_filter_select_in_log_order() {
    let site = Site::configured("");
    for (n, topic) in (0..).zip(["eu.a", "eu.b", "us.a", "eu.a", "eu.c"]) {
        site.publish(topic, numbered(n..n + 1));
    }
    let mut subscription = following("unused", Start::Epoch);
    subscription.topics = Topics::Matching(r"^eu\.".into());
    subscription.filter = Some("/n != 3".into());
    let mut stream = site.stream();
    stream.subscribe(subscription, Acks::COMPLETED).unwrap();
    assert_eq!(
        numbers(&until_ack(&mut stream, Acks::COMPLETED).0),
        [0, 1, 4]
    );
    site.publish("eu.new", numbered(5..6));
    assert_eq!(next_message(&mut stream).topic, name("eu.new"));
}

#[test]
fn retention_by_size_ends_a_stalled_subscriber_and_refuses_its_bookmark() {
    let site = Site::configured("[topic.news]\nmax_bytes = '8KiB'");
    site.publish("news", numbered(0..1));
    let mut stalled = site.stream();
    stalled
        .subscribe(following("news", Start::Epoch), Acks::NONE)
        .unwrap();
    let first = next_message(&mut stalled).bookmark;
    site.publish("news", numbered(1..3000));
    wait_until(|| refusal(&site, first) == Some(ErrorKind::BadBookmark));
    assert!(
        matches!(next_event(&mut stalled), Event::Ended(_, cause) if cause.kind() == ErrorKind::BadBookmark)
    );
    let kept = numbers(&site.replay("news", Start::Epoch));
    assert!(kept.len() < 1000 && kept.iter().copied().eq(kept[0]..3000));
}

#[test]
fn a_replay_that_races_retention_has_no_silent_gap() {
    let site = Site::configured("[topic.news]\nmax_bytes = '64KiB'");
    thread::scope(|scope| {
        let publisher = scope.spawn(|| {
            for first in (0..15_000).step_by(1500) {
                let mut client = site.client();
                let mut bodies = numbered(first..first + 1500);
                client
                    .transact(None, |client| {
                        bodies.try_for_each(|body| client.publish(publication("news", &body)))
                    })
                    .unwrap();
            }
        });
        while !publisher.is_finished() {
            let (mut stream, mut seen) = (site.stream(), Vec::new());
            stream
                .subscribe(following("news", Start::Epoch), Acks::COMPLETED)
                .unwrap();
            while let Event::Message(message) = next_event(&mut stream) {
                seen.push(number(&message.data));
            }
            assert!(seen.windows(2).all(|pair| pair[0] + 1 == pair[1]));
        }
    });
}

#[test]
fn retention_by_age_empties_the_log() {
    let site = Site::configured("[topic.news]\nmax_age = '100ms'");
    let mut stream = site.stream();
    stream
        .subscribe(following("news", Start::Now), Acks::COMPLETED)
        .unwrap();
    let before = until_ack(&mut stream, Acks::COMPLETED).1.bookmark.unwrap();
    site.publish("news", numbered(0..1));
    wait_until(|| refusal(&site, before) == Some(ErrorKind::BadBookmark));
    assert_eq!(site.replay("news", Start::Epoch), []);
}

#[test]
fn a_start_time_that_retention_has_passed_is_an_error() {
    let mut site = Site::configured("[topic.news]\nmax_bytes = 100");
    let mut stalled = site.stream();
    stalled
        .subscribe(following("news", Start::Time(Timestamp::now())), Acks::NONE)
        .unwrap();
    let mut times = vec![Timestamp::now()];
    for body in numbered(0..4) {
        site.publish("news", [body]);
        times.push(Timestamp::now());
    }
    wait_until(|| site.replay("news", Start::Epoch).len() == 2);
    assert!(
        matches!(next_event(&mut stalled), Event::Ended(_, cause) if cause.kind() == ErrorKind::BadBookmark)
    );
    site.crash_and_restart();
    for topics in [Topics::Named(name("news")), Topics::Matching("ew".into())] {
        let mut late = following("news", Start::Time(times[1]));
        late.topics = topics;
        let refusal = site.stream().subscribe(late, Acks::NONE).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::BadBookmark);
        assert!(
            refusal.to_string().contains("passed that time"),
            "{refusal}"
        );
    }
    // This is before the oldest that is retained, but nothing after it is gone.
    assert_eq!(numbers(&site.replay("news", Start::Time(times[2]))), [2, 3]);
    assert_eq!(site.replay("other", Start::Time(times[0])), []);
}

#[test]
fn an_unknown_bookmark_is_an_error() {
    let (site, other) = (Site::configured(""), Site::configured(""));
    site.publish("news", numbered(0..5));
    other.publish("news", numbered(0..1));
    let foreign = other.replay("news", Start::Epoch)[0].bookmark;
    let own = site.replay("news", Start::Epoch)[0].bookmark.to_string();
    let ahead = format!("{}0fffffffffffffff", &own[..32]).parse().unwrap();
    for bookmark in [foreign, ahead] {
        assert_eq!(refusal(&site, bookmark), Some(ErrorKind::BadBookmark));
    }
}

#[cfg(target_os = "linux")]
fn daemon_status(site: &Site, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", site.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    line.unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn a_stalled_subscriber_falls_behind_on_disk() {
    const MESSAGES: u64 = 1500;
    let site = Site::configured("");
    let (mut stalled, mut publisher) = (site.stream(), site.stream());
    stalled
        .subscribe(following("news", Start::Now), Acks::NONE)
        .unwrap();
    let mut message = publication("news", &json!(0));
    message.buffer_type = atmiq::BufferType::String;
    for n in 0..MESSAGES {
        message.data = format!("{n:04}{}", " ".repeat(100_000)).into();
        publisher.publish(message.clone()).unwrap();
    }
    assert!(publisher.flush().unwrap().is_empty());
    for n in 0..MESSAGES {
        assert!(
            next_message(&mut stalled)
                .data
                .starts_with(format!("{n:04}").as_bytes())
        );
    }
    let peak_kib = daemon_status(&site, "VmHWM:");
    assert!(peak_kib < MESSAGES * 100 * 2 / 3, "{peak_kib}");
}

#[test]
fn nothing_of_a_subscription_comes_after_its_unsubscribe() {
    let site = Site::configured("");
    site.publish("news", numbered(0..3));
    let mut stream = site.stream();
    for _ in 0..2 {
        stream
            .subscribe(following("news", Start::Epoch), Acks::COMPLETED)
            .unwrap();
        assert_eq!(number(&next_message(&mut stream).data), 0);
        stream
            .execute(atmiq::Command::Unsubscribe(None), Acks::NONE)
            .unwrap();
        assert_quiet(&mut stream);
    }
}
