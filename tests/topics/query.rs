//! Keyed topics: queries, deletes, deltas, out-of-focus notices and expiry.

use std::{cmp::Reverse, collections::BTreeMap, thread, time::Duration};

use atmiq::{
    Acks, Cause, Command, Deletion, ErrorKind, Query, Start, Stats, Stream, Subscription, Topics,
};
use serde_json::{Value, json};

use crate::common::{Site, topics::*};

const KEYED: &str = "[topic.stock]\nkey = ['/id']";

struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

fn field(record: &Value, name: &str) -> Option<u64> {
    record[name].as_u64()
}

fn querying(filter: &str, query: Query) -> Subscription {
    let mut subscription = Subscription::query(name("test"), Topics::Named(name("stock")), query);
    subscription.filter = Some(filter.into());
    subscription
}

fn watching(filter: &str) -> Subscription {
    let mut subscription = querying(filter, Query::default());
    (subscription.start, subscription.out_of_focus) = (Some(Start::Now), true);
    subscription
}

fn delete(stream: &mut Stream, deletion: Deletion) -> Stats {
    stream
        .execute(Command::Delete(name("stock"), deletion), Acks::STATS)
        .unwrap();
    until_ack(stream, Acks::STATS).1.stats.unwrap()
}

fn change_at_random(random: &mut Random, stream: &mut Stream, model: &mut BTreeMap<u64, Value>) {
    let (id, value) = (random.below(1500), random.below(50));
    match random.below(200) {
        0 => {
            let before = model.len() as u64;
            model.retain(|_, record| field(record, "size") != Some(value));
            let stats = delete(
                stream,
                Deletion::Where(format!("/size = {value}").as_str().into()),
            );
            assert_eq!(
                (stats.topic_matches, stats.records_deleted),
                (before, before - model.len() as u64)
            );
        }
        1..5 => {
            let sample = publication("stock", &json!({ "id": id }));
            let stats = delete(stream, Deletion::Like(sample.buffer_type, sample.data));
            assert_eq!(
                stats.records_deleted,
                model.remove(&id).into_iter().count() as u64
            );
        }
        5..70 => {
            let mut delta = publication("stock", &json!({"id": id, "price": value}));
            delta.is_delta = true;
            stream.publish(delta).unwrap();
            model.entry(id).or_insert(json!({ "id": id }))["price"] = value.into();
        }
        _ => {
            let record = json!({"id": id, "price": value, "size": random.below(50)});
            stream.publish(publication("stock", &record)).unwrap();
            model.insert(id, record);
        }
    }
}

#[test]
fn queries_agree_with_a_scan() {
    let mut site = Site::configured(KEYED);
    let (mut random, mut stream, mut model) =
        (Random(1), site.named_stream("loader"), BTreeMap::new());
    for round in 0..40 {
        (0..80).for_each(|_| change_at_random(&mut random, &mut stream, &mut model));
        if round % 10 == 9 {
            site.crash_and_restart();
        }
        let (price, size) = (random.below(30), random.below(50));
        let passes = |r: &&Value| {
            field(r, "price") >= Some(price) || field(r, "size").is_some_and(|s| s < size)
        };
        let mut expected: Vec<_> = model.values().filter(passes).cloned().collect();
        expected.sort_by_key(|record| (Reverse(field(record, "price")), field(record, "id")));
        let matches = expected.len() as u64;

        let mut query = Query::default();
        query.order_by = (round % 3 > 0).then(|| "/price DESC, /id".into());
        query.top_n = [
            None,
            Some(0),
            Some(random.below(20)),
            Some(random.below(900)),
        ][round % 4];
        query.skip_n = query
            .top_n
            .map_or(0, |_| random.below(3) * random.below(300));
        let page = expected
            .iter()
            .skip(query.skip_n as usize)
            .take(query.top_n.unwrap_or(matches) as usize);
        let page: Vec<_> = page.cloned().collect();
        let filter = format!("/price >= {price} OR /size < {size}");
        stream
            .subscribe(querying(&filter, query.clone()), Acks::STATS)
            .unwrap();
        let (found, ack) = until_ack(&mut stream, Acks::STATS);
        let (found, stats): (Vec<_>, _) = (found.iter().map(body).collect(), ack.stats.unwrap());

        let counters = (stats.topic_matches, stats.matches, stats.records_returned);
        assert_eq!(
            counters,
            (model.len() as u64, matches, page.len() as u64),
            "{query:?}"
        );
        if query.order_by.is_some() {
            assert_eq!(found, page, "{query:?}");
        } else {
            let distinct: BTreeMap<_, _> =
                found.iter().map(|r| (field(r, "id").unwrap(), r)).collect();
            assert_eq!(distinct.len(), page.len());
            assert!(
                distinct
                    .iter()
                    .all(|(id, record)| model[id] == **record && passes(record))
            );
        }
    }
}

