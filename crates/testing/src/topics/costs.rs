//! An operation's cost follows what it touches, and large work is spread over turns.

use atmiq_engine::{LogSource, PageLimit};
use atmiq_proto::model::{Deletion, Dequeue, ErrorKind, NewMessage, QueuePath, Serial};

use super::*;

pub(super) const KEYED: &str = "topic.t.key = ['/id']";

pub(super) fn path(queue: &str) -> QueuePath {
    format!("QSPACE/{queue}").parse().unwrap()
}

pub(super) fn feeds(count: usize, topic: impl Fn(usize) -> String) -> String {
    let table = |n| format!("[subscription.s{n}]\n{}\nto = 'QSPACE/FED'\n", topic(n));
    (0..count).map(table).collect()
}

impl Bench {
    pub(super) fn enqueue(&mut self, queue: &str, count: usize) {
        for _ in 0..count {
            let request = request::Enqueue {
                transaction: None,
                queue: path(queue),
                message: Box::new(NewMessage::new("job")),
            };
            self.send(OWN, request);
        }
    }

    pub(super) fn depth(&mut self, queue: &str) -> u64 {
        let Ok(Reply::Queues(all)) = self.call(OWN, request::ListQueues { after: None }) else {
            panic!("queues cannot be listed");
        };
        let own = all.iter().find(|status| status.queue.as_str() == queue);
        own.map_or(0, |status| status.depth)
    }

    fn log_bytes(&mut self) -> u64 {
        match self.call(OWN, request::ListTopics { after: None }) {
            Ok(Reply::Topics(all)) => all.iter().map(|topic| topic.bytes).sum(),
            other => panic!("{other:?}"),
        }
    }

    /// A new stream runs the command, and waits for events.
    fn listen(&mut self, session: SessionId, command: Command) {
        self.send(session, request::Stream::Logon(None));
        let mut commands = frame([command]);
        commands[0].acks = Acks::NONE;
        self.send(session, request::Stream::Commands(commands));
        self.send(session, FETCH);
    }

    fn old_versions(&mut self) -> usize {
        let all = PageLimit::of_rows(100_000);
        self.store.ended(Default::default(), all).unwrap().len()
    }
}

#[test]
fn idle_subscribers_and_feeds_of_other_topics_cost_a_publish_nothing() {
    assert_flat(30, |count| {
        let mut bench = Bench::new(&feeds(count, |n| match n % 2 {
            0 => format!("topic = 'quiet.{n}'"),
            _ => format!("pattern = '^quiet.{n}$'"),
        }));
        for n in 0..count {
            let topics = [
                named(&format!("quiet.{n}")),
                Topics::Matching(format!("^quiet.{n}$")),
            ];
            let subscription = following(topics[n % 2].clone(), Start::Now);
            bench.listen(n as SessionId, Command::Subscribe(subscription));
        }
        // The first of a name is tried against each pattern.
        bench.publish(records("busy", 1));
        bench.replies.clear();
        bench.cost_of(|bench| {
            for _ in 0..20 {
                bench.publish(records("busy", 5));
            }
            assert!(bench.replies.is_empty());
        })
    });
}

#[test]
fn a_pattern_reads_only_its_own_topics() {
    assert_flat(200, |count| {
        let mut bench = Bench::new("");
        let quiet = || Topics::Matching("^quiet".into());
        bench.listen(1, Command::Subscribe(following(quiet(), Start::Now)));
        let quiet_ones = |n| [json("quiet.a", record(n)), json("quiet.b", record(n + 1))];
        bench.publish(quiet_ones(0));
        bench.publish(records("busy", count));
        bench.publish(quiet_ones(2));
        bench.cost_of(|bench| {
            assert_eq!(bench.events(1, FETCH).events.len(), 2);
            let replayed = bench.read(following(quiet(), Start::Epoch)).0;
            assert_eq!(bodies(&replayed), [0, 1, 2, 3].map(record));
        })
    });
}

