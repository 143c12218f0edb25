//! Removing, moving and replaying. A move only rewrites a header, so it cannot double a message.

use crate::{
    config::Automation,
    engine::{
        Caller, Engine, Header, History, QueueId,
        disk::{RESERVED_REMOVALS, cost_of_row},
        lifecycle::State,
    },
    model::{ErrorKind, MessageId, Name, QueuePath, Result, Serial, Space},
    wire::{Changed, MessageReply, Treatment},
};

impl Engine {
    pub(super) fn change_messages(
        &mut self,
        caller: &Caller,
        queue: QueueId,
        ids: &[MessageId],
        treatment: &Treatment,
    ) -> Result<MessageReply> {
        let destination = match treatment {
            Treatment::MoveTo(path) => Some(self.open_destination(path)?),
            Treatment::Remove | Treatment::Replay => None,
        };
        if destination == Some(queue) {
            return Err(ErrorKind::InvalidArgument.because("the two queues are the same"));
        }
        let mut changed = Changed::default();
        for &id in ids.iter().take(RESERVED_REMOVALS) {
            let found = self.find_by_id(queue, id);
            let outcome = match (found.map(|s| (s, self.messages[&s].state)), destination) {
                (None | Some((_, State::Uncommitted)), _) => Ok(&mut changed.gone),
                (Some((_, State::Locked)), _) => Ok(&mut changed.locked),
                (Some((serial, _)), _) if *treatment == Treatment::Remove => {
                    self.purge(serial);
                    Ok(&mut changed.done)
                }
                (Some((_, State::Damaged)), _) => Ok(&mut changed.damaged),
                (Some((serial, _)), Some(to)) => {
                    self.move_message(serial, to).map(|()| &mut changed.done)
                }
                (Some((serial, _)), None) => self.replay(serial).map(|is_done| match is_done {
                    true => &mut changed.done,
                    false => &mut changed.without_origin,
                }),
            };
            match outcome {
                Ok(count) => *count += 1,
                Err(cause) => {
                    changed.obstacle = Some(cause);
                    break;
                }
            }
        }
        if changed.done > 0 {
            let (queue, count, by) = (self.catalog.describe(queue), changed.done, &*caller.label);
            let to = destination.map(|id| self.catalog.describe(id));
            let verb = match treatment {
                Treatment::Remove => "removed",
                Treatment::MoveTo(_) => "moved",
                Treatment::Replay => "replayed",
            };
            tracing::info!(queue, to, count, by, "an operator {verb} messages");
        }
        Ok(MessageReply::Changed(changed))
    }

    fn open_destination(&mut self, path: &QueuePath) -> Result<QueueId> {
        // Not an unknown space, which would send the client looking for another daemon.
        let lookup = self
            .catalog
            .look_up(path)
            .map_err(|cause| match cause.kind() {
                ErrorKind::UnknownSpace => ErrorKind::UnknownQueue.because(cause.to_string()),
                _ => cause,
            })?;
        self.check_disk_room(cost_of_row(0))?;
        Ok(self.open_queue(lookup, &path.queue))
    }

    fn move_message(&mut self, serial: Serial, to: QueueId) -> Result<()> {
        let header = self.messages[&serial].header(serial);
        let (source, target) = (self.catalog.queue(header.queue), self.catalog.queue(to));
        // In a queue that counts tries it starts afresh. Parked, it can still be replayed.
        let is_parked =
            target.config.automation == Automation::Manual && target.config.max_rollbacks.is_none();
        let history = (header.history.filter(|_| is_parked)).map(|history| History {
            attempts: 0,
            // It is a name within the space.
            origin: (history.origin)
                .filter(|origin| source.space == target.space && *origin != target.name),
            reason: history.reason,
        });
        self.relocate(Header {
            queue: to,
            not_before: target.config.first_due(header.not_before, self.now.wall),
            history,
            ..header
        })
    }

    /// Says whether it had a queue to go back to.
    fn replay(&mut self, serial: Serial) -> Result<bool> {
        let header = self.messages[&serial].header(serial);
        let Some(origin) = header.history.and_then(|history| history.origin) else {
            return Ok(false);
        };
        let path = self.path_of_origin(header.queue, origin);
        let to = self.open_destination(&path)?;
        self.relocate(Header {
            queue: to,
            not_before: self.catalog.queue(to).config.first_due(None, self.now.wall),
            history: None,
            ..header
        })?;
        Ok(true)
    }

    /// Only a sequencer gives up on a message into another space.
    fn path_of_origin(&self, holder: QueueId, origin: Name) -> QueuePath {
        let mut sequencers = self.config.sequencers.values();
        let sequencer = sequencers.find(|sequencer| {
            [&sequencer.intake.queue, &sequencer.held.queue].contains(&&origin)
                && self.existing_queue(&sequencer.errors) == Ok(holder)
        });
        let space = &self.catalog.spaces[self.catalog.queue(holder).space];
        match sequencer {
            Some(sequencer) => sequencer.intake.clone(),
            None => QueuePath {
                space: Space::Named(space.record.name.clone()),
                queue: origin,
            },
        }
    }

    fn relocate(&mut self, header: Header) -> Result<()> {
        let source = self.catalog.queue(self.messages[&header.serial].queue);
        let target = self.catalog.queue(header.queue);
        match source.space == target.space {
            true => self.catalog.check_room_in_queue(target, header.size)?,
            false => (self.catalog).check_room(target, header.size, header.durability)?,
        }
        self.check_disk_room(cost_of_row(0))?;
        self.rewrite(header);
        Ok(())
    }
}
