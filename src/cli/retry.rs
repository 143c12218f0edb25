use std::num::NonZeroUsize;

use serde_json::json;

use super::{
    Failure,
    change::{Change, Manner},
    choice::Conditions,
};
use crate::{
    client::Client,
    model::QueuePath,
    wire::{Choice, MessageState, Treatment},
};

/// End the wait of messages that have failed, so that their next try is now
///
/// They keep their count of tries. A message that its sender delayed goes on waiting.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq retry BANK/PAYMENTS --limit 1
  atmiq retry BANK/PAYMENTS --reason 'no server' --yes")]
pub(super) struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// At most this many, from those that are due first
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    conditions: Conditions,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut client = Client::connect()?;
    let asked = args.conditions.to_choice(&args.queue);
    let choice = Choice {
        state: asked.state.or(Some(MessageState::Delayed)),
        // Only a message that has failed has a reason to match.
        reason: Some(asked.reason.unwrap_or_default()),
        ..asked
    };
    let change = Change {
        queue: &args.queue,
        ids: &(args.conditions).list(&mut client, &args.queue, &choice, args.limit)?,
        are_named: !args.conditions.ids.is_empty(),
        treatment: Treatment::Retry,
    };
    change.run(&mut client, &args.manner, json!({}))
}
