//! An engine on a virtual clock, over a store that is a few maps.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use atmiq_proto::{
    format::text::TextFile,
    model::{ErrorKind, Name, NewMessage, QueueStatus, Result, Serial, StoreId, Timestamp},
    wire::{Reply, Request, request},
};

use crate::{admin::queues::list_queues, config::Config, *};

#[derive(Default)]
pub struct Disk {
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
}

impl Disk {
    fn apply(&mut self, change: Change) {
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
            Change::AppendEntry(_)
            | Change::TrimLog { .. }
            | Change::InsertRecord(_)
            | Change::EndRecord { .. } => panic!("topics are tested on the real store"),
            Change::InsertOutcome(serial) => assert!(self.outcomes.insert(serial)),
            Change::DeleteOutcome(serial) => assert!(self.outcomes.remove(&serial)),
        }
    }

    fn restore(&self, config: &Arc<Config>, now: Now) -> Engine {
        let fresh = Meta {
            store: StoreId([7; 16]),
            epoch: 0,
            forgotten_through: Serial(0),
        };
        let mut restorer = Restorer::new(Arc::clone(config), self.meta.unwrap_or(fresh), now);
        let records = (self.spaces.values().cloned().map(Record::Space))
            .chain(self.queues.values().cloned().map(Record::Queue))
            .chain(self.branches.values().cloned().map(Record::Branch))
            .chain(
                self.messages
                    .values()
                    .map(|(header, _)| Record::Message(header.clone())),
            )
            .chain(self.outcomes.iter().copied().map(Record::Outcome))
            .chain(self.decisions.values().cloned().map(Record::Decision))
            .chain(
                self.state
                    .values()
                    .map(|json| Record::State(serde_json::from_str(json).unwrap())),
            );
        records.for_each(|record| restorer.add(record).unwrap());
        restorer.finish(false)
    }
}

/// No test here publishes, so the log is empty.
impl LogSource for Disk {
    fn entries(&mut self, _: Option<TopicId>, _: Serial, _: PageLimit) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }
    fn marks(&mut self, _: TopicId, _: Serial, _: usize) -> Result<Vec<Mark>> {
        Ok(Vec::new())
    }
    fn position_at(&mut self, _: Timestamp) -> Result<Serial> {
        Ok(Serial(0))
    }
    fn record(&mut self, _: TopicId, _: &str, _: Serial) -> Result<Option<Entry>> {
        Ok(None)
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
    fn expiring(&mut self, _: Option<(Timestamp, Serial)>, _: PageLimit) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }
}

impl BodySource for Disk {
    fn body(&mut self, message: Serial) -> Result<Body> {
        match self.damaged.contains(&message) {
            true => Err(ErrorKind::Damaged.because("its checksum is wrong")),
            false => Ok(Body::clone(&self.messages[&message].1)),
        }
    }
}

pub struct Rig {
    pub engine: Engine,
    pub disk: Disk,
    pub now: Now,
    /// How many batches had changes.
    pub syncs: usize,
}

impl Rig {
    pub fn new(config: Config) -> Self {
        let disk = Disk::default();
        let now = Now {
            tick: Tick(0),
            wall: Timestamp::from_unix_seconds(1_000_000),
        };
        let mut rig = Self {
            engine: disk.restore(&Arc::new(config), now),
            disk,
            now,
            syncs: 0,
        };
        rig.commit();
        rig
    }

    pub fn configured(toml: &str) -> Self {
        let file = TextFile::decode(Path::new("atmiq.toml"), toml.as_bytes()).unwrap();
        Self::new(Config::from_file(Some(&file), &[]).unwrap())
    }

    pub fn put(&mut self, message: NewMessage) -> Result<Reply> {
        let request = request::Enqueue {
            transaction: None,
            queue: "QSPACE/Q".parse().unwrap(),
            message: Box::new(message),
        };
        self.call(99, request).result
    }

    pub fn status(&self, queue: &str) -> Option<QueueStatus> {
        let mut all = list_queues(&self.engine.core, None).into_iter();
        all.find(|status| status.queue.as_str() == queue)
    }

    pub fn depth(&self, queue: &str) -> u64 {
        self.status(queue).map_or(0, |status| status.depth)
    }

    pub fn with_defaults() -> Self {
        Self::new(Config::load(None, &[]).unwrap())
    }

    pub fn send(&mut self, session: SessionId, request: impl Into<Request>) {
        let label = "tester".into();
        self.engine.handle(
            &Caller::unlimited(session, label),
            0,
            request.into(),
            self.now,
            &mut self.disk,
        );
    }

    pub fn commit(&mut self) -> Vec<Output> {
        let write = |changes: &[Change]| {
            self.syncs += usize::from(!changes.is_empty());
            changes
                .iter()
                .cloned()
                .for_each(|change| self.disk.apply(change));
            Ok::<_, atmiq_proto::model::Error>(())
        };
        self.engine.take_batch().commit(write).unwrap()
    }

    /// Sends a request that is answered at once, and commits.
    pub fn call(&mut self, session: SessionId, request: impl Into<Request>) -> Output {
        self.send(session, request);
        let mut outputs = self.commit().into_iter();
        outputs.find(|output| output.to.session == session).unwrap()
    }

    pub fn pass(&mut self, span: Duration) {
        self.now = Now {
            tick: self.now.tick.after(span),
            wall: self.now.wall.after(span),
        };
        self.engine.advance(self.now, &mut self.disk);
    }

    pub fn disconnect(&mut self, session: SessionId) {
        self.engine.disconnect(session, self.now, &mut self.disk);
    }

    /// Loses all that is not committed. The steady clock starts over.
    pub fn restart(&mut self) {
        self.now.tick = Tick(0);
        self.engine = self.disk.restore(&self.engine.core.config, self.now);
        self.commit();
    }
}
