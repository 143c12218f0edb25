//! Bookmarks in the daemon.

use std::collections::{HashMap, hash_map};

use atmiq_proto::{
    model::{Bookmark, ErrorKind, Name, Result, TransactionId},
    wire::request,
};
use bytes::Bytes;

use super::{
    BookmarkStore,
    progress::{Entry, Progress},
};
use crate::{CallOptions, Client};

/// Versioned values in the daemon, one for each subscription of a store.
pub(super) trait VersionedValues {
    /// The transaction that a save would join.
    fn transaction(&self) -> Option<TransactionId>;

    /// The committed version and value: 0 and empty if there is none.
    fn load(&mut self, store: &Name, subscription: &Name) -> Result<(u64, Bytes)>;

    /// Swaps the value of `version`, as loaded or last saved, and gives a new, unique version.
    /// Fails with `Conflict` if another client has changed or is changing it. Empty deletes.
    fn save(
        &mut self,
        store: &Name,
        subscription: &Name,
        version: u64,
        value: Bytes,
    ) -> Result<u64>;

    /// Deletes all of a store's values, outside any transaction.
    fn clear(&mut self, store: &Name) -> Result<()>;
}

impl VersionedValues for Client {
    fn transaction(&self) -> Option<TransactionId> {
        self.transaction_id()
    }

    fn load(&mut self, store: &Name, subscription: &Name) -> Result<(u64, Bytes)> {
        let request = request::LoadBookmarks((store.clone(), subscription.clone()));
        self.session().ask(request)
    }

    fn save(
        &mut self,
        store: &Name,
        subscription: &Name,
        version: u64,
        value: Bytes,
    ) -> Result<u64> {
        let key = (store.clone(), subscription.clone());
        let request = |transaction| request::SaveBookmarks {
            transaction,
            key,
            version,
            value,
        };
        Ok(self.coordinator().work(request, CallOptions::default())?.0)
    }

    fn clear(&mut self, store: &Name) -> Result<()> {
        self.session()
            .ask(request::ClearBookmarks(store.clone()))
            .map(drop)
    }
}

/// Bookmarks that the daemon keeps, so that a discard commits or rolls back with the rest of the
/// client's transaction. Outside a transaction a discard takes effect at once.
///
/// A rollback undoes discards, and leaves their messages logged. Logging is local, and reaches
/// the daemon with the next discard, which sends a few bytes for each undiscarded message.
/// Purging is refused inside a transaction.
///
/// [`Conflict`](atmiq_proto::model::ErrorKind::Conflict) means that another client works on the same
/// subscription of the same store. Roll back, and subscribe again from
/// [`most_recent`](BookmarkStore::most_recent).
#[derive(Debug)]
pub struct DaemonBookmarks {
    name: Name,
    replicas: HashMap<Name, Replica>,
}

/// A subscription's value in the daemon, with what was logged since.
#[derive(Debug)]
struct Replica {
    progress: Progress,
    /// The last that is known to be committed.
    version: u64,
    unsettled: Option<Unsettled>,
}

/// Saves whose outcome only a load can tell.
#[derive(Debug)]
struct Unsettled {
    transaction: Option<TransactionId>,
    /// What a commit would leave.
    version: u64,
    discards: Vec<(Bookmark, Entry)>,
    /// The caller has had an error, so a strange version needs no second one.
    has_failed: bool,
}

impl DaemonBookmarks {
    /// The store that the daemon knows by `name`, which starts empty.
    pub fn new(name: Name) -> Self {
        Self {
            name,
            replicas: HashMap::new(),
        }
    }

    /// The store, reached through `client` and as part of its transaction.
    pub fn with<'a>(&'a mut self, client: &'a mut Client) -> impl BookmarkStore + 'a {
        self.through(client)
    }

    pub(super) fn through<'a, V: VersionedValues>(
        &'a mut self,
        daemon: &'a mut V,
    ) -> impl BookmarkStore + 'a {
        Attached {
            store: &self.name,
            replicas: &mut self.replicas,
            daemon,
        }
    }
}

impl Replica {
    /// Gives whether another client changed the value, unknown to the caller.
    fn settle(&mut self, committed: u64, value: &[u8]) -> Result<bool> {
        let mut is_surprise = false;
        if let Some(unsettled) = &mut self.unsettled {
            if committed == self.version {
                self.progress.undo_discards(unsettled.discards.drain(..));
            } else if committed != unsettled.version {
                self.progress = Progress::decode(value)?;
                is_surprise = !unsettled.has_failed;
            }
        }
        (self.version, self.unsettled) = (committed, None);
        Ok(is_surprise)
    }

