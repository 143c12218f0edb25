use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::json;

use super::{Failure, table};
use crate::{
    client::{Client, Survey},
    model::{Name, QueueStatus, Space},
    xa::Node,
};

/// List the queues and what they hold, on this daemon and the nodes that it routes to
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq ls --json | jq '.[] | select(.depth > 0)'")]
pub(super) struct Args {
    /// Print a JSON array with every field
    #[arg(long)]
    json: bool,
    /// Leave out other daemons
    #[arg(long)]
    local: bool,
    /// List the nodes instead: their spaces, and whether each is up
    #[arg(long, conflicts_with = "local")]
    nodes: bool,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    queue: QueueStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Name>,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut client = Client::connect()?;
    if args.nodes {
        return list_nodes(&mut client, args.json);
    }
    let own = client.queues()?.into_iter();
    let mut entries: Vec<_> = own.map(|queue| Entry { queue, node: None }).collect();
    if args.local {
        return print(&entries, args.json);
    }
    let configured = Survey::of(client.nodes()?, &client, Client::queues);
    for (node, queues) in configured.answers() {
        add(&mut entries, node, queues, |queue| is_routed(queue, node));
    }
    // One of these that does not answer may be a standby, which is no failure.
    let listed = Survey::of(client.listed_daemons(), &client, Client::queues);
    for (node, queues) in listed.answers() {
        add(&mut entries, node, queues, |_| true);
    }
    print(&entries, args.json)?;
    Ok(configured.completeness()?)
}

fn is_routed(queue: &QueueStatus, node: &Node) -> bool {
    let (nodeid, srvid) = (queue.nodeid, queue.srvid);
    node.spaces.contains(&queue.space) || node.serves(&Space::Numbered { nodeid, srvid })
}

/// A space that is already listed hides a later one of its name, as it does from a call.
fn add(
    entries: &mut Vec<Entry>,
    node: &Node,
    queues: &[QueueStatus],
    is_wanted: impl Fn(&QueueStatus) -> bool,
) {
    let seen: BTreeSet<_> = entries.iter().map(|e| e.queue.space.clone()).collect();
    let new = queues
        .iter()
        .filter(|queue| is_wanted(queue) && !seen.contains(&queue.space));
    entries.extend(new.map(|queue| Entry {
        queue: queue.clone(),
        node: Some(node.name.clone()),
    }));
}

fn print(entries: &[Entry], as_json: bool) -> Result<(), Failure> {
    if as_json {
        return super::print(&table::json(&entries)?);
    }
    type Column = (&'static str, fn(&QueueStatus) -> u64);
    let mut columns: Vec<Column> = vec![
        ("DEPTH", |queue| queue.depth),
        ("READY", |queue| queue.ready),
        ("DELAYED", |queue| queue.delayed),
        ("LOCKED", |queue| queue.locked),
        ("WAITING", |queue| queue.waiting),
        ("BYTES", |queue| queue.bytes),
    ];
    if entries.iter().any(|entry| entry.queue.damaged > 0) {
        columns.push(("DAMAGED", |queue| queue.damaged));
    }
    let has_nodes = entries.iter().any(|entry| entry.node.is_some());
    let titles = std::iter::once("QUEUE")
        .chain(columns.iter().map(|(title, _)| *title))
        .chain(has_nodes.then_some("NODE"));
    let rows = entries.iter().map(|Entry { queue, node }| {
        let counts = columns.iter().map(|(_, count)| count(queue).to_string());
        std::iter::once(format!("{}/{}", queue.space, queue.queue))
            .chain(counts)
            .chain(has_nodes.then(|| table::or_dash(node.as_ref())))
            .collect()
    });
    super::print(&table::render(titles, rows))
}

fn list_nodes(client: &mut Client, as_json: bool) -> Result<(), Failure> {
    let survey = Survey::of(client.nodes()?, client, Client::attach);
    let states = survey.0.iter();
    let states = states.map(|(node, answer)| (node, if answer.is_ok() { "up" } else { "down" }));
    let report = if as_json {
        let entry = |(node, state): (&Node, &str)| {
            json!({
                "node": node.name,
                "state": state,
                "nodeid": node.nodeid,
                "spaces": node.spaces,
                "address": node.address,
            })
        };
        table::json(&states.map(entry).collect::<Vec<_>>())?
    } else {
        let row = |(node, state): (&Node, &str)| {
            let spaces: Vec<_> = node.spaces.iter().map(Name::as_str).collect();
            vec![
                node.name.to_string(),
                state.to_owned(),
                table::or_dash(node.nodeid),
                table::or_dash((!spaces.is_empty()).then(|| spaces.join(","))),
                node.address.clone(),
            ]
        };
        let titles = ["NODE", "STATE", "NODEID", "SPACES", "ADDRESS"];
        table::render(titles, states.map(row))
    };
    super::print(&report)?;
    Ok(survey.completeness()?)
}
