//! Sequencers. One holds on for ever and must give every number once and in order. The other
//! gives gaps up, and must still give each message once.

use atmiq_proto::{
    model::{BufferType, Content, Dequeue, Disposition},
    wire::{Reply, request},
};
use bytes::Bytes;

use super::{Script, queues, topics::name};
use crate::sim::{
    client::Client,
    one_in,
    oracle::{Act, Fate, Place},
};

pub const IN_SEQUENCE: [Place; 2] = ["SORTED", "SORTED_COPY"];
const LENIENT: Place = "LENIENT";

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "strict sender", send_with_repeats),
    script!(Writer, "lenient sender", send_with_gaps),
    script!(Reader, "sorted reader", read, IN_SEQUENCE[0]),
    script!(Reader, "copy reader", read, IN_SEQUENCE[1]),
    script!(Reader, "lenient reader", read, LENIENT),
    script!(Reader, "repeat reader", discard_repeats),
];

async fn read(client: &Client, queue: Place) {
    queues::read(client, queue, queue).await;
}

/// The next few numbers, out of order.
fn draft(client: &Client, last_number: &mut u64, places: &[Place]) -> Vec<(Act, Content)> {
    let message = |_| {
        *last_number += 1;
        let wrap = |token, text| {
            let json = format!(r#"{{"from":"a","n":{last_number},"id":{token},"text":"{text}"}}"#);
            Bytes::from(json)
        };
        let act = client.oracle().begin(Fate::Working);
        let (_, body) = client.oracle().put_wrapped(act, places, wrap);
        (act, Content::new(BufferType::Json, body))
    };
    let mut messages: Vec<_> = (0..fastrand::u32(1..5)).map(message).collect();
    fastrand::shuffle(&mut messages);
    messages
}

async fn send_with_repeats(client: &Client) {
    let mut last_number = 0;
    let round = async || {
        for (act, content) in draft(client, &mut last_number, &IN_SEQUENCE) {
            client.oracle().intend(act, Fate::Asked);
            let (disposition, may_have_arrived) = offer(client, &content).await;
            let is_fair = match disposition {
                Disposition::Released | Disposition::Held => true,
                Disposition::Duplicate => may_have_arrived,
                _ => false,
            };
            require!(is_fair, "a new message was judged {disposition}");
            client.oracle().told(act, Fate::Happened);
            client.pause().await;
            if one_in(5) {
                let (again, _) = offer(client, &content).await;
                require!(
                    again == Disposition::Duplicate,
                    "a repeat was judged {again}"
                );
            }
        }
        Some(())
    };
    client.keep_writing(round).await;
}

/// Sends until it is accepted. Also says whether an earlier attempt may have been.
async fn offer(client: &Client, content: &Content) -> (Disposition, bool) {
    let request = request::Sequence {
        sequencer: name("strict"),
        content: content.clone(),
    };
    let mut may_have_arrived = false;
    loop {
        match client.call(request.clone()).await {
            Ok(Reply::Accepted(sequenced)) => {
                return (sequenced.disposition, may_have_arrived);
            }
            Ok(other) => broken!("a sequencer answered {other:?}"),
            Err(error) => may_have_arrived |= error.kind().outcome_is_unknown(),
        }
        client.back_off().await;
    }
}

/// Through the intake queue. What fails is not sent again.
async fn send_with_gaps(client: &Client) {
    let mut last_number = 0;
    let round = async || {
        for (act, content) in draft(client, &mut last_number, &[LENIENT]) {
            let request = request::Enqueue {
                transaction: None,
                queue: "SEQUENCER/lenient".parse().expect("a valid path"),
                message: Box::new(content.into()),
            };
            client.oracle().intend(act, Fate::Asked);
            let result = client.call(request).await;
            client.oracle().conclude(act, &result);
            result.ok()?;
            client.pause().await;
        }
        Some(())
    };
    client.keep_writing(round).await;
}

async fn discard_repeats(client: &Client) {
    let request = request::Dequeue {
        transaction: None,
        queue: queues::path("REPEATS"),
        options: Dequeue::default().waiting(),
    };
    (client.keep_reading(async || client.call(request.clone()).await.ok().map(drop))).await;
}
