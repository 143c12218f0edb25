use serde_json::json;

use super::{
    Failure,
    change::{Change, Manner},
    choice::Conditions,
};
use crate::{
    client::Client,
    model::{MessageId, QueuePath},
    wire::Treatment,
};

/// Discard messages, by id
///
/// A message that a transaction holds is left, and the exit code is then 1.
#[derive(clap::Args)]
#[command(after_help = "Example:
  atmiq remove BANK/PAYMENTS \"$(atmiq browse BANK/PAYMENTS --json | jq -r '.messages[0].id')\"")]
pub(super) struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// The messages, as `atmiq browse` shows them
    #[arg(value_name = "ID", required = true)]
    ids: Vec<MessageId>,
    #[command(flatten)]
    manner: Manner,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut client = Client::connect()?;
    let change = Change {
        queue: &args.queue,
        ids: &Conditions::of_ids(args.ids).to_change(&mut client, &args.queue, None)?,
        are_named: true,
        treatment: Treatment::Remove,
    };
    change.run(&mut client, &args.manner, json!({}))
}
