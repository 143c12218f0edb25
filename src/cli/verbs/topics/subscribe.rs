use atmiq_client::stores::{BookmarkStore, DaemonBookmarks};
use atmiq_proto::model::parse_time;
use atmiq_server::report::{Reader, escape_json};

use crate::cli::{prelude::*, support::body::write_lines};

/// The daemon's bookmark store for `--resume`.
const STORE: &str = "atmiq subscribe";

/// Print a topic's messages, one body a line
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq subscribe orders --from epoch --until-completed
  atmiq subscribe orders --filter '/price > 100' --resume auditor")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Where to start: epoch, now, a bookmark, or a UTC time such as 2026-01-31T09:00:00 [default: now]
    #[arg(long, value_name = "START", value_parser = parse_start)]
    from: Option<Start>,
    /// Keep the position in the daemon under this name, and go on from it. A new name starts at the epoch, or at --from
    #[arg(long, value_name = "NAME")]
    resume: Option<Name>,
    /// Forget the position of --resume first, as when retention has passed it
    #[arg(long, requires = "resume")]
    reset: bool,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop when the replay is over
    #[arg(long)]
    until_completed: bool,
    /// Start each line with the message's bookmark and a tab
    #[arg(long, conflicts_with = "json")]
    bookmarks: bool,
    #[command(flatten)]
    form: Form,
}

#[derive(clap::Args)]
pub struct Selection {
    /// The topic
    topic: String,
    /// Read TOPIC as a regular expression
    #[arg(long)]
    regex: bool,
    /// Only messages that pass this, such as "/price > 100"
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,
}

impl Selection {
    pub fn subscription(self, id: Option<Name>, start: Start) -> Result<Subscription> {
        let topics = match self.regex {
            true => Topics::Matching(self.topic),
            false => Topics::Named(self.topic.parse()?),
        };
        let id = id.map_or_else(|| "command".parse(), Ok)?;
        let filter = self.filter.as_deref().map(Into::into);
        Ok(Subscription {
            filter,
            ..Subscription::new(id, topics, start)
        })
    }
}

fn parse_start(text: &str) -> Result<Start, &'static str> {
    // AMPS writes a time as YYYYmmddTHHMMSS.
    let mut spelled = text.to_owned();
    if text.is_ascii() && text.len() >= 13 && &text[8..9] == "T" {
        for (at, mark) in [(13, ':'), (11, ':'), (6, '-'), (4, '-')] {
            spelled.insert(at, mark);
        }
    }
    match text.to_lowercase().as_str() {
        "epoch" => Ok(Start::Epoch),
        "now" => Ok(Start::Now),
        _ => (text.parse().ok().map(Start::After))
            .or_else(|| parse_time(&spelled).map(Start::Time))
            .ok_or("write epoch, now, a bookmark, or a UTC time such as 2026-01-31T09:00:00"),
    }
}

/// Makes one line of each message.
pub struct Printer {
    as_json: bool,
    reader: Reader,
}

impl Printer {
    pub fn new(form: Form) -> Self {
        Self {
            as_json: form.json,
            reader: Reader::default(),
        }
    }

    /// Line breaks in a body become blanks, which leaves JSON the same JSON.
    pub fn append(&self, output: &mut Vec<u8>, message: &Delivery) {
        if self.as_json {
            let line = escape_json(listings::delivery(message).to_string()) + "\n";
            return output.extend(line.bytes());
        }
        let is_ubf = message.buffer_type == BufferType::Ubf;
        let text = is_ubf.then(|| self.reader.ubf_text(&message.data));
        let text = text.flatten();
        let body = (text.as_ref()).map_or(&message.data[..], |text| text.trim_end().as_bytes());
        output.extend(body.iter().map(|&byte| match byte {
            b'\n' | b'\r' => b' ',
            other => other,
        }));
        output.push(b'\n');
    }
}

pub fn run(args: Args) -> Result {
    let mut client = Client::connect()?;
    let mut store = DaemonBookmarks::new(STORE.parse()?);
    if args.reset {
        store.with(&mut client).purge(args.resume.as_ref())?;
    }
    let recall = |name| store.with(&mut client).most_recent(name);
    let resumed = args.resume.as_ref().map(recall).transpose()?;
    let start = match resumed {
        Some(Some(bookmark)) => Start::After(bookmark),
        Some(None) => args.from.unwrap_or(Start::Epoch),
        None => args.from.unwrap_or(Start::Now),
    };
    let mut stream = Stream::open(StreamOptions::default())?;
    let acks = Acks::COMPLETED | resumed.map_or(Acks::NONE, |_| Acks::PERSISTED);
    let subscription = args.selection.subscription(args.resume.clone(), start)?;
    stream.subscribe(subscription, acks)?;

    let (mut left, mut output) = (args.count.unwrap_or(u64::MAX), Vec::new());
    let printer = Printer::new(args.form);
    let mut reached: Option<Bookmark> = None;
    while left > 0 {
        let event = stream.next(None)?;
        match &event {
            Some(Event::Message(message)) => {
                if args.bookmarks {
                    output.extend(format!("{}\t", message.bookmark).bytes());
                }
                printer.append(&mut output, message);
                (left, reached) = (left - 1, Some(message.bookmark));
            }
            Some(Event::Ack(ack)) => {
                warn_of_damage(ack);
                reached = reached.max(ack.bookmark);
                left *= u64::from(!(args.until_completed && ack.kind == Acks::COMPLETED));
            }
            Some(Event::Ended(..)) => left = 0,
            _ => {}
        }
        if left == 0 || !stream.has_event() {
            // The position moves only once the lines are out, so a crash repeats and never skips.
            if !write_lines(&mut output)? {
                break;
            }
            if let Some((name, bookmark)) = args.resume.as_ref().zip(reached.take()) {
                store.with(&mut client).persisted(name, bookmark)?;
            }
        }
        if let Some(Event::Ended(_, cause)) = event {
            return Err(cause.into());
        }
    }
    Ok(())
}

/// Says whether the ack tells of a message that was left out.
pub fn warn_of_damage(ack: &Ack) -> bool {
    let damage = (ack.status.as_ref().err()).filter(|error| error.kind() == ErrorKind::Damaged);
    damage.inspect(|it| eprintln!("atmiq: {it}")).is_some()
}
