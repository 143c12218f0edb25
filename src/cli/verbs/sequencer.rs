mod load;

use atmiq_engine::config::format_duration;

use crate::cli::{
    prelude::*,
    support::{body, table::or_dash},
};

/// Watch sequencers, and move their streams on
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  atmiq sequencer list
  atmiq sequencer streams adt --waiting
  atmiq sequencer skip adt sender/GENERAL/LAB
  atmiq sequencer recent adt --kind out_of_sequence --json")]
pub enum Args {
    /// List the sequencers and their counters
    #[command(after_help = "Example:\n  atmiq sequencer list --json | jq '.[].duplicated'")]
    List(Form),
    /// List a sequencer's streams, what each waits for, and since when
    #[command(after_help = "Example:\n  atmiq sequencer streams adt --waiting")]
    Streams {
        #[command(flatten)]
        target: Target,
        /// Only those that hold messages
        #[arg(long)]
        waiting: bool,
    },
    /// List the latest duplicated, expired, out-of-sequence and reused messages
    #[command(after_help = "Example:\n  atmiq sequencer recent adt --kind duplicated")]
    Recent {
        #[command(flatten)]
        target: Target,
        /// Only one kind: duplicated, expired, out_of_sequence or reused
        #[arg(long, value_parser = parse_kind)]
        kind: Option<IncidentKind>,
    },
    /// Give up the gap that a stream waits on, and release the messages up to its next gap
    #[command(after_help = "Example:\n  atmiq sequencer skip adt sender/GENERAL/LAB")]
    Skip {
        #[command(flatten)]
        order: Order,
        /// The gap on the stream's resend thread, not on main
        #[arg(long)]
        resend: bool,
    },
    /// Release all that a stream holds, and have it start again
    #[command(after_help = "Examples:
  atmiq sequencer reset adt sender/GENERAL/LAB
  atmiq sequencer reset adt sender/GENERAL/LAB --next 5000")]
    Reset {
        #[command(flatten)]
        order: Order,
        /// The number to expect, or "adopt" [default: forget the stream]
        #[arg(long, value_name = "N", value_parser = parse_next)]
        next: Option<FirstNumber>,
    },
    /// Send a message on, past the checks
    #[command(after_help = "Examples:
  atmiq sequencer resend adt \"$(atmiq sequencer recent adt --json | jq -r '.[-1].message_id')\"
  atmiq sequencer resend adt --file admission.hl7")]
    Resend {
        #[command(flatten)]
        target: Target,
        /// A message that it set aside, as `atmiq sequencer recent` shows it
        #[arg(required_unless_present = "file", conflicts_with_all = ["file", "buffer_type"])]
        message_id: Option<MessageId>,
        /// One message, byte for byte; - is standard input
        #[arg(long)]
        file: Option<PathBuf>,
        /// The file's buffer type: carray, string, json or ubf [default: carray]
        #[arg(long = "type", value_name = "TYPE", value_parser = body::parse_type)]
        buffer_type: Option<BufferType>,
    },
    Load(load::Args),
}

#[derive(clap::Args)]
pub struct Target {
    /// The sequencer
    name: Name,
    #[command(flatten)]
    form: Form,
}

#[derive(clap::Args)]
pub struct Order {
    #[command(flatten)]
    target: Target,
    /// The stream, as `atmiq sequencer streams` shows it
    stream: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

fn parse_kind(text: &str) -> Result<IncidentKind, &'static str> {
    serde_json::from_value(text.replace('-', "_").into())
        .map_err(|_| "write duplicated, expired, out_of_sequence or reused")
}

fn parse_next(text: &str) -> Result<FirstNumber, &'static str> {
    match text {
        "adopt" => Ok(FirstNumber::Adopt),
        _ => (text.parse().map(FirstNumber::Exactly)).map_err(|_| "write a number, or adopt"),
    }
}

