//! Keyed records that were published, ended or deleted.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
};

use atmiq_engine::{Change, Entry, EntryKind, RecordVersion, TopicId, hash::HashMap};
use atmiq_proto::model::{Serial, Timestamp};
use parking_lot::Mutex;

use super::log::END;

/// A record's place in the order of expiry.
pub(super) type Due = (Timestamp, Serial);

#[derive(Default)]
struct Slot {
    /// `None` for a record of the store below.
    own: Option<Arc<Entry>>,
    until: Option<Serial>,
    /// Whether the store below must delete what it has.
    deletes: bool,
}

#[derive(Default)]
pub(super) struct Records {
    slots: BTreeMap<Serial, Slot>,
    by_topic: BTreeSet<(TopicId, Serial)>,
    by_key: HashMap<TopicId, HashMap<String, Vec<Serial>>>,
    by_expiry: BTreeSet<Due>,
    /// Each `until`, and its record.
    by_end: BTreeSet<(Serial, Serial)>,
    /// Every expiring record below, through this one, has been found ended here. Without it, each
    /// page of a sweep would read all the pages before it.
    pub swept: Mutex<Option<Due>>,
}

pub(super) fn due(record: &Entry) -> Option<Due> {
    Some((record.expires_at?, record.serial))
}

fn key_of(record: &Entry) -> &str {
    record.key.as_deref().unwrap_or_default()
}

impl Records {
    pub fn insert(&mut self, record: &Arc<Entry>, is_new: bool) {
        let (topic, serial) = (record.topic, record.serial);
        let slot = Slot {
            own: Some(Arc::clone(record)),
            until: None,
            deletes: self.remove(serial).is_some() || !is_new,
        };
        self.slots.insert(serial, slot);
        self.by_topic.insert((topic, serial));
        let keys = self.by_key.entry(topic).or_default();
        (keys.entry(key_of(record).to_owned()).or_default()).push(serial);
        self.by_expiry.extend(due(record));
    }

    pub fn end(&mut self, serial: Serial, kept_until: Option<Serial>) {
        let Some(until) = kept_until else {
            let old = self.remove(serial);
            if old.is_none_or(|old| old.deletes || old.own.is_none()) {
                self.slots.entry(serial).or_default().deletes = true;
            }
            return;
        };
        let slot = self.slots.entry(serial).or_default();
        if slot.deletes && slot.own.is_none() {
            return;
        }
        if let Some(old) = slot.until.replace(until) {
            self.by_end.remove(&(old, serial));
        }
        self.by_end.insert((until, serial));
        if let Some(due) = slot.own.as_deref().and_then(due) {
            self.by_expiry.remove(&due);
        }
    }

    fn remove(&mut self, serial: Serial) -> Option<Slot> {
        let slot = self.slots.remove(&serial)?;
        if let Some(until) = slot.until {
            self.by_end.remove(&(until, serial));
        }
        if let Some(record) = &slot.own {
            self.by_topic.remove(&(record.topic, serial));
            due(record).map(|due| self.by_expiry.remove(&due));
            let keys = self.by_key.get_mut(&record.topic);
            if let Some(versions) = keys.and_then(|keys| keys.get_mut(key_of(record))) {
                versions.retain(|&version| version != serial);
            }
        }
        Some(slot)
    }

    pub fn has(&self, serial: Serial) -> bool {
        self.slots.contains_key(&serial)
    }

    /// A record that was published here.
    pub fn own(&self, serial: Serial) -> Option<RecordVersion> {
        let slot = self.slots.get(&serial)?;
        let record = Entry {
            kind: EntryKind::Published,
            previous: None,
            ..Entry::clone(slot.own.as_ref()?)
        };
        let until = slot.until;
        Some(RecordVersion { record, until })
    }

    /// What has become of a record of the store below.
    pub fn amend(&self, record: Entry, until: Option<Serial>) -> Option<RecordVersion> {
        let until = match self.slots.get(&record.serial) {
            Some(slot) if slot.deletes || slot.own.is_some() => return None,
            Some(slot) => slot.until,
            None => until,
        };
        Some(RecordVersion { record, until })
    }

    pub fn of_key(&self, topic: TopicId, key: &str) -> &[Serial] {
        let versions = self.by_key.get(&topic).and_then(|keys| keys.get(key));
        versions.map_or(&[], Vec::as_slice)
    }

    pub fn of_topic(&self, topic: TopicId, after: Serial) -> impl Iterator<Item = Serial> {
        let listed = (self.by_topic).range((Excluded((topic, after)), Included((topic, END))));
        listed.map(|&(_, serial)| serial)
    }

    pub fn expiring(&self, after: Option<Due>) -> impl Iterator<Item = Serial> {
        let listed = (self.by_expiry).range((after.map_or(Unbounded, Excluded), Unbounded));
        listed.map(|&(_, serial)| serial)
    }

    pub fn ended(&self, after: Serial) -> impl Iterator<Item = Serial> {
        let listed = self.by_end.range((Excluded((after, END)), Unbounded));
        listed.map(|&(_, serial)| serial)
    }

    pub fn crumble(self) -> impl Iterator<Item = ()> {
        let keys = self.by_key.into_values().flatten().map(drop);
        keys.chain(self.slots.into_values().map(drop))
    }

    pub fn present(&self) -> impl Iterator<Item = Change> {
        let unended = self.slots.values().filter(|slot| slot.until.is_none());
        unended.filter_map(|slot| slot.own.clone().map(Change::InsertRecord))
    }

    pub fn removals(&self) -> impl Iterator<Item = Change> {
        let deleted = self.slots.iter().filter(|(_, slot)| slot.deletes);
        deleted.map(|(&serial, _)| Change::EndRecord {
            serial,
            kept_until: None,
        })
    }

    pub fn writes(&self) -> impl Iterator<Item = Change> {
        self.slots.iter().flat_map(|(&serial, slot)| {
            let kept_until = slot.until;
            let end = kept_until.map(|_| Change::EndRecord { serial, kept_until });
            (slot.own.clone().map(Change::InsertRecord).into_iter()).chain(end)
        })
    }
}
