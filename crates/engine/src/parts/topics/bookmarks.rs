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
    core::{Caller, Core, Share},
    record::{Change, StateRecord},
};

const MAX_VALUE_LEN: usize = 512 << 10;
const MAX_SUBSCRIPTIONS: usize = 100_000;

/// Its commit writes them all.
const MAX_PER_TRANSACTION: usize = 1024;
const MAX_BYTES_PER_TRANSACTION: usize = 2 << 20;

/// What a subscription's bookmarks take in memory besides their value.
const LEAST_FOOTPRINT: usize = 512;

#[derive(Default)]
pub(super) struct Bookmarks {
    saved: BTreeMap<BookmarkKey, BookmarksRecord>,
    /// For `saved`.
    memory: Share,
    /// Those that a transaction has changed, each with the memory of its new value.
    locks: BTreeMap<BookmarkKey, (Serial, Share)>,
}

fn footprint(record: &BookmarksRecord) -> usize {
    LEAST_FOOTPRINT + record.value.len()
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
            let before = self.bookmarks.saved.get(&record.key).map_or(0, footprint);
            Share::check(core, footprint(&record).saturating_sub(before))?;
            self.bookmarks.put(core, record);
            return Ok(version);
        };
        let earlier = own.iter().find(|earlier| earlier.key == record.key);
        let (bytes, room) = growth(&record, earlier);
        (core.transactions).check_room(&core.config, transaction, bytes as u32)?;
        let before = earlier.map_or(0, footprint);
        Share::check(core, footprint(&record).saturating_sub(before))?;
        // One reader's progress fits the store's reserve, and may be what frees the disk.
        if own.len() > usize::from(earlier.is_some()) {
            core.check_disk_room(room)?;
        }
        self.bookmarks.lock(core, serial, &record, earlier);
        let own = &mut self.pending.entry(serial).or_default().bookmarks;
        own.retain(|earlier| earlier.key != record.key);
        own.push(record);
        Ok(version)
    }
}

impl Bookmarks {
    pub fn restore(&mut self, core: &Core, record: BookmarksRecord) {
        let bytes = self.memory.bytes() + footprint(&record);
        let old = self.saved.insert(record.key.clone(), record);
        (self.memory).set(core, bytes - old.as_ref().map_or(0, footprint));
    }

    fn delete(&mut self, core: &mut Core, key: &BookmarkKey) {
        if let Some(record) = self.saved.remove(key) {
            (self.memory).set(core, self.memory.bytes() - footprint(&record));
            core.delete_state(StateRecord::Bookmarks(record).key());
        }
    }

    /// Counts a save against its transaction, which may have made an `earlier` one.
    pub fn lock(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        record: &BookmarksRecord,
        earlier: Option<&BookmarksRecord>,
    ) {
        let memory = Share::of(core, footprint(record));
        self.locks.insert(record.key.clone(), (transaction, memory));
        let (work, (bytes, room)) = (
            core.transactions.work_mut(transaction),
            growth(record, earlier),
        );
        if earlier.is_none() || bytes > 0 {
            work.add_item(bytes, room);
        }
        work.cost_to_prepare += room;
        work.is_bound = true;
    }

    pub fn unlock(&mut self, key: &BookmarkKey) {
        self.locks.remove(key);
    }

    /// The version, and the value.
    pub fn load(&self, key: &BookmarkKey) -> (u64, Bytes) {
        let record = self.saved.get(key);
        (record.map(|record| (record.version, record.value.clone()))).unwrap_or_default()
    }

    /// An empty value deletes.
    pub fn put(&mut self, core: &mut Core, record: BookmarksRecord) {
        if record.value.is_empty() {
            self.delete(core, &record.key);
        } else {
            core.put_state(StateRecord::Bookmarks(record.clone()));
            self.restore(core, record);
        }
    }

    /// Gives the number of its subscriptions.
    pub fn clear(&mut self, core: &mut Core, store: &Name) -> Result<usize> {
        if let Some((key, _)) = of_store(&self.locks, store).next() {
            return Err(conflict(key));
        }
        let own: Vec<_> = of_store(&self.saved, store)
            .map(|(key, _)| key.clone())
            .collect();
        own.iter().for_each(|key| self.delete(core, key));
        Ok(own.len())
    }

    pub fn check_owner(&self, rights: &Rights, key: &BookmarkKey) -> Result<()> {
        (self.owner(key)).map_or(Ok(()), |owner| check_store_owner(rights, owner, &key.0))
    }

    /// There can be several, if they began the store in transactions at the same time.
    pub fn check_store_owners(&self, rights: &Rights, store: &Name) -> Result<()> {
        let mut own = of_store(&self.saved, store);
        own.try_for_each(|(_, record)| check_store_owner(rights, &record.account, store))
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
        let lock = self.locks.get(key).map(|&(holder, _)| holder);
        let present = (own.iter().find(|own| own.key == *key)).or(self.saved.get(key));
        if (lock.is_some() && lock != transaction)
            || present.is_some_and(|present| present.version != request.version)
        {
            return Err(conflict(key));
        }
        let others = (own.iter().filter(|own| own.key != *key)).map(|own| own.value.len());
        let problem = if request.value.len() > MAX_VALUE_LEN {
            format!("a subscription's bookmarks have at most {MAX_VALUE_LEN} bytes")
        } else if present.is_none() && self.saved.len() + self.locks.len() >= MAX_SUBSCRIPTIONS {
            format!("the daemon keeps the bookmarks of {MAX_SUBSCRIPTIONS} subscriptions already")
        } else if lock.is_none() && own.len() >= MAX_PER_TRANSACTION {
            format!("a transaction may save the bookmarks of {MAX_PER_TRANSACTION} subscriptions")
        } else if others.sum::<usize>() + request.value.len() > MAX_BYTES_PER_TRANSACTION {
            format!("a transaction may save {MAX_BYTES_PER_TRANSACTION} bytes of bookmarks")
        } else {
            return Ok(());
        };
        Err(ErrorKind::Full.because(problem))
    }
}

/// How many bytes, and how much room on disk, a record takes beyond an earlier one.
fn growth(record: &BookmarksRecord, earlier: Option<&BookmarksRecord>) -> (u64, u64) {
    let measure = |record: &BookmarksRecord| {
        let change = Change::PutState(StateRecord::Bookmarks(record.clone()).into());
        (record.value.len() as u64, change.disk_cost())
    };
    let (new, old) = (measure(record), earlier.map(measure).unwrap_or_default());
    (new.0.saturating_sub(old.0), new.1.saturating_sub(old.1))
}

fn of_store<'a, T>(
    all: &'a BTreeMap<BookmarkKey, T>,
    store: &'a Name,
) -> impl Iterator<Item = (&'a BookmarkKey, &'a T)> {
    // No name sorts before a blank.
    let first = (store.clone(), " ".parse().expect("a valid name"));
    all.range(first..)
        .take_while(move |(key, _)| key.0 == *store)
}

fn check_store_owner(rights: &Rights, owner: &Account, store: &Name) -> Result<()> {
    rights.check_owner(owner, format_args!("the bookmark store {store}"))
}
