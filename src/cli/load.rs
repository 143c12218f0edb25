use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{Failure, Form, progress};
use crate::{
    client::Client,
    format::{
        hl7::{Batch, Hl7Error, Message},
        text::{self, FileError},
    },
    model::Name,
};

/// Give the HL7 messages in some files to a sequencer
///
/// A file holds one message, several, or batches. All the files are checked before any message
/// is loaded. Messages keep their bytes, and batch headers and trailers are left out.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq sequencer load adt monday.hl7 tuesday.hl7")]
pub(super) struct Args {
    /// The sequencer
    name: Name,
    /// The files, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// End every segment with CR, whatever line ends the file has
    #[arg(long)]
    cr: bool,
    #[command(flatten)]
    form: Form,
}

struct Input<'a> {
    path: &'a Path,
    bytes: Vec<u8>,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let inputs: Vec<_> = args
        .files
        .iter()
        .map(|path| Input::read(path))
        .collect::<Result<_, _>>()?;
    let batches = inputs
        .iter()
        .map(Input::messages)
        .collect::<Result<Vec<_>, _>>();
    let batches = batches.map_err(|error| Failure::new(format!("{error}; nothing was loaded")))?;

    let mut client = Client::connect()?;
    let mut tally = Tally::default();
    let total = batches.iter().map(|messages| messages.len() as u64).sum();
    let bar = progress::counting("loading", Some(total));
    for (input, messages) in inputs.iter().zip(batches) {
        for Found {
            offset,
            bytes,
            message,
        } in messages
        {
            let body = if args.cr {
                message.with_standard_ends()
            } else {
                bytes.to_vec()
            };
            let outcome = client.sequence(&args.name, body).map_err(|error| {
                let place = input.error(offset, &error);
                error.kind().because(format!("{place}; before it, {tally}"))
            })?;
            tally.add(outcome.disposition.to_string());
            bar.inc(1);
        }
    }
    drop(bar);
    let facts = serde_json::json!({ "loaded": total, "outcomes": tally.0 });
    args.form.print(&facts, &format!("{tally}\n"))
}

struct Found<'a> {
    offset: usize,
    bytes: &'a [u8],
    message: Message<'a>,
}

impl<'a> Input<'a> {
    fn read(path: &'a Path) -> Result<Self, Failure> {
        if path != "-" {
            let bytes = text::read_bytes(path).map_err(Failure::new)?;
            return Ok(Self { path, bytes });
        }
        let mut bytes = Vec::new();
        match io::stdin().read_to_end(&mut bytes) {
            Ok(_) => Ok(Self {
                path: Path::new("standard input"),
                bytes,
            }),
            Err(cause) => Err(Failure::new(format!("cannot read standard input: {cause}"))),
        }
    }

    fn messages(&self) -> Result<Vec<Found<'_>>, FileError> {
        let misplaced = |(offset, problem): (usize, Hl7Error)| self.error(offset, &problem);
        let batch = Batch::in_file(&self.bytes).map_err(misplaced)?;
        let parse = |(offset, bytes)| match Message::parse_complete(bytes) {
            Ok(message) => Ok(Found {
                offset,
                bytes,
                message,
            }),
            Err(problem) => Err(misplaced((offset, problem))),
        };
        batch.messages.into_iter().map(parse).collect()
    }

    fn error(&self, offset: usize, problem: &impl ToString) -> FileError {
        let line = text::numbered_lines(&text::normalize(&self.bytes[..offset])).count();
        FileError::at(self.path, line, None, problem.to_string())
    }
}

/// How many messages met each fate.
#[derive(Default)]
struct Tally(std::collections::BTreeMap<String, usize>);

impl Tally {
    fn add(&mut self, fate: String) {
        *self.0.entry(fate).or_default() += 1;
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0.values().sum() {
            1_usize => write!(f, "loaded 1 message")?,
            total => write!(f, "loaded {total} messages")?,
        }
        let joints = std::iter::once(':').chain(std::iter::repeat(','));
        joints
            .zip(&self.0)
            .try_for_each(|(joint, (fate, count))| write!(f, "{joint} {count} {fate}"))
    }
}