pub fn run(args: Args) -> Result {
    match args {
        Args::Load(args) => load::run(args),
        Args::List(form) => list(form),
        Args::Streams { target, waiting } => {
            let mut all = Client::connect()?.sequencer_streams(&target.name)?;
            all.retain(|stream| !waiting || stream.held > 0);
            target.form.print_table(&all, listings::stream, STREAMS)
        }
        Args::Recent { target, kind } => {
            let mut all = Client::connect()?.sequencer_incidents(&target.name)?;
            all.retain(|incident| kind.is_none_or(|kind| kind == incident.kind));
            target.form.print_table(&all, listings::incident, INCIDENTS)
        }
        Args::Skip { order, resend } => {
            let question = format!("Give up the gap that {} waits on?", order.stream);
            let thread = if resend { Thread::Resend } else { Thread::Main };
            order.give(&question, |client, name, stream| {
                client.skip_gap(name, stream, thread)
            })
        }
        Args::Reset { order, next } => {
            let question = format!("Release all that {} holds, and reset it?", order.stream);
            order.give(&question, |client, name, stream| {
                client.reset_stream(name, stream, next)
            })
        }
        Args::Resend {
            target,
            message_id,
            file,
            buffer_type,
        } => {
            let mut client = Client::connect()?;
            let sequenced = match message_id {
                Some(id) => client.resend(&target.name, id)?,
                None => {
                    let body = body::read_body(file.as_deref())?;
                    let content = Content::new(buffer_type.unwrap_or_default(), body);
                    client.resend_copy(&target.name, content)?
                }
            };
            let outcome = sequenced.disposition;
            (target.form).print(&json!({ "outcome": outcome }), &format!("{outcome}\n"))
        }
    }
}

impl Order {
    fn give(
        &self,
        question: &str,
        release: impl FnOnce(&mut Client, &Name, &str) -> atmiq::Result<u64>,
    ) -> Result {
        let mut client = Client::connect()?;
        self.confirmation.ask_if_attended(question)?;
        let count = release(&mut client, &self.target.name, &self.stream)?;
        let facts = json!({ "released": count });
        self.target
            .form
            .print(&facts, &format!("released {count}\n"))
    }
}

fn list(form: Form) -> Result {
    let all = Client::connect()?.sequencers()?;
    let mut text = table::render(&all, SEQUENCERS);
    for SequencerStatus { name, obstacle, .. } in &all {
        if let Some(why) = obstacle {
            text += &format!("{name} is held up: {why}\n");
        }
    }
    form.print(&Vec::from_iter(all.iter().map(listings::sequencer)), &text)
}

const SEQUENCERS: &[Column<SequencerStatus>] = &[
    ("NAME", |s| s.name.to_string()),
    ("TOTAL", |s| s.counters.total.to_string()),
    ("DUPLICATED", |s| s.counters.duplicated.to_string()),
    ("EXPIRED", |s| s.counters.expired.to_string()),
    ("OUT_OF_SEQUENCE", |s| {
        s.counters.out_of_sequence.to_string()
    }),
    ("UNNUMBERED", |s| s.counters.unnumbered.to_string()),
    ("FAILED", |s| s.counters.failed.to_string()),
    ("STREAMS", |s| s.streams.to_string()),
    ("HELD", |s| s.held.to_string()),
    ("REUSED", |s| s.counters.reused.to_string()),
];

const STREAMS: &[Column<StreamStatus>] = &[
    ("STREAM", |s| s.stream.clone()),
    ("THREAD", |s| s.thread.to_string()),
    ("NEXT", |s| {
        s.next.map_or("any".into(), |next| next.to_string())
    }),
    ("HELD", |s| s.held.to_string()),
    ("MISSING", |s| match s.missing {
        Some((first, last)) if first != last => format!("{first}-{last}"),
        gap => or_dash(gap.map(|(only, _)| only)),
    }),
    ("SINCE", |s| or_dash(s.waiting_since.map(Timestamp::to_utc))),
    ("LEFT", |s| {
        let left = s.deadline.map(|end| end.since(Timestamp::now()).as_secs());
        or_dash(left.map(Duration::from_secs).map(format_duration))
    }),
];

const INCIDENTS: &[Column<Incident>] = &[
    ("AT", |i| i.at.to_utc()),
    ("KIND", |i| i.kind.to_string()),
    ("STREAM", |i| or_dash(i.stream.as_ref())),
    ("NUMBER", |i| or_dash(i.number)),
    ("CONTROL_ID", |i| or_dash(i.control_id.as_ref())),
    ("QUEUE", |i| i.queue.clone()),
    ("MESSAGE_ID", |i| i.message.to_string()),
];
