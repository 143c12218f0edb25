use atmiq_client::Client;
use atmiq_proto::wire::{Summary, Wait};

use crate::cli::{Failure, Form, support::table};

/// Say in a few lines how the daemon is
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq status --json | jq .in_doubt")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let summary = Client::connect()?.admin().summary()?;
    args.form.print(&summary, &describe(&summary))
}

pub fn describe(summary: &Summary) -> String {
    let oldest = summary.oldest_in_doubt_seconds.map(table::seconds);
    let mut text = format!(
        "atmiq {}, up {}, {}, {} in {}\n{} open, {} in doubt{}\n",
        table::escape(&summary.version),
        table::seconds(summary.uptime_seconds),
        table::counted(summary.clients, "client"),
        table::counted(summary.messages, "message"),
        table::counted(summary.queues, "queue"),
        table::counted(summary.open_transactions, "transaction"),
        summary.in_doubt,
        oldest.map_or(String::new(), |age| format!(", the oldest for {age}")),
    );
    if summary.disk_full {
        text += "THE DISK IS FULL: new messages are refused\n";
    }
    for Wait { queue, cause } in &summary.waits {
        text += &format!(
            "{} waits for {}\n",
            table::escape(queue),
            table::escape(cause)
        );
    }
    for (count, noun, fate) in [
        (summary.dropped_calls, "call", "dropped; see the log"),
        (
            summary.possibly_delivered,
            "message",
            "set aside as possibly delivered",
        ),
    ] {
        if count > 0 {
            text += &format!("{} {fate}\n", table::counted(count, noun));
        }
    }
    text
}
