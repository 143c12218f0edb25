use atmiq_proto::wire::MessageAction;

use crate::cli::{prelude::*, support::change::Options};

/// End the wait of messages that have failed, so that their next try is now
///
/// They keep their count of tries. A message that its sender delayed goes on waiting.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq retry BANK/PAYMENTS --limit 1
  atmiq retry BANK/PAYMENTS --reason 'no server' --yes")]
#[command(mut_arg("limit", |limit| limit.help("At most this many, from those that are due first")))]
pub struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result {
    args.options.apply(&args.queue, MessageAction::Retry)
}
