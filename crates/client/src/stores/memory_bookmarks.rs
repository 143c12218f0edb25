//! Bookmarks in memory.

use std::collections::BTreeMap;

use atmiq_proto::model::{Bookmark, Name, Result};

use super::{BookmarkStore, progress::Progress};

/// A [`BookmarkStore`] that lasts as long as the value does: across reconnects, not restarts.
#[derive(Debug, Default)]
pub struct MemoryBookmarks {
    pub(super) subscriptions: BTreeMap<Name, Progress>,
}

impl MemoryBookmarks {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn read<T>(&self, subscription: &Name, read: impl FnOnce(&Progress) -> T) -> T {
        read(
            self.subscriptions
                .get(subscription)
                .unwrap_or(&Progress::default()),
        )
    }

    fn progress(&mut self, subscription: &Name) -> &mut Progress {
        self.subscriptions.entry(subscription.clone()).or_default()
    }
}

impl BookmarkStore for MemoryBookmarks {
    fn log(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<u64> {
        self.progress(subscription).log(bookmark)
    }

    fn discard(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()> {
        match self.subscriptions.get_mut(subscription) {
            Some(progress) => progress.discard(bookmark).map(drop),
            None => Progress::default().discard(bookmark).map(drop),
        }
    }

    fn is_discarded(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<bool> {
        self.read(subscription, |progress| progress.is_discarded(bookmark))
    }

    fn most_recent(&mut self, subscription: &Name) -> Result<Option<Bookmark>> {
        Ok(self.read(subscription, Progress::most_recent))
    }

    fn oldest_bookmark_seq(&mut self, subscription: &Name) -> Result<u64> {
        Ok(self.read(subscription, Progress::oldest_sequence))
    }

    fn persisted(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()> {
        self.progress(subscription).persisted(bookmark)
    }

    fn purge(&mut self, subscription: Option<&Name>) -> Result<()> {
        match subscription {
            Some(subscription) => drop(self.subscriptions.remove(subscription)),
            None => self.subscriptions.clear(),
        }
        Ok(())
    }
}
