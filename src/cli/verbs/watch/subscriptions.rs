use atmiq_client::Client;
use atmiq_server::report::listings;

use crate::cli::{Failure, Form, support::table};

/// List subscriptions, queue consumers and Broker clients, and how far behind each is
///
/// LAG counts what it has yet to be given, before its filter. BEHIND is the age of the oldest.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq subscriptions --json | jq '.[] | select(.lag > 0)'")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let titles = ["KIND", "NAME", "SOURCE", "TARGET", "LAG", "BEHIND"];
    let all = Client::connect()?.admin().subscriptions()?;
    args.form
        .print_table(&all, listings::subscription, titles, |one| {
            let lag = one.lag;
            [
                listings::kind_of(one).to_owned(),
                one.name.clone(),
                table::or_dash((!one.source.is_empty()).then_some(&one.source)),
                one.target.clone(),
                format!("{}{}", lag.messages, if lag.is_more { "+" } else { "" }),
                table::or_dash((lag.messages > 0).then(|| table::seconds(lag.seconds))),
            ]
        })
}
