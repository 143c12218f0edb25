//! Random changes, and random reads on which two stores that were given them must agree.

use std::{collections::BTreeMap, sync::Arc};

use atmiq_engine::{
    Body, BodySource, BranchRecord, Change, DecisionRecord, Entry, EntryKind, Header, History,
    Labels, Mark, Meta, PageLimit, Place, QueueRecord, RecordVersion, SpaceRecord, StateRecord,
    StoredState, TopicRecord,
};
use atmiq_proto::model::{
    self, BufferType, Content, CorrelationId, Durability, Headers, Name, Serial, StoreId, Timestamp,
};
use fastrand::Rng;

use crate::Store;

pub struct Author {
    pub rng: Rng,
    last: i64,
    messages: Vec<Header>,
    gone: Vec<Header>,
    records: Vec<Serial>,
    /// The keys that have had a record, since a key has only one at a time.
    keys: BTreeMap<(u32, String), Serial>,
    queues: Vec<u32>,
    outcomes: Vec<Serial>,
}

fn take<T>(rng: &mut Rng, from: &mut Vec<T>) -> Option<T> {
    // Mostly a recent one, so that it is often of the same batch.
    let back = rng.usize(..4).pow(3).min(from.len().checked_sub(1)?);
    Some(from.remove(from.len() - 1 - back))
}

