//! A new configuration, and how it differs from the one in force. That is worked out beside the
//! loop, which then does only what changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_proto::model::Name;

use super::{Config, FeedConfig, SpaceConfig};
use crate::core::cost_of_queue;

pub struct Reload {
    pub config: Arc<Config>,
    pub(crate) spaces: Vec<SpaceChange>,
    /// The queues that are listed anew, by space and from the last, and the room that they take.
    pub(crate) added_queues: Vec<(Name, Vec<Name>)>,
    pub(crate) cost_of_queues: u64,
    /// Those that are new, changed or gone.
    pub(crate) feeds: Vec<Name>,
    /// Of all of them, before and after.
    pub(crate) feed_totals: [FeedTotals; 2],
    /// Whether the rules differ, or the spaces and sequencers that they go by.
    pub(crate) changes_rights: bool,
}

pub(crate) struct SpaceChange {
    pub name: Name,
    /// Those whose settings may differ, or `None` for all.
    pub queues: Option<BTreeSet<Name>>,
}

#[derive(Clone, Copy)]
pub(crate) struct FeedTotals {
    pub count: usize,
    pub name_bytes: usize,
    /// Of their patterns and filters.
    pub footprint: usize,
}

impl Reload {
    pub fn new(former: &Config, mut config: Config) -> Self {
        let (mut spaces, mut added_queues, mut cost_of_queues) = (Vec::new(), Vec::new(), 0);
        let mut changes_rights =
            former.access != config.access || former.sequencers != config.sequencers;
        for (name, space) in &mut config.spaces {
            let old = former.spaces.get(name);
            if let Some(old) = old.filter(|&old| old == space) {
                // The engine goes on with the copy that it has.
                *space = old.clone();
                continue;
            }
            let is_new = |queue: &&Name| old.is_none_or(|old| !old.queues.contains_key(queue));
            let added = Vec::from_iter(space.queues.in_file().keys().rev().filter(is_new).cloned());
            cost_of_queues += added.iter().map(|it| cost_of_queue(name, it)).sum::<u64>();
            added_queues.push((name.clone(), added));
            changes_rights |=
                old.is_none_or(|old| (old.nodeid, old.srvid) != (space.nodeid, space.srvid));
            spaces.push(SpaceChange {
                name: name.clone(),
                queues: old.and_then(|old| queues_touched(old, space)),
            });
        }
        let feeds = [&former.subscriptions, &config.subscriptions];
        Self {
            spaces,
            added_queues,
            cost_of_queues,
            feeds: differing(feeds).cloned().collect(),
            feed_totals: feeds.map(FeedTotals::of),
            changes_rights,
            config: Arc::new(config),
        }
    }
}

impl FeedTotals {
    fn of(feeds: &BTreeMap<Name, FeedConfig>) -> Self {
        Self {
            count: feeds.len(),
            name_bytes: feeds.keys().map(|name| name.as_str().len()).sum(),
            footprint: feeds.values().map(|feed| feed.selector.footprint()).sum(),
        }
    }
}

/// The keys that only one has, or whose values differ.
fn differing<T: PartialEq>([old, new]: [&BTreeMap<Name, T>; 2]) -> impl Iterator<Item = &Name> {
    let gone = old.keys().filter(|&name| !new.contains_key(name));
    let others = (new.iter()).filter(|&(name, value)| old.get(name) != Some(value));
    gone.chain(others.map(|(name, _)| name))
}

fn queues_touched(old: &SpaceConfig, new: &SpaceConfig) -> Option<BTreeSet<Name>> {
    if (&old.default_queue, &old.error_queue) != (&new.default_queue, &new.error_queue) {
        return None;
    }
    let listed = [old, new].map(|space| space.queues.in_file());
    // An error queue that is not listed takes nothing from "@".
    let with_error_queues = |name| {
        let queues = listed.map(|queues| queues.get(name)).into_iter().flatten();
        queues.flat_map(|queue| queue.error_queues()).chain([name])
    };
    Some(
        differing(listed)
            .flat_map(with_error_queues)
            .cloned()
            .collect(),
    )
}
