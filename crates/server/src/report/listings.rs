//! The JSON of each kind of thing that is listed.

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{
        Delivery, Incident, Name, SequencerStatus, StreamStatus, Timestamp, TransactionId,
        TransactionStatus,
    },
    wire::{Changed, LastFailure, SubscriptionEntry, SubscriptionKey, TopicEntry},
    xa::Xid,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::record::body_text;

/// The transaction of another atmiq daemon's that this is a branch of.
pub fn parent(transaction: &TransactionStatus) -> Option<TransactionId> {
    let xid: Xid = transaction.xid.as_ref()?.parse().ok()?;
    xid.as_ours().map(|(id, _)| id)
}

pub fn transaction(transaction: &TransactionStatus, node: Option<&Name>) -> Value {
    json!({
        "id": transaction.id.to_string(),
        "xid": transaction.xid,
        "state": transaction.state.to_string(),
        "age_seconds": transaction.age.as_secs(),
        "owner": transaction.owner,
        "holds": transaction.holds,
        "publishes": transaction.publishes,
        "participants": transaction.participants,
        "node": node,
        "branch_of": parent(transaction).map(|id| id.to_string()),
    })
}

pub fn sequencer(sequencer: &SequencerStatus) -> Value {
    let mut entry = json!(sequencer.counters);
    entry["name"] = json!(sequencer.name);
    entry["streams"] = json!(sequencer.streams);
    entry["held"] = json!(sequencer.held);
    entry["remembered"] = json!(sequencer.remembered);
    entry["obstacle"] = json!(sequencer.obstacle);
    entry
}

pub fn stream(stream: &StreamStatus) -> Value {
    json!({
        "stream": stream.stream,
        "thread": stream.thread,
        "next": stream.next,
        "held": stream.held,
        "first_missing": stream.missing.map(|(first, _)| first),
        "last_missing": stream.missing.map(|(_, last)| last),
        "waiting_since": stream.waiting_since.map(Timestamp::to_utc),
        "deadline": stream.deadline.map(Timestamp::to_utc),
    })
}

pub fn incident(incident: &Incident) -> Value {
    json!({
        "kind": incident.kind,
        "at": incident.at.to_utc(),
        "stream": incident.stream,
        "number": incident.number,
        "control_id": incident.control_id,
        "queue": incident.queue,
        "message_id": incident.message.to_string(),
    })
}

pub fn topic(topic: &TopicEntry) -> Value {
    json!({
        "topic": topic.topic,
        "keyed": topic.keyed,
        "bytes": topic.bytes,
        "last_at": topic.last_at.to_utc(),
        "idle_seconds": Timestamp::now().since(topic.last_at).as_secs(),
    })
}

pub fn delivery(message: &Delivery) -> Value {
    let mut entry = json!({
        "topic": message.topic,
        "bookmark": message.bookmark.to_string(),
        "published_at": message.published_at.to_utc(),
        "key": message.key,
        "type": message.buffer_type.name(),
    });
    if !message.headers.is_empty() {
        entry["headers"] = super::headers::to_json(&message.headers).into();
    }
    match body_text(message.buffer_type, &message.data) {
        Ok(text) => entry["body"] = text.into(),
        Err(encoded) => entry["body_base64"] = encoded.into(),
    }
    entry
}

pub fn kind_of(subscription: &SubscriptionEntry) -> &'static str {
    match subscription.key {
        SubscriptionKey::Durable(_) => "durable",
        SubscriptionKey::Live(..) => "live",
        SubscriptionKey::Consumer(..) => "consumer",
        SubscriptionKey::Broker(_) => "broker",
    }
}

pub fn subscription(subscription: &SubscriptionEntry) -> Value {
    json!({
        "kind": kind_of(subscription),
        "name": subscription.name,
        "source": subscription.source,
        "target": subscription.target,
        "lag": subscription.lag.messages,
        "lag_is_more": subscription.lag.is_more,
        "lag_seconds": subscription.lag.seconds,
    })
}

pub fn changed(changed: &Changed) -> Value {
    let mut entry = json!(changed);
    entry["obstacle"] = json!(changed.obstacle.as_ref().map(ToString::to_string));
    entry
}

/// Messages that failed in one queue for one reason.
#[derive(Serialize)]
pub struct Cause<'a> {
    pub count: u64,
    pub failed_in: Option<&'a Name>,
    pub reason: &'a str,
}

/// The most common first.
pub fn causes(failures: &[LastFailure]) -> Vec<Cause<'_>> {
    let mut counts = BTreeMap::new();
    for failure in failures {
        let key = (failure.failed_in.as_ref(), failure.reason.as_str());
        *counts.entry(key).or_default() += 1;
    }
    let cause = |((failed_in, reason), count)| Cause {
        count,
        failed_in,
        reason,
    };
    let mut causes: Vec<_> = counts.into_iter().map(cause).collect();
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
    causes
}
