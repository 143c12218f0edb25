//! What an operator can see of messages, and do to them.
//!
//! The client first lists ids, and then names a few in each request. So no step is long, and
//! nothing is touched that arrived after the operator was asked.

mod browse;
mod change;
mod edit;

use atmiq_proto::{
    model::{MessageId, NewMessage, QueuePath, Result},
    wire::{ExportedHistory, Reply},
};

use crate::{
    core::{Caller, Core, Entrance},
    record::BodySource,
};

pub(crate) use self::{
    browse::{last_failures, list_messages, read_messages},
    change::{change_messages, preview_change},
    edit::edit_message,
};

pub(crate) fn import(
    core: &mut Core,
    caller: &Caller,
    path: &QueuePath,
    messages: Vec<(NewMessage, ExportedHistory)>,
    source: &mut dyn BodySource,
) -> Result<Reply> {
    NewMessage::check_batch_len(messages.len())?;
    core.catalog.look_up(path)?;
    let mut ids: Vec<MessageId> = Vec::new();
    let placed = messages.into_iter().try_for_each(|(message, past)| {
        let entrance = Entrance::Imported(source, past);
        ids.push(core.enqueue(caller, None, path, message, entrance)?.id);
        Ok(())
    });
    let (queue, count, by) = (path.to_string(), ids.len(), &*caller.label);
    tracing::info!(queue, count, by, "an operator imported messages");
    Ok(Reply::Imported(ids, placed.err().map(Box::new)))
}
