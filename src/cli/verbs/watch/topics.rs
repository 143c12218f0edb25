use atmiq_proto::wire::TopicEntry;

use crate::cli::prelude::*;

/// List the topics, how much each retains, and how long it has been quiet
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq topics --json | jq 'max_by(.bytes)'")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

const COLUMNS: &[Column<TopicEntry>] = &[
    ("TOPIC", |t| t.topic.to_string()),
    ("KEYED", |t| if t.keyed { "yes" } else { "no" }.into()),
    ("SIZE", |t| table::size(t.bytes)),
    ("IDLE", |t| table::age(Timestamp::now().since(t.last_at))),
];

pub fn run(args: Args) -> Result {
    let all = Client::connect()?.admin().topics()?;
    args.form.print_table(&all, listings::topic, COLUMNS)
}
