use atmiq_client::Client;
use serde_json::json;

use crate::cli::{Failure, Form, support::table};

/// List the clients that are attached, and what each is doing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq clients --json | jq '.[] | select(.transactions > 0)'")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let titles = [
        "CLIENT",
        "CONNECTED",
        "IDLE",
        "REQUESTS",
        "TRANSACTIONS",
        "SERVICES",
        "SUBSCRIPTIONS",
        "WAITS_ON",
    ];
    let clients = Client::connect()?.admin().clients()?;
    args.form.print_table(
        &clients,
        |client| json!(client),
        titles,
        |client| {
            [
                client.client.clone(),
                table::seconds(client.connected_seconds),
                table::seconds(client.idle_seconds),
                client.requests.to_string(),
                client.transactions.to_string(),
                client.services.to_string(),
                client.subscriptions.to_string(),
                table::list(&client.waits_on),
            ]
        },
    )
}
