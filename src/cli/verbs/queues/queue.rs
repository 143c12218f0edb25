use std::collections::BTreeMap;

use atmiq_engine::config::setting_to_json;
use atmiq_proto::wire::{MessageAction, MessageFilter, QueueCall, QueueReply, Setting};

use crate::cli::prelude::*;

/// Show, create, change, pause and delete queues
///
/// What is set here is stored, lasts across restarts, and goes ahead of the configuration file.
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  atmiq queue create BANK/PAYMENTS forward_to=PAY tries=3 retry_wait=10s
  atmiq queue pause BANK/PAYMENTS
  atmiq queue show BANK/PAYMENTS")]
pub enum Args {
    /// Show a queue's counts and all its settings
    #[command(
        after_help = "Example:\n  atmiq queue show BANK/PAYMENTS --json | jq .settings.tries"
    )]
    Show(Target),
    /// Make a queue, also in a space that makes none on first use
    #[command(after_help = "Example:\n  atmiq queue create BANK/PAYMENTS forward_to=PAY tries=3")]
    Create {
        #[command(flatten)]
        target: Target,
        /// Keys as in the configuration file; `atmiq queue show` lists them
        #[arg(value_name = "KEY=VALUE", value_parser = parse_setting)]
        settings: Vec<(String, String)>,
    },
    /// Change a queue's settings, at once
    #[command(after_help = "Examples:
  atmiq queue set BANK/PAYMENTS workers=8 high_depth=10000
  atmiq queue set BANK/PAYMENTS --unset workers")]
    Set {
        #[command(flatten)]
        target: Target,
        /// Keys as in the configuration file; `atmiq queue show` lists them
        #[arg(value_name = "KEY=VALUE", value_parser = parse_setting, required_unless_present = "unset")]
        settings: Vec<(String, String)>,
        /// Give this key back to the configuration file; may be repeated
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
    },
    /// Stop a queue's deliveries. It still takes messages
    #[command(after_help = "Example:\n  atmiq queue pause BANK/PAYMENTS")]
    Pause(Target),
    /// Deliver from a paused queue again
    #[command(after_help = "Example:\n  atmiq queue resume BANK/PAYMENTS")]
    Resume(Target),
    /// Delete a queue, its settings and its messages
    #[command(after_help = "Example:\n  atmiq queue delete BANK/PARKED --yes")]
    Delete {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The queue
    #[arg(value_name = "SPACE/QUEUE")]
    queue: QueuePath,
    #[command(flatten)]
    form: Form,
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = (text.split_once('=')).ok_or("write it as KEY=VALUE, such as tries=3")?;
    let value = value.trim();
    // As it would be copied from the file.
    let unquoted = (value.strip_prefix('"')).and_then(|rest| rest.strip_suffix('"'));
    Ok((key.trim().to_owned(), unquoted.unwrap_or(value).to_owned()))
}

fn by_key<V>(pairs: impl IntoIterator<Item = (String, V)>) -> Result<BTreeMap<String, V>> {
    let mut all = BTreeMap::new();
    for (key, value) in pairs {
        if all.insert(key.clone(), value).is_some() {
            return Err(Failure::usage(format!("{key} is given twice")));
        }
    }
    Ok(all)
}

pub fn run(args: Args) -> Result {
    let (Target { queue, form }, call, done) = match args {
        Args::Show(target) => (target, QueueCall::Show, None),
        Args::Create { target, settings } => (
            target,
            QueueCall::Create(by_key(settings)?),
            Some("created"),
        ),
        Args::Set {
            target,
            settings,
            unset,
        } => {
            let set = settings.into_iter().map(|(key, value)| (key, Some(value)));
            let changes = by_key(set.chain(unset.into_iter().map(|key| (key, None))))?;
            (target, QueueCall::Set(changes), Some("changed"))
        }
        Args::Pause(target) => (target, QueueCall::SetPaused(true), Some("paused")),
        Args::Resume(target) => (target, QueueCall::SetPaused(false), Some("resumed")),
        Args::Delete {
            target,
            confirmation,
        } => return delete(target, &confirmation),
    };
    let reply = Client::connect()?.admin().about_queue(&queue, call)?;
    let mut facts = json!(reply.status);
    let settings = reply.settings.iter();
    let pair = |s: &Setting| (s.key.clone(), setting_to_json(&s.key, &s.value));
    facts["settings"] = settings.clone().map(pair).collect();
    facts["set_by_command"] = (settings.filter(|s| s.is_stored).map(|s| json!(s.key))).collect();
    facts["ignored"] = json!(reply.ignored);
    let text = done.map_or_else(|| describe(&reply), |done| format!("{done} {queue}\n"));
    form.print(&facts, &text)
}

const COLUMNS: &[Column<Setting>] = &[
    ("KEY", |s| s.key.clone()),
    ("VALUE", |s| s.value.clone()),
    ("SET_BY", |s| {
        if s.is_stored { "command" } else { "" }.into()
    }),
];

fn describe(reply: &QueueReply) -> String {
    let (status, ignored) = (&reply.status, &reply.ignored);
    let oldest = status.oldest_seconds.map(table::seconds);
    let counts = format!(
        "{}/{}{}\n\
         depth {}: {} ready, {} blocked, {} delayed, {} locked, {} damaged; {}, oldest {}, {} waiting\n\
         since the start: {} enqueued, {} repeated, {} dequeued, {} expired, {} failed\n\n",
        status.space,
        status.queue,
        if status.paused { " is paused" } else { "" },
        status.depth,
        status.ready,
        status.blocked,
        status.delayed,
        status.locked,
        status.damaged,
        table::size(status.bytes),
        table::or_dash(oldest),
        counted(status.waiting, "reader"),
        status.enqueued,
        status.repeats,
        status.dequeued,
        status.expired,
        status.failures,
    );
    let mut text = counts + &table::render(&reply.settings, COLUMNS);
    if !ignored.is_empty() {
        text += "\nSet by command, but not used, since the file contradicts them:\n";
        for (key, value) in ignored {
            text += &format!("  {key}={}\n", table::escape(value));
        }
    }
    text
}

fn delete(Target { queue, form }: Target, confirmation: &Confirmation) -> Result {
    let mut client = Client::connect()?;
    let mut admin = client.admin();
    admin.about_queue(&queue, QueueCall::Delete { for_real: false })?;
    let ids = admin.chosen_ids(&queue, &MessageFilter::default(), usize::MAX)?;
    let messages = counted(ids.len() as u64, "message");
    confirmation.ask(&format!("Delete {queue}, with {messages}?"))?;
    let bar = progress::counting("removing", Some(ids.len() as u64));
    let show = |count| bar.set_position(count);
    let changed = admin.change_messages(&queue, &ids, &MessageAction::Remove, show);
    drop(bar);
    let removed = counted(changed.done, "message");
    let deleted = match changed.obstacle {
        Some(cause) => Err(cause),
        None => admin.about_queue(&queue, QueueCall::Delete { for_real: true }),
    };
    deleted.map_err(|cause| Failure::like(&cause, format!("{cause}; removed {removed}")))?;
    let facts = json!({ "deleted": queue.to_string(), "removed": changed.done });
    form.print(&facts, &format!("deleted {queue}, with {removed}\n"))
}
