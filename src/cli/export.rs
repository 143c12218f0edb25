use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use serde_json::json;

use super::{
    Failure, Form,
    choice::Conditions,
    progress,
    table::{counted, json_line},
};
use crate::{
    client::Client,
    model::{MessageId, QueuePath},
    report::Record,
    wire::MessageState,
};

/// Copy a queue's messages to JSON Lines, with every field, and take none
///
/// They are written in order of arrival. Pause the queue first if it must not change meanwhile.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq export BANK/ERRORQ errors.jsonl
  atmiq export BANK/PAYMENTS --older-than 1h | jq -r .sender")]
pub(super) struct Args {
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

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let (mut client, queue) = (Client::connect()?, &args.queue);
    let choice = args.conditions.to_choice(queue);
    let mut ids = args.conditions.list(&mut client, queue, &choice, None)?;
    ids.sort_unstable_by_key(|id| id.0);
    let tally = match args.file.as_deref().filter(|&path| path != "-") {
        Some(path) => {
            let tally = write_file(path, |file, failed| {
                write(&mut client, queue, &ids, file, failed)
            })?;
            let facts =
                json!({ "exported": tally.exported, "gone": tally.gone, "damaged": tally.damaged });
            let count = counted(tally.exported, "message");
            (args.form).print(&facts, &format!("exported {count} from {queue}\n"))?;
            tally
        }
        None => {
            let output = io::stdout().as_fd().try_clone_to_owned();
            let output = File::from(output.map_err(Failure::output)?);
            write(&mut client, queue, &ids, &output, &Failure::output)?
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

/// The name appears only once the file is whole, as a purge may follow.
fn write_file(
    path: &Path,
    fill: impl FnOnce(&File, Failed) -> Result<Tally, Failure>,
) -> Result<Tally, Failure> {
    let failed = |cause| Failure::new(format!("cannot write {}: {cause}", path.display()));
    if path.symlink_metadata().is_ok() {
        return Err(failed(io::Error::other("it exists already")));
    }
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft);
    let written = fill(&file.map_err(failed)?, &failed).and_then(|tally| {
        let folder = std::path::absolute(path)
            .map_err(failed)?
            .with_file_name("");
        (fs::rename(&draft, path).and_then(|()| File::open(folder)?.sync_all())).map_err(failed)?;
        Ok(tally)
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn write(
    client: &mut Client,
    queue: &QueuePath,
    ids: &[MessageId],
    file: &File,
    failed: Failed,
) -> Result<Tally, Failure> {
    let (mut output, mut tally) = (BufWriter::with_capacity(1 << 16, file), Tally::default());
    let bar = progress::counting("exporting", Some(ids.len() as u64));
    client.read_messages(queue, ids, u64::MAX, |found| {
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
    if file.metadata().map_err(failed)?.is_file() {
        file.sync_data().map_err(failed)?;
    }
    Ok(tally)
}
