use atmiq_proto::wire::MessageAction;

use crate::cli::{prelude::*, support::change::Options};

/// Move messages to another queue of the same daemon
///
/// Each keeps its id, age and control block, and is in just one of the queues at every moment.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq move BANK/PAYMENTS BANK/PARKED --limit 1
  atmiq move BANK/PARKED BANK/PAYMENTS --corrid order-17 --yes")]
pub struct Args {
    /// The queue that has them, as SPACE/QUEUE
    from: QueuePath,
    /// The queue that gets them, as SPACE/QUEUE
    to: QueuePath,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result {
    if args.from == args.to {
        return Err(Failure::usage("the two queues are the same"));
    }
    args.options
        .apply(&args.from, MessageAction::MoveTo(args.to))
}
