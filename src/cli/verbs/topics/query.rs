use super::subscribe::{Printer, Selection};
use crate::cli::{prelude::*, support::body::write_lines};

/// Print the latest message of each key of a keyed topic, one body a line
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq query orders --filter '/price > 100' --order-by '/price DESC' --top 10
  atmiq query orders --top 0 --stats")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Sort by these paths, such as "/price DESC, /id"
    #[arg(long, value_name = "PATHS")]
    order_by: Option<String>,
    /// Print at most this many
    #[arg(long, value_name = "N")]
    top: Option<u64>,
    /// Pass over this many first
    #[arg(long, value_name = "N", requires = "top")]
    skip: Option<u64>,
    /// Print the counters on standard error
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result {
    let query = Query {
        order_by: args.order_by,
        top_n: args.top,
        skip_n: args.skip.unwrap_or(0),
        ..Query::default()
    };
    let mut subscription = args.selection.subscription(None, Start::Now)?;
    (subscription.query, subscription.start) = (Some(query), None);
    let mut stream = Stream::open(StreamOptions::default())?;
    stream.subscribe(subscription, Acks::STATS)?;
    let (mut output, printer) = (Vec::new(), Printer::new(args.form));
    while stream.has_event() || write_lines(&mut output)? {
        match stream.next(None)? {
            Some(Event::Message(message)) => printer.append(&mut output, &message),
            Some(Event::Ended(_, cause)) => return Err(cause.into()),
            Some(Event::Ack(ack)) if super::subscribe::warn_of_damage(&ack) => {}
            Some(Event::Ack(ack)) => {
                write_lines(&mut output)?;
                if let Some(stats) = ack.stats.filter(|_| args.stats) {
                    let (examined, matched) = (stats.topic_matches, stats.matches);
                    let returned = stats.records_returned;
                    eprintln!("{examined} examined, {matched} matched, {returned} returned");
                }
                break;
            }
            _ => {}
        }
    }
    Ok(())
}