impl Author {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            last: 0,
            messages: Vec::new(),
            gone: Vec::new(),
            records: Vec::new(),
            keys: BTreeMap::new(),
            queues: Vec::new(),
            outcomes: Vec::new(),
        }
    }

    pub fn batch(&mut self) -> Vec<Change> {
        let mut changes = vec![Change::Meta(Meta {
            store: StoreId([7; 16]),
            epoch: self.rng.u32(..),
            forgotten_through: self.position(),
        })];
        changes.extend((0..self.rng.usize(..40)).filter_map(|_| self.change()));
        changes
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.rng.bool().then(|| make(self))
    }

    fn name(&mut self) -> Name {
        let names = ["a", "B", "é'\"\\", "{x,y}", "NULL"];
        self.rng.choice(names).unwrap().parse().unwrap()
    }

    fn key(&mut self) -> String {
        let long = || (0..2000).map(|n| (n * n).to_string()).collect();
        let short = ["", "k", "k\0", "ü"].get(self.rng.usize(..5));
        short.map_or_else(long, |&key| key.to_owned())
    }

    fn data(&mut self) -> bytes::Bytes {
        let most = self.rng.choice([1, 50, 50, 50, 9000, 150_000]).unwrap();
        vec![self.rng.u8(..); self.rng.usize(..most)].into()
    }

    fn time(&mut self) -> Timestamp {
        Timestamp::from_unix_micros(self.rng.i64(..))
    }

    fn position(&mut self) -> Serial {
        Serial(self.rng.i64(0..self.last + 2))
    }

    fn header(&mut self, serial: Serial, size: u32) -> Header {
        let priority = self.rng.i64(1..=100).try_into().unwrap();
        Header {
            serial,
            queue: self.rng.u32(1..4),
            size,
            priority,
            durability: Durability::Persistent,
            enqueued_at: self.time(),
            correlation: self.maybe(|a| CorrelationId::new(&vec![7; a.rng.usize(..256)]).unwrap()),
            labels: self.maybe(|a| {
                Arc::new(Labels {
                    group: a.maybe(|a| a.key().into()),
                    unique_id: a.maybe(|a| a.key().into()),
                    keys: [a.rng.u32(..)].into(),
                })
            }),
            not_before: self.maybe(Self::time),
            expires_at: self.maybe(Self::time),
            place: self.maybe(|a| Place {
                top: true,
                priority,
                serial,
                inset: vec![a.rng.i64(..)],
            }),
            history: self.maybe(|a| History {
                attempts: a.rng.u32(..),
                reason: a.key(),
                origin: a.maybe(Self::name),
                ..History::default()
            }),
        }
    }

    fn message(&mut self, serial: Serial) -> Change {
        let content = Content {
            reply_queue: self.maybe(Self::name),
            failure_queue: self.maybe(Self::name),
            reply_durability: self.maybe(|_| Durability::Volatile),
            user_code: self.rng.i64(..),
            app_key: self.rng.i64(..),
            annex: self.key().into(),
            headers: self.headers(),
            ..Content::new(BufferType::Carray, self.data())
        };
        let header = self.header(serial, content.data.len() as u32);
        let sender = self.key().into();
        self.messages.push(header.clone());
        Change::InsertMessage(header, Arc::new(Body { content, sender }))
    }

    fn headers(&mut self) -> Headers {
        Headers::from_bytes(self.maybe(Self::key).unwrap_or_default().as_bytes())
    }

    fn record(&mut self, serial: Serial) -> Entry {
        Entry {
            serial,
            topic: self.rng.u32(1..4),
            kind: EntryKind::Published,
            at: Timestamp::from_unix_micros(serial.0 / 8),
            key: Some(self.key()),
            expires_at: self.maybe(Self::time),
            buffer_type: BufferType::Json,
            data: self.data(),
            headers: self.headers(),
            previous: None,
        }
    }

    fn state(&mut self) -> StateRecord {
        StateRecord::Topic(TopicRecord {
            bytes: self.rng.u64(..),
            head: self.position(),
            trimmed_through: self.position(),
            ..TopicRecord::empty(self.rng.u32(8..13), self.name(), self.time())
        })
    }

    fn change(&mut self) -> Option<Change> {
        self.last += self.rng.i64(1..3);
        let (serial, few) = (Serial(self.last), Serial(self.rng.i64(1..5)));
        Some(match self.rng.u8(..34) {
            0..=4 => self.message(serial),
            5 | 6 => {
                let old = take(&mut self.rng, &mut self.messages)?;
                let header = self.header(old.serial, old.size);
                self.messages.push(header.clone());
                Change::UpdateMessage(header)
            }
            7..=9 => {
                self.gone.push(take(&mut self.rng, &mut self.messages)?);
                Change::DeleteMessage(self.gone.last()?.serial)
            }
            10 => {
                let back = take(&mut self.rng, &mut self.gone)?;
                self.message(back.serial)
            }
            11..=15 => {
                let record = self.record(serial);
                let similar = [b"old", &record.data[record.data.len() / 8..]].concat();
                let previous = match self.rng.bool() {
                    true => Some((record.buffer_type, similar.into(), record.headers.clone())),
                    false => self.maybe(|a| (BufferType::Ubf, a.data(), a.headers())),
                };
                Change::AppendEntry(Arc::new(Entry {
                    kind: (self.rng).choice([EntryKind::Published, EntryKind::Expired])?,
                    key: self.maybe(Self::key),
                    previous,
                    ..record
                }))
            }
            16 => {
                let from = Serial(self.last - self.rng.i64(0..200));
                let (topic, through) = (self.rng.u32(1..4), Serial(from.0 + 40));
                Change::TrimLog {
                    topic,
                    from,
                    through,
                }
            }
            17..=19 => {
                let mut record = self.record(serial);
                let last = self.keys.entry((record.topic, record.key.clone()?));
                let last = last.or_insert(serial);
                match self.records.contains(last) {
                    true => record.key = Some(serial.0.to_string()),
                    false => *last = serial,
                }
                self.records.push(serial);
                Change::InsertRecord(Arc::new(record))
            }
            20 | 21 => Change::EndRecord {
                serial: take(&mut self.rng, &mut self.records)?,
                kept_until: self.maybe(|_| serial),
            },
            // One that was kept for a query, or none.
            22 => Change::EndRecord {
                serial: Some(self.position()).filter(|it| !self.records.contains(it))?,
                kept_until: None,
            },
            23 => Change::PutState(Arc::new(self.state())),
            24 => Change::DeleteState(self.state().key()),
            25 => Change::PutSpace(SpaceRecord {
                name: self.name(),
                nodeid: self.rng.i16(..),
                srvid: self.rng.i16(..),
            }),
            26 => Change::DeleteSpace(self.name()),
            27 => {
                let (id, space, name) = (serial.0 as u32, self.name(), self.name());
                self.queues.push(id);
                Change::InsertQueue(QueueRecord { id, space, name })
            }
            28 => Change::DeleteQueue(take(&mut self.rng, &mut self.queues)?),
            29 => {
                self.outcomes.push(serial);
                Change::InsertOutcome(serial)
            }
            30 => Change::DeleteOutcome(take(&mut self.rng, &mut self.outcomes)?),
            31 => self
                .rng
                .choice([Change::DeleteBranch, Change::DeleteDecision])?(few),
            32 => Change::PutBranch(Arc::new(BranchRecord {
                serial: few,
                xid: "42:01:02".parse().unwrap(),
                state: StoredState::Prepared,
                owner: self.key(),
                account: Default::default(),
                began_at: self.time(),
                enqueued: vec![self.position()],
                dequeued: Vec::new(),
                format_1: None,
            })),
            _ => Change::PutDecision(Arc::new(DecisionRecord {
                owner: self.key(),
                ..DecisionRecord::new(few, self.rng.bool(), self.time())
            })),
        })
    }
}

