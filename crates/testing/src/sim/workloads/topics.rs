//! A topic's log: numbered publishers, posts in transactions, replay, and a feed to a queue.

use atmiq_proto::{
    model::{
        Acks, Bookmark, BufferType, Command, ErrorKind, Event, Name, Numbered, Outcomes,
        Publication, Result, Start, Subscription, Topics,
    },
    wire::{Events, Reply, StreamReply, request},
};
use bytes::Bytes;

use super::{Script, queues, transactions};
use crate::sim::{
    client::Client,
    one_in,
    oracle::{Fate, Place},
};

const TOPIC: Place = "news";
const FED: Place = "FED";

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "publisher", publish),
    script!(Writer, "poster", post),
    script!(Reader, "subscriber", follow),
    script!(Reader, "feed reader", queues::read, FED, FED),
];

pub fn name(text: &str) -> Name {
    text.parse().expect("a valid name")
}

async fn call(client: &Client, request: request::Stream) -> Option<StreamReply> {
    match client.call(request).await {
        Ok(Reply::Stream(reply)) => Some(*reply),
        Ok(Reply::Cancelled) => Some(StreamReply::Events(Events::default())),
        _ => None,
    }
}

async fn events(client: &Client, request: request::Stream) -> Option<Events> {
    match call(client, request).await? {
        StreamReply::Events(events) => Some(events),
        _ => None,
    }
}

fn numbered(sequence: Option<u64>, acks: Acks, command: Command) -> Numbered {
    Numbered {
        id: None,
        sequence,
        acks,
        command,
    }
}

/// Begins a new stream with no name.
pub async fn log_on(client: &Client) -> Option<()> {
    call(client, request::Stream::Logon(None)).await.map(drop)
}

/// Gives `None` if the stream is lost, and the outcome with it.
pub async fn execute(client: &Client, command: Command) -> Option<Result<()>> {
    let frame = request::Stream::Commands(vec![numbered(None, Acks::COMPLETED, command)]);
    let failure = events(client, frame).await?.failures.pop();
    Some(failure.map_or(Ok(()), |(_, cause)| Err(cause)))
}

pub async fn subscribe(client: &Client, subscription: Subscription) -> Option<()> {
    log_on(client).await?;
    let verdict = execute(client, Command::Subscribe(subscription)).await?;
    require!(verdict.is_ok(), "a subscription was refused: {verdict:?}");
    Some(())
}

/// Gives `None` if the subscription is lost.
pub async fn fetch(client: &Client) -> Option<Vec<Event>> {
    let events = events(client, request::Stream::Fetch { wait: true })
        .await?
        .events;
    let Some(Event::Ended(_, cause)) = events.iter().find(|e| matches!(e, Event::Ended(..))) else {
        return Some(events);
    };
    // A query does not wait for ever for a database.
    require!(
        cause.kind().outcome_is_unknown() || cause.kind() == ErrorKind::Busy,
        "a subscription ended: {cause}"
    );
    None
}

/// Numbers its writes, and so always learns how they fared.
pub struct Publisher {
    name: Name,
    /// The last sequence id that the daemon has owned to.
    confirmed: u64,
    last_used: u64,
    is_logged_on: bool,
}

