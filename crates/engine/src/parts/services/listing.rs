//! What `atmiq services` shows.

use std::collections::BTreeMap;

use atmiq_proto::{model::Name, wire::ServiceEntry};

use super::servers::Servers;
use crate::{
    QueueId,
    admin::PAGE_LEN,
    config::{Object, Permission, Rights},
    core::Core,
};

/// Named for each service. A default queue can forward any number to one.
const MAX_FORWARDERS: usize = 100;

/// With those that a queue forwards to and nobody offers, since that is why the queue is stuck.
pub(super) fn page(
    core: &Core,
    servers: &Servers,
    rights: &Rights,
    after: Option<Name>,
) -> Vec<ServiceEntry> {
    let mut forwarders = BTreeMap::<&Name, Vec<QueueId>>::new();
    forwarders.extend(servers.names().map(|name| (name, Vec::new())));
    for (&id, queue) in &core.catalog.queues {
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
            queues: queues.iter().map(|&id| core.catalog.describe(id)).collect(),
            ..servers.describe(name)
        }
    };
    page.take(PAGE_LEN).map(entry).collect()
}
