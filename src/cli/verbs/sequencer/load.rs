use std::{
    cell::OnceCell,
    collections::BTreeMap,
    io::{self, Read},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use atmiq_client::Client;
use atmiq_proto::{
    format::{
        hl7::{Batch, Message},
        text::{self, FileError},
    },
    model::{ErrorKind, Name, Sequenced},
};
use bytes::Bytes;

use crate::cli::{
    Failure, Form,
    support::{progress, table::counted},
};

/// How long a message may find no room.
const FULL_WAIT: Duration = Duration::from_secs(1);

/// Give the HL7 messages in some files to a sequencer
///
/// A file holds one message, several, or batches. All the files are checked before any message
/// is loaded. Messages keep their bytes, and batch headers and trailers are left out.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq sequencer load adt monday.hl7 tuesday.hl7
  atmiq sequencer load adt --keep-going archive/*.hl7")]
pub struct Args {
    /// The sequencer
    name: Name,
    /// The files, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// End every segment with CR, whatever line ends the file has
    #[arg(long)]
    cr: bool,
    /// Report each bad message or wrong batch count, load the rest, and then exit with 1
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let inputs = args.files.iter().map(|path| Input::read(path));
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let mut client = Client::connect()?;
    let (mut messages, mut mistakes) = (Vec::new(), Vec::new());
    for input in &inputs {
        let (good, bad) = input.check(&mut client, &args.name)?;
        if let Some(first) = bad.first().filter(|_| !args.keep_going) {
            let remedy = "--keep-going would load the rest";
            return Err(Failure::new(format!(
                "{first}; nothing was loaded ({remedy})"
            )));
        }
        messages.extend(good);
        mistakes.extend(bad);
    }

    let mut tally = Tally::default();
    let outcome = load(&mut client, &args, &messages, &mut tally, &mut mistakes);
    let mistakes: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
    for mistake in &mistakes {
        eprintln!("atmiq: {mistake}");
    }
    outcome?;
    let facts = serde_json::json!({
        "loaded": tally.total(),
        "outcomes": tally.fates,
        "reused": tally.reused,
        "mistakes": mistakes,
    });
    args.form.print(&facts, &format!("{tally}\n"))?;
    match mistakes.len() {
        0 => Ok(()),
        1 => Err(Failure::new("1 mistake was passed over")),
        count => Err(Failure::new(format!("{count} mistakes were passed over"))),
    }
}

fn load(
    client: &mut Client,
    args: &Args,
    messages: &[Found],
    tally: &mut Tally,
    mistakes: &mut Vec<FileError>,
) -> Result<(), Failure> {
    let bar = progress::counting("loading", Some(messages.len() as u64));
    let body = |found: &Found| match args.cr {
        true => found.message.with_standard_ends().into(),
        false => found.input.bytes.slice_ref(found.bytes),
    };
    let bodies: Vec<Bytes> = messages.iter().map(body).collect();
    let (mut next, mut moved_at) = (0, Instant::now());
    while let Some(found) = messages.get(next) {
        match client.sequence_some(&args.name, &bodies[next..]) {
            Ok(outcomes) => {
                (next, moved_at) = (next + outcomes.len(), Instant::now());
                outcomes.into_iter().for_each(|outcome| tally.add(outcome));
            }
            // The readers of a short queue need a moment to catch up.
            Err(error) if error.kind() == ErrorKind::Full && moved_at.elapsed() < FULL_WAIT => {
                std::thread::sleep(moved_at.elapsed() / 4);
            }
            Err(error) => {
                let (kind, mistake) = (error.kind(), found.input.error(found.offset, &error));
                if !args.keep_going || kind != ErrorKind::InvalidArgument {
                    return Err(kind
                        .because(format!("{mistake}; before it, {tally}"))
                        .into());
                }
                mistakes.push(mistake);
                next += 1;
            }
        }
        bar.set_position(next as u64);
    }
    Ok(())
}

struct Input<'a> {
    path: &'a Path,
    bytes: Bytes,
    /// The offset of each line's last byte, once a mistake needs them.
    line_ends: OnceCell<Vec<usize>>,
}

struct Found<'a> {
    input: &'a Input<'a>,
    offset: usize,
    bytes: &'a [u8],
    message: Message<'a>,
}

impl<'a> Input<'a> {
    fn read(path: &'a Path) -> Result<Self, Failure> {
        let (path, bytes) = if path == "-" {
            let mut bytes = Vec::new();
            let failed = |cause| Failure::new(format!("cannot read standard input: {cause}"));
            io::stdin().read_to_end(&mut bytes).map_err(failed)?;
            (Path::new("standard input"), bytes)
        } else {
            (path, text::read_bytes(path).map_err(Failure::new)?)
        };
        Ok(Self {
            path,
            bytes: bytes.into(),
            line_ends: OnceCell::new(),
        })
    }

    /// The messages that can be loaded, and the mistakes in order of line.
    fn check(
        &'a self,
        client: &mut Client,
        sequencer: &Name,
    ) -> Result<(Vec<Found<'a>>, Vec<FileError>), Failure> {
        let batch = Batch::in_file(&self.bytes);
        let mistakes = batch.mistakes.iter();
        let mut mistakes: Vec<_> = mistakes.map(|(at, why)| (*at, why.to_string())).collect();
        let mut messages = Vec::new();
        for (offset, bytes) in batch.messages {
            let parsed = match Message::parse(bytes) {
                Ok(message) if message.has_usual_fields() => Ok(message),
                Ok(message) => match client.admin().check_fields(sequencer, bytes) {
                    Err(error) if error.kind() != ErrorKind::InvalidArgument => {
                        return Err(error.into());
                    }
                    checked => checked.map(|()| message).map_err(|why| why.to_string()),
                },
                Err(why) => Err(why.to_string()),
            };
            match parsed {
                Ok(message) => messages.push(Found {
                    input: self,
                    offset,
                    bytes,
                    message,
                }),
                Err(why) => mistakes.push((offset, why)),
            }
        }
        mistakes.sort();
        let mistakes = mistakes
            .iter()
            .map(|(offset, why)| self.error(*offset, why));
        Ok((messages, mistakes.collect()))
    }

    fn error(&self, offset: usize, problem: &impl ToString) -> FileError {
        let ends_line = |&at: &usize| match self.bytes[at..] {
            [b'\r', b'\n', ..] => false,
            [byte, ..] => byte == b'\r' || byte == b'\n',
            [] => false,
        };
        let find_ends = || (0..self.bytes.len()).filter(ends_line).collect();
        let line_ends = self.line_ends.get_or_init(find_ends);
        let line = 1 + line_ends.partition_point(|&end| end < offset);
        FileError::at(self.path, line, None, problem.to_string())
    }
}

#[derive(Default)]
struct Tally {
    /// How many messages met each fate.
    fates: BTreeMap<String, usize>,
    reused: usize,
}

impl Tally {
    fn add(&mut self, outcome: Sequenced) {
        *self
            .fates
            .entry(outcome.disposition.to_string())
            .or_default() += 1;
        self.reused += usize::from(outcome.reused);
    }

    fn total(&self) -> usize {
        self.fates.values().sum()
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "loaded {}", counted(self.total() as u64, "message"))?;
        let joints = std::iter::once(':').chain(std::iter::repeat(','));
        for (joint, (fate, count)) in joints.zip(&self.fates) {
            write!(f, "{joint} {count} {fate}")?;
        }
        match self.reused {
            0 => Ok(()),
            count => write!(f, "; {count} reused another's control id or number"),
        }
    }
}