impl Publisher {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            confirmed: 0,
            last_used: 0,
            is_logged_on: false,
        }
    }

    pub fn note_other_logon(&mut self) {
        self.is_logged_on = false;
    }

    async fn log_on(&mut self, client: &Client) -> Outcomes {
        loop {
            let reply = call(client, request::Stream::Logon(Some(self.name.clone()))).await;
            if let Some(StreamReply::LoggedOn {
                sequence, outcomes, ..
            }) = reply
            {
                require!(
                    (self.confirmed..=self.last_used).contains(&sequence),
                    "publisher {} had reached {}, and is now at {sequence}",
                    self.name,
                    self.confirmed
                );
                (self.confirmed, self.is_logged_on) = (sequence, true);
                return outcomes;
            }
            client.back_off().await;
        }
    }

    /// Sends one frame, and says which of its commands took effect.
    pub async fn write(&mut self, client: &Client, commands: Vec<Command>) -> Vec<bool> {
        if !self.is_logged_on {
            self.log_on(client).await;
        }
        let first = self.last_used + 1;
        self.last_used += commands.len() as u64;
        let sequences = first..=self.last_used;
        let frame = (sequences.clone().zip(commands))
            .map(|(sequence, command)| numbered(Some(sequence), Acks::PERSISTED, command));
        let Some(events) = events(client, request::Stream::Commands(frame.collect())).await else {
            let outcomes = self.log_on(client).await;
            let arrived = |sequence| sequence <= self.confirmed && outcomes.of(sequence).is_ok();
            return sequences.map(arrived).collect();
        };
        let is_refused = |sequence| {
            let mut failures = events.failures.iter();
            sequence + u64::from(events.left) > self.last_used
                || failures.any(|(place, _)| first + u64::from(*place) == sequence)
        };
        let last_accepted = sequences.clone().rfind(|&sequence| !is_refused(sequence));
        self.confirmed = last_accepted.unwrap_or(self.confirmed);
        sequences.map(|sequence| !is_refused(sequence)).collect()
    }
}

fn news(body: Bytes) -> Publication {
    Publication::new(name(TOPIC), BufferType::Carray, body)
}

async fn publish(client: &Client) {
    let mut publisher = Publisher::new(name("publisher"));
    let round = async || {
        let draft = |_| {
            let act = client.oracle().begin(Fate::Asked);
            let (_, body) = client.oracle().put(act, &[TOPIC, FED]);
            (act, Command::Publish(news(body)))
        };
        let (acts, commands): (Vec<_>, _) = (0..fastrand::u32(1..4)).map(draft).unzip();
        let results = publisher.write(client, commands).await;
        for (act, &happened) in acts.into_iter().zip(&results) {
            let fate = if happened {
                Fate::Happened
            } else {
                Fate::Never
            };
            client.oracle().told(act, fate);
        }
        client.pause().await;
        results.contains(&true).then_some(())
    };
    client.keep_writing(round).await;
}

async fn post(client: &Client) {
    let work = async |(act, id)| {
        let (_, body) = client.oracle().put(act, &[TOPIC, FED]);
        let post = request::Post {
            transaction: Some(id),
            publication: news(body),
            is_event: false,
        };
        client.call(post).await.ok()?;
        transactions::shuffle(client, (act, id)).await
    };
    (client.keep_writing(async || transactions::transact(client, None, work).await)).await;
}

/// Resumes from its bookmark. At the end, a replay must give the same log again.
async fn follow(client: &Client) {
    let from = |start| Subscription::new(name("all"), Topics::Named(name(TOPIC)), start);
    let mut seen: Vec<(Bookmark, Bytes)> = Vec::new();
    let round = async || {
        let start = seen
            .last()
            .map_or(Start::Epoch, |last| Start::After(last.0));
        subscribe(client, from(start)).await?;
        while client.is_reading() && !one_in(20) {
            for (bookmark, body) in messages(fetch(client).await?) {
                let is_later = seen.last().is_none_or(|last| last.0 < bookmark);
                require!(is_later, "bookmark {bookmark} came out of order");
                let token = client.oracle().see(TOPIC, &body);
                client.oracle().consume(TOPIC, token);
                seen.push((bookmark, body));
            }
        }
        Some(())
    };
    client.keep_reading(round).await;

    let mut replayed = Vec::new();
    subscribe(client, from(Start::Epoch)).await;
    while let Some(events) = fetch(client).await.filter(|events| !events.is_empty()) {
        replayed.extend(messages(events));
    }
    require!(replayed == seen, "a replay differs from what was delivered");
}

fn messages(events: Vec<Event>) -> impl Iterator<Item = (Bookmark, Bytes)> {
    events.into_iter().filter_map(|event| match event {
        Event::Message(delivery) => Some((delivery.bookmark, delivery.data)),
        _ => None,
    })
}
