//! Messages that may rightly vanish, large ones too, and an operator who browses, moves and removes
//! them, pauses their queue and reloads the configuration.

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::{
    model::{Durability, ErrorKind, Expiry, MessageId, NewMessage, When},
    wire::{Cursor, MessageAction, QueueCall, Reply, request},
};
use bytes::Bytes;

use super::{Script, queues::path};
use crate::sim::{
    client::{Client, Moment},
    one_in,
    oracle::Fate,
    pick, skewed,
};

const QUEUES: [&str; 2] = ["SHELF", "ATTIC"];

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "shelf keeper", keep_shelves),
    script!(Writer, "reloader", reload),
];

/// What is known of a message that may be queued.
struct Known {
    /// Where it may be. `None` is nowhere.
    places: Vec<Option<&'static str>>,
    sent_at: Moment,
    is_volatile: bool,
    /// The soonest that it can expire, and the latest.
    ends: Option<(Moment, Moment)>,
}

type Model = BTreeMap<Bytes, Known>;

async fn keep_shelves(client: &Client) {
    let mut model = Model::new();
    let round = async || {
        let mut has_sent = false;
        for _ in 0..fastrand::u32(1..4) {
            has_sent |= send(client, &mut model).await;
        }
        client.pause().await;
        let call = QueueCall::SetPaused(one_in(2));
        _ = client
            .call(request::AboutQueue {
                queue: path(QUEUES[0]),
                call,
            })
            .await;
        let found = browse(client, &mut model).await?;
        let moved = found
            .into_iter()
            .filter(|(queue, ..)| *queue == QUEUES[0] && one_in(2));
        change(client, &mut model, moved.collect(), Some(QUEUES[1])).await?;
        client.sleep(Duration::from_millis(skewed(10))).await;
        let found = browse(client, &mut model).await?;
        for queue in QUEUES {
            let own = found.iter().filter(|(place, ..)| *place == queue).cloned();
            change(client, &mut model, own.collect(), None).await?;
        }
        browse(client, &mut model).await?;
        has_sent.then_some(())
    };
    client.keep_writing(round).await;
}

/// Says whether it is known to have arrived.
async fn send(client: &Client, model: &mut Model) -> bool {
    let (act, copies) = (client.oracle().begin(Fate::Asked), pick(&[1, 1, 1, 40]));
    let (_, body) = (client.oracle()).put_wrapped(act, &[], |_, text| text.repeat(copies).into());
    let (is_volatile, sent_at) = (one_in(3), client.now());
    let lifetime = one_in(2).then(|| Duration::from_millis(1 + skewed(10)));
    let mut message = NewMessage::new(body.clone());
    message.durability = is_volatile.then_some(Durability::Volatile);
    message.expiry = lifetime.map_or(Expiry::Never, |span| Expiry::When(When::After(span)));
    let request = request::Enqueue {
        transaction: None,
        queue: path(QUEUES[0]),
        message: Box::new(message),
    };
    let result = client.call(request).await;
    let places = match &result {
        Ok(_) => vec![Some(QUEUES[0])],
        Err(error) if error.kind().outcome_is_unknown() => vec![Some(QUEUES[0]), None],
        Err(error) if is_volatile => broken!("a volatile message was refused: {error}"),
        Err(_) => vec![None],
    };
    let ends = lifetime.map(|span| (sent_at.after(span), client.now().after(span)));
    model.insert(
        body,
        Known {
            places,
            sent_at,
            is_volatile,
            ends,
        },
    );
    result.is_ok()
}

type Found = (&'static str, MessageId, Bytes);

/// Holds both queues to the model, which then knows where each message is.
async fn browse(client: &Client, model: &mut Model) -> Option<Vec<Found>> {
    let (began_at, mut found) = (client.now(), Vec::new());
    for queue in QUEUES {
        let list = request::ListMessages {
            queue: path(queue),
            choice: Default::default(),
            from: Cursor::Ready(None),
            most: 1000,
        };
        let Reply::Listed(ids, _) = client.call(list).await.ok()? else {
            return None;
        };
        for id in ids {
            let read = request::ReadMessages {
                queue: path(queue),
                ids: vec![id],
                largest_body: u64::MAX,
            };
            let Reply::Read(mut all) = client.call(read).await.ok()? else {
                return None;
            };
            found.extend((all.pop().flatten()).map(|it| (queue, id, it.message.content.data)));
        }
    }
    let now = client.now();
    for (body, known) in std::mem::take(model) {
        let mut places = found.iter().filter(|(.., other)| *other == body);
        let (place, name) = (
            places.next().map(|(queue, ..)| *queue),
            body.escape_ascii().to_string(),
        );
        require!(places.next().is_none(), "message {name:.20} is there twice");
        let may_be_gone = (known.is_volatile && now.follows_a_start_after(known.sent_at))
            || (known.ends).is_some_and(|(soonest, _)| now.has_reached(soonest) != Some(false));
        require!(
            known.places.contains(&place) || (place.is_none() && may_be_gone),
            "message {name:.20} is in {place:?}, and not in {:?}",
            known.places
        );
        let has_ended = |(_, latest)| {
            began_at.has_reached(latest) == Some(true) && now.has_reached(latest).is_some()
        };
        let is_overdue = place.is_some() && known.ends.is_some_and(has_ended);
        require!(!is_overdue, "message {name:.20} has outlived its expiry");
        // One that has expired can come back if the clock is set back, until its deletion is stored.
        let places = place.map_or(known.places, |queue| vec![Some(queue)]);
        if place.is_some() || known.ends.is_some() {
            model.insert(body, Known { places, ..known });
        }
    }
    let unknown = found.iter().find(|(.., body)| !model.contains_key(body));
    require!(
        unknown.is_none(),
        "a message came back: {:?}",
        unknown.map(|it| it.1)
    );
    Some(found)
}

/// Moves messages of one queue to `destination`, or removes them.
async fn change(
    client: &Client,
    model: &mut Model,
    chosen: Vec<Found>,
    destination: Option<&'static str>,
) -> Option<()> {
    let Some(&(queue, ..)) = chosen.first() else {
        return Some(());
    };
    let request = request::ChangeMessages {
        queue: path(queue),
        ids: chosen.iter().map(|(_, id, _)| *id).collect(),
        action: destination.map_or(MessageAction::Remove, |to| MessageAction::MoveTo(path(to))),
        for_real: true,
    };
    let result = client.call(request).await;
    let is_refused = match &result {
        Ok(Reply::Changed(changed)) => changed.obstacle.is_some(),
        other => other.as_ref().is_err_and(|it| it.kind() == ErrorKind::Full),
    };
    require!(
        !is_refused || destination.is_some(),
        "a removal was refused: {result:?}"
    );
    let is_done = matches!(&result, Ok(Reply::Changed(all)) if all.done == chosen.len() as u64);
    for (.., body) in &chosen {
        let known = model.get_mut(body).expect("it was just seen");
        known.places.retain(|_| !is_done);
        known.places.push(destination);
    }
    result.ok().map(drop)
}

async fn reload(client: &Client) {
    let round = async || {
        client.sleep(Duration::from_millis(skewed(11))).await;
        client.call(request::Reload).await.ok().map(drop)
    };
    client.keep_writing(round).await;
}
