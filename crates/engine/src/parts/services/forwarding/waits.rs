//! What an automatic queue waits for, where that is no fault of its messages and costs no try.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use atmiq_proto::{
    model::{Name, Serial},
    wire::{Fault, RollbackCause, Wait},
};

use super::{Forward, Forwarders, Servers};
use crate::{
    QueueId,
    core::{Core, Tick},
    parts::coordinator::Coordinator,
};

/// Between tries to reach a resource that is down.
const RESOURCE_PAUSE: Duration = Duration::from_millis(500);

/// A message that keeps breaking the connection to a resource may be the cause.
const FREE_LOSSES: u32 = 3;

const MAX_LISTED: usize = 100;

#[derive(Clone)]
pub(in super::super) enum Setback {
    /// Its service called one that has no server.
    NoServer(Name),
    Resource(RollbackCause),
}

#[derive(Default)]
pub(super) struct Waits {
    /// Each queue's last setback, the message that met it, and when to try again.
    setbacks: BTreeMap<QueueId, (Setback, Serial, Tick)>,
    /// How often a resource was lost during a message's forwards.
    losses: BTreeMap<Serial, u32>,
    /// So that each wait is logged once.
    logged: BTreeSet<QueueId>,
}

impl Waits {
    /// A forward has run to an end that counts.
    pub fn clear(&mut self, core: &Core, forward: &Forward) {
        self.setbacks.remove(&forward.queue);
        self.losses.remove(&forward.message);
        if self.logged.remove(&forward.queue) {
            let queue = core.catalog.describe(forward.queue);
            tracing::info!(queue, "forwarding has resumed");
        }
    }

    fn log(&mut self, core: &Core, id: QueueId, cause: impl std::fmt::Display) {
        if self.logged.insert(id) {
            let queue = core.catalog.describe(id);
            tracing::warn!(queue, "an automatic queue waits for {cause}");
        }
    }

    /// The queue's own `service`, or one that `message` was seen to need, if it has no server.
    fn missing_service(
        &self,
        servers: &Servers,
        id: QueueId,
        message: Serial,
        service: &Name,
    ) -> Option<Name> {
        let onward = match self.setbacks.get(&id) {
            Some((Setback::NoServer(next), met_by, _)) if *met_by == message => Some(next),
            _ => None,
        };
        let mut needed = [service].into_iter().chain(onward);
        needed.find(|service| !servers.is_offered(service)).cloned()
    }
}

impl Forwarders {
    /// Whether a queue that has a free worker must still hold back its next `message`.
    pub(super) fn must_wait(
        &mut self,
        core: &Core,
        servers: &Servers,
        id: QueueId,
        message: Serial,
        service: &Name,
    ) -> bool {
        if let Some(missing) = self.waits.missing_service(servers, id, message, service) {
            let is_expected = servers.may_return(&missing);
            let waits = core.catalog.queue(id).config.waits_for_server;
            if waits && !is_expected {
                (self.waits).log(core, id, format_args!("a server of {missing}"));
            }
            return waits || is_expected;
        }
        let setback = self.waits.setbacks.get(&id);
        core.parked.readers_are_held() || setback.is_some_and(|&(.., until)| until > core.now.tick)
    }

    pub fn note_setback(&mut self, transaction: Serial, setback: Setback) {
        if let Some(forward) = self.open.get_mut(&transaction) {
            forward.setback.get_or_insert(setback);
        }
    }

    pub fn note_doom(&mut self, transaction: Serial, doom: &RollbackCause) {
        if doom.fault != Fault::Work {
            self.note_setback(transaction, Setback::Resource(doom.clone()));
        }
    }

    /// Called as a forward fails. Says whether it is to be taken back, and tried again later.
    pub(super) fn postpone_for_setback(&mut self, core: &Core, serial: Serial) -> bool {
        let forward = &self.open[&serial];
        let (id, message) = (forward.queue, forward.message);
        let setback = forward.setback.clone().filter(|setback| match setback {
            _ if !core.catalog.queue(id).config.waits_for_server => false,
            Setback::Resource(doom) if doom.fault == Fault::ResourceLost => {
                let losses = self.waits.losses.entry(message).or_default();
                *losses += 1;
                *losses <= FREE_LOSSES
            }
            _ => true,
        });
        let Some(setback) = setback else {
            return false;
        };
        let mut until = core.now.tick;
        if let Setback::Resource(doom) = &setback {
            until = until.after(RESOURCE_PAUSE);
            self.retries.set(until, ());
            self.waits.log(core, id, &doom.cause);
        }
        self.waits.setbacks.insert(id, (setback, message, until));
        true
    }

    pub fn list_waits(
        &self,
        core: &Core,
        servers: &Servers,
        coordinator: &Coordinator,
    ) -> Vec<Wait> {
        let open = self.open.values().map(|forward| &forward.queue);
        let busy = open
            .chain(self.withheld.values())
            .chain(self.waits.setbacks.keys());
        let busy: BTreeSet<_> = busy.copied().collect();
        let waits = self.backlogged.union(&busy).filter_map(|&id| {
            core.budget.step(1);
            Some(Wait {
                cause: self.cause_of_wait(core, servers, coordinator, id)?,
                queue: core.catalog.describe(id),
            })
        });
        waits.take(MAX_LISTED).collect()
    }

    fn cause_of_wait(
        &self,
        core: &Core,
        servers: &Servers,
        coordinator: &Coordinator,
        id: QueueId,
    ) -> Option<String> {
        let queue = core.catalog.queues.get(&id)?;
        let service = queue.config.service(&queue.name)?;
        let running = || self.running.get(&id).into_iter().flatten().copied();
        if let Some(cause) = running().find_map(|serial| coordinator.cause_of_delay(serial)) {
            return Some(cause);
        }
        let next = queue.next_to_deliver();
        let missing = next.and_then(|next| self.waits.missing_service(servers, id, next, service));
        if let Some(missing) = missing {
            return Some(format!("a server of {missing}"));
        }
        if running().any(|serial| !self.has_begun(serial))
            && (servers.offering(service)).all(|server| !server.holds.is_empty())
        {
            return Some(format!(
                "the transactions that hold the servers of {service}"
            ));
        }
        if let Some((Setback::Resource(doom), ..)) = self.waits.setbacks.get(&id) {
            return (queue.depth() > 0).then(|| doom.cause.clone());
        }
        let mut blocked = self.blocked.iter();
        let (&full, _) = blocked.find(|(_, waiting)| next.is_some() && waiting.contains(&id))?;
        let full = core.catalog.queues.contains_key(&full).then_some(full)?;
        Some(format!("room in {}", core.catalog.describe(full)))
    }
}
