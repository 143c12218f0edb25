//! What remove, purge, move, replay and retry share: choose, ask, do it in steps, and say what
//! became of each.

use std::num::NonZeroUsize;

use atmiq_proto::wire::{Changed, MessageAction, MessageFilter, MessageState, QueueCall};
use serde_json::Value;

use super::conditions::Conditions;
use crate::cli::prelude::*;

#[derive(clap::Args)]
pub struct RunOptions {
    /// Say what would be done, and do nothing
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    #[command(flatten)]
    pub confirmation: Confirmation,
    #[command(flatten)]
    pub form: Form,
}

#[derive(clap::Args)]
pub struct Options {
    /// At most this many, from the head of the queue
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    #[command(flatten)]
    pub run: RunOptions,
    #[command(flatten)]
    pub conditions: Conditions,
}

impl Options {
    pub fn apply(&self, queue: &QueuePath, action: MessageAction) -> Result {
        let mut client = Client::connect()?;
        let change = self.choose(&mut client, queue, action)?;
        change.run(&mut client, json!({}))
    }

    pub fn choose<'a>(
        &'a self,
        client: &mut Client,
        queue: &'a QueuePath,
        action: MessageAction,
    ) -> Result<Change<'a>> {
        let asked = self.conditions.to_choice(queue);
        let choice = match action {
            MessageAction::Retry => MessageFilter {
                state: asked.state.or(Some(MessageState::Delayed)),
                // Only a message that has failed has a reason to match.
                reason: Some(asked.reason.unwrap_or_default()),
                ..asked
            },
            // Damaged messages may be all that is left of something, so they must be asked for.
            _ => MessageFilter {
                skips_damaged: asked.state.is_none(),
                ..asked
            },
        };
        Ok(Change {
            options: self,
            queue,
            ids: self.conditions.list(client, queue, &choice, self.limit)?,
            action,
        })
    }
}

pub struct Change<'a> {
    options: &'a Options,
    queue: &'a QueuePath,
    pub ids: Vec<MessageId>,
    action: MessageAction,
}

impl Change<'_> {
    /// `facts` are more for the JSON.
    pub fn run(self, client: &mut Client, mut facts: Value) -> Result {
        let (run, queue, ids, action) = (&self.options.run, self.queue, &self.ids, &self.action);
        // To leave a message that the operator named is a failure.
        let are_named = !self.options.conditions.ids.is_empty();
        let (verb, doing, done) = match &self.action {
            MessageAction::Remove => ("Remove", "removing", "removed"),
            MessageAction::MoveTo(_) => ("Move", "moving", "moved"),
            MessageAction::Replay => ("Replay", "replaying", "replayed"),
            MessageAction::Retry => ("Retry", "retrying", "retried"),
        };
        let (chosen, place) = (self.ids.len() as u64, self.place(client));
        let what = |count| format!("{} {place}", counted(count, "message"));
        facts["chosen"] = json!(chosen);
        let report = |mut facts: Value, verb: &str, changed: &Changed| {
            for (key, count) in listings::changed(changed).as_object().into_iter().flatten() {
                facts[key] = count.clone();
            }
            let text = format!("{verb} {}{}\n", what(changed.done), exceptions(changed));
            run.form.print(&facts, &text)
        };
        if run.dry_run || !run.confirmation.yes {
            let foreseen = client.admin().preview_change(queue, ids, action)?;
            if run.dry_run {
                facts["ids"] = self.ids.iter().map(MessageId::to_string).collect();
                return report(facts, &format!("would {}", verb.to_lowercase()), &foreseen);
            }
            // What is locked now may be free by then, so consent is for all that were chosen.
            if chosen > 0 {
                let question = match exceptions(&foreseen).strip_prefix("; ") {
                    Some(left) => format!("{verb} up to {} (at present {left})?", what(chosen)),
                    None => format!("{verb} {}?", what(chosen)),
                };
                run.confirmation.ask(&question)?;
            }
        }
        let bar = progress::counting(doing, Some(chosen));
        let show = |count| bar.set_position(count);
        let changed = client.admin().change_messages(queue, ids, action, show);
        bar.finish_and_clear();
        if changed.obstacle.is_none() || changed.handled() > 0 || run.form.json {
            report(facts, done, &changed)?;
        }
        if let Some(cause) = changed.obstacle {
            let mut message = format!("stopped early: {cause}");
            if *action == MessageAction::Replay && cause.kind() == ErrorKind::Full {
                message += "; --failed-in chooses those of another queue";
            }
            return Err(Failure::like(&cause, message));
        }
        let left = chosen.saturating_sub(changed.done);
        if are_named && left > 0 {
            fail!("{left} of the {chosen} named could not be {done}");
        }
        Ok(())
    }

    fn place(&self, client: &mut Client) -> String {
        let queue = self.queue;
        match &self.action {
            MessageAction::Remove | MessageAction::Replay => format!("from {queue}"),
            MessageAction::Retry => format!("in {queue}"),
            MessageAction::MoveTo(to) => match client.admin().about_queue(to, QueueCall::Show) {
                // Its name may be a slip.
                Err(cause) if cause.kind() == ErrorKind::UnknownQueue && !self.ids.is_empty() => {
                    format!("from {queue} to a new queue, {to}")
                }
                _ => format!("from {queue} to {to}"),
            },
        }
    }
}

fn exceptions(changed: &Changed) -> String {
    let counts = [
        ("held by a transaction, and left", changed.locked),
        ("damaged, and left", changed.damaged),
        (
            "with no queue to go back to, and left",
            changed.without_origin,
        ),
        ("not waiting for a try", changed.not_waiting),
        ("not in the queue", changed.gone),
    ];
    let counts = counts.into_iter().filter(|&(_, count)| count > 0);
    String::from_iter(counts.map(|(fate, count)| format!("; {count} {fate}")))
}