/// The stores may end a page at different rows.
fn all<T, K: Copy>(
    mut after: K,
    key: fn(&T) -> K,
    mut page: impl FnMut(K) -> model::Result<Vec<T>>,
) -> Vec<T> {
    let mut found = Vec::new();
    while let more = page(after).unwrap()
        && let Some(last) = more.last()
    {
        after = key(last);
        found.extend(more);
    }
    found
}

#[track_caller]
fn agree<T: PartialEq>(stores: &mut Sources, mut read: impl FnMut(&mut dyn BodySource) -> T) {
    let [one, other] = stores.each_mut().map(|store| read(&mut **store));
    assert!(one == other);
}

type Sources<'a> = [&'a mut dyn BodySource; 2];

pub fn compare_reads(mut stores: Sources, author: &mut Author) {
    let stores = &mut stores;
    let (topic, key) = (author.rng.u32(1..5), author.key());
    let (after, as_of) = (author.position(), author.position());
    let limit = PageLimit::of_rows(1 << author.rng.u8(..10));
    let which = author.maybe(|_| topic);
    agree(stores, |s| {
        all(
            after,
            |e: &Entry| e.serial,
            |at| s.entries(which, at, limit),
        )
    });
    agree(stores, |s| {
        all(
            after,
            |v: &RecordVersion| v.record.serial,
            |at| s.records(topic, at, as_of, limit),
        )
    });
    agree(stores, |s| {
        all(
            after,
            |v: &RecordVersion| v.until.unwrap(),
            |at| s.ended(at, limit),
        )
    });
    agree(stores, |s| {
        let marks = all(
            after,
            |m: &Mark| m.serial,
            |at| s.marks(topic, at, limit.rows),
        );
        (marks.iter().map(|m| (m.serial, m.at, m.size))).collect::<Vec<_>>()
    });
    let time = Timestamp::from_unix_micros(as_of.0 / 8);
    agree(stores, |s| {
        let position = s.position_at(time).unwrap();
        s.entries(None, position, PageLimit::of_rows(1)).unwrap()
    });
    agree(stores, |s| s.record(topic, &key, as_of).unwrap());
    agree(stores, |s| s.record(topic, &key, Serial(i64::MAX)).unwrap());
    agree(stores, |s| {
        let due = |e: &Entry| Some((e.expires_at?, e.serial));
        all(None, due, |due| s.expiring(due, limit))
    });
    let record = author.rng.choice(&author.records).copied().unwrap_or(after);
    agree(stores, |s| s.record_by_serial(record).unwrap());
    let first = author.rng.usize(..=author.messages.len());
    for header in author.messages[first..]
        .iter()
        .take(12)
        .chain(author.gone.last())
    {
        agree(stores, |s| s.body(header.serial).map_err(|e| e.kind()));
    }
    agree(stores, |s| s.take_passed_over().len());
}

pub fn load(store: &mut dyn Store) -> (Meta, Vec<String>) {
    let mut records = Vec::new();
    let mut keep = |record| {
        records.push(format!("{record:?}"));
        Ok(())
    };
    store.load(&mut keep).unwrap();
    (store.meta().unwrap(), records)
}
