//! Large keyed records: small deltas, alone and in transactions too large for a turn, and expiry.

use std::{collections::BTreeSet, time::Duration};

use atmiq_proto::{
    model::{BufferType, Command, Publication, Query, Subscription, Topics},
    wire::{Reply, request},
};
use serde_json::{Value, json};

use super::{
    Script,
    records::query,
    topics::{Publisher, name},
    transactions,
};
use crate::sim::{client::Client, one_in, pick, skewed};

const TOPIC: &str = "ledger";

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "delta writer", write_deltas),
    script!(Writer, "lifetime writer", outlive_records),
];

fn publication(body: Value) -> Publication {
    Publication::new(name(TOPIC), BufferType::Json, body.to_string())
}

fn large_record(id: &str) -> Publication {
    let size = pick(&[2_000, 20_000, 20_000, 60_000]);
    publication(json!({ "id": id, "pad": "x".repeat(size) }))
}

/// Gives `None` if the query was lost.
async fn look_up(client: &Client, id: &str) -> Option<Option<Value>> {
    let subscription = Subscription {
        filter: Some(format!("/id = '{id}'").as_str().into()),
        ..Subscription::query(name("one"), Topics::Named(name(TOPIC)), Query::default())
    };
    let body = query(client, subscription).await?.remove(id);
    Some(body.map(|body| serde_json::from_slice(&body).expect("it was JSON")))
}

/// Each delta adds a field of its own, so the record shows which have been merged.
async fn write_deltas(client: &Client) {
    let mut publisher = Publisher::new(name("delta writer"));
    let (mut merged, mut last) = (None::<BTreeSet<String>>, 0);
    let round = async || {
        if merged.is_none() || one_in(10) {
            let whole = Command::Publish(large_record("sum"));
            if publisher.write(client, vec![whole]).await == [true] {
                merged = Some(BTreeSet::new());
            }
        }
        let merged = merged.as_mut()?;
        let count = if one_in(8) { 20 } else { fastrand::u32(1..4) };
        let fields: Vec<_> = (last..last + count).map(|n| format!("n{n}")).collect();
        last += count;
        let deltas = fields.iter().map(|field| Publication {
            is_delta: true,
            ..publication(json!({ "id": "sum", field: 1 }))
        });
        let results = match one_in(2) {
            true => (publisher.write(client, deltas.map(Command::Publish).collect())).await,
            false => vec![commit_all(client, deltas).await.is_some(); fields.len()],
        };
        let done = fields.into_iter().zip(&results).filter(|(_, done)| **done);
        merged.extend(done.map(|(field, _)| field));

        publisher.note_other_logon();
        let record = look_up(client, "sum").await?.unwrap_or_default();
        let names = record.as_object().into_iter().flat_map(|all| all.keys());
        let found: BTreeSet<_> = names.filter(|it| it.starts_with('n')).cloned().collect();
        require!(
            found == *merged,
            "a record has the deltas {found:?} for {merged:?}"
        );
        results.contains(&true).then_some(())
    };
    client.keep_writing(round).await;
}

async fn commit_all(client: &Client, all: impl Iterator<Item = Publication>) -> Option<()> {
    let work = async |(_, id)| {
        for publication in all {
            let post = request::Post {
                transaction: Some(id),
                publication,
                is_event: false,
            };
            matches!(client.call(post).await, Ok(Reply::Number(_))).then_some(())?;
        }
        Some(())
    };
    transactions::transact(client, None, work).await
}

/// A record stays for its lifetime, and then goes.
async fn outlive_records(client: &Client) {
    let mut publisher = Publisher::new(name("lifetime writer"));
    let round = async || {
        let lifetime = Duration::from_millis(1 + skewed(11));
        let record = Publication {
            lifetime: Some(lifetime),
            ..large_record("brief")
        };
        let earliest_end = client.now().after(lifetime);
        (publisher
            .write(client, vec![Command::Publish(record)])
            .await
            == [true])
        .then_some(())?;
        publisher.note_other_logon();
        while look_up(client, "brief").await != Some(None) {
            client.back_off().await;
        }
        let is_early = client.now().has_reached(earliest_end) == Some(false);
        require!(!is_early, "a record expired before its time");
        Some(())
    };
    client.keep_writing(round).await;
}
