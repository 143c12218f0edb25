use std::{
    io::{self, BufRead, BufReader, IsTerminal, Read},
    time::Duration,
};

use super::{Failure, Form, progress, put::parse_type};
use crate::{
    client::{FailedWrite, Stream, StreamOptions},
    config::parse_duration,
    model::{BufferType, ErrorKind, LARGEST_MESSAGE, Name, Publication},
};

const INPUT_BUFFER: usize = 256 << 10;

/// Publish each line of standard input to a topic, and return once all are on disk
///
/// Empty lines are skipped. A line that is refused is reported, the rest go on, and the exit code is 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  echo '{\"id\": 1, \"price\": 10}' | atmiq publish orders
  atmiq publish orders --client loader --first-seq 1 < orders.jsonl    # safe to run again")]
pub(super) struct Args {
    /// The topic
    topic: Name,
    /// Log on under this name, so that the daemon drops messages that it already has
    #[arg(long, value_name = "NAME")]
    client: Option<Name>,
    /// The first message's sequence id [default: the one after the client's last]
    #[arg(long, value_name = "N", requires = "client", value_parser = clap::value_parser!(u64).range(1..))]
    first_seq: Option<u64>,
    /// Merge each line into its key's record
    #[arg(long)]
    delta: bool,
    /// In a keyed topic, delete each record after this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    expire: Option<Duration>,
    /// The buffer type that a C reader gets: json, string or carray
    #[arg(long = "type", value_name = "TYPE", default_value = "json", value_parser = parse_type)]
    buffer_type: BufferType,
    #[command(flatten)]
    form: Form,
}

#[derive(Default)]
struct Tally {
    /// The line of each message that has not been acknowledged, from sequence id `first`.
    lines: Vec<u64>,
    first: u64,
    sent: u64,
    duplicates: u64,
    refused: u64,
}

impl Tally {
    fn settle(&mut self, stream: &mut Stream) -> Result<(), Failure> {
        for FailedWrite {
            sequence, error, ..
        } in stream.flush()?
        {
            if error.kind() == ErrorKind::Duplicate {
                self.duplicates += 1;
            } else {
                self.refused += 1;
                let line = self
                    .lines
                    .get(sequence.wrapping_sub(self.first) as usize)
                    .unwrap_or(&0);
                eprintln!("atmiq: line {line}: {error}");
            }
        }
        self.lines.clear();
        self.first = stream.next_sequence();
        Ok(())
    }
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut stream = Stream::open(StreamOptions {
        name: args.client,
        ..StreamOptions::default()
    })?;
    args.first_seq
        .map(|first| stream.set_next_sequence(first))
        .transpose()?;
    let mut tally = Tally {
        first: stream.next_sequence(),
        ..Tally::default()
    };
    let mut input = BufReader::with_capacity(INPUT_BUFFER, io::stdin());
    let bar = (!io::stdin().is_terminal()).then(|| progress::counting("publishing", None));
    for number in 1.. {
        // The next read may block for long, so nothing is left unsent across it.
        if !input.buffer().contains(&b'\n') {
            tally.settle(&mut stream)?;
        }
        let mut line = Vec::new();
        let read = (&mut input)
            .take(LARGEST_MESSAGE)
            .read_until(b'\n', &mut line);
        match read.map_err(|cause| Failure::new(format!("cannot read standard input: {cause}")))? {
            0 => break,
            len if len as u64 == LARGEST_MESSAGE => {
                return Err(Failure::new(format!("line {number} is too long")));
            }
            _ if number == 1 && matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
                return Err(Failure::new(
                    "the input is UTF-16; convert it to UTF-8 first",
                ));
            }
            _ => {}
        }
        let body = without_marks(&line);
        if !body.trim_ascii().is_empty() {
            tally.lines.push(number);
            tally.sent += 1;
            bar.iter().for_each(|bar| bar.inc(1));
            stream.publish(Publication {
                is_delta: args.delta,
                lifetime: args.expire,
                ..Publication::new(args.topic.clone(), args.buffer_type, body.to_vec())
            })?;
        }
    }
    tally.settle(&mut stream)?;
    drop(bar);
    let facts = serde_json::json!({
        "published": tally.sent - tally.duplicates - tally.refused,
        "duplicates": tally.duplicates,
        "refused": tally.refused,
    });
    args.form.print(&facts, "")?;
    if tally.duplicates > 0 {
        eprintln!("atmiq: {} dropped as duplicates", tally.duplicates);
    }
    match tally.refused {
        0 => Ok(()),
        count => Err(Failure::new(format!(
            "{count} refused; the rest are published"
        ))),
    }
}

/// A byte order mark can start any line, once files have been joined.
fn without_marks(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}