#[test]
fn a_removal_does_not_wake_the_feeds_of_other_queues() {
    let cost = |count| {
        let feeds = feeds(count, |_| "topic = 't'".into());
        let mut bench = Bench::new(&format!(
            "space.QSPACE.auto_create = true\nspace.QSPACE.queue.FED.max_messages = 1\n{feeds}"
        ));
        bench.publish(records("t", 2));
        bench.enqueue("Q", 101);
        let dequeue = |bench: &mut Bench| {
            let request = request::Dequeue {
                transaction: None,
                queue: path("Q"),
                options: Dequeue::default(),
            };
            bench.call(OWN, request).unwrap();
        };
        // All that are behind try again, but only so often.
        dequeue(&mut bench);
        bench.cost_of(|bench| (0..100).for_each(|_| dequeue(bench)))
    };
    assert_flat(20, cost);
}

#[test]
fn at_its_limit_a_topic_trims_in_the_commit_of_each_publish_and_reads_little() {
    assert_flat(200, |kept| {
        let mut bench = Bench::new(&format!("topic.t.max_bytes = {}", 40 * kept));
        let entries = |count| (0..count).map(|_| json("t", record(0)));
        bench.publish(entries(2 * kept));
        let cost = bench.cost_of(|bench| {
            let before = bench.syncs;
            (0..20).for_each(|_| bench.publish(entries(1)));
            assert_eq!(bench.syncs - before, 20);
        });
        assert_eq!(bench.log_bytes(), 40 * kept as u64);
        cost
    });
}

#[test]
fn entries_that_grow_old_one_after_another_leave_together() {
    let mut bench = Bench::new("topic.t.max_age = '10s'");
    for _ in 0..200 {
        bench.publish(records("t", 1));
        bench.pass(Duration::from_millis(2));
    }
    bench.pass(Duration::from_millis(9500));
    let before = bench.syncs;
    (0..300).for_each(|_| bench.pass(Duration::from_millis(2)));
    assert_eq!((bench.log_bytes(), bench.syncs - before), (0, 5));
}

#[test]
fn retention_of_many_topics_and_a_reload_are_spread_over_turns() {
    assert_linear(100, |count| {
        let mut bench = Bench::new("");
        let entry = |n| json(&format!("site.{}", n % count), record(n));
        bench.publish((0..30 * count).map(entry));
        bench.pass(Duration::from_secs(2));
        let cost = bench.cost_of(|bench| bench.reload("topic.'@'.max_age = '1s'"));
        assert_eq!(bench.log_bytes(), 0);
        cost
    });
}

#[test]
fn the_expiry_of_one_record_does_not_read_the_rest() {
    assert_flat(40, |count| {
        let mut bench = Bench::new("topic.t = { key = ['/id'], expire_after = '1h' }");
        let mut first = json("t", record(count));
        first.lifetime = Some(Duration::from_secs(1));
        bench.publish(records("t", count).chain([first]));
        let cost = bench.cost_of(|bench| bench.pass(Duration::from_secs(2)));
        assert_eq!(bench.query("t", "1=1").len(), count);
        bench.pass(Duration::from_secs(3600));
        assert_eq!(bench.query("t", "1=1").len(), 0);
        cost
    });
}

