use atmiq_proto::wire::SubscriptionEntry;

use crate::cli::prelude::*;

/// List subscriptions, queue consumers and Broker clients, and how far behind each is
///
/// LAG counts what it has yet to be given, before its filter. BEHIND is the age of the oldest.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq subscriptions --json | jq '.[] | select(.lag > 0)'")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

const COLUMNS: &[Column<SubscriptionEntry>] = &[
    ("KIND", |s| listings::kind_of(s).into()),
    ("NAME", |s| s.name.clone()),
    ("SOURCE", |s| {
        table::or_dash(Some(&s.source).filter(|source| !source.is_empty()))
    }),
    ("TARGET", |s| s.target.clone()),
    ("LAG", |s| {
        s.lag.messages.to_string() + if s.lag.is_more { "+" } else { "" }
    }),
    ("BEHIND", |s| {
        table::or_dash((s.lag.messages > 0).then(|| table::seconds(s.lag.seconds)))
    }),
];

pub fn run(args: Args) -> Result {
    let all = Client::connect()?.admin().subscriptions()?;
    args.form.print_table(&all, listings::subscription, COLUMNS)
}
