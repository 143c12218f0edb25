use atmiq_proto::wire::MessageAction;

use crate::cli::{
    prelude::*,
    support::{
        change::{Options, RunOptions},
        conditions::Conditions,
    },
};

/// Discard messages, by id
///
/// A message that a transaction holds is left, and the exit code is then 1.
#[derive(clap::Args)]
#[command(after_help = "Example:
  atmiq remove BANK/PAYMENTS \"$(atmiq browse BANK/PAYMENTS --json | jq -r '.messages[0].id')\"")]
pub struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// The messages, as `atmiq browse` shows them
    #[arg(value_name = "ID", required = true)]
    ids: Vec<MessageId>,
    #[command(flatten)]
    run: RunOptions,
}

pub fn run(args: Args) -> Result {
    let options = Options {
        limit: None,
        run: args.run,
        conditions: Conditions::of_ids(args.ids),
    };
    options.apply(&args.queue, MessageAction::Remove)
}
