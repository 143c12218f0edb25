use atmiq_proto::model::parse_time;

use crate::cli::{
    prelude::*,
    support::{
        body::{parse_type, read_body},
        conditions::within_space,
        headers::HeaderOptions,
    },
};

/// Put one message on a queue, and print its id once it is on disk
///
/// If it repeats a unique id, nothing is stored, and the id is that of the first message.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  echo hello | atmiq put QSPACE/GREETINGS
  atmiq put BANK/PAYMENTS order.json --type json --corrid order-17 --delay 5s
  atmiq put BANK/PAYMENTS order.json --group acct-7 --unique-id pay-17 --header region=north")]
pub struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// The body, byte for byte [default: standard input]
    file: Option<PathBuf>,
    /// A correlation id of up to 255 bytes
    #[arg(long, value_name = "ID")]
    corrid: Option<CorrelationId>,
    /// The queue for its reply, in the same space
    #[arg(long, value_name = "QUEUE")]
    reply_to: Option<Name>,
    #[command(flatten)]
    headers: HeaderOptions,
    /// The messages of a group are in work one at a time, in order
    #[arg(long)]
    group: Option<String>,
    /// Store nothing if the queue has had this id within its unique_window
    #[arg(long, value_name = "ID")]
    unique_id: Option<String>,
    /// Hide the message until this time, such as 2026-01-31T09:00:00Z; a date is its midnight in UTC
    #[arg(long, value_name = "TIME", value_parser = parse_date, conflicts_with = "delay")]
    at: Option<Timestamp>,
    /// Hide the message for this long, such as 5s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// 1 to 100; higher goes first
    #[arg(long, value_name = "N", default_value = "50", value_parser = parse_priority)]
    priority: Priority,
    /// Discard the message if nobody has taken it after this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    expire: Option<Duration>,
    /// The buffer type that a C reader gets: carray, string, json, or ubf in its binary form
    #[arg(long = "type", value_name = "TYPE", default_value = "carray", value_parser = parse_type)]
    buffer_type: BufferType,
    /// Keep the message in memory only
    #[arg(long)]
    volatile: bool,
    #[command(flatten)]
    form: Form,
}

fn parse_priority(text: &str) -> Result<Priority, String> {
    let number: i64 = text.parse().map_err(|_| "write a number from 1 to 100")?;
    number.try_into().map_err(|error| format!("{error}"))
}

fn parse_date(text: &str) -> Result<Timestamp, &'static str> {
    let midnight = || parse_time(&format!("{text}T00:00:00Z"));
    parse_time(text)
        .or_else(midnight)
        .ok_or("write a time such as 2026-01-31T09:00:00Z or 2026-01-31T10:00:00+01:00")
}

pub fn run(args: Args) -> Result {
    if (args.expire).is_some_and(|expire| expire <= args.delay.unwrap_or_default()) {
        let problem = "the message would expire before anyone could take it";
        return Err(Failure::usage(problem));
    }
    let mut client = Client::connect()?;
    let reply_queue = (args.reply_to.as_ref()).map(|name| within_space(&args.queue, name));
    let content = Content {
        headers: args.headers.laid_over(Headers::default())?,
        reply_queue,
        ..Content::new(args.buffer_type, read_body(args.file.as_deref())?)
    };
    let message = NewMessage {
        correlation: args.corrid,
        priority: args.priority,
        group: args.group,
        unique_id: args.unique_id,
        not_before: args.at.map(When::At).or(args.delay.map(When::After)),
        expiry: (args.expire.map(When::After)).map_or(Expiry::QueueDefault, Expiry::When),
        durability: args.volatile.then_some(Durability::Volatile),
        ..content.into()
    };
    let enqueued = client.enqueue(&args.queue, message)?;
    // The message is queued. Failing now would make a script send it twice.
    let facts = json!({ "id": enqueued.id.to_string(), "repeat": enqueued.is_repeat });
    if enqueued.is_repeat && !args.form.json {
        eprintln!("atmiq: the queue has had that unique id, so this is the first message's id");
    }
    if let Err(failure) = args.form.print(&facts, &format!("{}\n", enqueued.id)) {
        eprintln!("atmiq: the message is queued, but {}", failure.message);
    }
    Ok(())
}
