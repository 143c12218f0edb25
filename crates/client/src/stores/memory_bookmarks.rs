//! Bookmarks in memory.

use std::collections::BTreeMap;

use atmiq_proto::model::{Bookmark, Name, Result};

use super::{BookmarkStore, ledger::Ledger};

/// A [`BookmarkStore`] that lasts as long as the value does: across reconnects, not restarts.
#[derive(Debug, Default)]
pub struct MemoryBookmarks {
    pub(super) ledgers: BTreeMap<Name, Ledger>,
}

impl MemoryBookmarks {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn read<T>(&self, subscription: &Name, read: impl FnOnce(&Ledger) -> T) -> T {
        read(self.ledgers.get(subscription).unwrap_or(&Ledger::default()))
    }

    fn ledger(&mut self, subscription: &Name) -> &mut Ledger {
        self.ledgers.entry(subscription.clone()).or_default()
    }
}

impl BookmarkStore for MemoryBookmarks {
    fn log(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<u64> {
        self.ledger(subscription).log(bookmark)
    }

    fn discard(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()> {
        match self.ledgers.get_mut(subscription) {
            Some(ledger) => ledger.discard(bookmark).map(drop),
            None => Ledger::default().discard(bookmark).map(drop),
        }
    }

    fn is_discarded(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<bool> {
        self.read(subscription, |ledger| ledger.is_discarded(bookmark))
    }

    fn most_recent(&mut self, subscription: &Name) -> Result<Option<Bookmark>> {
        Ok(self.read(subscription, Ledger::most_recent))
    }

    fn oldest_bookmark_seq(&mut self, subscription: &Name) -> Result<u64> {
        Ok(self.read(subscription, Ledger::oldest_sequence))
    }

    fn persisted(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()> {
        self.ledger(subscription).persisted(bookmark)
    }

    fn purge(&mut self, subscription: Option<&Name>) -> Result<()> {
        match subscription {
            Some(subscription) => drop(self.ledgers.remove(subscription)),
            None => self.ledgers.clear(),
        }
        Ok(())
    }
}
