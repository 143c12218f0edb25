//! What an operator can see of messages, and do to them.
//!
//! The client first lists ids, and then names a few in each request. So no step is long, and
//! nothing is touched that arrived after the operator was asked.

mod browse;
mod change;

use atmiq_proto::{
    model::{ErrorKind, MessageId, NewMessage, QueuePath, Result},
    wire::{Past, Reply},
};

use super::{Caller, Engine, QueueId, catalog::Lookup};

impl Engine {
    /// A slip of an operator's finger must not make a queue.
    pub(super) fn existing_queue(&self, path: &QueuePath) -> Result<QueueId> {
        match self.catalog.look_up(path) {
            Ok(Lookup::Existing(id)) => return Ok(id),
            Err(error) if !matches!(error.kind(), ErrorKind::UnknownQueue | ErrorKind::Full) => {
                return Err(error);
            }
            _ => {}
        }
        Err(ErrorKind::UnknownQueue.because(format!("there is no queue {path}; see `atmiq ls`")))
    }

    /// To be looked at, so also one that holds a sequencer's messages.
    pub(super) fn visible_queue(&self, path: &QueuePath) -> Result<QueueId> {
        let space = &self.catalog.spaces[self.catalog.find_space(&path.space)?];
        let found = space.queues.get(&path.queue).copied();
        found.map_or_else(|| self.existing_queue(path), Ok)
    }

    pub(super) fn import(
        &mut self,
        caller: &Caller,
        path: &QueuePath,
        messages: Vec<(NewMessage, Past)>,
    ) -> Result<Reply> {
        NewMessage::check_batch_len(messages.len())?;
        self.catalog.look_up(path)?;
        let mut ids: Vec<MessageId> = Vec::new();
        let placed = messages.into_iter().try_for_each(|(message, past)| {
            ids.push(self.enqueue_with(caller, None, path, message, past)?.id);
            Ok(())
        });
        let (queue, count, by) = (path.to_string(), ids.len(), &*caller.label);
        tracing::info!(queue, count, by, "an operator imported messages");
        Ok(Reply::Imported(ids, placed.err().map(Box::new)))
    }
}
