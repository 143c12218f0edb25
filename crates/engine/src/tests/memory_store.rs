//! A store that is a few maps, and checks each change against them. Its log always reads as empty.
//!
//! The fuzzer compiles this file too, so it names only what the engine exports.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_proto::model::{ErrorKind, Name, Result, Serial, StoreId, Timestamp};

use super::engine::*;

#[derive(Default)]
pub struct MemoryStore {
    meta: Option<Meta>,
    spaces: BTreeMap<Name, SpaceRecord>,
    queues: BTreeMap<QueueId, QueueRecord>,
    pub messages: BTreeMap<Serial, (Header, Arc<Body>)>,
    pub outcomes: BTreeSet<Serial>,
    pub branches: BTreeMap<Serial, BranchRecord>,
    pub decisions: BTreeMap<Serial, DecisionRecord>,
    /// As JSON, by key.
    pub state: BTreeMap<String, String>,
    /// Messages whose bodies fail their checksums.
    pub damaged: BTreeSet<Serial>,
    /// By key and serial.
    pub unique_ids: BTreeMap<(String, Serial), Arc<Entry>>,
    /// It was given a change to the log, which it does not keep.
    pub has_dropped_entries: bool,
}

impl MemoryStore {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Meta(meta) => self.meta = Some(meta),
            Change::PutSpace(space) => drop(self.spaces.insert(space.name.clone(), space)),
            Change::DeleteSpace(name) => assert!(self.spaces.remove(&name).is_some()),
            Change::InsertQueue(queue) => assert!(self.queues.insert(queue.id, queue).is_none()),
            Change::DeleteQueue(id) => assert!(self.queues.remove(&id).is_some()),
            Change::InsertMessage(header, body) => {
                assert!(
                    self.messages
                        .insert(header.serial, (header, body))
                        .is_none()
                );
            }
            Change::UpdateMessage(header) => {
                let serial = header.serial;
                self.messages.get_mut(&serial).unwrap().0 = header;
            }
            Change::DeleteMessage(serial) => assert!(self.messages.remove(&serial).is_some()),
            Change::PutBranch(branch) => {
                drop(self.branches.insert(branch.serial, (*branch).clone()))
            }
            Change::DeleteBranch(serial) => assert!(self.branches.remove(&serial).is_some()),
            Change::PutDecision(decision) => {
                drop(self.decisions.insert(decision.serial, (*decision).clone()))
            }
            Change::DeleteDecision(serial) => assert!(self.decisions.remove(&serial).is_some()),
            Change::PutState(record) => {
                self.state
                    .insert(record.key(), serde_json::to_string(&*record).unwrap());
            }
            Change::DeleteState(key) => assert!(self.state.remove(&key).is_some(), "{key}"),
            Change::InsertRecord(record) if record.topic == UNIQUE_IDS => {
                let key = (record.key.clone().unwrap(), record.serial);
                assert!(self.unique_ids.insert(key, record).is_none());
            }
            Change::EndRecord { serial, .. } => self.unique_ids.retain(|key, _| key.1 != serial),
            Change::AppendEntry(_) | Change::TrimLog { .. } | Change::InsertRecord(_) => {
                self.has_dropped_entries = true
            }
            Change::InsertOutcome(serial) => assert!(self.outcomes.insert(serial)),
            Change::DeleteOutcome(serial) => assert!(self.outcomes.remove(&serial)),
        }
    }

    pub fn meta(&self) -> Meta {
        self.meta.unwrap_or(Meta {
            store: StoreId([7; 16]),
            epoch: 0,
            forgotten_through: Serial(0),
        })
    }

    pub fn contents(&self) -> impl Iterator<Item = Record> {
        let headers = self.messages.values().map(|(header, _)| header.clone());
        let states = self
            .state
            .values()
            .map(|json| serde_json::from_str(json).unwrap());
        (self.spaces.values().cloned().map(Record::Space))
            .chain(self.queues.values().cloned().map(Record::Queue))
            .chain(self.branches.values().cloned().map(Record::Branch))
            .chain(headers.map(Record::Message))
            .chain(self.outcomes.iter().copied().map(Record::Outcome))
            .chain(self.decisions.values().cloned().map(Record::Decision))
            .chain(states.map(Record::State))
    }
}

impl LogSource for MemoryStore {
    fn entries(&mut self, _: Option<TopicId>, _: Serial, _: PageLimit) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }
    fn marks(&mut self, _: TopicId, _: Serial, _: usize) -> Result<Vec<Mark>> {
        Ok(Vec::new())
    }
    fn position_at(&mut self, _: Timestamp) -> Result<Serial> {
        Ok(Serial(0))
    }
    fn record(&mut self, topic: TopicId, key: &str, as_of: Serial) -> Result<Option<Entry>> {
        let mut all = (self.unique_ids).range((key.into(), Serial(0))..=(key.into(), as_of));
        let last = all.next_back().filter(|_| topic == UNIQUE_IDS);
        Ok(last.map(|(_, record)| Entry::clone(record)))
    }
    fn records(
        &mut self,
        _: TopicId,
        _: Serial,
        _: Serial,
        _: PageLimit,
    ) -> Result<Vec<RecordVersion>> {
        Ok(Vec::new())
    }
    fn ended(&mut self, _: Serial, _: PageLimit) -> Result<Vec<RecordVersion>> {
        Ok(Vec::new())
    }
    fn record_by_serial(&mut self, _: Serial) -> Result<Option<Entry>> {
        Ok(None)
    }
    fn expiring(&mut self, _: Option<(Timestamp, Serial)>, limit: PageLimit) -> Result<Vec<Entry>> {
        let mut all: Vec<_> = self.unique_ids.values().collect();
        all.sort_by_key(|record| (record.expires_at, record.serial));
        Ok(all
            .into_iter()
            .take(limit.rows)
            .map(|it| Entry::clone(it))
            .collect())
    }
}

impl BodySource for MemoryStore {
    fn body(&mut self, message: Serial) -> Result<Body> {
        match self.damaged.contains(&message) {
            true => Err(ErrorKind::Damaged.because("its checksum is wrong")),
            false => Ok(Body::clone(&self.messages[&message].1)),
        }
    }
}
