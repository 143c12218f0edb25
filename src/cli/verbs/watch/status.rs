use atmiq_proto::wire::{Summary, Wait};

use crate::cli::prelude::*;

/// Say in a few lines how the daemon is
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq status --json | jq .in_doubt")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result {
    let summary = Client::connect()?.admin().summary()?;
    args.form.print(&summary, &describe(&summary))
}

pub fn describe(summary: &Summary) -> String {
    let oldest = summary.oldest_in_doubt_seconds.map(table::seconds);
    let mut text = format!(
        "atmiq {}, up {}, {}, {} in {}\n{} open, {} in doubt{}\n",
        table::escape(&summary.version),
        table::seconds(summary.uptime_seconds),
        counted(summary.clients, "client"),
        counted(summary.messages, "message"),
        counted(summary.queues, "queue"),
        counted(summary.open_transactions, "transaction"),
        summary.in_doubt,
        oldest.map_or(String::new(), |age| format!(", the oldest for {age}")),
    );
    if summary.disk_full {
        text += "THE DISK IS FULL: new messages are refused\n";
    }
    for Wait { queue, cause } in &summary.waits {
        let [queue, cause] = [queue, cause].map(|text| table::escape(text));
        text += &format!("{queue} waits for {cause}\n");
    }
    if summary.dropped_calls > 0 {
        text += &(counted(summary.dropped_calls, "call") + " dropped; see the log\n");
    }
    if summary.possibly_delivered > 0 {
        let messages = counted(summary.possibly_delivered, "message");
        text += &format!("{messages} set aside as possibly delivered\n");
    }
    text
}
