//! Queues that are consumed under leases: acks, cancels, leases that run out, and a backlog whose
//! tries all fail at once.

use std::time::Duration;

use atmiq_proto::{
    model::{Command, Delivery, ErrorKind, Event, NewMessage},
    wire::request,
};

use super::{
    Script,
    queues::{self, path},
    topics::{execute, fetch, log_on, name},
};
use crate::sim::{
    client::Client,
    one_in,
    oracle::{Fate, Place},
    skewed,
};

const LEASED: Place = "LEASED";
const BACKLOG: Place = "BACKLOG";

const BACKLOG_LEN: u32 = 200;

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "job sender", queues::send, &[LEASED]),
    script!(Reader, "consumer", consume, LEASED, 4),
];

pub const BACKLOG_SCRIPTS: &[Script] = &[
    script!(Writer, "backlog sender", send_backlog),
    script!(Reader, "backlog consumer", consume, BACKLOG, BACKLOG_LEN),
];

async fn send_backlog(client: &Client) {
    let round = async || {
        let act = client.oracle().begin(Fate::Asked);
        let short = |token, _| format!("{token} of a backlog").into();
        let message = |_| NewMessage::new(client.oracle().put_wrapped(act, &[BACKLOG], short).1);
        let request = request::EnqueueBatch {
            transaction: None,
            queue: path(BACKLOG),
            messages: (0..BACKLOG_LEN).map(message).collect(),
        };
        let result = client.call(request).await;
        client.oracle().conclude(act, &result);
        client.sleep(Duration::from_secs(2)).await;
        result.ok().map(drop)
    };
    client.keep_writing(round).await;
}

async fn consume(client: &Client, place: Place, max_backlog: u32) {
    let round = async || {
        log_on(client).await?;
        let consumer = Command::Consume {
            filter: None,
            id: name("consumer"),
            queue: path(place),
            max_backlog,
            lease: one_in(2).then(|| Duration::from_millis(1 + skewed(10))),
        };
        execute(client, consumer).await?.ok()?;
        while client.is_reading() {
            let messages = fetch(client)
                .await?
                .into_iter()
                .filter_map(|event| match event {
                    Event::Message(message) => Some(message),
                    _ => None,
                });
            let messages: Vec<_> = messages.collect();
            require!(
                messages.len() as u32 <= max_backlog,
                "{place} passed its backlog"
            );
            if !messages.is_empty() {
                settle(client, place, &messages).await?;
            }
        }
        Some(())
    };
    client.keep_reading(round).await;
}

/// Ends the leases of one fetch, which all run out together. Gives `None` if the stream is lost.
async fn settle(client: &Client, place: Place, messages: &[Delivery]) -> Option<()> {
    let seen = messages
        .iter()
        .map(|it| client.oracle().see(place, &it.data));
    let tokens: Vec<_> = seen.collect();
    client.pause().await;
    if one_in(4) {
        client.hang_up().await;
        return None;
    }
    let (cancel, act) = (one_in(3), client.oracle().begin(Fate::Asked));
    for token in tokens.into_iter().filter(|_| !cancel) {
        client.oracle().take(act, place, token);
    }
    let bookmarks = messages.iter().map(|message| message.bookmark).collect();
    let verdict = execute(client, Command::Acknowledge { bookmarks, cancel }).await?;
    let is_fair =
        (verdict.as_ref().err()).is_none_or(|it| it.kind() == ErrorKind::TransactionEnded);
    require!(is_fair, "an ack failed: {verdict:?}");
    client.oracle().conclude(act, &verdict);
    Some(())
}
