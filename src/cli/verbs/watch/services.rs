use atmiq_proto::wire::ServiceEntry;

use crate::cli::prelude::*;

/// List services, their servers, and the queues that forward to them
///
/// A service with no servers is listed if a queue forwards to it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq services --json | jq '.[] | select(.servers == 0)'")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

const COLUMNS: &[Column<ServiceEntry>] = &[
    ("SERVICE", |s| s.service.to_string()),
    ("SERVERS", |s| s.servers.to_string()),
    ("BUSY", |s| s.busy.to_string()),
    ("QUEUED", |s| s.queued.to_string()),
    ("FED_BY", |s| table::joined(&s.queues, ", ")),
    ("HELD", |s| s.held.to_string()),
];

pub fn run(args: Args) -> Result {
    let all = Client::connect()?.admin().services()?;
    args.form.print_table(&all, |one| json!(one), COLUMNS)
}
