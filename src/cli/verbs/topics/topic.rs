use std::time::Duration;

use atmiq_client::Client;
use atmiq_proto::{
    model::{Name, Result, Timestamp},
    wire::{TopicCall, TopicStep},
};
use serde_json::json;

use crate::cli::{
    Failure, Form,
    support::{
        conditions::{ago, parse_age},
        confirm::Confirmation,
        progress, table,
    },
};

/// Purge and delete topics
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq topic purge orders --older-than 30d
  atmiq topic delete orders --yes")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Args)]
struct Target {
    /// The topic
    topic: Name,
    /// Say what would be done, and do nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    form: Form,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Discard the messages in a topic's log
    ///
    /// It spares a keyed topic's records, what a durable subscription has yet to deliver, and what
    /// arrives after it asks.
    #[command(after_help = "Example:\n  atmiq topic purge orders --older-than 30d --yes")]
    Purge {
        #[command(flatten)]
        target: Target,
        /// Only those published at least this long ago, such as 2h
        #[arg(long, value_name = "TIME", value_parser = parse_age)]
        older_than: Option<Duration>,
    },
    /// Delete a topic, its messages and its records
    #[command(after_help = "Example:\n  atmiq topic delete orders --yes")]
    Delete(Target),
}

const HELD: &str = "a durable subscription has yet to deliver, or what waits for a transaction; \
                    see `atmiq subscriptions` and `atmiq tx list`";

pub fn run(args: Args) -> std::result::Result<(), Failure> {
    let mut client = Client::connect()?;
    match args.verb {
        Verb::Purge { target, older_than } => purge(&mut client, &target, older_than),
        Verb::Delete(target) => delete(&mut client, &target),
    }
}

/// Asks for steps until the last, and adds them up in `sum`.
fn work_through(
    client: &mut Client,
    topic: &Name,
    doing: &'static str,
    sum: &mut TopicStep,
    next: impl Fn(&TopicStep) -> TopicCall,
) -> Result<()> {
    let bar = progress::counting(doing, None);
    while !sum.is_done {
        let step = client.admin().about_topic(topic, next(sum))?;
        *sum = TopicStep {
            messages: sum.messages + step.messages,
            bytes: sum.bytes + step.bytes,
            ..step
        };
        bar.set_position(sum.messages);
    }
    Ok(())
}

fn count(client: &mut Client, topic: &Name, before: Option<Timestamp>) -> Result<TopicStep> {
    let mut sum = TopicStep::default();
    work_through(client, topic, "counting", &mut sum, |last| {
        TopicCall::Count {
            after: last.through,
            before,
        }
    })
    .map(|()| sum)
}

fn remove(
    client: &mut Client,
    topic: &Name,
    mut sum: TopicStep,
    next: impl Fn(&TopicStep) -> TopicCall,
) -> Result<TopicStep> {
    match work_through(client, topic, "removing", &mut sum, next) {
        Ok(()) => Ok(sum),
        Err(cause) => Err((cause.kind()).because(format!("{cause}; removed {}", amount(&sum)))),
    }
}

fn amount(step: &TopicStep) -> String {
    let messages = table::counted(step.messages, "message");
    format!("{messages} ({})", table::size(step.bytes))
}

fn purge(
    client: &mut Client,
    target: &Target,
    older_than: Option<Duration>,
) -> std::result::Result<(), Failure> {
    let topic = &target.topic;
    let chosen = count(client, topic, older_than.map(ago))?;
    let (mut done, through) = (TopicStep::default(), chosen.through);
    if chosen.messages > 0 && !target.dry_run {
        (target.confirmation).ask(&format!("Remove {} from {topic}?", amount(&chosen)))?;
        done = remove(client, topic, done, |_| TopicCall::Purge { through })?;
    }
    let mut text = match target.dry_run {
        true => format!("would remove {} from {topic}\n", amount(&chosen)),
        false => format!("removed {} from {topic}\n", amount(&done)),
    };
    if chosen.is_held {
        text += &format!("left what {HELD}\n");
    }
    if chosen.has_records {
        text += "left its records, which `atmiq topic delete` removes\n";
    }
    let facts = json!({
        "chosen": chosen.messages,
        "done": done.messages,
        "bytes": chosen.bytes,
        "held": chosen.is_held,
        "records": chosen.has_records,
    });
    target.form.print(&facts, &text)
}

fn delete(client: &mut Client, target: &Target) -> std::result::Result<(), Failure> {
    let topic = &target.topic;
    let chosen = count(client, topic, None)?;
    if chosen.is_held {
        return Err(Failure::new(format!(
            "cannot delete topic {topic}: it has messages that {HELD}"
        )));
    }
    let records = match chosen.has_records {
        true => " and all its records",
        false => "",
    };
    let what = format!("{topic}, with {}{records}", amount(&chosen));
    let mut facts = json!({ "chosen": chosen.messages, "records": chosen.has_records });
    if target.dry_run {
        return target.form.print(&facts, &format!("would delete {what}\n"));
    }
    target.confirmation.ask(&format!("Delete {what}?"))?;
    let start = TopicStep {
        head: chosen.head,
        ..TopicStep::default()
    };
    remove(client, topic, start, |last| TopicCall::Delete {
        head: last.head,
    })?;
    (facts["deleted"], facts["removed"]) = (json!(topic), json!(chosen.messages));
    target.form.print(&facts, &format!("deleted {what}\n"))
}
