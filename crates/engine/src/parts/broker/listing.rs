//! Broker clients, as an operator sees them.

use atmiq_proto::{
    model::Name,
    wire::{SubscriptionEntry, SubscriptionKey},
};

use super::{Broker, SPACE, queues};
use crate::{admin::queues::lag_of_queue, core::Core};

const TYPES_SHOWN: usize = 20;

impl Broker {
    pub fn subscription_keys(&self) -> impl Iterator<Item = SubscriptionKey> {
        self.clients.keys().cloned().map(SubscriptionKey::Broker)
    }

    pub fn describe(&self, core: &Core, id: Name) -> SubscriptionEntry {
        let shown = (self.clients[&id].record.subscriptions.iter()).take(TYPES_SHOWN);
        let types: Vec<_> = shown.map(|one| &*one.type_name).collect();
        let lag = queues::find(core, &id).map(|queue| lag_of_queue(core, queue));
        SubscriptionEntry {
            name: id.to_string(),
            source: types.join(", "),
            target: format!("{SPACE}/{id}"),
            lag: lag.unwrap_or_default(),
            key: SubscriptionKey::Broker(id),
        }
    }
}