#[test]
fn query_and_subscribe_is_atomic_while_updates_go_on() {
    const KEYS: u64 = 1500;
    const UPDATES: u64 = 8 * KEYS;
    let site = Site::configured(KEYED);
    let updates = |range: std::ops::Range<u64>| range.map(|n| json!({"id": n % KEYS, "n": n}));
    site.publish("stock", updates(0..KEYS));
    thread::scope(|scope| {
        scope.spawn(|| site.publish("stock", updates(KEYS..UPDATES)));
        let streams = [(); 4].map(|()| {
            let mut stream = site.stream();
            stream.subscribe(watching("1=1"), Acks::COMPLETED).unwrap();
            let mut seen = numbers(&until_ack(&mut stream, Acks::COMPLETED).0);
            seen.sort();
            assert!(seen.iter().copied().eq(seen[0]..seen[0] + KEYS));
            (stream, seen[0] + KEYS)
        });
        for (mut stream, next) in streams {
            (next..UPDATES).for_each(|n| assert_eq!(number(&next_message(&mut stream).data), n));
        }
    });
}

#[test]
fn a_record_leaves_focus_by_change_deletion_or_expiry() {
    let site = Site::configured(KEYED);
    site.publish(
        "stock",
        [(1, 9), (2, 9), (3, 0)].map(|(id, n)| json!({"id": id, "n": n})),
    );
    let (mut watcher, mut writer) = (site.stream(), site.stream());
    watcher
        .subscribe(watching("/n > 5"), Acks::COMPLETED)
        .unwrap();
    assert_eq!(until_ack(&mut watcher, Acks::COMPLETED).0.len(), 2);
    site.publish(
        "stock",
        [json!({"id": 3, "n": 1}), json!({"id": 1, "n": 2})],
    );
    assert_eq!(
        delete(&mut writer, Deletion::Where("1=1".into())).records_deleted,
        3
    );
    for (id, n, lifetime) in [(5, 8, Duration::MAX), (4, 7, Duration::from_millis(20))] {
        let mut record = publication("stock", &json!({"id": id, "n": n}));
        record.lifetime = Some(lifetime);
        site.client().publish(record).unwrap();
    }
    use Cause::*;
    for expected in [
        (Unmatched, 2),
        (Deleted, 9),
        (Published, 8),
        (Published, 7),
        (Expired, 7),
    ] {
        let message = next_message(&mut watcher);
        assert_eq!((message.cause, number(&message.data)), expected);
    }
    assert_quiet(&mut watcher);
}

#[test]
fn a_delta_subscriber_gets_the_key_and_the_changes() {
    let site = Site::configured(KEYED);
    let mut subscription = watching("/n > 0");
    (subscription.deltas, subscription.no_empties) = (true, true);
    let mut stream = site.stream();
    stream.subscribe(subscription, Acks::COMPLETED).unwrap();
    until_ack(&mut stream, Acks::COMPLETED);
    let whole = |n| json!({"id": 1, "n": n, "label": "x"});
    site.publish("stock", [1, 1, 2, 0, 3].map(whole));
    for expected in [
        (Cause::Published, whole(1)),
        (Cause::Changed, json!({"id": 1, "n": 2})),
        (Cause::Unmatched, whole(0)),
        (Cause::Published, whole(3)),
    ] {
        let message = next_message(&mut stream);
        assert_eq!((message.cause, body(&message)), expected);
    }
}

#[test]
fn a_delta_that_cannot_merge_is_refused_in_a_transaction_too() {
    let site = Site::configured(&format!("max_message_size = '4KiB'\n{KEYED}"));
    site.publish("stock", [json!({"id": 1, "a": "x".repeat(3000)})]);
    let mut delta = publication("stock", &json!({"id": 1, "b": "x".repeat(3000)}));
    delta.is_delta = true;
    let refusal = site.client().transact(None, |client| client.publish(delta));
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(site.replay("stock", Start::Epoch).len(), 1);
}
