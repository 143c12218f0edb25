use atmiq_proto::wire::{LastFailure, MessageAction};

use crate::cli::{prelude::*, support::change::Options};

/// More than this are shown by reason, and not one by one.
const LISTED_SINGLY: usize = 20;

/// Send an error queue's messages back to where each failed, with fresh tries
///
/// It first shows why they failed. With --dry-run that is all, and each message has its own line.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq replay BANK/ERRORQ --dry-run
  atmiq replay BANK/ERRORQ --failed-in PAYMENTS --reason 'no server' --yes")]
pub struct Args {
    /// The error queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result {
    let mut client = Client::connect()?;
    let change = (args.options).choose(&mut client, &args.queue, MessageAction::Replay)?;
    let failures = client.admin().last_failures(&args.queue, &change.ids)?;
    let mut facts = json!({});
    if args.options.run.form.json {
        let entry = |one: &LastFailure| json!({ "id": one.id.to_string(), "failed_in": one.failed_in, "reason": one.reason });
        facts["failures"] = failures.iter().map(entry).collect();
    } else if !failures.is_empty() {
        print(&explain(&failures, args.options.run.dry_run))?;
    }
    change.run(&mut client, facts)
}

const SINGLY: &[Column<LastFailure>] = &[
    ("ID", |one| one.id.to_string()),
    ("FAILED_IN", |one| table::or_dash(one.failed_in.as_ref())),
    ("REASON", |one| one.reason.clone()),
];

fn explain(failures: &[LastFailure], wants_each: bool) -> String {
    if wants_each || failures.len() <= LISTED_SINGLY {
        return table::render(failures, SINGLY);
    }
    let by_reason: &[Column<listings::Cause>] = &[
        ("COUNT", |cause| cause.count.to_string()),
        ("FAILED_IN", |cause| table::or_dash(cause.failed_in)),
        ("REASON", |cause| cause.reason.into()),
    ];
    table::render(&listings::causes(failures), by_reason)
}
