//! Publishers: acks, duplicates, eviction and transactions.

use atmiq::{
    Acks, Command, ErrorKind, Event, Start, Stream,
    stores::{MemoryPublishStore, PublishStore},
};
use serde_json::json;

use crate::common::{Site, topics::*};

#[test]
fn duplicates_are_dropped_across_a_restart() {
    let mut site = Site::configured("");
    for (count, last, duplicates) in [(3, 0, 0), (5, 3, 3)] {
        let mut stream = site.named_stream("loader");
        assert_eq!(stream.last_persisted().0, last);
        stream.set_next_sequence(1).unwrap();
        for body in numbered(0..count) {
            stream.publish(publication("news", &body)).unwrap();
        }
        let refused: Vec<_> = stream
            .flush()
            .unwrap()
            .iter()
            .map(|failed| failed.error.kind())
            .collect();
        assert_eq!(refused, vec![ErrorKind::Duplicate; duplicates]);
        site.crash_and_restart();
    }
    let all = site.replay("news", Start::Epoch);
    assert_eq!(numbers(&all), [0, 1, 2, 3, 4]);
    assert_eq!(
        site.named_stream("loader").last_persisted(),
        (5, Some(all[4].bookmark))
    );
}

#[test]
fn a_second_logon_evicts_the_first() {
    let site = Site::configured("");
    let mut first = site.named_stream("loader");
    let mut second = site.named_stream("loader");
    let late = first
        .publish(publication("news", &json!({"n": 1})))
        .and_then(|_| first.flush());
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Conflict);
    second
        .publish(publication("news", &json!({"n": 2})))
        .unwrap();
    assert!(second.flush().unwrap().is_empty());
    assert_eq!(numbers(&site.replay("news", Start::Epoch)), [2]);
}

#[test]
fn every_kind_of_refusal_splits_the_run_of_persisted_acks() {
    let site = Site::configured("max_message_size = '4KiB'\n[topic.stock]\nkey = ['/id']");
    let good = publication("stock", &json!({"id": 1}));
    let (mut huge, mut huge_key) = (good.clone(), good.clone());
    (huge.data, huge_key.key) = (vec![b' '; 2 << 20].into(), Some("k".repeat(2 << 20)));
    for bad in [publication("stock", &json!({})), huge, huge_key] {
        let mut stream = site.named_stream("loader");
        let first = stream.next_sequence();
        for message in [&good, &good, &bad, &good, &good] {
            stream
                .execute(Command::Publish(message.clone()), Acks::PERSISTED)
                .unwrap();
        }
        assert_eq!(stream.flush().unwrap().len(), 1);
        let mut acks = Vec::new();
        while stream.has_event() {
            let Event::Ack(ack) = next_event(&mut stream) else {
                panic!("not an ack")
            };
            acks.push((ack.sequence.unwrap() - first, ack.status.is_ok()));
        }
        // How the successes are batched is not fixed.
        acks.retain(|(place, _)| ![0, 3].contains(place));
        assert_eq!(acks, [(1, true), (2, false), (4, true)]);
    }
}

#[test]
fn a_publish_in_a_transaction_appears_only_at_its_commit() {
    let mut site = Site::configured("");
    let mut client = site.client();
    for (n, commits) in [(0, false), (1, true)] {
        client.begin(None).unwrap();
        client
            .publish(publication("news", &json!({ "n": n })))
            .unwrap();
        assert_eq!(site.replay("news", Start::Epoch), []);
        if commits {
            client.commit()
        } else {
            client.rollback()
        }
        .unwrap();
    }
    site.crash_and_restart();
    assert_eq!(numbers(&site.replay("news", Start::Epoch)), [1]);
}

#[test]
fn refusals_reach_a_publisher_that_missed_the_reply() {
    let mut site = Site::configured("[topic.stock]\nkey = ['/id']");
    let store_of = |bodies: &[serde_json::Value]| {
        let mut store = MemoryPublishStore::new();
        for (sequence, body) in (1..).zip(bodies) {
            store
                .append(sequence, &Command::Publish(publication("stock", body)))
                .unwrap();
        }
        Box::new(store)
    };
    let bodies: Vec<_> = (1..=40)
        .map(|id| {
            if id % 2 == 0 {
                json!({})
            } else {
                json!({ "id": id })
            }
        })
        .collect();
    // The second run has the store of a publisher that died before it read the reply.
    for _ in 0..2 {
        let mut options = options(site.address(), Some("loader"));
        options.store = Some(store_of(&bodies));
        let failed = Stream::open(options).unwrap().flush().unwrap();
        let sequences: Vec<_> = failed.iter().map(|failed| failed.sequence).collect();
        assert_eq!(sequences, (2..=40).step_by(2).collect::<Vec<_>>());
        assert!(failed[0].error.to_string().contains("/id"), "{failed:?}");
        site.crash_and_restart();
    }
    assert_eq!(site.replay("stock", Start::Epoch).len(), 20);
}

#[test]
fn a_sequence_id_that_another_client_used_is_reported() {
    let mut site = Site::configured("");
    let mut first = site.named_stream("loader");
    let mut second = site.named_stream("loader");
    second
        .publish(publication("news", &json!({"n": 2})))
        .unwrap();
    assert!(second.flush().unwrap().is_empty());
    site.crash_and_restart();
    first
        .publish(publication("news", &json!({"n": 1})))
        .unwrap();
    assert_eq!(first.flush().unwrap()[0].error.kind(), ErrorKind::Duplicate);
}

#[test]
fn a_body_that_is_not_json_is_refused_as_json() {
    let site = Site::configured("[topic.stock]\nkey = []");
    for (topic, key) in [("news", None), ("stock", Some("k".to_owned()))] {
        let mut bad = publication(topic, &json!(0));
        (bad.data, bad.key) = ("{'n': 1}".into(), key);
        let mut stream = site.stream();
        stream.publish(bad.clone()).unwrap();
        let refusals = [
            stream.flush().unwrap().remove(0).error,
            site.client().publish(bad.clone()).unwrap_err(),
            (site.client().transact(None, |client| client.publish(bad))).unwrap_err(),
        ];
        for refusal in refusals {
            assert!(refusal.to_string().contains("not JSON"), "{refusal}");
        }
        assert_eq!(site.replay(topic, Start::Epoch), []);
    }
}
