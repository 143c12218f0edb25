use std::num::NonZeroUsize;

use serde_json::json;

use super::{
    Failure,
    change::{Change, Manner},
    choice::Conditions,
};
use crate::{client::Client, model::QueuePath, wire::Treatment};

/// Move messages to another queue of the same daemon
///
/// Each keeps its id, age and control block, and is in just one of the queues at every moment.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq move BANK/PAYMENTS BANK/PARKED --limit 1
  atmiq move BANK/PARKED BANK/PAYMENTS --corrid order-17 --yes")]
pub(super) struct Args {
    /// The queue that has them, as SPACE/QUEUE
    from: QueuePath,
    /// The queue that gets them, as SPACE/QUEUE
    to: QueuePath,
    /// At most this many, from the head of the queue
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    conditions: Conditions,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    if args.from == args.to {
        return Err(Failure::usage("the two queues are the same"));
    }
    let mut client = Client::connect()?;
    let change = Change {
        queue: &args.from,
        ids: &(args.conditions).to_change(&mut client, &args.from, args.limit)?,
        are_named: !args.conditions.ids.is_empty(),
        treatment: Treatment::MoveTo(args.to),
    };
    change.run(&mut client, &args.manner, json!({}))
}
