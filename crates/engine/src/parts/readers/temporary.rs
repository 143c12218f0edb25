//! Queues that go with the connection that made them.
//!
//! One that is closed loses its name at once. It is deleted when its messages have been removed,
//! and no transaction or reader has it in use.

use std::{collections::BTreeSet, time::Duration};

use atmiq_proto::model::{ErrorKind, Name, QueuePath, Result, Space};

use super::deliveries::Deliveries;
use crate::{
    config::{Object, Permission, check_takes_settings},
    core::{Caller, Core, Event, Lookup, SessionId, State, Tick, Timers, cost_of_row},
    record::QueueId,
};

const MAX_PER_SESSION: usize = 256;

/// How often a closed queue that is in use is looked at.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Temporaries {
    open: BTreeSet<(SessionId, QueueId)>,
    closed: Timers<QueueId>,
}

impl Temporaries {
    pub fn open(&mut self, core: &mut Core, caller: &Caller, space: &Space) -> Result<Name> {
        let name = Name::temporary(core.new_serial());
        let space_name = core.catalog.space_name(space)?;
        (caller.rights).check(Permission::Dequeue, Object::Queue(space_name, &name))?;
        check_takes_settings(space_name)?;
        if self.of(caller.session).count() == MAX_PER_SESSION {
            let cause = format!("a client may have {MAX_PER_SESSION} temporary queues");
            return Err(ErrorKind::Full.because(cause));
        }
        let index = core.catalog.find_space(space)?;
        core.catalog.check_queue_count(index, &name)?;
        core.check_memory(0)?;
        core.check_disk_room(2 * cost_of_row(0))?;
        let id = core.open_queue(Lookup::Creatable(index), &name);
        core.revise_definition(id, |definition| definition.is_temporary = true);
        core.catalog.queue_mut(id).owner = Some(caller.rights.account().clone());
        self.open.insert((caller.session, id));
        Ok(name)
    }

    pub fn close(&mut self, core: &mut Core, session: SessionId, path: &QueuePath) -> Result<()> {
        let id = core.catalog.existing_queue(path)?;
        if !self.open.remove(&(session, id)) {
            let cause = format!("{path} is not a temporary queue of this connection");
            return Err(ErrorKind::WrongState.because(cause));
        }
        self.begin_to_close(core, id);
        Ok(())
    }

    fn of(&self, session: SessionId) -> impl Iterator<Item = QueueId> {
        let own = self.open.range((session, 0)..=(session, QueueId::MAX));
        own.map(|&(_, id)| id)
    }

    pub(super) fn lose_owner(&mut self, core: &mut Core, session: SessionId) {
        for id in self.of(session).collect::<Vec<_>>() {
            self.open.remove(&(session, id));
            self.begin_to_close(core, id);
        }
    }

    /// No connection outlasts a start.
    pub(super) fn close_stored(&mut self, core: &mut Core) {
        let all = core.catalog.queues.iter();
        let temporary = all.filter(|(_, queue)| queue.definition.is_temporary);
        for id in temporary.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.begin_to_close(core, id);
        }
    }

    fn begin_to_close(&mut self, core: &mut Core, id: QueueId) {
        core.catalog.hide_queue(id);
        // So that those who wait on it learn that it has gone.
        core.events.emit(Event::Unpaused(id));
        self.closed.set(core.now.tick, id);
    }

    pub(super) fn next_deadline(&self) -> Option<Tick> {
        self.closed.next()
    }

    pub(super) fn advance(&mut self, core: &mut Core, deliveries: &mut Deliveries) {
        let now = core.now.tick;
        while !core.should_yield()
            && let Some(id) = self.closed.pop_due(now)
        {
            core.budget.step(1);
            deliveries.end_all_from(core, id);
            let queue = core.catalog.queue(id);
            let damaged = || {
                let mut aside = queue
                    .aside
                    .iter()
                    .filter(|_| queue.count(State::Locked) == 0);
                aside.next().copied()
            };
            let users =
                queue.usage.messages + queue.usage.reserved + queue.waiting + queue.consumers;
            match queue.any_available().or_else(damaged) {
                Some(message) if !queue.is_held() => {
                    core.purge(message);
                    self.closed.set(now, id);
                }
                _ if users > 0 || queue.is_held() => self.closed.set(now.after(LOOK_AGAIN), id),
                _ => core.delete_queue(id),
            }
        }
    }
}
