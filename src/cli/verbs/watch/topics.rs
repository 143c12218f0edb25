use atmiq_client::Client;
use atmiq_proto::model::Timestamp;
use atmiq_server::report::listings;

use crate::cli::{Failure, Form, support::table};

/// List the topics, how much each retains, and how long it has been quiet
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq topics --json | jq 'max_by(.bytes)'")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (titles, topics) = (
        ["TOPIC", "KEYED", "SIZE", "IDLE"],
        Client::connect()?.admin().topics()?,
    );
    args.form
        .print_table(&topics, listings::topic, titles, |topic| {
            [
                topic.topic.to_string(),
                if topic.keyed { "yes" } else { "no" }.to_owned(),
                table::size(topic.bytes),
                table::age(Timestamp::now().since(topic.last_at)),
            ]
        })
}
