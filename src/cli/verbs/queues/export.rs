use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::fd::AsFd,
    path::PathBuf,
};

use atmiq_client::Client;
use atmiq_proto::{model::QueuePath, wire::MessageState};
use atmiq_server::report::Record;
use serde_json::json;

use crate::cli::{
    Failure, Form,
    support::{
        conditions::Conditions,
        partial_file, progress,
        table::{counted, json_line},
    },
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

#[derive(Default)]
struct Tally {
    exported: u64,
    gone: u64,
    damaged: u64,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let queue = &args.queue;
    let tally = match args.file.as_deref().filter(|&path| path != "-") {
        Some(path) => {
            let failed = Failure::cannot("write", path);
            let mut partial = partial_file::create(path).map_err(failed)?;
            let tally = write(&args, &mut partial, &failed)?;
            partial.publish(|_| Ok(())).map_err(failed)?;
            let facts =
                json!({ "exported": tally.exported, "gone": tally.gone, "damaged": tally.damaged });
            let count = counted(tally.exported, "message");
            (args.form).print(&facts, &format!("exported {count} from {queue}\n"))?;
            tally
        }
        None => {
            let output = io::stdout().as_fd().try_clone_to_owned();
            let output = File::from(output.map_err(Failure::output)?);
            let tally = write(&args, &output, &Failure::output)?;
            if output.metadata().map_err(Failure::output)?.is_file() {
                output.sync_data().map_err(Failure::output)?;
            }
            tally
        }
    };
    let missing = tally.damaged
        + if args.conditions.ids.is_empty() {
            0
        } else {
            tally.gone
        };
    match missing {
        0 => Ok(()),
        _ => Err(Failure::new(format!(
            "left out {} damaged, and {} not in the queue",
            tally.damaged, tally.gone
        ))),
    }
}

type Failed<'a> = &'a dyn Fn(io::Error) -> Failure;

fn write(args: &Args, file: impl Write, failed: Failed) -> Result<Tally, Failure> {
    let (mut client, queue) = (Client::connect()?, &args.queue);
    let choice = args.conditions.to_choice(queue);
    let mut ids = args.conditions.list(&mut client, queue, &choice, None)?;
    ids.sort_unstable_by_key(|id| id.0);
    let (mut output, mut tally) = (BufWriter::with_capacity(1 << 16, file), Tally::default());
    let bar = progress::counting("exporting", Some(ids.len() as u64));
    client
        .admin()
        .read_messages(queue, &ids, u64::MAX, |found| {
            bar.inc(1);
            match found {
                None => tally.gone += 1,
                Some(browsed) if browsed.state == MessageState::Damaged => tally.damaged += 1,
                Some(browsed) => {
                    tally.exported += 1;
                    let line = json_line(&Record::from(&browsed))?;
                    return writeln!(output, "{line}").map_err(failed);
                }
            }
            Ok(())
        })?;
    output.flush().map_err(failed)?;
    Ok(tally)
}
