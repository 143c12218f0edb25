//! Who subscribes to each type, so that a publish meets only those.

use std::{collections::BTreeMap, ops::Bound};

use atmiq_proto::model::Name;

use super::ClientRecord;
use crate::hash::HashMap;

/// No wildcard covers these.
const RESERVED_SCOPES: [&str; 2] = ["Broker::Trace", "Broker::Activity"];

/// The clients that ask for one name or prefix, each with its subscriptions' places in its record.
type Listed = BTreeMap<Name, Vec<usize>>;

#[derive(Default)]
pub(super) struct Subscribers {
    by_name: HashMap<String, Listed>,
    /// By the prefix's length first, so that few are tried.
    by_prefix: BTreeMap<usize, HashMap<String, Listed>>,
}

/// The subscriptions that cover one type.
pub(super) struct Covering<'a>(Vec<&'a Listed>);

impl Subscribers {
    pub fn add(&mut self, client: &ClientRecord) {
        for (place, subscription) in client.subscriptions.iter().enumerate() {
            let wanted = &subscription.type_name;
            let (table, key) = match wanted.strip_suffix('*') {
                Some(prefix) => (self.by_prefix.entry(prefix.len()).or_default(), prefix),
                None => (&mut self.by_name, wanted.as_str()),
            };
            let listed = table.entry(key.to_owned()).or_default();
            listed.entry(client.id.clone()).or_default().push(place);
        }
    }

    pub fn remove(&mut self, client: &ClientRecord) {
        let unlist = |table: &mut HashMap<String, Listed>, key: &str| {
            if let Some(listed) = table.get_mut(key)
                && listed.remove(&client.id).is_some()
                && listed.is_empty()
            {
                table.remove(key);
            }
        };
        for wanted in client.subscriptions.iter().map(|one| &one.type_name) {
            let Some(prefix) = wanted.strip_suffix('*') else {
                unlist(&mut self.by_name, wanted);
                continue;
            };
            if let Some(table) = self.by_prefix.get_mut(&prefix.len()) {
                unlist(table, prefix);
                if table.is_empty() {
                    self.by_prefix.remove(&prefix.len());
                }
            }
        }
    }

    pub fn covering(&self, name: &str) -> Covering<'_> {
        let is_reserved = RESERVED_SCOPES.iter().any(|scope| name.starts_with(scope));
        let tables = self.by_prefix.range(..=name.len()).filter(|_| !is_reserved);
        let wildcards = tables.filter_map(|(&len, table)| table.get(name.get(..len)?));
        Covering(wildcards.chain(self.by_name.get(name)).collect())
    }
}

impl<'a> Covering<'a> {
    /// The next client that has any, in order of id.
    pub fn client_after(&self, last: Option<&Name>) -> Option<&'a Name> {
        let rest = (
            last.map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        );
        let firsts = self
            .0
            .iter()
            .filter_map(|listed| listed.range::<Name, _>(rest).next());
        firsts.map(|(id, _)| id).min()
    }

    /// Where they are in the client's record, in order.
    pub fn places(&self, client: &Name) -> Vec<usize> {
        let lists = self.0.iter().filter_map(|listed| listed.get(client));
        let mut places: Vec<_> = lists.flatten().copied().collect();
        places.sort_unstable();
        places
    }
}
