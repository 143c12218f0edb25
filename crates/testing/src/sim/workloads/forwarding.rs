//! Automatic queues. Each request ends in one reply, with its service's work, or in an error queue.

use atmiq_proto::{
    model::{BufferType, Content},
    wire::{Ending, Job, Reply, Response, request},
};

use super::{Script, queues};
use crate::sim::{
    client::Client,
    one_in,
    oracle::{Fate, Place},
    pick,
};

/// Forwarded in a transaction, and outside one.
const EXACT: Place = "EXACT";
const LOOSE: Place = "LOOSE";
pub const REPLIES: Place = "REPLIES";

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "requester", queues::send, &[EXACT, LOOSE]),
    script!(Reader, "first server", serve),
    script!(Reader, "second server", serve),
    script!(Reader, "reply reader", queues::read, REPLIES, REPLIES),
    script!(Reader, "exact mender", queues::read, "EXACT_FAILED", EXACT),
    script!(Reader, "loose mender", queues::read, "LOOSE_FAILED", LOOSE),
];

async fn serve(client: &Client) {
    let round = async || {
        client.hang_up().await;
        let advertise = request::Advertise(vec!["SERVICE".parse().ok()?]);
        client.call(advertise).await.ok()?;
        while client.is_reading() {
            let next = request::NextJob {
                has_resources: false,
                holding: Vec::new(),
            };
            match client.call(next).await.ok()? {
                Reply::Job(job) => work(client, *job).await?,
                Reply::Cancelled => {}
                _ => break,
            }
        }
        Some(())
    };
    client.keep_reading(round).await;
}

async fn work(client: &Client, job: Job) -> Option<()> {
    let transaction = job.transaction.map(|(id, _)| id);
    let place = transaction.map_or(LOOSE, |_| EXACT);
    let act = client.oracle().begin(Fate::Working);
    let token = client.oracle().see(place, &job.content.data);
    client.oracle().take(act, place, token);
    if let Some(id) = transaction {
        client.oracle().new_id(id);
        let queue = pick(&queues::ORDERED);
        queues::enqueue(client, act, transaction, queue)
            .await
            .ok()?;
    }
    if one_in(4) {
        client.pause().await;
    }
    let (_, body) = client.oracle().put(act, &[REPLIES]);
    let reply = Content::new(BufferType::Carray, body);
    let response = if one_in(3) {
        Response::Failure(reply)
    } else {
        // A server is never told whether its work was committed.
        client.oracle().intend(act, Fate::Asked);
        Response::Success(reply)
    };
    let finish = request::Finish {
        ending: Ending::Return(response),
        doom: None,
        holds: false,
        prepared: Vec::new(),
    };
    client.call(finish).await.ok().map(drop)
}
