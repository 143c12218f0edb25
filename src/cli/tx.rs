use std::time::Duration;

use serde_json::json;

use super::{Failure, table};
use crate::{
    client::{Client, Survey},
    model::{self, TransactionId, TransactionStatus},
    wire::Force,
    xa::{Node, Xid},
};

/// List transactions, and settle those in doubt
#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// List transactions that are open, in doubt, or not finished in every resource
    List {
        /// Print a JSON array with every field
        #[arg(long)]
        json: bool,
        /// Leave out the branches on other nodes
        #[arg(long)]
        local: bool,
    },
    /// Commit a prepared branch without its coordinator, which will be told XA_HEURCOM
    Commit(Target),
    /// Roll back a transaction. For a prepared branch, its coordinator will be told XA_HEURRB
    Rollback(Target),
    /// Drop the record of a forced or mixed outcome
    Forget(Target),
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The transaction's ID or XID, as `atmiq tx list` shows it
    #[arg(value_parser = parse_id, allow_hyphen_values = true)]
    id: Id,
}

#[derive(Clone)]
enum Id {
    Ours(TransactionId),
    Foreign(String),
}

fn parse_id(text: &str) -> model::Result<Id> {
    match text.contains(':') {
        true => text.parse().map(|xid: Xid| Id::Foreign(xid.to_string())),
        false => text.parse().map(Id::Ours),
    }
}

/// A transaction, and the node that holds it if the home does not.
type Entry = (Option<Node>, TransactionStatus);

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut client = Client::connect()?;
    let (target, word) = match args {
        Args::List { json, local } => {
            let (entries, completeness) = gather(&mut client, local)?;
            list(&entries, json)?;
            return Ok(completeness?);
        }
        Args::Commit(target) => (target, Force::Commit),
        Args::Rollback(target) => (target, Force::Rollback),
        Args::Forget(target) => (target, Force::Forget),
    };
    let is_target = |(_, transaction): &Entry| match &target.id {
        Id::Ours(id) => transaction.id == *id,
        Id::Foreign(xid) => transaction.xid.as_ref() == Some(xid),
    };
    // The home first, since a node that is down must not stand in the way.
    for is_local in [true, false] {
        let (entries, completeness) = gather(&mut client, is_local)?;
        if let Some((node, transaction)) = entries.into_iter().find(is_target) {
            let mut holder = node
                .map(|node| client.sibling(&node.address))
                .unwrap_or(client);
            return Ok(holder.force(transaction.id, word)?);
        }
        completeness?;
    }
    let written = match target.id {
        Id::Ours(id) => id.to_string(),
        Id::Foreign(xid) => xid,
    };
    Err(Failure::new(format!("there is no transaction {written}")))
}

/// The home's transactions, and the branches that atmiq daemons coordinate on its nodes.
/// Says too whether every node answered.
fn gather(client: &mut Client, is_local: bool) -> model::Result<(Vec<Entry>, model::Result<()>)> {
    let own = client.transactions()?.into_iter();
    let mut entries: Vec<Entry> = own.map(|transaction| (None, transaction)).collect();
    let nodes = if is_local {
        Vec::new()
    } else {
        client.nodes()?
    };
    let survey = Survey::of(nodes, client, Client::transactions);
    for (node, transactions) in survey.answers() {
        let branches = transactions.iter().filter(|t| parent(t).is_some());
        entries.extend(branches.map(|branch| (Some(node.clone()), branch.clone())));
    }
    Ok((entries, survey.completeness()))
}

/// The transaction of another atmiq daemon's that this is a branch of.
fn parent(transaction: &TransactionStatus) -> Option<TransactionId> {
    let xid: Xid = transaction.xid.as_ref()?.parse().ok()?;
    xid.as_ours().map(|(id, _)| id)
}

fn list(entries: &[Entry], as_json: bool) -> Result<(), Failure> {
    if as_json {
        let entry = |(node, transaction): &Entry| {
            json!({
                "id": transaction.id.to_string(),
                "xid": transaction.xid,
                "state": transaction.state.to_string(),
                "age_seconds": transaction.age.as_secs(),
                "owner": transaction.owner,
                "holds": transaction.holds,
                "participants": transaction.participants,
                "node": node.as_ref().map(|node| &node.name),
                "branch_of": parent(transaction).map(|id| id.to_string()),
            })
        };
        return super::print(&table::json(
            &entries.iter().map(entry).collect::<Vec<_>>(),
        )?);
    }
    let has_nodes = entries.iter().any(|(node, _)| node.is_some());
    let row = |(node, transaction): &Entry| {
        let queues = transaction
            .holds
            .iter()
            .map(|h| format!("{} +{} -{}", h.queue, h.enqueued, h.dequeued));
        let branches = transaction
            .participants
            .iter()
            .map(|p| format!("{}: {}", p.resource, p.state));
        let holds: Vec<_> = queues.chain(branches).collect();
        let age = humantime::format_duration(Duration::from_secs(transaction.age.as_secs()));
        let mut cells = vec![
            transaction.id.to_string(),
            transaction.state.to_string(),
            age.to_string().split(' ').take(2).collect(),
            transaction.owner.clone(),
            table::or_dash((!holds.is_empty()).then(|| holds.join(", "))),
            table::or_dash(transaction.xid.as_ref()),
        ];
        cells.extend(has_nodes.then(|| table::or_dash(node.as_ref().map(|node| &node.name))));
        cells
    };
    let titles = ["ID", "STATE", "AGE", "OWNER", "HOLDS", "XID"];
    let titles = titles.into_iter().chain(has_nodes.then_some("NODE"));
    super::print(&table::render(titles, entries.iter().map(row)))
}
