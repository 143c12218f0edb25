//! What remove, purge, move, replay and retry share: ask, do it in steps, and say what became of each.

use serde_json::{Value, json};

use super::{Failure, Form, confirm::Confirmation, progress, table::counted};
use crate::{
    client::Client,
    model::{ErrorKind, MessageId, QueuePath},
    report::listings,
    wire::{Changed, QueueCall, Treatment},
};

#[derive(clap::Args)]
pub(super) struct Manner {
    /// Say what would be done, and do nothing
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    pub form: Form,
}

pub(super) struct Change<'a> {
    pub queue: &'a QueuePath,
    pub ids: &'a [MessageId],
    /// Whether the operator gave the ids, so that leaving any is a failure.
    pub are_named: bool,
    pub treatment: Treatment,
}

impl Change<'_> {
    /// `facts` are more for the JSON.
    pub fn run(
        self,
        client: &mut Client,
        manner: &Manner,
        mut facts: Value,
    ) -> Result<(), Failure> {
        let (verb, doing, done) = match &self.treatment {
            Treatment::Remove => ("Remove", "removing", "removed"),
            Treatment::MoveTo(_) => ("Move", "moving", "moved"),
            Treatment::Replay => ("Replay", "replaying", "replayed"),
            Treatment::Retry => ("Retry", "retrying", "retried"),
        };
        let (chosen, place) = (self.ids.len() as u64, self.place(client));
        let what = |count| format!("{} {place}", counted(count, "message"));
        facts["chosen"] = json!(chosen);
        let report = |mut facts: Value, verb: &str, changed: &Changed| {
            for (key, count) in listings::changed(changed).as_object().into_iter().flatten() {
                facts[key] = count.clone();
            }
            let text = format!("{verb} {}{}\n", what(changed.done), exceptions(changed));
            manner.form.print(&facts, &text)
        };
        if manner.dry_run || !manner.confirmation.yes {
            let foreseen = client.preview_change(self.queue, self.ids, &self.treatment)?;
            if manner.dry_run {
                facts["ids"] = self.ids.iter().map(MessageId::to_string).collect();
                return report(facts, &format!("would {}", verb.to_lowercase()), &foreseen);
            }
            // What is locked now may be free by then, so consent is for all that were chosen.
            if chosen > 0 {
                let question = match exceptions(&foreseen).strip_prefix("; ") {
                    Some(left) => format!("{verb} up to {} (at present {left})?", what(chosen)),
                    None => format!("{verb} {}?", what(chosen)),
                };
                manner.confirmation.ask(&question)?;
            }
        }
        let bar = progress::counting(doing, Some(chosen));
        let changed = client.change_messages(self.queue, self.ids, &self.treatment, |count| {
            bar.set_position(count)
        });
        bar.finish_and_clear();
        if changed.obstacle.is_none() || changed.handled() > 0 || manner.form.json {
            report(facts, done, &changed)?;
        }
        match changed.obstacle {
            Some(cause) => {
                let is_one_origin =
                    self.treatment == Treatment::Replay && cause.kind() == ErrorKind::Full;
                let advice = if is_one_origin {
                    "; --failed-in chooses those of another queue"
                } else {
                    ""
                };
                Err(cause
                    .kind()
                    .because(format!("stopped early: {cause}{advice}"))
                    .into())
            }
            None if self.are_named && changed.done < chosen => Err(Failure::new(format!(
                "{} of the {chosen} named could not be {done}",
                chosen - changed.done
            ))),
            None => Ok(()),
        }
    }

    fn place(&self, client: &mut Client) -> String {
        let queue = self.queue;
        match &self.treatment {
            Treatment::Remove | Treatment::Replay => format!("from {queue}"),
            Treatment::Retry => format!("in {queue}"),
            Treatment::MoveTo(to) => match client.about_queue(to, QueueCall::Show) {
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
    let kinds = [
        (changed.locked, "held by a transaction, and left"),
        (changed.damaged, "damaged, and left"),
        (
            changed.without_origin,
            "with no queue to go back to, and left",
        ),
        (changed.not_waiting, "not waiting for a try"),
        (changed.gone, "not in the queue"),
    ];
    let kinds = kinds.into_iter().filter(|&(count, _)| count > 0);
    kinds
        .map(|(count, fate)| format!("; {count} {fate}"))
        .collect()
}
