use std::{
    fmt::Display,
    io::{BufRead, BufReader, Cursor, IsTerminal, Read},
};

use atmiq_proto::{format::text, model::LARGEST_MESSAGE};

use crate::cli::{
    prelude::*,
    support::{
        body::parse_type,
        headers::HeaderOptions,
        json_lines::{Joiner, Value, is_utf16, lines_of},
    },
};

const INPUT_BUFFER: usize = 256 << 10;

/// Publish each line of standard input to a topic, and return once all are on disk
///
/// Empty lines are skipped, and JSON may be indented over several. A line that is refused, as one
/// that is not JSON, is reported, the rest go on, and the exit code is 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  echo '{\"id\": 1, \"price\": 10}' | atmiq publish orders
  atmiq publish orders --client loader --first-seq 1 < orders.jsonl    # safe to run again")]
pub struct Args {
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
    headers: HeaderOptions,
    #[command(flatten)]
    form: Form,
}

struct Publisher {
    args: Args,
    headers: Headers,
    stream: Stream,
    /// The first and last line of each message that has not been acknowledged, from sequence id `first`.
    lines: Vec<(usize, usize)>,
    first: u64,
    sent: u64,
    duplicates: u64,
    refused: u64,
}

impl Publisher {
    fn send(&mut self, (line, body): Value) -> Result {
        self.sent += 1;
        let line_ends = body.trim_ascii_end().iter().filter(|&&byte| byte == b'\n');
        let last = line + line_ends.count();
        if last > line && body.trim_ascii_start().starts_with(b"[") {
            let problem = "an array over several lines could be one message or many; \
                           pass it through `jq -c .` for one, or `jq -c '.[]'` for many";
            self.refuse((line, last), problem);
            return Ok(());
        }
        self.lines.push((line, last));
        self.stream.publish(Publication {
            headers: self.headers.clone(),
            is_delta: self.args.delta,
            lifetime: self.args.expire,
            ..Publication::new(self.args.topic.clone(), self.args.buffer_type, body)
        })?;
        Ok(())
    }

    fn refuse(&mut self, (line, last): (usize, usize), problem: impl Display) {
        self.refused += 1;
        let extent = (last > line).then(|| format!(" (lines {line} to {last} are left out)"));
        let extent = extent.unwrap_or_default();
        eprintln!("atmiq: line {line}: {problem}{extent}");
    }

    fn settle(&mut self) -> Result {
        for failed in self.stream.flush()? {
            // Without --first-seq, whoever else used the id sent something else.
            if failed.error.kind() == ErrorKind::Duplicate && self.args.first_seq.is_some() {
                self.duplicates += 1;
            } else {
                let lines = self
                    .lines
                    .get(failed.sequence.wrapping_sub(self.first) as usize);
                self.refuse(lines.copied().unwrap_or_default(), failed.error);
            }
        }
        self.lines.clear();
        self.first = self.stream.next_sequence();
        Ok(())
    }

    fn send_all(&mut self, input: impl Read) -> Result {
        let mut input = BufReader::with_capacity(INPUT_BUFFER, input);
        let bar = (!io::stdin().is_terminal()).then(|| progress::counting("publishing", None));
        let (mut joiner, mut raw, mut number) = (Joiner::default(), Vec::new(), 0);
        loop {
            // The next read may block for long, so nothing is left unsent across it.
            if !input.buffer().contains(&b'\n') {
                self.settle()?;
                bar.iter().for_each(|bar| bar.set_position(self.sent));
            }
            raw.clear();
            let room = LARGEST_MESSAGE.saturating_sub(joiner.bytes_held() as u64);
            let read = (&mut input).take(room).read_until(b'\n', &mut raw);
            if read.map_err(unreadable)? as u64 == room {
                self.settle()?;
                fail!("line {} is too long", number + 1);
            }
            if raw.is_empty() {
                break;
            }
            if self.args.buffer_type == BufferType::Json {
                for line in lines_of(&text::normalize(&raw)) {
                    number += 1;
                    (joiner.add(number, line)).try_for_each(|value| self.send(value))?;
                }
            } else {
                number += 1;
                let body = without_marks(&raw);
                if !body.trim_ascii().is_empty() {
                    self.send((number, body.to_vec()))?;
                }
            }
        }
        joiner.finish().try_for_each(|value| self.send(value))?;
        self.settle()
    }
}

fn unreadable(cause: io::Error) -> Failure {
    Failure::new(format!("cannot read standard input: {cause}"))
}

/// Reads all of an input that is UTF-16.
fn decoded(mut input: impl Read) -> Result<Cursor<Vec<u8>>> {
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes).map_err(unreadable)?;
    let mut text = Cursor::new(text::normalize(&bytes));
    if is_utf16(&mut text).map_err(unreadable)? {
        fail!("the input starts as UTF-16, but is not; nothing was published");
    }
    Ok(text)
}

pub fn run(args: Args) -> Result {
    let mut stream = Stream::open(StreamOptions {
        name: args.client.clone(),
        ..StreamOptions::default()
    })?;
    if let Some(first) = args.first_seq {
        stream.set_next_sequence(first)?;
    }
    let mut publisher = Publisher {
        headers: args.headers.laid_over(Headers::default())?,
        args,
        lines: Vec::new(),
        first: stream.next_sequence(),
        stream,
        sent: 0,
        duplicates: 0,
        refused: 0,
    };
    let (mut input, mut remark) = (io::stdin().lock(), "");
    if is_utf16(&mut input).map_err(unreadable)? {
        remark = " (the input was read as UTF-16)";
        publisher.send_all(decoded(input)?)?;
    } else {
        publisher.send_all(input)?;
    }
    let (duplicates, refused) = (publisher.duplicates, publisher.refused);
    let published = publisher.sent - duplicates - refused;
    let facts = json!({ "published": published, "duplicates": duplicates, "refused": refused });
    publisher.args.form.print(&facts, "")?;
    if duplicates > 0 {
        eprintln!("atmiq: {duplicates} dropped as duplicates");
    }
    if refused > 0 {
        fail!("{refused} refused{remark}; the rest are published");
    }
    Ok(())
}

/// A byte order mark can start any line, once files have been joined.
fn without_marks(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}
