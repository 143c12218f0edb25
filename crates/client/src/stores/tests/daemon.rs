use std::collections::HashMap;

use atmiq_proto::model::{ErrorKind, Name, Result, Serial, StoreId, TransactionId};
use bytes::Bytes;

use super::{at, kind, name};
use crate::stores::{
    BookmarkStore, DaemonBookmarks, daemon_bookmarks::VersionedValues, progress::Progress,
};

#[derive(Default)]
pub struct FakeDaemon {
    committed: HashMap<Name, (u64, Bytes)>,
    staged: HashMap<Name, (u64, Bytes)>,
    transaction: Option<TransactionId>,
    round_trips: u64,
}

impl FakeDaemon {
    pub fn begin(&mut self) {
        self.round_trips += 1;
        let (store, serial) = (StoreId([7; 16]), Serial(self.round_trips as i64));
        self.transaction
            .get_or_insert(TransactionId { store, serial });
    }

    pub fn commit(&mut self) {
        self.committed.extend(self.staged.drain());
        self.committed.retain(|_, (_, value)| !value.is_empty());
        self.transaction = None;
    }

    pub fn roll_back(&mut self) {
        self.staged.clear();
        self.transaction = None;
    }
}

impl VersionedValues for FakeDaemon {
    fn transaction(&self) -> Option<TransactionId> {
        self.transaction
    }

    fn load(&mut self, _: &Name, subscription: &Name) -> Result<(u64, Bytes)> {
        self.round_trips += 1;
        Ok(self
            .committed
            .get(subscription)
            .cloned()
            .unwrap_or_default())
    }

    fn save(&mut self, _: &Name, subscription: &Name, version: u64, value: Bytes) -> Result<u64> {
        self.round_trips += 1;
        let current = self
            .staged
            .get(subscription)
            .or(self.committed.get(subscription));
        if current.map_or(0, |(version, _)| *version) != version {
            return Err(ErrorKind::Conflict.because("changed"));
        }
        self.staged
            .insert(subscription.clone(), (self.round_trips, value));
        if self.transaction.is_none() {
            self.commit();
        }
        Ok(self.round_trips)
    }

    fn clear(&mut self, _: &Name) -> Result<()> {
        self.committed.clear();
        Ok(())
    }
}

#[test]
fn new_messages_are_checked_and_logged_without_a_round_trip() {
    let (mut daemon, mut store, s) = (
        FakeDaemon::default(),
        DaemonBookmarks::new(name("b")),
        name("s"),
    );
    store.through(&mut daemon).log(&s, at(1)).unwrap();
    daemon.begin();
    store.through(&mut daemon).discard(&s, at(1)).unwrap();
    daemon.commit();
    let before = daemon.round_trips;
    assert_eq!(
        store.through(&mut daemon).is_discarded(&s, at(2)),
        Ok(false)
    );
    assert_eq!(store.through(&mut daemon).log(&s, at(2)), Ok(2));
    assert_eq!(daemon.round_trips, before);
}

#[test]
fn of_two_clients_only_one_discards_a_message() {
    // The loser finds out by saving, or else by settling its last transaction.
    for is_unsettled in [false, true] {
        let (mut daemon, s) = (FakeDaemon::default(), name("s"));
        let [mut loser, mut winner] = ["b", "b"].map(|b| DaemonBookmarks::new(name(b)));
        loser.through(&mut daemon).log(&s, at(1)).unwrap();
        loser.through(&mut daemon).log(&s, at(2)).unwrap();
        if is_unsettled {
            daemon.begin();
        }
        loser.through(&mut daemon).discard(&s, at(1)).unwrap();
        daemon.commit();
        winner.through(&mut daemon).discard(&s, at(2)).unwrap();

        daemon.begin();
        assert_eq!(
            kind(loser.through(&mut daemon).discard(&s, at(2))),
            Some(ErrorKind::Conflict)
        );
        assert_eq!(
            kind(loser.through(&mut daemon).purge(None)),
            Some(ErrorKind::WrongState)
        );
        daemon.roll_back();
        assert_eq!(loser.through(&mut daemon).most_recent(&s), Ok(Some(at(2))));
    }
}

#[test]
fn the_encoding_is_fixed_and_stays_small_behind_a_pinned_message() {
    let mut progress = Progress::default();
    for position in 1..=10_000 {
        progress.log(at(position)).unwrap();
        if position != 2 {
            progress.discard(at(position)).unwrap();
        }
    }
    let value = progress.encode();
    assert_eq!(
        hex::encode(&value),
        format!("01{}904e904e018e4e8e4e01", "07".repeat(16))
    );
    for len in 1..value.len() {
        assert_eq!(
            kind(Progress::decode(&value[..len])),
            Some(ErrorKind::Damaged)
        );
    }
    assert_eq!(
        kind(Progress::decode(&[2])),
        Some(ErrorKind::InvalidArgument)
    );
}
