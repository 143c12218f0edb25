use std::io::{BufWriter, Write};

use atmiq_proto::wire::MessageState;
use atmiq_server::report::Record;

use crate::cli::{
    prelude::*,
    support::{body, conditions::Conditions, partial_file},
};

/// Copy a queue's messages to JSON Lines, with every field, and take none
///
/// They are written in order of arrival. To purge just what was exported, first move it to a
/// queue that nothing else uses.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq export BANK/ERRORQ errors.jsonl
  atmiq export BANK/PAYMENTS --older-than 1h | jq -r .sender")]
pub struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// A file that does not exist yet [default: standard output]
    file: Option<PathBuf>,
    #[command(flatten)]
    form: Form,
    #[command(flatten)]
    conditions: Conditions,
}

#[derive(Default, serde::Serialize)]
struct Tally {
    damaged: u64,
    exported: u64,
    gone: u64,
}

pub fn run(args: Args) -> Result {
    let queue = &args.queue;
    let tally = match args.file.as_deref().filter(|&path| path != "-") {
        Some(path) => {
            let failed = Failure::cannot("write", path);
            let mut partial = partial_file::create(path).map_err(failed)?;
            let tally = write(&args, &mut partial, &failed)?;
            partial.publish(|_| Ok(())).map_err(failed)?;
            let count = counted(tally.exported, "message");
            (args.form).print(&tally, &format!("exported {count} from {queue}\n"))?;
            tally
        }
        None => {
            let output = body::as_file(io::stdout()).map_err(Failure::output)?;
            let tally = write(&args, &output, &Failure::output)?;
            body::sync_if_file(&output).map_err(Failure::output)?;
            tally
        }
    };
    let Tally { damaged, gone, .. } = tally;
    if damaged > 0 || (gone > 0 && !args.conditions.ids.is_empty()) {
        fail!("left out {damaged} damaged, and {gone} not in the queue");
    }
    Ok(())
}

type Failed<'a> = &'a dyn Fn(io::Error) -> Failure;

fn write(args: &Args, file: impl Write, failed: Failed) -> Result<Tally> {
    let (mut client, queue) = (Client::connect()?, &args.queue);
    let choice = args.conditions.to_choice(queue);
    let mut ids = args.conditions.list(&mut client, queue, &choice, None)?;
    ids.sort_unstable_by_key(|id| id.0);
    let (mut output, mut tally) = (BufWriter::with_capacity(1 << 16, file), Tally::default());
    let bar = progress::counting("exporting", Some(ids.len() as u64));
    let mut admin = client.admin();
    admin.read_messages(queue, &ids, u64::MAX, |found| {
        bar.inc(1);
        match found {
            None => tally.gone += 1,
            Some(browsed) if browsed.state == MessageState::Damaged => tally.damaged += 1,
            Some(browsed) => {
                tally.exported += 1;
                let line = table::json_line(&Record::from(&browsed))?;
                return writeln!(output, "{line}").map_err(failed);
            }
        }
        Ok(())
    })?;
    output.flush().map_err(failed)?;
    Ok(tally)
}
