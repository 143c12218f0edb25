//! Transactions that atmiq decides: commits, lost outcomes, participants and timeouts.

use std::{cell::RefCell, time::Duration};

use atmiq_proto::{
    model::{Dequeue, ErrorKind, TransactionId},
    wire::{Order, Reply, request},
    xa::{Code, Compliance, Participant, abi::XA_RETRY},
};

use super::{
    Script,
    queues::{self, ORDERED},
};
use crate::sim::{
    client::Client,
    one_in,
    oracle::{Act, Fate},
    pick, skewed,
};

const DATABASE: &str = "database";

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "mover", move_messages),
    script!(Writer, "latecomer", time_out),
];

async fn move_messages(client: &Client) {
    let round = async || {
        let timeout = one_in(3).then(|| Duration::from_millis(1 + skewed(9)));
        transact(client, timeout, async |within| {
            shuffle(client, within).await
        })
        .await
    };
    client.keep_writing(round).await;
}

/// Takes and puts a few messages.
pub async fn shuffle(client: &Client, within: (Act, TransactionId)) -> Option<()> {
    for _ in 0..fastrand::u32(1..5) {
        let queue = pick(&ORDERED);
        if one_in(2) {
            queues::dequeue(client, within, (queue, queue), Dequeue::default()).await?;
        } else {
            let result = queues::enqueue(client, within.0, Some(within.1), queue).await;
            result.ok()?;
        }
    }
    Some(())
}

async fn begin(client: &Client, timeout: Option<Duration>) -> Option<TransactionId> {
    let request = request::Begin {
        timeout,
        has_resources: false,
    };
    let Reply::Begun(id) = client.call(request).await.ok()? else {
        broken!("a begin got the wrong reply");
    };
    client.oracle().new_id(id);
    Some(id)
}

/// Gives `Some` if it committed. It always finds out.
pub async fn transact(
    client: &Client,
    timeout: Option<Duration>,
    work: impl AsyncFnOnce((Act, TransactionId)) -> Option<()>,
) -> Option<()> {
    let id = begin(client, timeout).await?;
    let act = client.oracle().begin(Fate::Working);
    if work((act, id)).await.is_none() || one_in(10) {
        let result = client.call_until_answered(request::Rollback(id)).await;
        require!(result.is_ok(), "a rollback failed: {result:?}");
        client.oracle().told(act, Fate::Never);
        return None;
    }
    let participant =
        one_in(8).then(|| Participant::new(DATABASE.parse().expect("a valid name"), 1));
    client.oracle().intend(act, Fate::Asked);
    let prepared = participant.iter().cloned().collect();
    let mut result = client.call(request::Commit(id, prepared)).await;
    if result
        .as_ref()
        .is_err_and(|error| error.kind() != ErrorKind::RolledBack)
    {
        result = client.call_until_answered(request::Outcome(id)).await;
    }
    match participant.is_some() && result.is_ok() {
        true => client.oracle().withhold(act),
        false => client.oracle().conclude(act, &result),
    }
    if let Some(participant) = participant {
        resolve(client, (act, id), participant, result.is_ok()).await;
    }
    result.ok().map(drop)
}

/// Leaves a participant in doubt for a while. Its resolver must be told what the client was.
async fn resolve(
    client: &Client,
    (act, id): (Act, TransactionId),
    participant: Participant,
    commit: bool,
) {
    client.hang_up().await;
    client.pause().await;
    let question = request::Verdicts {
        resource: participant.resource.clone(),
        found: vec![participant.xid(id)],
    };
    let order = Order {
        transaction: id,
        participant,
        commit,
        may_be_done: true,
    };
    let verdict = client.call_until_answered(question).await;
    require!(
        matches!(&verdict, Ok(Reply::Orders(all)) if all.orders == [order.clone()]),
        "a resolver expected {order:?}, and got {verdict:?}"
    );
    if commit {
        client.oracle().database.insert(id);
        client.oracle().intend(act, Fate::Asked);
    }
    let report = request::Report(vec![(order, Compliance::Done)]);
    let result = client.call_until_answered(report).await;
    require!(result.is_ok(), "a resolver's report failed: {result:?}");
    if commit {
        client.oracle().told(act, Fate::Happened);
    }
}

/// Confirms again what a crash has made the daemon forget.
pub async fn reconfirm(client: &Client) {
    // A resolver retries these by itself. Its word may reach a daemon that has forgotten a later one.
    let put_off = RefCell::new(Vec::new());
    let round = async || {
        let is_done = |id: &mut TransactionId| client.oracle().database.contains(id);
        let repeat = put_off.borrow_mut().extract_if(.., is_done).count() > 0;
        let request = request::NextOrders {
            resource: DATABASE.parse().ok()?,
            repeat,
        };
        let Reply::Orders(all) = client.call(request).await.ok()? else {
            return Some(());
        };
        let answer = |order: Order| match client.oracle().database.contains(&order.transaction) {
            true => (order, Compliance::Done),
            false => {
                put_off.borrow_mut().push(order.transaction);
                (order, Compliance::Pending(Code(XA_RETRY)))
            }
        };
        let report = request::Report(all.orders.into_iter().map(answer).collect());
        client.call(report).await.ok().map(drop)
    };
    client.keep_reading(round).await;
}

/// A timeout falls exactly when it should, whatever the wall clock does.
async fn time_out(client: &Client) {
    let round = async || {
        let timeout = Duration::from_millis(100 + skewed(10));
        let id = begin(client, Some(timeout)).await?;
        let deadline = client.now().after(timeout).tick;
        let request = request::Dequeue {
            transaction: Some(id),
            queue: queues::path("EMPTY"),
            options: Dequeue::default().waiting(),
        };
        let result = client.call(request).await;
        let now = client.now().tick;
        let is_on_time = match &result {
            Err(error) if error.kind() == ErrorKind::TimedOut => now == deadline,
            Ok(Reply::Cancelled) => now <= deadline,
            _ => return None,
        };
        require!(
            is_on_time,
            "{result:?} at {now:?}, for a timeout at {deadline:?}"
        );
        Some(())
    };
    client.keep_writing(round).await;
}
