use std::collections::BTreeSet;

use super::Tick;

/// What is due when. The core and each part have a set of their own.
pub(crate) struct Timers<Key>(BTreeSet<(Tick, Key)>);

impl<Key> Default for Timers<Key> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<Key: Ord> Timers<Key> {
    pub fn set(&mut self, at: Tick, key: Key) {
        self.0.insert((at, key));
    }

    pub fn cancel(&mut self, at: Tick, key: Key) {
        self.0.remove(&(at, key));
    }

    pub fn next(&self) -> Option<Tick> {
        self.0.first().map(|&(at, _)| at)
    }

    pub fn pop_due(&mut self, now: Tick) -> Option<Key> {
        self.next().filter(|&at| at <= now)?;
        self.0.pop_first().map(|(_, key)| key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Tick, Key)> {
        self.0.iter()
    }
}
