//! Bookmark stores that live in the daemon, so that a discard can commit with other work.
//! The value is the client's own; the daemon only keeps two clients from overwriting each other.

use std::sync::Arc;

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Result, TransactionId},
    wire::{BookmarkKey, Reply},
};

use super::stored::BookmarksRecord;
use crate::{
    core::{Core, SessionId},
    record::{Change, StateRecord},
};

const MAX_VALUE_LEN: usize = 512 << 10;
const MAX_SUBSCRIPTIONS: usize = 100_000;
const MAX_PER_TRANSACTION: usize = 1024;

fn conflict((store, id): &BookmarkKey) -> Error {
    ErrorKind::Conflict.because(format!(
        "another client is using the bookmarks of {id} in {store}"
    ))
}

impl Core {
    pub(super) fn load_bookmarks(&self, key: &BookmarkKey) -> Reply {
        match self.topics.bookmarks.get(key) {
            Some(record) => Reply::Bookmarks(record.version, record.value.clone()),
            None => Reply::Bookmarks(0, Default::default()),
        }
    }

    /// `record` has the version that the client last saw.
    pub(super) fn save_bookmarks(
        &mut self,
        session: SessionId,
        transaction: Option<TransactionId>,
        mut record: BookmarksRecord,
    ) -> Result<Reply> {
        let transaction = self.joined(session, transaction)?;
        let lock = self.topics.bookmark_locks.get(&record.key).copied();
        let own = lock
            .and_then(|lock| self.transactions.get(&lock))
            .map(|t| &t.work.topics.bookmarks);
        let present = own.into_iter().flatten().find(|own| own.key == record.key);
        let present = present.or(self.topics.bookmarks.get(&record.key));
        if lock.is_some_and(|lock| Some(lock) != transaction)
            || present.is_some_and(|p| p.version != record.version)
        {
            return Err(conflict(&record.key));
        }
        let known = self.topics.bookmarks.len() + self.topics.bookmark_locks.len();
        let saved_in = |serial| self.transactions[&serial].work.topics.bookmarks.len();
        let full = |problem| Err(ErrorKind::Full.because(problem));
        if record.value.len() > MAX_VALUE_LEN {
            return full(format!(
                "a subscription's bookmarks have at most {MAX_VALUE_LEN} bytes"
            ));
        }
        if present.is_none() && known >= MAX_SUBSCRIPTIONS {
            return full(format!(
                "the daemon keeps the bookmarks of {MAX_SUBSCRIPTIONS} subscriptions already"
            ));
        }
        if lock.is_none() && transaction.map_or(0, saved_in) >= MAX_PER_TRANSACTION {
            return full(format!(
                "a transaction may save the bookmarks of {MAX_PER_TRANSACTION} subscriptions"
            ));
        }
        record.version = self.new_serial().0 as u64;
        let saved = Reply::Bookmarks(record.version, Default::default());
        match transaction {
            Some(serial) => {
                self.topics
                    .bookmark_locks
                    .insert(record.key.clone(), serial);
                let own = &mut self.transaction_mut(serial).work.topics.bookmarks;
                own.retain(|earlier| earlier.key != record.key);
                own.push(record);
            }
            None => self.put_bookmarks(record),
        }
        Ok(saved)
    }

    pub(super) fn clear_bookmarks(&mut self, store: &Name) -> Result<i64> {
        if let Some(key) = self
            .topics
            .bookmark_locks
            .keys()
            .find(|(name, _)| name == store)
        {
            return Err(conflict(key));
        }
        let own = self
            .topics
            .bookmarks
            .values()
            .filter(|record| record.key.0 == *store);
        let own: Vec<_> = own
            .map(|record| BookmarksRecord {
                value: Default::default(),
                ..record.clone()
            })
            .collect();
        let count = own.len() as i64;
        own.into_iter()
            .for_each(|record| self.put_bookmarks(record));
        Ok(count)
    }

    /// An empty value deletes.
    pub(super) fn put_bookmarks(&mut self, record: BookmarksRecord) {
        let stored = StateRecord::Bookmarks(record.clone());
        if record.value.is_empty() {
            self.topics.bookmarks.remove(&record.key);
            self.batch.push(Change::DeleteState(stored.key()));
        } else {
            self.topics.bookmarks.insert(record.key.clone(), record);
            self.batch.push(Change::PutState(Arc::new(stored)));
        }
    }
}
