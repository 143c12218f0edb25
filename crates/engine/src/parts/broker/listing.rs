//! Broker clients, as an operator sees them.

use atmiq_proto::{
    model::Name,
    wire::{SubscriptionEntry, SubscriptionKey},
};

use super::{Broker, SPACE};
use crate::{admin::queues::lag_of_queue, core::Core, record::QueueId};

impl Broker {
    pub fn subscription_keys(&self) -> impl Iterator<Item = SubscriptionKey> {
        self.clients.keys().cloned().map(SubscriptionKey::Broker)
    }
}

impl Core {
    pub(crate) fn describe_broker_client(&self, id: Name) -> SubscriptionEntry {
        const TYPES_SHOWN: usize = 20;
        let subscriptions = self.broker.clients[&id].record.subscriptions.iter();
        let types: Vec<_> = subscriptions
            .take(TYPES_SHOWN)
            .map(|s| &*s.type_name)
            .collect();
        let space = self.catalog.space_names.get(SPACE);
        let queue = space.and_then(|&index| self.catalog.spaces[index].queues.get(&id));
        SubscriptionEntry {
            name: id.to_string(),
            source: types.join(", "),
            target: format!("{SPACE}/{id}"),
            lag: queue.map(|&id| lag_of_queue(self, id)).unwrap_or_default(),
            key: SubscriptionKey::Broker(id),
        }
    }

    pub(crate) fn is_broker_queue(&self, id: QueueId) -> bool {
        let queue = self.catalog.queue(id);
        self.catalog.spaces[queue.space].record.name.as_str() == SPACE
            && self.broker.clients.contains_key(&queue.name)
    }
}
