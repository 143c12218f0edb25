//! Listings of who and what is using the daemon.

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{Name, Result},
    wire::{ClientEntry, Lag, ServiceEntry, SubscriptionEntry, SubscriptionKey, Summary},
};

use super::{BodySource, Engine, QueueId, SessionId, branch::Branch};
use crate::config::{Object, Permission, Rights};

pub(super) const PAGE_LEN: usize = 1000;

/// A page of subscriptions ends once it has read this many entries to count their lags.
pub(super) const LAG_READS_PER_PAGE: u64 = 8192;

/// Named for each service. A default queue can forward any number to one.
const MAX_FORWARDERS: usize = 100;

impl Engine {
    /// The engine does not know how many `clients` there are.
    pub fn summary(&self, clients: u64) -> Summary {
        let prepared = (self.transactions.values())
            .filter(|t| t.branch.as_ref().is_some_and(Branch::is_prepared))
            .map(|transaction| transaction.began_at);
        let decisions = self.coordinator.decisions.values();
        let in_doubt = (prepared.clone()).chain(decisions.map(|decision| decision.record.began_at));
        let is_open = |branch: Option<&Branch>| !branch.is_some_and(Branch::is_stored);
        let open = (self.transactions.values()).filter(|t| is_open(t.branch.as_ref()));
        Summary {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime_seconds: self.now.tick.since(Default::default()).as_secs(),
            clients,
            queues: self.catalog.queues.len() as u64,
            messages: self.catalog.queues.values().map(|q| q.depth()).sum(),
            open_transactions: open.count() as u64,
            in_doubt: in_doubt.clone().count() as u64,
            oldest_in_doubt_seconds: in_doubt.min().map(|at| self.now.wall.since(at).as_secs()),
            commits: self.commits,
            disk_full: self.catalog.disk.is_full(),
            waits: self.forwarding_waits(),
            dropped_calls: self.calls.dropped,
            possibly_delivered: self.deliveries.possibly_delivered,
        }
    }

    /// Fills in what a client is doing.
    pub fn describe_client(&self, session: SessionId, entry: &mut ClientEntry) {
        let waiters = self.waiters.of(session);
        entry.waits_on = (waiters.map(|(_, waiter)| self.catalog.describe(waiter.queue))).collect();
        entry.transactions = self.transactions_of(session).count() as u64;
        entry.services = self.servers.offered_by(session);
        entry.subscriptions = self.topics.subscriptions_of(session);
    }

    /// With those that a queue forwards to and nobody offers, since that is why the queue is stuck.
    pub(super) fn list_services(&self, rights: &Rights, after: Option<Name>) -> Vec<ServiceEntry> {
        let mut forwarders = BTreeMap::<&Name, Vec<QueueId>>::new();
        forwarders.extend(self.servers.names().map(|name| (name, Vec::new())));
        for (&id, queue) in &self.catalog.queues {
            if let Some(service) = queue.config.service(&queue.name) {
                forwarders.entry(service).or_default().push(id);
            }
        }
        let is_admin = rights.allow(Permission::Administer, Object::Daemon);
        let is_shown = |name: &Name| {
            let may = |permission| rights.allow(permission, Object::Named(name.as_str()));
            Some(name) > after.as_ref()
                && (is_admin || may(Permission::Call) || may(Permission::Advertise))
        };
        let page = forwarders.into_iter().filter(|(name, _)| is_shown(name));
        let entry = |(name, mut queues): (&Name, Vec<QueueId>)| {
            queues.sort_unstable();
            queues.truncate(if is_admin { MAX_FORWARDERS } else { 0 });
            ServiceEntry {
                queues: queues.iter().map(|&id| self.catalog.describe(id)).collect(),
                ..self.servers.describe(name)
            }
        };
        page.take(PAGE_LEN).map(entry).collect()
    }

    pub(super) fn list_subscriptions(
        &self,
        after: Option<SubscriptionKey>,
        source: &mut dyn BodySource,
    ) -> Result<Vec<SubscriptionEntry>> {
        let keys = (self.topics.subscription_keys()).chain(self.broker.subscription_keys());
        let mut keys: Vec<_> = keys.filter(|key| Some(key) > after.as_ref()).collect();
        keys.sort_unstable();
        let (mut page, mut reads) = (Vec::new(), 0);
        for key in keys {
            if page.len() == PAGE_LEN || reads >= LAG_READS_PER_PAGE {
                break;
            }
            page.extend(match key {
                SubscriptionKey::Broker(client) => Some(self.describe_broker_client(client)),
                key => self.describe_subscription(key, &mut reads, source)?,
            });
        }
        Ok(page)
    }

    pub(super) fn lag_of_queue(&self, id: QueueId) -> Lag {
        let status = self.queue_status(id);
        Lag {
            messages: status.depth,
            is_more: false,
            seconds: status.oldest_seconds.unwrap_or(0),
        }
    }
}
