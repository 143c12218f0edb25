use crate::cli::{
    prelude::*,
    support::body::{parse_type, read_body},
};

/// Put one message on a queue, and print its id once it is on disk
#[derive(clap::Args)]
#[command(after_help = "Examples:
  echo hello | atmiq put QSPACE/GREETINGS
  atmiq put BANK/PAYMENTS order.json --type json --corrid order-17 --delay 5s")]
pub struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// The body, byte for byte [default: standard input]
    file: Option<PathBuf>,
    /// A correlation id of up to 32 bytes
    #[arg(long, value_name = "ID")]
    corrid: Option<CorrelationId>,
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

pub fn run(args: Args) -> Result {
    if (args.expire).is_some_and(|expire| expire <= args.delay.unwrap_or_default()) {
        let problem = "the message would expire before anyone could take it";
        return Err(Failure::usage(problem));
    }
    let mut client = Client::connect()?;
    let body = read_body(args.file.as_deref())?;
    let message = NewMessage {
        correlation: args.corrid,
        priority: args.priority,
        not_before: args.delay.map(When::After),
        expiry: (args.expire.map(When::After)).map_or(Expiry::QueueDefault, Expiry::When),
        durability: args.volatile.then_some(Durability::Volatile),
        ..Content::new(args.buffer_type, body).into()
    };
    let enqueued = client.enqueue(&args.queue, message)?;
    // The message is queued. Failing now would make a script send it twice.
    let facts = json!({ "id": enqueued.id.to_string() });
    if let Err(failure) = args.form.print(&facts, &format!("{}\n", enqueued.id)) {
        eprintln!("atmiq: the message is queued, but {}", failure.message);
    }
    Ok(())
}
