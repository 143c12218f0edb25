//! The duplicate indexes: control ids and numbers, for as long as the resend window.

use std::collections::BTreeMap;

use super::record::{Journal, Key, Order, Position, Seen};
use crate::engine::{Now, Tick, hash::HashMap};

const PRUNED_PER_STEP: usize = 256;

/// Pruning costs a sync if nothing else is written, so it waits for a whole second.
const PRUNING_GRAIN_MICROS: u64 = 1_000_000;

/// Look-ups go by the time, so it does not matter how soon an entry is pruned.
#[derive(Default)]
pub(super) struct Memory {
    identities: HashMap<String, Tick>,
    numbers: HashMap<(Order, Position), Tick>,
    by_end: BTreeMap<(Tick, Order), Seen>,
}

impl Memory {
    pub fn len(&self) -> usize {
        self.by_end.len()
    }

    pub fn has_identity(&self, identity: &str, now: Now) -> bool {
        let end = self.identities.get(identity);
        end.is_some_and(|&end| end > now.tick)
    }

    pub fn has_number(&self, life: Order, position: Position, now: Now) -> bool {
        let end = self.numbers.get(&(life, position));
        end.is_some_and(|&end| end > now.tick)
    }

    pub fn add(&mut self, seen: Seen, now: Now) {
        let end = now.deadline(seen.until).tick;
        let entries = [
            (seen.identity.clone()).map(|key| self.identities.entry(key).or_default()),
            seen.number.map(|key| self.numbers.entry(key).or_default()),
        ];
        for latest in entries.into_iter().flatten() {
            *latest = end.max(*latest);
        }
        self.by_end.insert((end, seen.order), seen);
    }

    pub fn prune(&mut self, now: Now, journal: &mut Journal) {
        for _ in 0..PRUNED_PER_STEP {
            let first = self.by_end.first_entry();
            let Some(first) = first.filter(|first| first.key().0 <= now.tick) else {
                return;
            };
            let seen = first.remove();
            if let Some(identity) = seen.identity.filter(|key| !self.has_identity(key, now)) {
                self.identities.remove(&identity);
            }
            if let Some((life, position)) = seen.number
                && !self.has_number(life, position, now)
            {
                self.numbers.remove(&(life, position));
            }
            journal.delete(Key::Seen(seen.order));
        }
    }

    pub fn next_pruning(&self, now: Now) -> Option<Tick> {
        let (&(end, _), _) = self.by_end.first_key_value()?;
        let rounded = end.0.checked_next_multiple_of(PRUNING_GRAIN_MICROS);
        Some(rounded.filter(|_| end > now.tick).map_or(end, Tick))
    }
}