#[test]
fn small_deltas_to_a_large_record_are_spread_over_turns() {
    assert_linear(10, |count| {
        let mut bench = Bench::new("topic.t = { key = ['/id'], max_bytes = '1MiB' }");
        bench.publish([large_record("t", 100_000)]);
        let deltas = (1..=count).map(|n| delta("t", format!(r#"{{"id":0,"n":{n}}}"#)));
        let cost = bench.cost_of(|bench| bench.publish(deltas));
        assert_eq!(bench.query("t", &format!("/n = {count}")).len(), 1);
        cost
    });
}

#[test]
fn a_delta_stores_its_record_once() {
    const SIZE: usize = 100_000;
    let mut bench = Bench::new(KEYED);
    let pad = "x".repeat(SIZE);
    bench.publish([json(
        "t",
        format!(r#"{{"id":0,"a":0,"pad":"{pad}","z":0}}"#),
    )]);
    let change = |n| delta("t", format!(r#"{{"id":0,"a":{n},"z":{n}}}"#));
    bench.publish((1..=40).map(change));
    bench.store.close(0).unwrap();
    let database = std::fs::read(bench.folder.path().join("atmiq.db")).unwrap();
    let pages = database.chunks(4096).filter(|page| page.ends_with(b"xxxx"));
    assert!(pages.count() * 4096 < 45 * SIZE);
    let log = (bench.store.entries(None, Serial(0), PageLimit::of_rows(3))).unwrap();
    assert!(log[2].previous == Some(log[1].body()));
}

#[test]
fn deltas_and_bookmarks_count_against_a_transaction_by_their_real_size() {
    let limits = "max_message_size = '200KB'\nmax_transaction_size = '1MB'";
    let mut bench = Bench::new(&format!("{limits}\n{KEYED}"));
    bench.publish([large_record("t", 120_000)]);
    let id = bench.begin(1);
    let mut post = || bench.post((1, id), [delta("t", r#"{"id":0,"n":1}"#)]);
    let refused_at = (0..20).find_map(|n| Some((n, post().err()?.kind())));
    assert_eq!(refused_at, Some((8, ErrorKind::Full)));

    let id = bench.begin(2);
    let mut save = |n| {
        let request = request::SaveBookmarks {
            transaction: Some(id),
            key: (name("store"), name(&format!("s{n}"))),
            version: 0,
            value: vec![0; 120_000].into(),
        };
        bench.call(2, request)
    };
    let refused_at = (0..20).find_map(|n| Some((n, save(n).err()?.kind())));
    assert_eq!(refused_at, Some((8, ErrorKind::Full)));
}

#[test]
fn the_replays_of_one_stream_are_spread_over_turns() {
    assert_linear(5, |count| {
        let mut bench = Bench::new("");
        bench.publish(records("t", 600));
        let replay = |n| Subscription {
            filter: Some("/id < 0".into()),
            ..Subscription::new(name(&format!("s{n}")), named("t"), Start::Epoch)
        };
        bench.cost_of(|bench| {
            bench.execute(OWN, (0..count).map(replay).map(Command::Subscribe));
            let mut completed = 0;
            while completed < count {
                completed += bench.events(OWN, FETCH).events.len();
            }
        })
    });
}

#[test]
fn a_fan_out_is_spread_over_turns_and_loses_nothing_in_a_crash() {
    for count in [20, 200] {
        let mut bench = Bench::new(&feeds(count, |_| "topic = 't'".into()));
        bench.publish([(); 3].map(|()| large_record("t", 50_000)));
        bench.crash();
        bench.rest();
        assert_eq!(bench.depth("FED"), 3 * count as u64);
    }
}

#[test]
fn a_post_tries_few_filters_only_to_count_its_feeds() {
    let filtered = |count| feeds(count, |n| format!("topic = 't'\nfilter = '/id = {n}'"));
    let mut bench = Bench::new(&filtered(100));
    let mut count = |publication| match bench.call(OWN, post(None, publication)) {
        Ok(Reply::Number(count)) => count,
        other => panic!("{other:?}"),
    };
    assert_eq!(count(json("t", record(7))), 1);
    assert_eq!(count(large_record("t", 500_000)), 96);
    bench.rest();
    assert_eq!(bench.depth("FED"), 2);
}

#[test]
fn a_subscription_is_charged_by_what_it_compiles() {
    let taken = |filter: &str| {
        let subscribe = |n| {
            Command::Subscribe(Subscription {
                filter: Some(filter.into()),
                ..Subscription::new(name(&format!("s{n}")), named("t"), Start::Now)
            })
        };
        let commands = request::Stream::Commands(frame((0..50).map(subscribe)));
        50 - Bench::new("").events(OWN, commands).left
    };
    let filters = ["/a = 1", "/a LIKE 'a{9000}'", "/a LIKE '(a{999}){999}'"];
    assert_eq!(filters.map(taken), [50, 1, 1]);
}

#[test]
fn a_listing_of_subscriptions_meets_each_about_once() {
    assert_linear(4, |streams| {
        let mut bench = Bench::new(&feeds(3, |_| "topic = 't'".into()));
        for session in 0..streams as SessionId {
            let own = |n| Subscription::new(name(&format!("s{n}")), named("t"), Start::Now);
            bench.log_on(session);
            bench.execute(session, (0..299).map(own).map(Command::Subscribe));
            bench.execute(session, [consume("JOBS", 1)]);
        }
        bench.cost_of(|bench| {
            let mut keys = Vec::new();
            loop {
                let after = keys.last().cloned();
                match bench.call(OWN, request::ListSubscriptions { after }) {
                    Ok(Reply::Subscriptions(page)) if page.is_empty() => break,
                    Ok(Reply::Subscriptions(page)) => {
                        keys.extend(page.into_iter().map(|it| it.key))
                    }
                    other => panic!("{other:?}"),
                }
            }
            assert!(keys.len() == 3 + 300 * streams && keys.is_sorted_by(|a, b| a < b));
        })
    });
}

#[test]
fn feeds_that_fit_a_turn_are_fed_in_the_commit_however_long_the_frame() {
    let mut bench = Bench::new(&feeds(10, |_| "topic = 't'".into()));
    let frame = frame(records("t", 2000).map(Command::Publish));
    let left = bench.events(OWN, request::Stream::Commands(frame)).left;
    assert!(left > 0 && !bench.is_busy());
    assert_eq!(bench.depth("FED"), 10 * (2000 - u64::from(left)));
}

#[test]
fn a_delete_of_many_large_records_is_spread_over_turns() {
    let mut bench = Bench::new(KEYED);
    let pad = "x".repeat(100_000);
    bench.publish((0..150).map(|id| json("t", format!(r#"{{"id":{id},"pad":"{pad}"}}"#))));
    let keys = Deletion::Keys((0..150).map(|id| id.to_string()).collect());
    let events = bench.execute(OWN, [Command::Delete(name("t"), keys)]);
    let is_count = |it: &Event| matches!(it, Event::Ack(ack) if ack.stats.is_some_and(|it| it.records_deleted == 150));
    assert!(events.iter().any(is_count));
    assert_eq!(bench.query("t", "1=1").len(), 0);
}

#[test]
fn a_stalled_query_keeps_one_old_version_of_each_of_its_own_records() {
    let mut bench = Bench::new("topic.'@'.key = ['/id']");
    let rewrite = |bench: &mut Bench| bench.publish(records("t", 20).chain(records("other", 20)));
    let stall = |bench: &mut Bench, session| {
        bench.log_on(session);
        bench.execute(session, [Command::Subscribe(query("t", "1=1"))]);
    };
    rewrite(&mut bench);
    stall(&mut bench, 1);
    for _ in 0..10 {
        stall(&mut bench, 2);
        rewrite(&mut bench);
        bench.execute(2, [Command::Unsubscribe(None)]);
        bench.rest();
        assert_eq!(bench.old_versions(), 20);
    }
    let events = bench.events(1, FETCH).events;
    assert_eq!(
        events
            .iter()
            .filter(|it| matches!(it, Event::Message(_)))
            .count(),
        20
    );
    stall(&mut bench, 2);
    rewrite(&mut bench);
    bench.crash();
    bench.rest();
    assert_eq!(bench.old_versions(), 0);
}

fn consume(queue: &str, max_backlog: u32) -> Command {
    Command::Consume {
        filter: None,
        id: name("c"),
        queue: path(queue),
        max_backlog,
        lease: None,
    }
}

#[test]
fn leases_are_no_transactions() {
    let mut bench = Bench::new("");
    bench.enqueue("JOBS", 300);
    bench.listen(1, consume("JOBS", 256));
    bench.rest();
    assert_eq!(
        events_in(bench.replies.remove(&1).unwrap().unwrap())
            .events
            .len(),
        256
    );
    assert_eq!(bench.engine.summary(0).open_transactions, 0);
}

#[test]
fn a_message_wakes_one_of_many_consumers() {
    assert_flat(20, |count| {
        let mut bench = Bench::new("");
        (0..count).for_each(|n| bench.listen(n as SessionId, consume("JOBS", 1)));
        bench.rest();
        bench.replies.clear();
        let cost = bench.cost_of(|bench| bench.enqueue("JOBS", 3));
        assert_eq!(bench.replies.keys().filter(|&&it| it != OWN).count(), 3);
        cost
    });
}
