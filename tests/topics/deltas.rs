//! Deltas in transactions: each merges, or is refused when it is published.

use atmiq::{Acks, BufferType, Client, ErrorKind, Publication, Query, Subscription, Topics};
use serde_json::{Map, Value, json};

use crate::common::{Site, topics::*};

const CONFIG: &str = "max_message_size = 1024\n[topic.acct]\nkey = []";

fn whole(body: Value) -> Publication {
    let mut whole = publication("acct", &body);
    whole.key = Some("k".into());
    whole
}

fn delta(body: Value) -> Publication {
    let mut delta = whole(body);
    delta.is_delta = true;
    delta
}

fn note(field: &str, len: usize) -> Value {
    json!({ field: "x".repeat(len) })
}

fn opened() -> Site {
    let site = Site::configured(CONFIG);
    site.client().publish(whole(json!({"balance": 5}))).unwrap();
    site
}

fn begun(site: &Site) -> Client {
    let mut client = site.client();
    client.begin(None).unwrap();
    client
}

fn record(site: &Site) -> Value {
    let all = Subscription::query(name("q"), Topics::Named(name("acct")), Query::default());
    let mut stream = site.stream();
    stream.subscribe(all, Acks::COMPLETED).unwrap();
    body(&until_ack(&mut stream, Acks::COMPLETED).0[0])
}

fn fields(site: &Site) -> Vec<String> {
    record(site).as_object().unwrap().keys().cloned().collect()
}

#[test]
fn deltas_of_one_transaction_must_fit_together() {
    let site = opened();
    let mut client = begun(&site);
    // These three take the same room.
    for _ in 0..3 {
        client.publish(delta(note("a", 600))).unwrap();
    }
    let refusal = client.publish(delta(note("b", 600))).unwrap_err();
    assert!(
        refusal.to_string().contains("max_message_size"),
        "{refusal}"
    );
    client.commit().unwrap();
    assert_eq!(fields(&site), ["a", "balance"]);
}

#[test]
fn a_delta_must_fit_the_record_that_its_own_transaction_published() {
    let site = opened();
    let mut client = begun(&site);
    for misfit in [json!([1]), note("a", 600)] {
        client.publish(whole(misfit)).unwrap();
        let refusal = client.publish(delta(note("b", 600))).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
    }
    client.publish(delta(note("c", 1))).unwrap();
    client.commit().unwrap();
    assert_eq!(fields(&site), ["a", "c"]);
}

#[test]
fn competing_deltas_merge_if_they_fit_in_any_order() {
    let site = opened();
    let (mut first, mut second, mut third) = (begun(&site), begun(&site), begun(&site));
    first.publish(delta(note("a", 600))).unwrap();
    second.publish(delta(note("b", 10))).unwrap();
    site.client().publish(delta(note("c", 10))).unwrap();
    let refusal = third.publish(delta(note("d", 600))).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Conflict);
    second.commit().unwrap();
    first.commit().unwrap();
    assert_eq!(fields(&site), ["a", "b", "balance", "c"]);
}

#[test]
fn a_write_that_would_spoil_a_pending_delta_is_refused_until_that_ends() {
    let mut bytes = whole(json!(0));
    (bytes.buffer_type, bytes.data) = (BufferType::Carray, "no fields".into());
    let site = Site::configured(CONFIG);
    for spoiler in [whole(json!([1])), whole(note("b", 600)), bytes] {
        site.client().publish(whole(json!({}))).unwrap();
        let mut pending = begun(&site);
        pending.publish(delta(note("a", 600))).unwrap();
        for mut rival in [site.client(), begun(&site)] {
            let refusal = rival.publish(spoiler.clone()).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Conflict);
        }
        pending.rollback().unwrap();

        let mut rival = begun(&site);
        rival.publish(spoiler).unwrap();
        let refusal = begun(&site).publish(delta(note("a", 600))).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Conflict);
        rival.commit().unwrap();
    }
}

#[test]
fn whatever_commits_leaves_the_record_of_a_model() {
    let (site, mut random) = (opened(), fastrand::Rng::with_seed(15));
    let mut expected = record(&site).as_object().unwrap().clone();
    let mut apply = |writes: Vec<(bool, Map<String, Value>)>| {
        for (is_delta, body) in writes {
            expected.retain(|_, _| is_delta);
            expected.extend(body);
            assert!(json!(expected).to_string().len() <= 1024);
        }
        assert_eq!(record(&site), json!(expected));
    };
    let mut writers: Vec<_> = (0..3).map(|_| (site.client(), Vec::new())).collect();
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..400 {
        let (client, writes) = &mut writers[random.usize(..3)];
        if client.in_transaction() && random.u8(..3) == 0 {
            let writes = std::mem::take(writes);
            apply(client.commit().map_or(Vec::new(), |()| writes));
        } else if !client.in_transaction() && random.u8(..4) > 0 {
            client.begin(None).unwrap();
        } else {
            let body = note(&random.u8(..6).to_string(), random.usize(..400));
            let is_delta = random.u8(..5) > 0;
            let write = if is_delta { delta } else { whole };
            if client.publish(write(body.clone())).is_err() {
                refused += 1;
                continue;
            }
            accepted += 1;
            writes.push((is_delta, body.as_object().unwrap().clone()));
            if !client.in_transaction() {
                apply(std::mem::take(writes));
            }
        }
    }
    assert!(accepted > 50 && refused > 20, "{accepted} and {refused}");
}
