use std::num::NonZeroUsize;

use serde_json::json;

use super::{
    Failure,
    change::{Change, Manner},
    choice::Conditions,
};
use crate::{client::Client, model::QueuePath, wire::Treatment};

/// Discard a queue's messages, or those that meet some conditions
///
/// It spares what a transaction holds, what arrives after it asks, and, unless they are asked for
/// with --state, damaged messages.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq purge BANK/QUOTES
  atmiq purge BANK/ERRORQ --older-than 30d --yes")]
pub(super) struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// At most this many, from the head of the queue
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    conditions: Conditions,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut client = Client::connect()?;
    let change = Change {
        queue: &args.queue,
        ids: &(args.conditions).to_change(&mut client, &args.queue, args.limit)?,
        are_named: !args.conditions.ids.is_empty(),
        treatment: Treatment::Remove,
    };
    change.run(&mut client, &args.manner, json!({}))
}
