mod load;

use std::{path::PathBuf, time::Duration};

use atmiq_client::Client;
use atmiq_engine::config::format_duration;
use atmiq_proto::model::{
    BufferType, Content, FirstNumber, Incident, IncidentKind, MessageId, Name, SequencerStatus,
    StreamStatus, Thread, Timestamp,
};
use atmiq_server::report::listings;
use serde_json::{Value, json};

use crate::cli::{
    Failure, Form,
    support::{
        body,
        confirm::Confirmation,
        table::{self, or_dash},
    },
};

/// Watch sequencers, and move their streams on
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq sequencer list
  atmiq sequencer streams adt --waiting
  atmiq sequencer skip adt sender/GENERAL/LAB
  atmiq sequencer recent adt --kind out_of_sequence --json")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    #[command(flatten)]
    Operate(Operation),
    Load(load::Args),
}

#[derive(clap::Subcommand)]
enum Operation {
    /// List the sequencers and their counters
    #[command(after_help = "Example:\n  atmiq sequencer list --json | jq '.[].duplicated'")]
    List {
        #[command(flatten)]
        form: Form,
    },
    /// List a sequencer's streams, what each waits for, and since when
    #[command(after_help = "Example:\n  atmiq sequencer streams adt --waiting")]
    Streams {
        /// The sequencer
        name: Name,
        /// Only those that hold messages
        #[arg(long)]
        waiting: bool,
        #[command(flatten)]
        form: Form,
    },
    /// List the latest duplicated, expired, out-of-sequence and reused messages
    #[command(after_help = "Example:\n  atmiq sequencer recent adt --kind duplicated")]
    Recent {
        /// The sequencer
        name: Name,
        /// Only one kind: duplicated, expired, out_of_sequence or reused
        #[arg(long, value_parser = parse_kind)]
        kind: Option<IncidentKind>,
        #[command(flatten)]
        form: Form,
    },
    /// Give up the gap that a stream waits on, and release the messages up to its next gap
    #[command(after_help = "Example:\n  atmiq sequencer skip adt sender/GENERAL/LAB")]
    Skip {
        /// The sequencer
        name: Name,
        /// The stream, as `atmiq sequencer streams` shows it
        stream: String,
        /// The gap on the stream's resend thread, not on main
        #[arg(long)]
        resend: bool,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        form: Form,
    },
    /// Release all that a stream holds, and have it start again
    #[command(after_help = "Examples:
  atmiq sequencer reset adt sender/GENERAL/LAB
  atmiq sequencer reset adt sender/GENERAL/LAB --next 5000")]
    Reset {
        /// The sequencer
        name: Name,
        /// The stream, as `atmiq sequencer streams` shows it
        stream: String,
        /// The number to expect, or "adopt" [default: forget the stream]
        #[arg(long, value_name = "N", value_parser = parse_next)]
        next: Option<FirstNumber>,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        form: Form,
    },
    /// Send a message on, past the checks
    #[command(after_help = "Examples:
  atmiq sequencer resend adt \"$(atmiq sequencer recent adt --json | jq -r '.[-1].message_id')\"
  atmiq sequencer resend adt --file admission.hl7")]
    Resend {
        /// The sequencer
        name: Name,
        /// A message that it set aside, as `atmiq sequencer recent` shows it
        #[arg(required_unless_present = "file", conflicts_with_all = ["file", "buffer_type"])]
        message_id: Option<MessageId>,
        /// One message, byte for byte; - is standard input
        #[arg(long)]
        file: Option<PathBuf>,
        /// The file's buffer type: carray, string, json or ubf [default: carray]
        #[arg(long = "type", value_name = "TYPE", value_parser = body::parse_type)]
        buffer_type: Option<BufferType>,
        #[command(flatten)]
        form: Form,
    },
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

/// The same facts for programs and for people.
type Report = (Value, String);

pub fn run(args: Args) -> Result<(), Failure> {
    match args.verb {
        Verb::Operate(operation) => operate(operation),
        Verb::Load(args) => load::run(args),
    }
}

fn operate(operation: Operation) -> Result<(), Failure> {
    let (Operation::List { form }
    | Operation::Streams { form, .. }
    | Operation::Recent { form, .. }
    | Operation::Skip { form, .. }
    | Operation::Reset { form, .. }
    | Operation::Resend { form, .. }) = operation;
    let mut client = Client::connect()?;
    let released = |count: u64| (json!({ "released": count }), format!("released {count}\n"));
    let (value, text) = match operation {
        Operation::List { .. } => list(&client.sequencers()?),
        Operation::Streams { name, waiting, .. } => {
            let mut all = client.sequencer_streams(&name)?;
            all.retain(|stream| !waiting || stream.held > 0);
            streams(&all)
        }
        Operation::Recent { name, kind, .. } => {
            let mut all = client.sequencer_incidents(&name)?;
            all.retain(|incident| kind.is_none_or(|kind| kind == incident.kind));
            recent(&all)
        }
        Operation::Skip {
            name,
            stream,
            resend,
            confirmation,
            ..
        } => {
            confirmation.ask_if_attended(&format!("Give up the gap that {stream} waits on?"))?;
            let thread = if resend { Thread::Resend } else { Thread::Main };
            released(client.skip_gap(&name, &stream, thread)?)
        }
        Operation::Reset {
            name,
            stream,
            next,
            confirmation,
            ..
        } => {
            confirmation
                .ask_if_attended(&format!("Release all that {stream} holds, and reset it?"))?;
            released(client.reset_stream(&name, &stream, next)?)
        }
        Operation::Resend {
            name,
            message_id,
            file,
            buffer_type,
            ..
        } => {
            let sequenced = match message_id {
                Some(id) => client.resend(&name, id)?,
                None => {
                    let body = body::read_body(file.as_deref().filter(|&path| path != "-"))?;
                    client
                        .resend_copy(&name, Content::new(buffer_type.unwrap_or_default(), body))?
                }
            };
            let outcome = sequenced.disposition;
            (json!({ "outcome": outcome }), format!("{outcome}\n"))
        }
    };
    form.print(&value, &text)
}

fn list(sequencers: &[SequencerStatus]) -> Report {
    let entries: Vec<Value> = sequencers.iter().map(listings::sequencer).collect();
    let titles = [
        "NAME",
        "TOTAL",
        "DUPLICATED",
        "EXPIRED",
        "OUT_OF_SEQUENCE",
        "UNNUMBERED",
        "FAILED",
        "STREAMS",
        "HELD",
        "REUSED",
    ];
    let row = |entry: &Value| {
        let cells = titles.iter().map(|title| &entry[title.to_lowercase()]);
        let text = |cell: &Value| cell.as_str().map_or_else(|| cell.to_string(), Into::into);
        cells.map(text).collect()
    };
    let mut text = table::render(titles, entries.iter().map(row));
    for SequencerStatus { name, obstacle, .. } in sequencers {
        text.extend(
            obstacle
                .iter()
                .map(|why| format!("{name} is held up: {why}\n")),
        );
    }
    (entries.into(), text)
}

fn streams(streams: &[StreamStatus]) -> Report {
    let row = |stream: &StreamStatus| {
        let missing = stream.missing.map(|(first, last)| match first == last {
            true => first.to_string(),
            false => format!("{first}-{last}"),
        });
        let left = stream
            .deadline
            .map(|end| end.since(Timestamp::now()).as_secs());
        let left = left.map(|seconds| format_duration(Duration::from_secs(seconds)));
        vec![
            stream.stream.clone(),
            stream.thread.to_string(),
            stream.next.map_or("any".into(), |next| next.to_string()),
            stream.held.to_string(),
            or_dash(missing),
            or_dash(stream.waiting_since.map(Timestamp::to_utc)),
            or_dash(left),
        ]
    };
    let titles = [
        "STREAM", "THREAD", "NEXT", "HELD", "MISSING", "SINCE", "LEFT",
    ];
    let text = table::render(titles, streams.iter().map(row));
    (streams.iter().map(listings::stream).collect(), text)
}

fn recent(incidents: &[Incident]) -> Report {
    let entry = |incident: &Incident| {
        json!({
            "kind": incident.kind,
            "at": incident.at.to_utc(),
            "stream": incident.stream,
            "number": incident.number,
            "control_id": incident.control_id,
            "queue": incident.queue,
            "message_id": incident.message.to_string(),
        })
    };
    let row = |incident: &Incident| {
        vec![
            incident.at.to_utc(),
            incident.kind.to_string(),
            or_dash(incident.stream.as_ref()),
            or_dash(incident.number),
            or_dash(incident.control_id.as_ref()),
            incident.queue.clone(),
            incident.message.to_string(),
        ]
    };
    let titles = [
        "AT",
        "KIND",
        "STREAM",
        "NUMBER",
        "CONTROL_ID",
        "QUEUE",
        "MESSAGE_ID",
    ];
    let text = table::render(titles, incidents.iter().map(row));
    (incidents.iter().map(entry).collect(), text)
}