    /// Sends the progress by `swap`. If that fails, `discard` is undone.
    fn save(
        &mut self,
        transaction: Option<TransactionId>,
        discard: Option<(Bookmark, Entry)>,
        swap: impl FnOnce(u64, Bytes) -> Result<u64>,
    ) -> Result<()> {
        let unsettled = self.unsettled.get_or_insert(Unsettled {
            transaction,
            version: self.version,
            discards: Vec::new(),
            has_failed: false,
        });
        let saved = swap(unsettled.version, self.progress.encode().into());
        match saved {
            Ok(version) if transaction.is_none() => {
                (self.version, self.unsettled) = (version, None)
            }
            Ok(version) => {
                unsettled.version = version;
                unsettled.discards.extend(discard);
            }
            Err(_) => {
                unsettled.has_failed = true;
                self.progress.undo_discards(discard);
            }
        }
        saved.map(drop)
    }
}

struct Attached<'a, V> {
    store: &'a Name,
    replicas: &'a mut HashMap<Name, Replica>,
    daemon: &'a mut V,
}

impl<V: VersionedValues> Attached<'_, V> {
    fn loaded(&mut self, subscription: &Name) -> Result<&mut Replica> {
        Ok(match self.replicas.entry(subscription.clone()) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(unknown) => {
                let (version, value) = self.daemon.load(self.store, subscription)?;
                let progress = Progress::decode(&value)?;
                unknown.insert(Replica {
                    progress,
                    version,
                    unsettled: None,
                })
            }
        })
    }

    /// The replica, having learnt how the last transaction that changed it ended.
    fn settled(&mut self, subscription: &Name) -> Result<&mut Replica> {
        let current = self.daemon.transaction();
        let is_over = |saves: &Unsettled| current.is_none() || saves.transaction != current;
        if self
            .loaded(subscription)?
            .unsettled
            .as_ref()
            .is_some_and(is_over)
        {
            let (version, value) = self.daemon.load(self.store, subscription)?;
            if self.loaded(subscription)?.settle(version, &value)? {
                return Err(ErrorKind::Conflict.because(format!(
                    "another client has changed the bookmarks of {subscription} in {}",
                    self.store
                )));
            }
        }
        self.loaded(subscription)
    }

    /// Progress that is right about `bookmark`. A rollback only undoes discards, so a message
    /// that is new or undiscarded needs no round trip.
    fn progress_for(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<&mut Progress> {
        if self.loaded(subscription)?.progress.is_discarded(bookmark)? {
            self.settled(subscription)?;
        }
        Ok(&mut self.loaded(subscription)?.progress)
    }

    fn save(&mut self, subscription: &Name, discard: Option<(Bookmark, Entry)>) -> Result<()> {
        let replica = self
            .replicas
            .get_mut(subscription)
            .expect("it is loaded before it changes");
        replica.save(self.daemon.transaction(), discard, |version, value| {
            self.daemon.save(self.store, subscription, version, value)
        })
    }
}

impl<V: VersionedValues> BookmarkStore for Attached<'_, V> {
    fn log(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<u64> {
        self.progress_for(subscription, bookmark)?.log(bookmark)
    }

    fn discard(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()> {
        match self.settled(subscription)?.progress.discard(bookmark)? {
            Some(entry) => self.save(subscription, Some((bookmark, entry))),
            None => Ok(()),
        }
    }

    fn is_discarded(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<bool> {
        self.progress_for(subscription, bookmark)?
            .is_discarded(bookmark)
    }

    fn most_recent(&mut self, subscription: &Name) -> Result<Option<Bookmark>> {
        Ok(self.settled(subscription)?.progress.most_recent())
    }

    fn oldest_bookmark_seq(&mut self, subscription: &Name) -> Result<u64> {
        Ok(self.settled(subscription)?.progress.oldest_sequence())
    }

    fn persisted(&mut self, subscription: &Name, bookmark: Bookmark) -> Result<()> {
        let progress = &mut self.settled(subscription)?.progress;
        let before = progress.most_recent();
        progress.persisted(bookmark)?;
        if progress.most_recent() == before {
            return Ok(());
        }
        self.save(subscription, None)
    }

    fn purge(&mut self, subscription: Option<&Name>) -> Result<()> {
        // A deleted value has version 0, which could not tell a commit from a rollback.
        if self.daemon.transaction().is_some() {
            return Err(ErrorKind::WrongState.because("cannot purge bookmarks in a transaction"));
        }
        let Some(subscription) = subscription else {
            self.replicas.clear();
            return self.daemon.clear(self.store);
        };
        self.replicas.remove(subscription);
        let (version, _) = self.daemon.load(self.store, subscription)?;
        self.daemon
            .save(self.store, subscription, version, Bytes::new())
            .map(drop)
    }
}
