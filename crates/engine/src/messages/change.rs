//! Removing, moving, replaying and retrying. A move only rewrites a header, so it cannot double a
//! message.

use atmiq_proto::{
    model::{ErrorKind, MessageId, Name, QueuePath, Result, Serial, Space},
    wire::{Changed, Reply, Treatment},
};

use crate::{
    Caller, Engine, Header, History, QueueId,
    catalog::Lookup,
    disk::{RESERVED_REMOVALS, cost_of_row},
    lifecycle::State,
};

/// What is to be done with one message.
enum Step<'a> {
    Remove(Serial),
    Move(Serial, &'a QueuePath),
    Replay(Serial, QueuePath),
    Retry(Serial),
}

impl Engine {
    pub(crate) fn preview_change(
        &self,
        queue: QueueId,
        ids: &[MessageId],
        treatment: &Treatment,
    ) -> Result<Reply> {
        self.check_treatment(queue, treatment)?;
        let mut changed = Changed::default();
        for &id in ids.iter().take(RESERVED_REMOVALS) {
            let step = self.plan(queue, id, treatment, &mut changed);
            changed.done += u64::from(step.is_some());
        }
        Ok(Reply::Changed(Box::new(changed)))
    }

    pub(crate) fn change_messages(
        &mut self,
        caller: &Caller,
        queue: QueueId,
        ids: &[MessageId],
        treatment: &Treatment,
    ) -> Result<Reply> {
        self.check_treatment(queue, treatment)?;
        let mut changed = Changed::default();
        for &id in ids.iter().take(RESERVED_REMOVALS) {
            let Some(step) = self.plan(queue, id, treatment, &mut changed) else {
                continue;
            };
            if let Err(cause) = self.take_step(step) {
                changed.obstacle = Some(cause);
                break;
            }
            changed.done += 1;
        }
        if changed.done > 0 {
            let (queue, count, by) = (self.catalog.describe(queue), changed.done, &*caller.label);
            let (verb, to) = match treatment {
                Treatment::Remove => ("removed", None),
                Treatment::MoveTo(path) => ("moved", Some(path.to_string())),
                Treatment::Replay => ("replayed", None),
                Treatment::Retry => ("retried", None),
            };
            tracing::info!(queue, to, count, by, "an operator {verb} messages");
        }
        Ok(Reply::Changed(Box::new(changed)))
    }

    fn check_treatment(&self, queue: QueueId, treatment: &Treatment) -> Result<()> {
        let Treatment::MoveTo(path) = treatment else {
            return Ok(());
        };
        match self.find_destination(path)? {
            Lookup::Existing(id) if id == queue => {
                Err(ErrorKind::InvalidArgument.because("the two queues are the same"))
            }
            _ => Ok(()),
        }
    }

    /// Counts in `left` a message that must be left alone.
    fn plan<'a>(
        &self,
        queue: QueueId,
        id: MessageId,
        treatment: &'a Treatment,
        left: &mut Changed,
    ) -> Option<Step<'a>> {
        let Some(serial) = self.find_by_id(queue, id) else {
            left.gone += 1;
            return None;
        };
        let slot = &self.messages[&serial];
        let count = match (slot.state, treatment) {
            (State::Uncommitted, _) => &mut left.gone,
            (State::Locked, _) => &mut left.locked,
            (_, Treatment::Remove) => return Some(Step::Remove(serial)),
            (State::Damaged, _) => &mut left.damaged,
            (_, Treatment::MoveTo(path)) => return Some(Step::Move(serial, path)),
            (State::Delayed, Treatment::Retry) if slot.attempts() > 0 => {
                return Some(Step::Retry(serial));
            }
            (_, Treatment::Retry) => &mut left.not_waiting,
            (_, Treatment::Replay) => {
                let origin = slot.history().and_then(|history| history.origin.clone());
                let path = origin.map(|origin| self.path_of_origin(queue, origin));
                match path.filter(|path| self.catalog.look_up(path).is_ok()) {
                    Some(path) => return Some(Step::Replay(serial, path)),
                    None => &mut left.without_origin,
                }
            }
        };
        *count += 1;
        None
    }

    fn take_step(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Remove(serial) => self.purge(serial),
            Step::Move(serial, path) => self.move_message(serial, path)?,
            Step::Replay(serial, path) => {
                let to = self.open_destination(&path)?;
                self.relocate(Header {
                    queue: to,
                    not_before: self.catalog.queue(to).config.first_due(None, self.now.wall),
                    history: None,
                    ..self.messages[&serial].header(serial)
                })?;
            }
            Step::Retry(serial) => {
                self.check_disk_room(cost_of_row(0))?;
                self.rewrite(Header {
                    not_before: None,
                    ..self.messages[&serial].header(serial)
                });
            }
        }
        Ok(())
    }

    fn find_destination(&self, path: &QueuePath) -> Result<Lookup> {
        // Not an unknown space, which would send the client looking for another daemon.
        (self.catalog.look_up(path)).map_err(|cause| match cause.kind() {
            ErrorKind::UnknownSpace => ErrorKind::UnknownQueue.because(cause.to_string()),
            _ => cause,
        })
    }

    fn open_destination(&mut self, path: &QueuePath) -> Result<QueueId> {
        let lookup = self.find_destination(path)?;
        self.check_disk_room(cost_of_row(0))?;
        Ok(self.open_queue(lookup, &path.queue))
    }

    fn move_message(&mut self, serial: Serial, path: &QueuePath) -> Result<()> {
        let to = self.open_destination(path)?;
        let slot = &self.messages[&serial];
        let (header, has_been_tried) = (slot.header(serial), slot.attempts() > 0);
        let (source, target) = (self.catalog.queue(header.queue), self.catalog.queue(to));
        // In a queue that counts tries it starts afresh. Parked, it can still be replayed.
        let is_parked = target.config.is_last_stop();
        let history = (header.history.filter(|_| is_parked)).map(|history| History {
            attempts: 0,
            // It is a name within the space.
            origin: (history.origin)
                .or_else(|| has_been_tried.then(|| source.name.clone()))
                .filter(|origin| source.space == target.space && *origin != target.name),
            ..history
        });
        // After a try, any delay is the old queue's and not the sender's.
        let delay = header.not_before.filter(|_| !has_been_tried);
        self.relocate(Header {
            queue: to,
            not_before: target.config.first_due(delay, self.now.wall),
            history,
            ..header
        })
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
