//! Listings of who and what is using the daemon.

use atmiq_proto::{
    model::{Result, Serial, TransactionId, TransactionStatus},
    wire::{ClientEntry, SubscriptionEntry, SubscriptionKey, Summary},
};

use crate::{
    admin::{LAG_READS_PER_PAGE, PAGE_LEN, transactions},
    config::{Object, Permission, Rights},
    core::{Branch, SessionId},
    engine::Engine,
    parts::broker,
    record::{BodySource, SpaceRecord},
};

impl Engine {
    /// The engine does not know how many `clients` there are.
    pub fn summary(&self, clients: u64) -> Summary {
        let prepared = (self.core.transactions.values())
            .filter(|t| t.branch.as_ref().is_some_and(Branch::is_prepared))
            .map(|transaction| transaction.began_at);

        let core = &self.core;
        core.budget
            .step((core.catalog.queues.len() + core.transactions.len()) / 16);
        let open = (self.core.transactions.values()).filter(|t| !t.is_stored());
        let mut summary = Summary {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime_seconds: self.core.now.tick.since(Default::default()).as_secs(),
            clients,
            queues: self.core.catalog.queues.len() as u64,
            messages: self.core.catalog.queues.values().map(|q| q.depth()).sum(),
            open_transactions: open.count() as u64,
            in_doubt: prepared.clone().count() as u64,
            oldest_in_doubt_seconds: prepared
                .min()
                .map(|at| self.core.now.wall.since(at).as_secs()),
            commits: self.core.commits,
            disk_full: self.core.disk.is_full(),
            waits: self.services.waits(&self.core, &self.coordinator),
            dropped_calls: 0,
            possibly_delivered: 0,
        };
        (self.parts().iter()).for_each(|part| part.summarize(&self.core, &mut summary));
        summary
    }

    /// Fills in what a client is doing.
    pub fn describe_client(&self, session: SessionId, entry: &mut ClientEntry) {
        let awaited = self.readers.awaited_by(session);
        entry.waits_on = awaited.map(|id| self.core.catalog.describe(id)).collect();
        entry.transactions = self.core.transactions.of(session).count() as u64;
        (self.parts().iter()).for_each(|part| part.describe_client(session, entry));
    }

    pub(crate) fn list_subscriptions(
        &self,
        after: Option<SubscriptionKey>,
        source: &mut dyn BodySource,
    ) -> Result<Vec<SubscriptionEntry>> {
        let after = after.as_ref();
        let keys = (self.topics.subscription_keys(after))
            .chain(self.broker.subscription_keys(after))
            .inspect(|_| self.core.budget.step(1));
        let (mut page, mut reads) = (Vec::new(), 0);
        for key in keys.skip_while(|key| Some(key) <= after) {
            if page.len() == PAGE_LEN || reads >= LAG_READS_PER_PAGE {
                break;
            }
            page.extend(match key {
                SubscriptionKey::Broker(client) => Some(self.broker.describe(&self.core, client)),
                key => self
                    .topics
                    .describe_subscription(&self.core, key, &mut reads, source)?,
            });
        }
        Ok(page)
    }

    /// The spaces that are served, in order of name.
    pub fn spaces(&self) -> impl Iterator<Item = &SpaceRecord> {
        self.core.catalog.spaces()
    }

    /// A warning for each pattern in the rules that names no space, which is most likely a typo.
    pub fn grants_on_unknown_spaces(&self) -> Vec<String> {
        // The Broker's is made with its first client.
        let served = self.spaces().map(|record| record.name.as_str());
        let spaces: Vec<_> = served.chain([broker::SPACE]).collect();
        self.core.config.access.grants_outside(&spaces)
    }

    pub(crate) fn visible_transactions(
        &self,
        rights: &Rights,
        after: Option<TransactionId>,
    ) -> Vec<TransactionStatus> {
        let is_admin = rights.allow(Permission::Administer, Object::Daemon);
        let is_shown = |serial: &Serial| {
            after.is_none_or(|after| *serial > after.serial)
                && (is_admin
                    || self
                        .owner_of(*serial)
                        .is_some_and(|owner| rights.act_for(owner)))
        };
        let serials = self
            .core
            .transactions
            .keys()
            .copied()
            .chain(self.coordinator.decided());
        let mut serials: Vec<_> = serials.filter(is_shown).collect();
        let budget = &self.core.budget;
        budget.step(self.core.transactions.len() / 64);
        if serials.len() > PAGE_LEN {
            serials.select_nth_unstable(PAGE_LEN);
            serials.truncate(PAGE_LEN);
        }
        serials.sort_unstable();
        let mut page = Vec::new();
        for serial in serials {
            page.extend(self.transaction_status(serial));
            if budget.is_overdrawn() && !page.is_empty() {
                break;
            }
        }
        page
    }

    pub(crate) fn transaction_status(&self, serial: Serial) -> Option<TransactionStatus> {
        let mut status = transactions::status_of(&self.core, serial)
            .or_else(|| self.coordinator.status_of(&self.core, serial))?;
        (self.parts().iter()).for_each(|part| part.describe_transaction(&self.core, &mut status));
        Some(status)
    }
}
