//! A keyed topic whose log is trimmed. A query must give exactly what its one writer wrote.

use std::collections::BTreeMap;

use atmiq_proto::model::{
    BufferType, Command, Deletion, Event, Publication, Query, Subscription, Topics,
};
use bytes::Bytes;

use super::{
    Script,
    topics::{Publisher, fetch, name, subscribe},
};
use crate::sim::{client::Client, one_in, oracle::Fate};

const TOPIC: &str = "records";

pub const SCRIPTS: &[Script] = &[script!(Writer, "record keeper", keep)];

type Records = BTreeMap<String, Bytes>;

async fn keep(client: &Client) {
    let mut publisher = Publisher::new(name("keeper"));
    let mut expected = Records::new();
    let round = async || {
        let edit = |_| {
            let act = client.oracle().begin(Fate::Asked);
            let body = (!one_in(4)).then(|| client.oracle().put(act, &[]).1);
            (fastrand::u32(..8).to_string(), body)
        };
        let edits: Vec<_> = (0..fastrand::u32(1..4)).map(edit).collect();
        let commands = edits.iter().cloned().map(command).collect();
        let results = publisher.write(client, commands).await;
        for ((key, body), _) in edits.into_iter().zip(&results).filter(|(_, done)| **done) {
            match body {
                Some(body) => expected.insert(key, body),
                None => expected.remove(&key),
            };
        }
        publisher.note_other_logon();
        let all = Subscription::query(name("all"), Topics::Named(name(TOPIC)), Query::default());
        let found = query(client, all).await?;
        require!(found == expected, "a query gave {found:?} for {expected:?}");
        results.contains(&true).then_some(())
    };
    client.keep_writing(round).await;
}

fn command((key, body): (String, Option<Bytes>)) -> Command {
    let Some(body) = body else {
        return Command::Delete(name(TOPIC), Deletion::Keys(vec![key]));
    };
    Command::Publish(Publication {
        key: Some(key),
        ..Publication::new(name(TOPIC), BufferType::Carray, body)
    })
}

/// Gives `None` if it was lost.
pub async fn query(client: &Client, query: Subscription) -> Option<Records> {
    subscribe(client, query).await?;
    let mut found = Records::new();
    loop {
        for event in fetch(client).await? {
            match event {
                Event::Message(record) => {
                    let earlier = found.insert(record.key.unwrap_or_default(), record.data);
                    require!(earlier.is_none(), "a query gave a key twice");
                }
                Event::GroupEnd(_) => return Some(found),
                _ => {}
            }
        }
    }
}
