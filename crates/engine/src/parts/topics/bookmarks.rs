//! Bookmark stores that live in the daemon, so that a discard can commit with other work.
//!
//! The value is the client's own; the daemon only keeps two clients from overwriting each other.
//! A store belongs to the account that first used it.

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{Account, BookmarkKey, Error, ErrorKind, Name, Result, Serial},
    wire::request::SaveBookmarks,
};
use bytes::Bytes;

use super::{Topics, stored::BookmarksRecord};
use crate::{
    config::Rights,
    core::{Caller, Core},
    hash::HashMap,
    record::StateRecord,
};

const MAX_VALUE_LEN: usize = 512 << 10;
const MAX_SUBSCRIPTIONS: usize = 100_000;
const MAX_PER_TRANSACTION: usize = 1024;

#[derive(Default)]
pub(super) struct Bookmarks {
    saved: BTreeMap<BookmarkKey, BookmarksRecord>,
    /// Those that a transaction has changed.
    pub locks: HashMap<BookmarkKey, Serial>,
}

fn conflict((store, id): &BookmarkKey) -> Error {
    ErrorKind::Conflict.because(format!(
        "another client is using the bookmarks of {id} in {store}"
    ))
}

impl Topics {
    /// Gives the new version.
    pub(super) fn save_bookmarks(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        request: SaveBookmarks,
    ) -> Result<u64> {
        let transaction = (core.transactions).joined(caller.session, request.transaction)?;
        let pending = transaction.and_then(|serial| self.pending.get(&serial));
        let own = pending.map_or(&[][..], |work| &work.bookmarks);
        self.bookmarks.check_save(&request, transaction, own)?;
        let owner = self.bookmarks.owner(&request.key);
        let version = core.new_serial().0 as u64;
        let record = BookmarksRecord {
            account: owner.unwrap_or(caller.rights.account()).clone(),
            key: request.key,
            version,
            value: request.value,
        };
        let Some(serial) = transaction else {
            self.bookmarks.put(core, record);
            return Ok(version);
        };
        if (self.bookmarks.locks.insert(record.key.clone(), serial)).is_none() {
            core.transactions.work_mut(serial).add_item(0, 0);
            core.transactions.work_mut(serial).is_bound = true;
        }
        let own = &mut self.pending.entry(serial).or_default().bookmarks;
        own.retain(|earlier| earlier.key != record.key);
        own.push(record);
        Ok(version)
    }
}

impl Bookmarks {
    pub fn restore(&mut self, record: BookmarksRecord) {
        self.saved.insert(record.key.clone(), record);
    }

    /// The version, and the value.
    pub fn load(&self, key: &BookmarkKey) -> (u64, Bytes) {
        let record = self.saved.get(key);
        (record.map(|record| (record.version, record.value.clone()))).unwrap_or_default()
    }

    /// An empty value deletes.
    pub fn put(&mut self, core: &mut Core, record: BookmarksRecord) {
        if record.value.is_empty() {
            self.saved.remove(&record.key);
            delete(core, record);
        } else {
            core.put_state(StateRecord::Bookmarks(record.clone()));
            self.restore(record);
        }
    }

    /// Gives the number of its subscriptions.
    pub fn clear(&mut self, core: &mut Core, store: &Name) -> Result<usize> {
        if let Some(key) = self.locks.keys().find(|(name, _)| name == store) {
            return Err(conflict(key));
        }
        let before = self.saved.len();
        let own = self.saved.extract_if(.., |(name, _), _| name == store);
        own.for_each(|(_, record)| delete(core, record));
        Ok(before - self.saved.len())
    }

    pub fn check_owner(&self, rights: &Rights, key: &BookmarkKey) -> Result<()> {
        (self.owner(key)).map_or(Ok(()), |owner| check_store_owner(rights, owner, &key.0))
    }

    /// There can be several, if they began the store in transactions at the same time.
    pub fn check_store_owners(&self, rights: &Rights, store: &Name) -> Result<()> {
        let mut own = self.saved.values().filter(|record| record.key.0 == *store);
        own.try_for_each(|record| check_store_owner(rights, &record.account, store))
    }

    /// That of the subscription or, for a new one, of another in its store.
    fn owner(&self, key: &BookmarkKey) -> Option<&Account> {
        let next = self.saved.range(key..).take(1);
        let mut neighbours = next.chain(self.saved.range(..key).next_back());
        let (_, record) = neighbours.find(|(other, _)| other.0 == key.0)?;
        Some(&record.account)
    }

    /// `own` is what the transaction has saved so far.
    fn check_save(
        &self,
        request: &SaveBookmarks,
        transaction: Option<Serial>,
        own: &[BookmarksRecord],
    ) -> Result<()> {
        let key = &request.key;
        let lock = self.locks.get(key).copied();
        let present = (own.iter().find(|own| own.key == *key)).or(self.saved.get(key));
        if (lock.is_some() && lock != transaction)
            || present.is_some_and(|present| present.version != request.version)
        {
            return Err(conflict(key));
        }
        let problem = if request.value.len() > MAX_VALUE_LEN {
            format!("a subscription's bookmarks have at most {MAX_VALUE_LEN} bytes")
        } else if present.is_none() && self.saved.len() + self.locks.len() >= MAX_SUBSCRIPTIONS {
            format!("the daemon keeps the bookmarks of {MAX_SUBSCRIPTIONS} subscriptions already")
        } else if lock.is_none() && own.len() >= MAX_PER_TRANSACTION {
            format!("a transaction may save the bookmarks of {MAX_PER_TRANSACTION} subscriptions")
        } else {
            return Ok(());
        };
        Err(ErrorKind::Full.because(problem))
    }
}

fn delete(core: &mut Core, record: BookmarksRecord) {
    core.delete_state(StateRecord::Bookmarks(record).key());
}

fn check_store_owner(rights: &Rights, owner: &Account, store: &Name) -> Result<()> {
    rights.check_owner(owner, format_args!("the bookmark store {store}"))
}
