//! Groups and unique ids: senders that repeat themselves blindly, and workers that compete.

use atmiq_proto::{
    model::{Dequeue, ErrorKind, NewMessage},
    wire::{Reply, request},
};

use super::{Script, queues::path, transactions::transact};
use crate::sim::{
    client::Client,
    one_in,
    oracle::{Fate, Place},
    pick,
};

const PAYMENTS: &str = "PAYMENTS";

/// Groups of that queue.
const ACCOUNTS: [Place; 2] = ["account 1", "account 2"];

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "first payer", pay, ACCOUNTS[0]),
    script!(Writer, "second payer", pay, ACCOUNTS[1]),
    script!(Reader, "first teller", work),
    script!(Reader, "second teller", work),
];

async fn pay(client: &Client, account: Place) {
    let round = async || {
        let act = client.oracle().begin(Fate::Asked);
        let (token, body) = client.oracle().put(act, &[account]);
        let mut message = NewMessage::new(body).with_unique_id(token.to_string());
        message.priority = pick(&[10, 50, 90]).try_into().ok()?;
        message.content.headers.set("account", account).ok()?;
        let send = async |transaction| {
            let (queue, message) = (path(PAYMENTS), Box::new(message.clone()));
            let request = request::Enqueue {
                transaction,
                queue,
                message,
            };
            match client.call(request).await {
                Ok(Reply::Enqueued(enqueued)) => Some(enqueued),
                Err(error) if error.kind() != ErrorKind::Conflict => None,
                other => broken!("payment {token} got {other:?}"),
            }
        };
        if one_in(4) {
            // Its rollback must free the id.
            transact(client, None, async |(_, id)| send(Some(id)).await.and(None)).await;
        }
        let first = loop {
            match send(None).await {
                Some(first) => break first,
                None => client.back_off().await,
            }
        };
        client.oracle().told(act, Fate::Happened);
        while one_in(2) {
            client.pause().await;
            let is_known = (send(None).await).is_none_or(|it| it.is_repeat && it.id == first.id);
            require!(is_known, "payment {token} was stored twice");
        }
        Some(())
    };
    client.keep_writing(round).await;
}

async fn work(client: &Client) {
    let round = async || {
        let work = async |(act, id)| {
            let options = match one_in(3) {
                true => Dequeue::matching("account IN ('account 1', 'account 2')"),
                false => Dequeue::default(),
            };
            let request = request::Dequeue {
                transaction: Some(id),
                queue: path(PAYMENTS),
                options: options.waiting(),
            };
            let Reply::Message(message) = client.call(request).await.ok()? else {
                return None;
            };
            let is_own = |account: &Place| message.group.as_deref() == Some(account);
            let Some(account) = ACCOUNTS.into_iter().find(is_own) else {
                broken!("a payment is in the group {:?}", message.group);
            };
            let token = client.oracle().see(account, &message.content.data);
            client.oracle().check_group(account, token);
            client.oracle().take(act, account, token);
            client.pause().await;
            Some(())
        };
        transact(client, None, work).await
    };
    client.keep_reading(round).await;
}
