//! The duplicate indexes: control ids, numbers and contents, for as long as the resend window.

use std::collections::BTreeMap;

use super::record::{Digest, Order, Position, Seen};
use crate::{
    core::{Now, Tick},
    hash::HashMap,
};

/// Pruning costs a sync if nothing else is written, so it waits for a whole second.
const PRUNING_GRAIN_MICROS: u64 = 1_000_000;

/// How a message stands to the earlier ones with its control id or number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Recall {
    /// There is none.
    New,
    /// It differs from them all.
    Reused,
    Repeated,
}

/// Until when a control id or number is remembered.
#[derive(Clone, Copy, Default)]
struct Ends {
    latest: Tick,
    /// Of the messages that have no digest, and that any other therefore repeats.
    without_digest: Tick,
}

/// Look-ups go by the time, so it does not matter how soon an entry is pruned.
#[derive(Default)]
pub(super) struct Memory {
    identities: HashMap<String, Ends>,
    numbers: HashMap<(Order, Position), Ends>,
    /// A digest covers its message's control id and number too.
    digests: HashMap<Digest, Tick>,
    by_end: BTreeMap<(Tick, Order), Seen>,
}

impl Memory {
    pub fn len(&self) -> usize {
        self.by_end.len()
    }

    pub fn recall_identity(&self, identity: &str, digest: Option<Digest>, now: Now) -> Recall {
        self.recall(self.identities.get(identity), digest, now)
    }

    pub fn recall_number(
        &self,
        number: (Order, Position),
        digest: Option<Digest>,
        now: Now,
    ) -> Recall {
        self.recall(self.numbers.get(&number), digest, now)
    }

    pub fn has_number(&self, number: (Order, Position), now: Now) -> bool {
        self.recall_number(number, None, now) != Recall::New
    }

    fn has_digest(&self, digest: Digest, now: Now) -> bool {
        self.digests.get(&digest).is_some_and(|&end| end > now.tick)
    }

    fn recall(&self, ends: Option<&Ends>, digest: Option<Digest>, now: Now) -> Recall {
        let Some(ends) = ends.filter(|ends| ends.latest > now.tick) else {
            return Recall::New;
        };
        match ends.without_digest > now.tick || digest.is_none_or(|d| self.has_digest(d, now)) {
            true => Recall::Repeated,
            false => Recall::Reused,
        }
    }

    pub fn add(&mut self, seen: Seen, now: Now) {
        let end = now.deadline(seen.until).tick;
        let entries = [
            (seen.identity.clone()).map(|key| self.identities.entry(key).or_default()),
            seen.number.map(|key| self.numbers.entry(key).or_default()),
        ];
        for ends in entries.into_iter().flatten() {
            ends.latest = end.max(ends.latest);
            let content_end = match seen.digest {
                Some(digest) => self.digests.entry(digest).or_default(),
                None => &mut ends.without_digest,
            };
            *content_end = end.max(*content_end);
        }
        self.by_end.insert((end, seen.order), seen);
    }

    /// Forgets the oldest entry if its time is over, and says which it was.
    pub fn prune(&mut self, now: Now) -> Option<Order> {
        let first = self.by_end.first_entry();
        let seen = first.filter(|first| first.key().0 <= now.tick)?.remove();
        if let Some(identity) = seen.identity
            && self.recall_identity(&identity, None, now) == Recall::New
        {
            self.identities.remove(&identity);
        }
        if let Some(number) = seen.number.filter(|&key| !self.has_number(key, now)) {
            self.numbers.remove(&number);
        }
        if let Some(digest) = seen.digest.filter(|&key| !self.has_digest(key, now)) {
            self.digests.remove(&digest);
        }
        Some(seen.order)
    }

    pub fn next_pruning(&self, now: Now) -> Option<Tick> {
        let (&(end, _), _) = self.by_end.first_key_value()?;
        let rounded = end.0.checked_next_multiple_of(PRUNING_GRAIN_MICROS);
        Some(rounded.filter(|_| end > now.tick).map_or(end, Tick))
    }
}
