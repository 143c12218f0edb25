//! Uses up the room that the store holds whenever the disk is full, so that others meet the limit.

use atmiq_proto::{
    model::{Dequeue, ErrorKind, NewMessage},
    wire::request,
};

use super::{Script, queues, transactions};
use crate::sim::{
    client::{Client, Phase},
    oracle::{Fate, Place},
};

const HOARD: Place = "HOARD";

/// Each until it is refused, or has been put so many times.
const SIZES: [(usize, u32); 4] = [(256 << 10, 32), (64 << 10, 4), (8 << 10, 8), (1 << 10, 8)];

pub const SCRIPTS: &[Script] = &[script!(Writer, "hoarder", hoard)];

async fn hoard(client: &Client) {
    let is_full = || client.environment.is_disk_full.get();
    let round = async || {
        let has_hoarded = is_full();
        for (size, most) in &SIZES[..fastrand::usize(2..=SIZES.len())] {
            for _ in 0..*most {
                if !(is_full() && put(client, *size).await) {
                    break;
                }
            }
        }
        while is_full() {
            client.back_off().await;
        }
        let is_calm = client.environment.phase.get() > Phase::Storm;
        let take_all = async |within| {
            while queues::dequeue(client, within, (HOARD, HOARD), Dequeue::default()).await? {}
            (!client.environment.has_just_recovered()).then_some(())
        };
        match is_calm || has_hoarded {
            true => transactions::transact(client, None, take_all).await,
            false => Some(()),
        }
    };
    client.keep_writing(round).await;
}

/// Says whether there may be room for another.
async fn put(client: &Client, size: usize) -> bool {
    let act = client.oracle().begin(Fate::Asked);
    let padded = |token, _| format!("{token} of a hoard{}", " ".repeat(size)).into();
    let (_, body) = client.oracle().put_wrapped(act, &[HOARD], padded);
    let request = request::Enqueue {
        transaction: None,
        queue: queues::path(HOARD),
        message: Box::new(NewMessage::new(body)),
    };
    let result = client.call(request).await;
    client.oracle().conclude(act, &result);
    !result.is_err_and(|error| error.kind() == ErrorKind::Full)
}
