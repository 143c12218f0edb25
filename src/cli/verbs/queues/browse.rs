use std::fmt::Write;

use atmiq_proto::wire::{Cursor, MessageState};
use atmiq_server::report::{Detail, Page, Shown, correlation_text, escape, parse_cursor};

use crate::cli::{prelude::*, support::conditions::Conditions};

const BRIEF_BYTES: u64 = 1 << 20;
const BRIEF_LINES: usize = 12;
/// Of a hex dump: one line more than is shown, to tell that there is more.
const BRIEF_DUMP: usize = 16 * (BRIEF_LINES + 1);
const BRIEF_WIDTH: usize = 160;

/// Show a page of a queue's messages, and take none
///
/// Locked and damaged messages come first, then ready ones in order of delivery, then those that
/// wait for their groups, then delayed ones.
/// UBF fields are named from the tables in FIELDTBLS and FLDTBLDIR.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq browse BANK/PAYMENTS
  atmiq browse BANK/PAYMENTS --filter \"region = 'north' AND /amount > 100\"
  atmiq browse BANK/ERRORQ --failed-in PAYMENTS --limit 1 --full
  atmiq browse BANK/PAYMENTS --state delayed --json | jq -r '.messages[].not_before'")]
pub struct Args {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    /// How many a page has
    #[arg(long, value_name = "N", default_value = "10", conflicts_with = "ids")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Go on from the end of an earlier page
    #[arg(long, value_name = "PLACE", value_parser = parse_cursor, conflicts_with = "ids")]
    after: Option<Cursor>,
    /// Show whole bodies
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    form: Form,
    #[command(flatten)]
    conditions: Conditions,
}

pub fn run(args: Args) -> Result {
    let (mut client, queue, ids) = (Client::connect()?, &args.queue, &args.conditions.ids);
    let is_full = args.full || !ids.is_empty();
    let mut detail = Detail::up_to(if is_full { u64::MAX } else { BRIEF_BYTES });
    if !is_full && !args.form.json {
        detail.largest_dump = BRIEF_DUMP;
    }
    let page = if ids.is_empty() {
        let choice = args.conditions.to_choice(queue);
        let size = (args.limit.into(), detail);
        Page::starting(&mut client, queue, &choice, args.after, size)?
    } else {
        Page::of(&mut client, queue, ids, detail)?
    };
    let described = page.messages.iter().filter(|_| !args.form.json);
    let mut blocks: Vec<_> = described.map(|one| describe(one, is_full)).collect();
    blocks.extend((page.next.as_ref()).map(|place| format!("For more, add: --after {place}\n")));
    if blocks.is_empty() && ids.is_empty() {
        blocks.push("no messages\n".to_owned());
    }
    args.form.print(&page, &blocks.join("\n"))?;
    let is_shown = |id| page.messages.iter().any(|one| one.browsed.message.id == id);
    if let Some(id) = ids.iter().find(|&&id| !is_shown(id)) {
        Err(ErrorKind::NoMessage.because(format!("{queue} has no message {id}")))?;
    }
    Ok(())
}

fn describe(shown: &Shown, is_full: bool) -> String {
    let mut text = format!("{}\n", shown.browsed.message.id);
    for line in facts(shown) {
        _ = writeln!(text, "  {}", escape(&line));
    }
    let most = if is_full { usize::MAX } else { BRIEF_LINES };
    let mut lines = shown.readable.text.lines();
    for line in lines.by_ref().take(most) {
        _ = match is_full {
            true => writeln!(text, "  | {line}"),
            false => writeln!(text, "  | {}", table::clip(line, BRIEF_WIDTH)),
        };
    }
    if shown.cut || lines.next().is_some() {
        text.push_str("  and more, which --full shows\n");
    }
    text
}

fn facts(shown: &Shown) -> Vec<String> {
    let (message, state) = (&shown.browsed.message, shown.browsed.state);
    let (content, age) = (&message.content, table::seconds(shown.age_seconds));
    if state == MessageState::Damaged {
        return vec![format!("damaged, {age} old: it cannot be read")];
    }
    let (kind, size) = (
        content.buffer_type.name(),
        table::size(shown.browsed.size.into()),
    );
    let corrid = message.correlation.as_ref().map(correlation_text);
    let corrid = corrid.map(|id| id.unwrap_or_else(|hex| format!("0x{hex}")));
    let priority = Some(message.priority).filter(|&own| own != Priority::default());
    let due = (message.not_before).filter(|_| state == MessageState::Delayed);
    let lines = [
        vec![
            Some(format!("{state:?}, {age} old").to_lowercase()),
            Some(format!("{kind} of {size}")),
            (message.durability == Durability::Volatile).then(|| "volatile".to_owned()),
            Some(format!("from {}", message.sender)),
        ],
        vec![
            corrid.map(|id| format!("corrid {id}")),
            (message.group.as_ref()).map(|group| format!("group {group}")),
            (message.unique_id.as_ref()).map(|id| format!("unique id {id}")),
            priority.map(|own| format!("priority {}", own.get())),
            due.map(|at| format!("due {}", at.to_utc())),
            (message.expires_at).map(|at| format!("expires {}", at.to_utc())),
            (content.reply_queue.as_ref()).map(|queue| format!("reply to {queue}")),
            (content.failure_queue.as_ref()).map(|queue| format!("failure to {queue}")),
        ],
        Vec::from_iter(shown.readable.headers.iter().cloned().map(Some)),
        vec![
            message.failure_reason.as_ref().map(|reason| {
                match (&message.failed_in, message.failures) {
                    (Some(origin), 0) => format!("failed in {origin}: {reason}"),
                    (_, 0) => format!("failed elsewhere: {reason}"),
                    (_, count) => format!("failed {}: {reason}", counted(count.into(), "time")),
                }
            }),
            (shown.browsed.holds_group).then(|| "its group waits for it".to_owned()),
        ],
    ];
    let lines = lines.map(|parts| parts.into_iter().flatten().collect::<Vec<_>>().join(", "));
    lines.into_iter().filter(|line| !line.is_empty()).collect()
}
