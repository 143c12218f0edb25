use atmiq_proto::wire::MessageAction;

use crate::cli::{prelude::*, support::change::Options};

/// Discard a queue's messages, or those that meet some conditions
///
/// It spares what a transaction holds, what arrives after it asks, and, unless they are asked for
/// with --state, damaged messages.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq purge BANK/QUOTES
  atmiq purge BANK/ERRORQ --older-than 30d --yes")]
pub struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result {
    args.options.apply(&args.queue, MessageAction::Remove)
}
