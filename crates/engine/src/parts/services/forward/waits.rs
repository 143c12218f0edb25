//! What an automatic queue waits for, where that is no fault of its messages and costs no try.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use atmiq_proto::{
    model::{Name, Serial},
    wire::{Doom, Fault, Wait},
};

use crate::{
    core::{Core, Tick},
    parts::unmoved::Timer,
    record::QueueId,
};

/// Between tries to reach a resource that is down.
const RESOURCE_PAUSE: Duration = Duration::from_millis(500);

/// A message that keeps breaking the connection to a resource may be the cause.
const FREE_LOSSES: u32 = 3;

const MAX_LISTED: usize = 100;

#[derive(Clone)]
pub(crate) enum Setback {
    /// Its service called one that has no server.
    NoServer(Name),
    Resource(Doom),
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

impl Core {
    /// Whether a queue that has a free worker must still hold back its next `message`.
    pub(super) fn must_wait(&mut self, id: QueueId, message: Serial, service: &Name) -> bool {
        if let Some(missing) = self.missing_service(id, message, service) {
            let is_expected =
                self.startup_grace.is_some() || self.servers.awaited.contains_key(missing);
            let waits = self.catalog.queue(id).config.waits_for_server;
            if waits && !is_expected {
                self.log_wait(id);
            }
            return waits || is_expected;
        }
        let setback = self.forwarders.waits.setbacks.get(&id);
        self.recheck.is_underway() || setback.is_some_and(|&(.., until)| until > self.now.tick)
    }

    fn missing_service<'a>(
        &'a self,
        id: QueueId,
        message: Serial,
        service: &'a Name,
    ) -> Option<&'a Name> {
        let onward = match self.forwarders.waits.setbacks.get(&id) {
            Some((Setback::NoServer(next), met_by, _)) if *met_by == message => Some(next),
            _ => None,
        };
        let mut needed = [service].into_iter().chain(onward);
        needed.find(|service| !self.servers.is_offered(service))
    }

    pub(crate) fn note_setback(&mut self, transaction: Serial, setback: Setback) {
        if let Some(forward) = &mut self.transaction_mut(transaction).forward {
            forward.setback.get_or_insert(setback);
        }
    }

    /// Called as a forward ends. Says whether it is to be taken back, and tried again later.
    pub(super) fn postpone_for_setback(&mut self, serial: Serial, succeeds: bool) -> bool {
        let Some(forward) = &self.transactions[&serial].forward else {
            return false;
        };
        let (id, message, waits) = (forward.queue, forward.message, &mut self.forwarders.waits);
        let pause = match &forward.setback {
            _ if succeeds || !self.catalog.queue(id).config.waits_for_server => None,
            Some(Setback::NoServer(_)) => Some(Duration::ZERO),
            Some(Setback::Resource(doom)) if doom.fault == Fault::ResourceLost => {
                let losses = waits.losses.entry(message).or_default();
                *losses += 1;
                (*losses <= FREE_LOSSES).then_some(RESOURCE_PAUSE)
            }
            Some(Setback::Resource(_)) => Some(RESOURCE_PAUSE),
            None => None,
        };
        let Some((pause, setback)) = pause.zip(forward.setback.clone()) else {
            waits.setbacks.remove(&id);
            waits.losses.remove(&message);
            if waits.logged.remove(&id) {
                tracing::info!(queue = self.catalog.describe(id), "forwarding has resumed");
            }
            return false;
        };
        let until = self.now.tick.after(pause);
        let is_resource = matches!(setback, Setback::Resource(_));
        waits.setbacks.insert(id, (setback, message, until));
        if is_resource {
            self.old_timers.insert((until, Timer::Forwarding));
            self.log_wait(id);
        }
        true
    }

    fn log_wait(&mut self, id: QueueId) {
        if !self.forwarders.waits.logged.contains(&id)
            && let Some(cause) = self.cause_of_wait(id)
        {
            let queue = self.catalog.describe(id);
            tracing::warn!(queue, "an automatic queue waits for {cause}");
            self.forwarders.waits.logged.insert(id);
        }
    }

    pub(crate) fn forwarding_waits(&self) -> Vec<Wait> {
        let waits = self.catalog.queues.keys().filter_map(|&id| {
            Some(Wait {
                cause: self.cause_of_wait(id)?,
                queue: self.catalog.describe(id),
            })
        });
        waits.take(MAX_LISTED).collect()
    }

    fn cause_of_wait(&self, id: QueueId) -> Option<String> {
        let queue = self.catalog.queue(id);
        let service = queue.config.service(&queue.name)?;
        let mut running = self.forwarders.running.get(&id).into_iter().flatten();
        if let Some(resource) = running.find_map(|&serial| self.coordinator.laggard_of(serial)) {
            return Some(format!("resource {resource} to commit"));
        }
        let next = queue.next_to_deliver();
        if let Some(missing) = next.and_then(|next| self.missing_service(id, next, service)) {
            return Some(format!("a server of {missing}"));
        }
        let is_queued = |forward: &Serial| !self.has_begun(*forward);
        if self
            .forwarders
            .running
            .get(&id)
            .is_some_and(|all| all.iter().any(is_queued))
            && self
                .servers
                .offering(service)
                .all(|server| !server.holds.is_empty())
        {
            return Some(format!(
                "the transactions that hold the servers of {service}"
            ));
        }
        if let Some((Setback::Resource(doom), ..)) = self.forwarders.waits.setbacks.get(&id) {
            return (queue.depth() > 0).then(|| doom.cause.clone());
        }
        let mut blocked = self.forwarders.blocked.iter();
        let (&full, _) = blocked.find(|(_, waiting)| next.is_some() && waiting.contains(&id))?;
        let full = self.catalog.queues.contains_key(&full).then_some(full)?;
        Some(format!("room in {}", self.catalog.describe(full)))
    }
}
