//! What remove, purge, move and replay share: ask, do it in steps, and say what became of each.

use serde_json::{Value, json};

use super::{Failure, Form, confirm::Confirmation, progress, table::counted};
use crate::{
    client::Client,
    model::{MessageId, QueuePath},
    report::listings,
    wire::{Changed, Treatment},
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
        let (verb, doing, done, whither) = match &self.treatment {
            Treatment::Remove => ("Remove", "removing", "removed", String::new()),
            Treatment::MoveTo(to) => ("Move", "moving", "moved", format!(" to {to}")),
            Treatment::Replay => ("Replay", "replaying", "replayed", String::new()),
        };
        let what = |count| format!("{} from {}{whither}", counted(count, "message"), self.queue);
        let chosen = self.ids.len() as u64;
        facts["chosen"] = json!(chosen);
        if manner.dry_run {
            facts["ids"] = self.ids.iter().map(MessageId::to_string).collect();
            let text = format!("would {} {}\n", verb.to_lowercase(), what(chosen));
            return manner.form.print(&facts, &text);
        }
        if chosen > 0 {
            (manner.confirmation).ask(&format!("{verb} {}?", what(chosen)))?;
        }
        let bar = progress::counting(doing, Some(chosen));
        let changed = client.change_messages(self.queue, self.ids, &self.treatment, |count| {
            bar.set_position(count)
        });
        bar.finish_and_clear();
        if let Some(cause) = changed.obstacle.clone().filter(|_| changed.handled() == 0) {
            return Err(cause.into());
        }
        let counts = listings::changed(&changed);
        for (key, count) in counts.as_object().into_iter().flatten() {
            facts[key] = count.clone();
        }
        let text = format!("{done} {}{}\n", what(changed.done), exceptions(&changed));
        manner.form.print(&facts, &text)?;
        match changed.obstacle {
            Some(cause) => Err(cause
                .kind()
                .because(format!("stopped early: {cause}"))
                .into()),
            None if self.are_named && changed.done < chosen => Err(Failure::new(format!(
                "{} of the {chosen} named could not be {done}",
                chosen - changed.done
            ))),
            None => Ok(()),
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
        (changed.gone, "not in the queue"),
    ];
    let kinds = kinds.into_iter().filter(|&(count, _)| count > 0);
    kinds
        .map(|(count, fate)| format!("; {count} {fate}"))
        .collect()
}
