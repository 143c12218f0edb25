use atmiq_proto::wire::Amendment;

use crate::cli::{
    prelude::*,
    support::{
        body::{parse_type, read_body},
        headers::HeaderOptions,
    },
};

/// Mend a message in an error queue, and send it back to where it failed
///
/// Both happen in one commit, which the daemon logs. The message keeps its id, its unique id and
/// its place in its group, and has fresh tries.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq edit BANK/ERRORQ $id mended.json
  atmiq edit BANK/ERRORQ $id --header region=north --remove-header debug")]
pub struct Args {
    /// The error queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// The message, as `browse` shows it
    #[arg(value_name = "ID")]
    id: MessageId,
    /// The new body, byte for byte; - for standard input [default: the body stays]
    file: Option<PathBuf>,
    /// The new buffer type: carray, string, json, or ubf in its binary form
    #[arg(long = "type", value_name = "TYPE", value_parser = parse_type)]
    buffer_type: Option<BufferType>,
    #[command(flatten)]
    headers: HeaderOptions,
    /// Take this header away; may be repeated
    #[arg(long, value_name = "NAME")]
    remove_header: Vec<String>,
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result {
    let mut client = Client::connect()?;
    let changes_headers = !(args.headers.is_empty() && args.remove_header.is_empty());
    let body = args.file.as_deref().map(|path| read_body(Some(path)));
    let amendment = Amendment {
        buffer_type: args.buffer_type,
        data: body.transpose()?.map(Into::into),
        headers: (changes_headers.then(|| new_headers(&mut client, &args))).transpose()?,
    };
    if amendment == Amendment::default() {
        let problem = "give a new body, type or header; `atmiq replay` sends it back as it is";
        return Err(Failure::usage(problem));
    }
    let origin = client.admin().edit(&args.queue, args.id, amendment)?;
    let facts = json!({ "id": args.id.to_string(), "replayed_to": origin.to_string() });
    let text = format!("edited 1 message, and replayed it to {origin}\n");
    args.form.print(&facts, &text)
}

fn new_headers(client: &mut Client, args: &Args) -> Result<Headers> {
    let mut old = None;
    client
        .admin()
        .read_messages(&args.queue, &[args.id], 0, |found| {
            old = found.map(|it| it.message.content.headers.clone());
            Ok::<_, Error>(())
        })?;
    let is_absent = |name: &&String| old.as_ref().is_some_and(|old| old.get(name).is_none());
    if let Some(name) = args.remove_header.iter().find(is_absent) {
        return Err(Failure::usage(format!(
            "the message has no header {name:?}"
        )));
    }
    // If it is not there, the edit says so.
    let mut headers = old.unwrap_or_default();
    (args.remove_header.iter()).for_each(|name| headers.remove(name));
    args.headers.laid_over(headers)
}
