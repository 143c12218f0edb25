use atmiq_client::Client;
use serde_json::json;

use crate::cli::{Failure, Form, support::table};

/// List services, their servers, and the queues that forward to them
///
/// A service with no servers is listed if a queue forwards to it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq services --json | jq '.[] | select(.servers == 0)'")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let titles = ["SERVICE", "SERVERS", "BUSY", "QUEUED", "FED_BY", "HELD"];
    let services = Client::connect()?.admin().services()?;
    args.form.print_table(
        &services,
        |service| json!(service),
        titles,
        |service| {
            [
                service.service.to_string(),
                service.servers.to_string(),
                service.busy.to_string(),
                service.queued.to_string(),
                table::list(&service.queues),
                service.held.to_string(),
            ]
        },
    )
}
