use atmiq_proto::wire::{TopicCall, TopicStep};

use crate::cli::{
    prelude::*,
    support::{
        change::RunOptions,
        conditions::{ago, parse_age},
    },
};

/// Purge and delete topics
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  atmiq topic purge orders --older-than 30d
  atmiq topic delete orders --yes")]
pub enum Args {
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

#[derive(clap::Args)]
pub struct Target {
    /// The topic
    topic: Name,
    #[command(flatten)]
    run: RunOptions,
}

const HELD: &str = "a durable subscription has yet to deliver, or what waits for a transaction; \
                    see `atmiq subscriptions` and `atmiq tx list`";

pub fn run(args: Args) -> Result {
    let mut client = Client::connect()?;
    match args {
        Args::Purge { target, older_than } => purge(&mut client, &target, older_than),
        Args::Delete(target) => delete(&mut client, &target),
    }
}

/// Asks for steps until the last, and adds them up in `sum`.
fn work_through(
    client: &mut Client,
    topic: &Name,
    doing: &'static str,
    sum: &mut TopicStep,
    next: impl Fn(&TopicStep) -> TopicCall,
) -> atmiq::Result<()> {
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
    let next = |last: &TopicStep| TopicCall::Count {
        after: last.through,
        before,
    };
    work_through(client, topic, "counting", &mut sum, next)?;
    Ok(sum)
}

fn remove(
    client: &mut Client,
    topic: &Name,
    mut sum: TopicStep,
    next: impl Fn(&TopicStep) -> TopicCall,
) -> Result<TopicStep> {
    work_through(client, topic, "removing", &mut sum, next)
        .map_err(|cause| Failure::like(&cause, format!("{cause}; removed {}", amount(&sum))))?;
    Ok(sum)
}

fn amount(step: &TopicStep) -> String {
    let messages = counted(step.messages, "message");
    format!("{messages} ({})", table::size(step.bytes))
}

fn purge(
    client: &mut Client,
    Target { topic, run }: &Target,
    older_than: Option<Duration>,
) -> Result {
    let chosen = count(client, topic, older_than.map(ago))?;
    let (mut done, through) = (TopicStep::default(), chosen.through);
    if chosen.messages > 0 && !run.dry_run {
        run.confirmation
            .ask(&format!("Remove {} from {topic}?", amount(&chosen)))?;
        done = remove(client, topic, done, |_| TopicCall::Purge { through })?;
    }
    let mut text = match run.dry_run {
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
    run.form.print(&facts, &text)
}

fn delete(client: &mut Client, Target { topic, run }: &Target) -> Result {
    let chosen = count(client, topic, None)?;
    if chosen.is_held {
        fail!("cannot delete topic {topic}: it has messages that {HELD}");
    }
    let records = match chosen.has_records {
        true => " and all its records",
        false => "",
    };
    let what = format!("{topic}, with {}{records}", amount(&chosen));
    let mut facts = json!({ "chosen": chosen.messages, "records": chosen.has_records });
    if run.dry_run {
        return run.form.print(&facts, &format!("would delete {what}\n"));
    }
    run.confirmation.ask(&format!("Delete {what}?"))?;
    let start = TopicStep {
        head: chosen.head,
        ..TopicStep::default()
    };
    let next = |last: &TopicStep| TopicCall::Delete { head: last.head };
    remove(client, topic, start, next)?;
    (facts["deleted"], facts["removed"]) = (json!(topic), json!(chosen.messages));
    run.form.print(&facts, &format!("deleted {what}\n"))
}
