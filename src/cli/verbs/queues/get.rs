use atmiq_server::report::Record;

use crate::cli::{prelude::*, support::body::write_body};

/// Take one message from a queue and write its body to standard output
///
/// The message leaves the queue only once the body is written. With no message, the exit code is 3.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq get QSPACE/GREETINGS
  atmiq get BANK/REPLIES --corrid order-17 --wait 30s > reply.json")]
pub struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// Take the first message with this correlation id
    #[arg(long, value_name = "ID")]
    corrid: Option<CorrelationId>,
    /// Take the message with this id, as `put` printed it
    #[arg(long, value_name = "ID", conflicts_with = "corrid")]
    msgid: Option<MessageId>,
    /// Take the first message that passes this condition, such as "region = 'north'"
    #[arg(long, value_name = "CONDITION", conflicts_with_all = ["corrid", "msgid"])]
    filter: Option<String>,
    /// Wait this long for a message, such as 5s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Leave the message in the queue
    #[arg(long)]
    peek: bool,
    /// Write the whole message, as one line of `atmiq export`
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result {
    let wait = args.wait.filter(|wait| !wait.is_zero());
    let selector = (args.msgid.map(Selector::Id))
        .or(args.corrid.map(Selector::Correlation))
        .or((args.filter.as_deref()).map(|text| Selector::Matching(text.into())));
    let options = Dequeue {
        selector: selector.unwrap_or_default(),
        peek: args.peek,
        ..Dequeue::default()
    };
    Client::connect()?.transact(None, |client| {
        // Look first, so that however short the wait, a message that is there is found.
        let message = match (client.dequeue(&args.queue, options.clone()), wait) {
            (Err(error), Some(wait)) if error.kind() == ErrorKind::NoMessage => client
                .dequeue_with(&args.queue, options.waiting(), Timeout::After(wait).into())
                .map_err(|late| match late.kind() {
                    ErrorKind::TimedOut => error,
                    _ => late,
                }),
            (result, _) => result,
        };
        // Nothing is committed yet, so a daemon that goes away has given up no message.
        let message = message.map_err(|error| match error.kind() {
            ErrorKind::DaemonLost | ErrorKind::TransactionEnded => {
                ErrorKind::NoDaemon.because("the daemon went away; no message was taken")
            }
            _ => error,
        })?;
        if args.json {
            let line = table::json_line(&Record::from(&message))? + "\n";
            return write_body(line.as_bytes()).map_err(Failure::output);
        }
        write_body(&message.content.data).map_err(Failure::output)
    })
}
