//! Enqueues and dequeues, with priorities and delays.

use std::{cell::Cell, time::Duration};

use atmiq_proto::{
    model::{DeliveryId, Dequeue, ErrorKind, NewMessage, QueuePath, Result, TransactionId, When},
    wire::{Reply, request},
};

use super::{Script, forwarding::REPLIES, sequencers::IN_SEQUENCE, transactions};
use crate::sim::{
    client::Client,
    one_in,
    oracle::{Act, Fate, Place},
    pick, skewed,
};

/// Read only in transactions, so that the oracle knows what is ready in them.
pub const ORDERED: [Place; 2] = ["WORK", "COUNTED"];

/// Read outside transactions.
const PLAIN: Place = "PLAIN";

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "sender", send, &[ORDERED[0], ORDERED[1], PLAIN]),
    script!(Reader, "work reader", read, ORDERED[0], ORDERED[0]),
    script!(Reader, "counted reader", read, ORDERED[1], ORDERED[1]),
    script!(Reader, "plain reader", read_plainly),
    script!(Reader, "error reader", read_doubtful),
    RESOLVER,
];

pub const RESOLVER: Script = script!(Reader, "resolver", transactions::reconfirm);

pub fn path(queue: &str) -> QueuePath {
    format!("Q/{queue}").parse().expect("a valid path")
}

pub async fn send(client: &Client, queues: &[Place]) {
    let round = async || {
        let act = client.oracle().begin(Fate::Asked);
        let result = enqueue(client, act, None, pick(queues)).await;
        client.oracle().conclude(act, &result);
        result.ok()
    };
    client.keep_writing(round).await;
}

pub async fn enqueue(
    client: &Client,
    act: Act,
    transaction: Option<TransactionId>,
    queue: Place,
) -> Result<()> {
    let (token, body) = client.oracle().put(act, &[queue]);
    let priority = pick(&[10, 50, 50, 90]).try_into()?;
    let delay = one_in(4).then(|| Duration::from_millis(skewed(11)));
    let mut message = NewMessage::new(body);
    message.priority = priority;
    // Only a forward uses it.
    message.content.reply_queue = Some(REPLIES.parse()?);
    message.not_before = delay.map(When::After);
    let request = request::Enqueue {
        transaction,
        queue: path(queue),
        message: Box::new(message),
    };
    let Reply::Enqueued(enqueued) = client.call(request).await? else {
        broken!("an enqueue got the wrong reply");
    };
    let due = delay.map(|delay| client.now().after(delay));
    (client.oracle()).label((queue, token), enqueued.id, priority, due);
    Ok(())
}

/// Says whether it got a message, which the oracle knows as one of `place`.
pub async fn dequeue(
    client: &Client,
    (act, transaction): (Act, TransactionId),
    (queue, place): (&str, Place),
    options: Dequeue,
) -> Option<bool> {
    let request = request::Dequeue {
        transaction: Some(transaction),
        queue: path(queue),
        options,
    };
    let result = client.call(request).await;
    let (mut oracle, now) = (client.oracle(), client.now());
    let token = match result {
        Ok(Reply::Message(message)) => Some(oracle.see_message(place, &message, now)),
        Ok(Reply::Cancelled) if client.environment.has_just_recovered() => return Some(false),
        Ok(Reply::Cancelled) => None,
        Err(error) if error.kind() == ErrorKind::NoMessage => None,
        Err(error) if error.kind() == ErrorKind::Full => broken!("a dequeue failed: {error}"),
        _ => return None,
    };
    if ORDERED.contains(&place) {
        oracle.check_order(place, token, now);
    }
    if let Some(token) = token {
        if IN_SEQUENCE.contains(&place) {
            oracle.check_sequence(place, token);
        }
        oracle.take(act, place, token);
    }
    Some(token.is_some())
}

/// Empties `queue`, in transactions.
pub async fn read(client: &Client, queue: &str, place: Place) {
    let round = async || {
        let work = async |within| {
            let waiting = Dequeue::default().waiting();
            let mut has_more = dequeue(client, within, (queue, place), waiting).await?;
            while has_more && !one_in(3) {
                has_more = dequeue(client, within, (queue, place), Dequeue::default()).await?;
            }
            Some(())
        };
        transactions::transact(client, None, work).await
    };
    client.keep_reading(round).await;
}

async fn read_plainly(client: &Client) {
    let (reader, count) = (fastrand::u64(1..), Cell::new(0));
    let round = async || {
        let number = count.replace(count.get() + 1);
        let last = DeliveryId { reader, number };
        let mut options = Dequeue::default().waiting();
        options.delivery = Some(last);
        let request = request::Dequeue {
            transaction: None,
            queue: path(PLAIN),
            options,
        };
        let result = client.call(request).await;
        match &result {
            Ok(Reply::Message(message)) => {
                let mut oracle = client.oracle();
                let token = oracle.see_message(PLAIN, message, client.now());
                oracle.consume(PLAIN, token);
            }
            Ok(_) => {}
            Err(error) if error.kind().outcome_is_unknown() => {
                let received = false;
                let word = request::Settle { last, received };
                let settled = client.call_until_answered(word).await;
                require!(settled.is_ok(), "a reader's word failed: {settled:?}");
            }
            Err(error) => broken!("a dequeue failed: {error}"),
        }
        result.ok().map(drop)
    };
    client.keep_reading(round).await;
}

/// What a crash left in doubt for too long is in the error queue, whether it was delivered or not.
async fn read_doubtful(client: &Client) {
    let round = async || {
        let work = async |(act, id)| {
            let request = request::Dequeue {
                transaction: Some(id),
                queue: path("ERRORQ"),
                options: Dequeue::default().waiting(),
            };
            if let Reply::Message(message) = client.call(request).await.ok()? {
                let reason = message.failure_reason.unwrap_or_default();
                require!(
                    reason.starts_with("possibly delivered"),
                    "in ERRORQ: {reason}"
                );
                let mut oracle = client.oracle();
                if oracle.is_owed(PLAIN, &message.content.data) {
                    let token = oracle.see(PLAIN, &message.content.data);
                    oracle.take(act, PLAIN, token);
                }
            }
            Some(())
        };
        transactions::transact(client, None, work).await
    };
    client.keep_reading(round).await;
}
