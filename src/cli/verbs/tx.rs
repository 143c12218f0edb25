use atmiq_proto::{
    wire::Force,
    xa::{Node, Xid},
};

use crate::cli::prelude::*;

/// List transactions, and settle those in doubt
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  atmiq tx list
  atmiq tx rollback 7:6f72646572:01")]
pub enum Args {
    /// List transactions that are open, in doubt, or not finished in every resource
    #[command(
        after_help = "Example:\n  atmiq tx list --json | jq '.[] | select(.state == \"prepared\")'"
    )]
    List {
        #[command(flatten)]
        form: Form,
        /// Leave out the branches on other nodes
        #[arg(long)]
        local: bool,
    },
    /// Commit a prepared branch without its coordinator, which will be told XA_HEURCOM
    #[command(after_help = "Example:\n  atmiq tx commit 7:6f72646572:01")]
    Commit(Target),
    /// Roll back a transaction. For a prepared branch, its coordinator will be told XA_HEURRB
    #[command(after_help = "Example:\n  atmiq tx rollback 7:6f72646572:01")]
    Rollback(Target),
    /// Let a committed transaction's messages appear, though a resource has not confirmed it
    #[command(
        after_help = "Example:\n  atmiq tx release 5d0c9e1f2b7a4c3d8e6f1a2b3c4d5e6f0000000200000007"
    )]
    Release(Target),
    /// Drop the record of a forced or mixed outcome
    #[command(after_help = "Example:\n  atmiq tx forget 7:6f72646572:01")]
    Forget(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// The transaction's ID or XID, as `atmiq tx list` shows it
    #[arg(value_parser = parse_id, allow_hyphen_values = true)]
    id: Id,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    form: Form,
}

#[derive(Clone, derive_more::Display)]
enum Id {
    Ours(TransactionId),
    Foreign(String),
}

fn parse_id(text: &str) -> atmiq::Result<Id> {
    match text.contains(':') {
        true => text.parse().map(|xid: Xid| Id::Foreign(xid.to_string())),
        false => text.parse().map(Id::Ours),
    }
}

/// A transaction, and the node that holds it if the home does not.
type Entry = (Option<Node>, TransactionStatus);

pub fn run(args: Args) -> Result {
    let mut client = Client::connect()?;
    let (target, word) = match args {
        Args::List { form, local } => {
            let (entries, completeness) = gather(&mut client, local)?;
            list(&entries, form)?;
            return Ok(completeness?);
        }
        Args::Commit(target) => (target, Force::Commit),
        Args::Rollback(target) => (target, Force::Rollback),
        Args::Release(target) => (target, Force::Release),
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
            let elsewhere = node.map(|node| client.admin().client_of(&node));
            let (id, state, owner) = (transaction.id, transaction.state, transaction.owner);
            let question = format!("{word:?} the {state} transaction of {owner}?");
            target.confirmation.ask_if_attended(&question)?;
            elsewhere.unwrap_or(client).admin().force(id, word)?;
            let done = format!("{word:?}").to_lowercase();
            let facts = json!({ "id": id.to_string(), "was": state.to_string(), "done": done });
            return target.form.print(&facts, "");
        }
        completeness?;
    }
    fail!("there is no transaction {}", target.id)
}

/// The home's transactions, and the branches that atmiq daemons coordinate on its nodes.
/// Says too whether every node answered.
fn gather(client: &mut Client, is_local: bool) -> atmiq::Result<(Vec<Entry>, atmiq::Result<()>)> {
    let own = client.transactions()?.into_iter();
    let mut entries: Vec<Entry> = own.map(|transaction| (None, transaction)).collect();
    let nodes = match is_local {
        true => Vec::new(),
        false => client.admin().nodes()?,
    };
    let asked = client.admin().ask_each(nodes, Client::transactions);
    for (node, transactions) in asked.answers() {
        let branches = transactions
            .iter()
            .filter(|t| listings::parent(t).is_some());
        entries.extend(branches.map(|branch| (Some(node.clone()), branch.clone())));
    }
    Ok((entries, asked.completeness()))
}

const COLUMNS: &[Column<Entry>] = &[
    ("ID", |(_, t)| t.id.to_string()),
    ("STATE", |(_, t)| t.state.to_string()),
    ("AGE", |(_, t)| table::age(t.age)),
    ("OWNER", |(_, t)| t.owner.clone()),
    ("HOLDS", |(_, t)| holdings(t)),
    ("XID", |(_, t)| table::or_dash(t.xid.as_ref())),
    ("NODE", |entry| table::or_dash(node_of(entry))),
];

fn list(entries: &[Entry], form: Form) -> Result {
    let has_nodes = entries.iter().any(|(node, _)| node.is_some());
    let columns = &COLUMNS[..COLUMNS.len() - usize::from(!has_nodes)];
    let facts = |entry: &Entry| listings::transaction(&entry.1, node_of(entry));
    form.print_table(entries, facts, columns)
}

fn node_of((node, _): &Entry) -> Option<&Name> {
    node.as_ref().map(|node| &node.name)
}

fn holdings(transaction: &TransactionStatus) -> String {
    let queues = transaction.holds.iter();
    let queues = queues.map(|h| format!("{} +{} -{}", h.queue, h.enqueued, h.dequeued));
    let branches =
        (transaction.participants.iter()).map(|p| format!("{}: {}", p.resource, p.state));
    let count = transaction.publishes;
    let publishes = (count > 0).then(|| counted(count, "publication"));
    table::joined(queues.chain(publishes).chain(branches), ", ")
}
