//! Many topics whose entries grow old together, and an operator who purges them.

use std::time::Duration;

use atmiq_proto::{
    model::{BufferType, Command, Name, Publication, Serial},
    wire::{Reply, TopicCall, request},
};

use super::{
    Script,
    topics::{Publisher, name},
};
use crate::sim::{client::Client, one_in, pick};

const TOPICS: usize = 30;

/// As the configuration has it.
const MAX_AGE: Duration = Duration::from_millis(500);

pub const SCRIPTS: &[Script] = &[script!(Writer, "site writer", write_and_outwait)];

fn site(number: usize) -> Name {
    name(&format!("site.{}", number % TOPICS))
}

async fn write_and_outwait(client: &Client) {
    let mut publisher = Publisher::new(name("site writer"));
    let round = async || {
        let (count, size) = pick(&[(1, 100), (1, 5_000), (5, 1_000)]);
        let entry = |n| Publication::new(site(n), BufferType::Carray, vec![n as u8; size]);
        let frame = (0..count * TOPICS).map(entry).map(Command::Publish);
        let earliest_end = client.now().after(MAX_AGE);
        let results = publisher.write(client, frame.collect()).await;
        let is_written = |topic| results.iter().skip(topic).step_by(TOPICS).any(|&done| done);
        let mut written: Vec<_> = (0..TOPICS).filter(|&it| is_written(it)).map(site).collect();
        if one_in(3)
            && let Some(topic) = written.pop()
        {
            purge(client, topic).await;
        }
        loop {
            let Some(left) = with_entries(client).await else {
                continue;
            };
            let lost = written.iter().find(|topic| !left.contains(topic));
            let is_early = client.now().has_reached(earliest_end) == Some(false);
            require!(
                lost.is_none() || !is_early,
                "{lost:?} was trimmed before its time"
            );
            if left.is_empty() {
                return results.contains(&true).then_some(());
            }
            client.back_off().await;
        }
    };
    client.keep_writing(round).await;
}

async fn with_entries(client: &Client) -> Option<Vec<Name>> {
    let Ok(Reply::Topics(all)) = client.call(request::ListTopics { after: None }).await else {
        client.back_off().await;
        return None;
    };
    let sites = all
        .into_iter()
        .filter(|it| it.topic.as_str().starts_with("site."));
    Some(sites.filter(|it| it.bytes > 0).map(|it| it.topic).collect())
}

async fn purge(client: &Client, topic: Name) {
    let through = Serial(i64::MAX);
    let step = request::AboutTopic(topic.clone(), TopicCall::Purge { through });
    loop {
        match client.call(step.clone()).await {
            Ok(Reply::Topic(step)) if step.is_done => break,
            Ok(_) => {}
            Err(error) if error.kind().outcome_is_unknown() => client.back_off().await,
            Err(error) => broken!("a purge of {topic} failed: {error}"),
        }
    }
    let is_left = with_entries(client)
        .await
        .is_some_and(|left| left.contains(&topic));
    require!(!is_left, "a purge left entries in {topic}");
}
