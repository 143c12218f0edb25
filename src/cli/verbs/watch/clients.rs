use atmiq_proto::wire::ClientEntry;

use crate::cli::prelude::*;

/// List the clients that are attached, and what each is doing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq clients --json | jq '.[] | select(.transactions > 0)'")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

const COLUMNS: &[Column<ClientEntry>] = &[
    ("CLIENT", |c| c.client.clone()),
    ("CONNECTED", |c| table::seconds(c.connected_seconds)),
    ("IDLE", |c| table::seconds(c.idle_seconds)),
    ("REQUESTS", |c| c.requests.to_string()),
    ("TRANSACTIONS", |c| c.transactions.to_string()),
    ("SERVICES", |c| c.services.to_string()),
    ("SUBSCRIPTIONS", |c| c.subscriptions.to_string()),
    ("WAITS_ON", |c| table::joined(&c.waits_on, ", ")),
];

pub fn run(args: Args) -> Result {
    let all = Client::connect()?.admin().clients()?;
    args.form.print_table(&all, |client| json!(client), COLUMNS)
}
