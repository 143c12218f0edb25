use std::collections::BTreeSet;

use atmiq_engine::config::Glob;
use atmiq_proto::xa::Node;
use serde::Serialize;

use crate::cli::prelude::*;

/// List the queues: what they hold, for how long, and how fast it moves
///
/// It includes those of the nodes that the daemon routes to.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq ls 'BANK/PAY*'
  atmiq ls --json | jq '.[] | select(.oldest_seconds > 600)'")]
pub struct Args {
    #[command(flatten)]
    patterns: Patterns,
    #[command(flatten)]
    form: Form,
    /// Leave out other daemons
    #[arg(long)]
    local: bool,
    /// List the nodes instead: their spaces, and whether each is up
    #[arg(long, conflicts_with_all = ["local", "patterns"])]
    nodes: bool,
}

#[derive(clap::Args)]
pub struct Patterns {
    /// Only a space, or SPACE/QUEUE; * stands for any run of characters
    #[arg(value_name = "PATTERN", value_parser = parse_pattern)]
    patterns: Vec<(Glob, Glob)>,
}

fn parse_pattern(text: &str) -> Result<(Glob, Glob), String> {
    let (space, queue) = text.split_once('/').unwrap_or((text, ""));
    let queue = if queue.is_empty() { "*" } else { queue };
    Ok((Glob::parse(space)?, Glob::parse(queue)?))
}

impl Patterns {
    pub fn cover(&self, status: &QueueStatus) -> bool {
        let covers = |(space, queue): &(Glob, Glob)| {
            space.matches(status.space.as_str()) && queue.matches(status.queue.as_str())
        };
        self.patterns.is_empty() || self.patterns.iter().any(covers)
    }
}

#[derive(Serialize)]
pub struct Entry {
    #[serde(flatten)]
    queue: QueueStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Name>,
}

impl From<QueueStatus> for Entry {
    fn from(queue: QueueStatus) -> Self {
        Self { queue, node: None }
    }
}

pub fn run(args: Args) -> Result {
    let mut client = Client::connect()?;
    if args.nodes {
        return list_nodes(&mut client, args.form);
    }
    let own = client.queues()?.into_iter();
    let mut entries: Vec<_> = own.map(Entry::from).collect();
    if args.local {
        return show(entries, &args);
    }
    let nodes = client.admin().nodes()?;
    let configured = client.admin().ask_each(nodes, Client::queues);
    for (node, queues) in configured.answers() {
        add(&mut entries, node, queues, |queue| is_routed(queue, node));
    }
    // One of these that does not answer may be a standby, which is no failure.
    let nodes = client.admin().listed_daemons();
    let listed = client.admin().ask_each(nodes, Client::queues);
    for (node, queues) in listed.answers() {
        add(&mut entries, node, queues, |_| true);
    }
    show(entries, &args)?;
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
    let new = (queues.iter()).filter(|queue| is_wanted(queue) && !seen.contains(&queue.space));
    entries.extend(new.map(|queue| Entry {
        queue: queue.clone(),
        node: Some(node.name.clone()),
    }));
}

fn show(mut entries: Vec<Entry>, args: &Args) -> Result {
    let has_queues = !entries.is_empty();
    entries.retain(|entry| args.patterns.cover(&entry.queue));
    if has_queues && entries.is_empty() && !args.form.json {
        eprintln!("atmiq: no queue matches; a pattern is SPACE or SPACE/QUEUE, such as '*/PAY*'");
    }
    args.form.print(&entries, &render(&entries))
}

fn rate(per_second: f64) -> String {
    match per_second {
        0.0 => "0".to_owned(),
        ..9.95 => format!("{per_second:.1}"),
        _ => format!("{per_second:.0}"),
    }
}

fn state(queue: &QueueStatus) -> String {
    let words = [(queue.paused, "paused"), (queue.high, "high")];
    let holding = words.iter().filter(|(holds, _)| *holds);
    table::joined(holding.map(|(_, word)| word), ",")
}

pub fn render(entries: &[Entry]) -> String {
    let mut columns: Vec<Column<Entry>> = vec![
        ("QUEUE", |e| format!("{}/{}", e.queue.space, e.queue.queue)),
        ("DEPTH", |e| e.queue.depth.to_string()),
        ("READY", |e| e.queue.ready.to_string()),
        ("DELAYED", |e| e.queue.delayed.to_string()),
        ("LOCKED", |e| e.queue.locked.to_string()),
        ("WAITING", |e| e.queue.waiting.to_string()),
        ("SIZE", |e| table::size(e.queue.bytes)),
        ("OLDEST", |e| {
            table::or_dash(e.queue.oldest_seconds.map(table::seconds))
        }),
        ("IN/S", |e| rate(e.queue.enqueued_per_second)),
        ("OUT/S", |e| rate(e.queue.dequeued_per_second)),
    ];
    let when_needed: [Column<Entry>; 4] = [
        ("BLOCKED", |e| {
            table::or_dash(Some(e.queue.blocked).filter(|&n| n > 0))
        }),
        ("DAMAGED", |e| {
            table::or_dash(Some(e.queue.damaged).filter(|&n| n > 0))
        }),
        ("STATE", |e| state(&e.queue)),
        ("NODE", |e| table::or_dash(e.node.as_ref())),
    ];
    let is_needed = |(_, cell): &Column<Entry>| entries.iter().any(|entry| cell(entry) != "-");
    columns.extend(when_needed.into_iter().filter(is_needed));
    table::render(entries, &columns)
}

const NODE_COLUMNS: &[Column<(Node, &str)>] = &[
    ("NODE", |(node, _)| node.name.to_string()),
    ("STATE", |(_, state)| state.to_string()),
    ("NODEID", |(node, _)| table::or_dash(node.nodeid)),
    ("SPACES", |(node, _)| table::joined(&node.spaces, ",")),
    ("ADDRESS", |(node, _)| node.address.clone()),
];

fn list_nodes(client: &mut Client, form: Form) -> Result {
    let mut admin = client.admin();
    let nodes = admin.nodes()?;
    let asked = admin.ask_each(nodes, |node| node.session().attach());
    let state = |(node, answer): &(Node, Result<_, _>)| {
        (node.clone(), if answer.is_ok() { "up" } else { "down" })
    };
    let states = Vec::from_iter(asked.0.iter().map(state));
    let entry = |(node, state): &(Node, &str)| {
        json!({
            "node": node.name,
            "state": state,
            "nodeid": node.nodeid,
            "spaces": node.spaces,
            "address": node.address,
        })
    };
    form.print_table(&states, entry, NODE_COLUMNS)?;
    Ok(asked.completeness()?)
}
