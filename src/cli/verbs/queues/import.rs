mod lines;

use std::collections::HashMap;

use atmiq_proto::wire::ExportedHistory;
use atmiq_server::report::Record;
use indicatif::ProgressBar;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use self::lines::{Lines, Place};
use crate::cli::{prelude::*, support::signals::endings};

const BATCH_LEN: usize = 256;
const BATCH_BYTES: u64 = 4 << 20;

/// Add the messages in a file of JSON Lines to a queue
///
/// Every line is checked before any is loaded. Messages keep all that `atmiq export` wrote but
/// their ids. A line needs only "body". What `atmiq browse --json` prints is taken too.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq import BANK/ERRORQ errors.jsonl
  echo '{\"body\": \"hello\", \"priority\": 90}' | atmiq import QSPACE/GREETINGS")]
pub struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// The file [default: standard input]
    file: Option<PathBuf>,
    /// Start here, to finish an import that stopped early
    #[arg(long, value_name = "N", default_value = "1")]
    from_line: usize,
    /// Pass over this many messages of the page or array that starts on that line
    #[arg(long, value_name = "N", default_value = "0", requires = "from_line")]
    skip: usize,
    #[command(flatten)]
    form: Form,
}

/// A message, and the id that it had.
type Line = (Option<MessageId>, NewMessage, ExportedHistory);

struct Loader {
    client: Client,
    queue: QueuePath,
    batch_bytes: u64,
    bar: ProgressBar,
    interruptions: SignalFd,
    /// The new id of each message that another stands before.
    anchors: HashMap<MessageId, Option<MessageId>>,
    batch: Vec<(Place, Line)>,
    bytes: u64,
    imported: u64,
    expired: u64,
}

pub fn run(args: Args) -> Result {
    let mut client = Client::connect()?;
    let max_size = client.admin().max_message_size()?;
    let convert = |record: Record| record.into_message(max_size);
    let mut lines = Lines::open(args.file.as_deref())?;

    let first = Place {
        line: args.from_line,
        skip: args.skip,
    };

    let (bar, mut anchors) = (progress::counting("checking", None), HashMap::new());
    let checked = lines.for_each(first, convert, |_, (_, message, _)| {
        if let Placement::Before(anchor) = message.placement {
            anchors.insert(anchor, None);
        }
        bar.inc(1);
        Ok(())
    });
    let total = bar.position();
    drop(bar);
    let last_line = checked.map_err(|failure| failure.message + "; nothing was imported")?;
    if args.from_line > last_line.max(1) {
        let name = lines.name.display();
        let length = counted(last_line as u64, "line");
        return Err(Failure::usage(format!(
            "--from-line is past the end: {name} has {length}"
        )));
    }

    // They are taken between batches, when it is known how far the import has come.
    let (endings, flags) = (endings(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC);
    endings.thread_block()?;
    let mut loader = Loader {
        client,
        queue: args.queue,
        batch_bytes: BATCH_BYTES.min(max_size),
        bar: progress::counting("importing", Some(total)),
        interruptions: SignalFd::with_flags(&endings, flags)?,
        anchors,
        batch: Vec::new(),
        bytes: 0,
        imported: 0,
        expired: 0,
    };
    lines.for_each(first, convert, |place, line| loader.add(place, line))?;
    loader.send()?;
    loader.bar.finish_and_clear();
    let (imported, expired, queue) = (loader.imported, loader.expired, loader.queue);
    let mut text = format!("imported {} to {queue}", counted(imported, "message"));
    if expired > 0 {
        text += &format!("; left out {expired} whose `expires_at` has passed");
    }
    let facts = json!({ "imported": imported, "expired": expired });
    args.form.print(&facts, &(text + "\n"))
}

impl Loader {
    fn add(&mut self, place: Place, mut line: Line) -> Result {
        let message = &mut line.1;
        if matches!(message.expiry, Expiry::When(When::At(time)) if time <= Timestamp::now()) {
            self.expired += 1;
            return Ok(());
        }
        let size = message.size() as u64;
        let needs_id = matches!(message.placement, Placement::Before(_));
        if needs_id || self.batch.len() == BATCH_LEN || self.bytes + size > self.batch_bytes {
            self.send()?;
        }
        if let Placement::Before(anchor) = message.placement {
            let new_id = self.anchors.get(&anchor).copied().flatten();
            message.placement = new_id.map_or(Placement::InOrder, Placement::Before);
        }
        self.bytes += size;
        self.batch.push((place, line));
        Ok(())
    }

    fn state_before(&self, place: Place) -> String {
        let messages = counted(self.imported, "message");
        match self.imported {
            0 => "nothing was imported".to_owned(),
            _ => format!("imported {messages}; go on with {}", place.options()),
        }
    }

    fn send(&mut self) -> Result {
        self.bytes = 0;
        while let Some(&(place, _)) = self.batch.first() {
            if let Ok(Some(_)) = self.interruptions.read_signal() {
                fail!("interrupted; {}", self.state_before(place));
            }
            let messages =
                (self.batch.iter()).map(|(_, (_, message, past))| (message.clone(), past.clone()));
            let (ids, obstacle) = self.client.admin().import(&self.queue, messages.collect());
            let done = self.batch.drain(..ids.len().min(self.batch.len()));
            for ((_, (old_id, ..)), id) in done.zip(ids) {
                if let Some(anchor) = old_id.and_then(|old| self.anchors.get_mut(&old)) {
                    *anchor = Some(id);
                }
                self.imported += 1;
            }
            self.bar.set_position(self.imported + self.expired);
            let last = self.batch.last().map(|&(place, _)| place);
            let Some((cause, (place, (_, message, _)))) = obstacle.zip(self.batch.first_mut())
            else {
                continue;
            };
            // The message that it stood before has been taken already.
            if cause.kind() == ErrorKind::UnknownMessage && message.placement != Placement::InOrder
            {
                message.placement = Placement::InOrder;
                continue;
            }
            let (place, before) = (*place, counted(self.imported, "message"));
            let state = match last.filter(|_| cause.kind().outcome_is_unknown()) {
                Some(last) => format!("imported {before}, and perhaps {place} to {last}"),
                None => self.state_before(place),
            };
            return Err(Failure::like(&cause, format!("{place}: {cause}; {state}")));
        }
        Ok(())
    }
}
