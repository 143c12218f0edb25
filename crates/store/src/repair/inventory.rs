//! Takes stock of a store's rows, in any order: says what is damaged, and gives the changes that
//! would build a sound store from the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_engine::{
    Body, Change, Entry, Header, History, Meta, QueueId, QueueRecord, SpaceRecord, StateRecord,
    TopicId, TopicRecord, UNIQUE_IDS,
    hash::{HashMap, HashSet},
};
use atmiq_proto::model::{Durability, MessageId, Name, Serial, StoreId, Timestamp};
use serde::Serialize;

use crate::{
    Result, StoreError,
    copy::Batcher,
    overlay::Layer,
    rows::{Item, Row, Table, Value, decode, new_meta},
};

/// Holds the messages whose place is not known.
const SPACE: &str = "SALVAGED";

/// Lost commits may have raised the epoch.
const EPOCH_MARGIN: u32 = 16;

const MAX_REMAINS_LEN: usize = 2000;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// How many sound rows each table has.
    pub rows: BTreeMap<&'static str, u64>,
    pub damage: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub what: String,
    pub problem: String,
}

#[derive(Default)]
struct Totals {
    bytes: u64,
    last: Option<(Serial, Timestamp)>,
}

#[derive(Default)]
pub(super) struct Inventory<'a> {
    /// The store that is being built, if any.
    copy: Option<Batcher<'a>>,
    /// What the journal has done to the rows that are yet to come.
    pub journal: Layer,
    report: Report,
    meta: Option<Meta>,
    highest: Serial,
    spaces: BTreeSet<Name>,
    queues: BTreeMap<QueueId, QueueRecord>,
    headers: HashMap<Serial, Header>,
    body_sizes: HashMap<Serial, u32>,
    topics: BTreeMap<TopicId, TopicRecord>,
    totals: BTreeMap<TopicId, Totals>,
    state_keys: HashSet<String>,
    /// The rows of other tables.
    seen: HashSet<(Table, Serial)>,
    has_refused: bool,
    /// Why rows of `message` and `body` were refused.
    flaws: BTreeMap<Serial, String>,
    /// The numbers in what is left of damaged branches. Some are the messages that they held.
    in_doubt: BTreeSet<Serial>,
}

fn name(text: &str) -> Name {
    text.parse().expect("a valid name")
}

impl<'a> Inventory<'a> {
    pub fn new(copy: Option<Batcher<'a>>) -> Self {
        let mut this = Self {
            copy,
            ..Self::default()
        };
        this.report.rows = Table::ALL.map(|table| (table.name(), 0)).into();
        this
    }

    fn keep(&mut self, change: Change) -> Result<()> {
        self.copy.as_mut().map_or(Ok(()), |copy| copy.push(change))
    }

    pub fn note(&mut self, what: impl Into<String>, problem: impl Into<String>) {
        let (what, problem) = (what.into(), problem.into());
        self.report.damage.push(Finding { what, problem });
    }

    /// Whether a table's tree may have led to the wrong pages.
    pub fn may_lack_rows(&self) -> bool {
        self.has_refused || self.headers.len() != self.body_sizes.len()
    }

    /// Takes a table's rows from the journal.
    pub fn add_from_journal(&mut self, table: Table) -> Result<()> {
        let journal = std::mem::take(&mut self.journal);
        journal.visit_rows(table, |row| self.add(table, &row))?;
        self.journal = journal;
        Ok(())
    }

    pub fn add(&mut self, table: Table, row: &impl Row) -> Result<()> {
        match self.take(table, row) {
            Err(StoreError::Damaged(cause)) => self.refuse(table, row, cause),
            result => return result,
        }
        Ok(())
    }

    /// Adds a row whose table is not known, if it passes for a row of any.
    pub fn add_stray(&mut self, row: &impl Row) -> Result<()> {
        let mut tries = Table::ALL.into_iter().map(|table| self.take(table, row));
        let taken = tries.find(|result| !matches!(result, Err(StoreError::Damaged(_))));
        taken.unwrap_or(Ok(()))
    }

    /// Of two rows with one key, the first stands.
    fn take(&mut self, table: Table, row: &impl Row) -> Result<()> {
        let item = decode::item(table, row)?;
        if self.journal.hides(table, row) {
            return Ok(());
        }
        *self.report.rows.entry(table.name()).or_default() += 1;
        let change = match item {
            Item::Change(change) => self.wants(table, &change).then_some(change),
            Item::Body(serial, body) => self.take_body(serial, body),
            Item::Replaced => None,
        };
        change.map_or(Ok(()), |change| self.keep(change))
    }

    /// Notes a row, and says whether to store it now. Some are mended first, at the end.
    fn wants(&mut self, table: Table, change: &Change) -> bool {
        match change {
            Change::Meta(meta) => _ = self.meta.get_or_insert(*meta),
            Change::InsertQueue(queue) => _ = self.queues.entry(queue.id).or_insert(queue.clone()),
            Change::PutState(state) if self.state_keys.insert(state.key()) => match &**state {
                StateRecord::Topic(topic) => _ = self.topics.insert(topic.id, topic.clone()),
                _ => return true,
            },
            Change::PutSpace(space) => return self.spaces.insert(space.name.clone()),
            Change::PutBranch(branch) => return self.is_new(table, branch.serial),
            Change::PutDecision(decision) => return self.is_new(table, decision.serial),
            Change::InsertOutcome(serial) => return self.is_new(table, *serial),
            Change::AppendEntry(entry) | Change::InsertRecord(entry) => {
                return self.is_new(table, entry.serial) && self.count(entry, table == Table::Log);
            }
            // One that comes before its body is stored with it.
            Change::UpdateMessage(header) if !self.headers.contains_key(&header.serial) => {
                self.headers.insert(header.serial, header.clone());
                return self.body_sizes.contains_key(&header.serial);
            }
            _ => {}
        }
        false
    }

    fn is_new(&mut self, table: Table, serial: Serial) -> bool {
        self.highest = self.highest.max(serial);
        self.seen.insert((table, serial))
    }

    fn take_body(&mut self, serial: Serial, body: Body) -> Option<Change> {
        self.highest = self.highest.max(serial);
        let size = body.content.data.len() as u32;
        let is_new = self.body_sizes.insert(serial, size).is_none();
        let header = self.headers.get(&serial).cloned();
        let header = header.unwrap_or_else(|| bare_header(serial, size));
        is_new.then(|| Change::InsertMessage(header, Arc::new(body)))
    }

    /// Says whether to keep it: retention may have gone past an entry that it could not read.
    fn count(&mut self, entry: &Entry, is_in_log: bool) -> bool {
        if entry.topic == UNIQUE_IDS {
            return true;
        }
        let topic = self.topics.get(&entry.topic);
        if is_in_log && topic.is_some_and(|topic| entry.serial <= topic.trimmed_through) {
            return false;
        }
        let totals = self.totals.entry(entry.topic).or_default();
        totals.bytes += if is_in_log { entry.size() } else { 0 };
        totals.last = totals.last.max(Some((entry.serial, entry.at)));
        true
    }

    fn refuse(&mut self, table: Table, row: &impl Row, cause: String) {
        self.has_refused = true;
        let remains = match row.value(1) {
            Value::Text(bytes) | Value::Blob(bytes) => String::from_utf8_lossy(bytes),
            _ => "".into(),
        };
        let shown: String = remains.chars().take(MAX_REMAINS_LEN).collect();
        let shown = shown.replace(char::is_control, "?");
        let topic = row.number(1).ok().and_then(|id| self.topics.get(&id));
        let topic = topic.map_or("unknown", |topic| topic.name.as_str());
        let key = row.key();
        let what = match (table, row.serial(0)) {
            (Table::Message | Table::Body, Ok(serial)) => {
                return drop(self.flaws.insert(serial, cause));
            }
            (Table::Log, _) => format!("entry {key} of topic {topic}"),
            (Table::Record, _) if row.number(1).ok() == Some(UNIQUE_IDS) => {
                format!("the unique id of message {key}")
            }
            (Table::Record, _) => format!("record {key} of topic {topic}"),
            _ => format!("{table} {key}"),
        };
        let advice = match table {
            Table::Branch => {
                let numbers = remains.split(|c: char| !c.is_ascii_digit());
                let numbers = numbers.filter_map(|number| number.parse().ok());
                self.in_doubt.extend(numbers.map(Serial));
                "; its coordinator will not find it, so settle its work by hand"
            }
            Table::Decision => {
                "; commit its participants' prepared branches by hand before serving a salvaged \
                 store, or they will be rolled back"
            }
            Table::State => "",
            _ => return self.note(what, cause),
        };
        self.note(what, format!("{cause}{advice}. It reads: {shown}"));
    }

    /// Makes up for what is missing. `fresh` is the id to use if the store's own is lost.
    pub fn finish(mut self, fresh: StoreId) -> Result<Report> {
        if self.meta.is_none() {
            let problem = "it is lost, so a salvaged store has a new one: earlier message ids and \
                bookmarks will not fit it, and branches in other resources must be ended by hand";
            self.note("the store's id", problem);
        }
        let mut meta = self.meta.unwrap_or(new_meta(fresh));
        self.mend_messages(meta.store)?;
        self.mend_topics()?;
        for queue in std::mem::take(&mut self.queues).into_values() {
            if self.spaces.insert(queue.space.clone()) {
                if queue.space.as_str() != SPACE {
                    let problem = "its row is lost, so a salvaged store may give it another srvid";
                    self.note(format!("space {}", queue.space), problem);
                }
                self.keep(Change::PutSpace(SpaceRecord {
                    name: queue.space.clone(),
                    nodeid: 0,
                    srvid: 0,
                }))?;
            }
            self.keep(Change::InsertQueue(queue))?;
        }
        meta.epoch = meta.epoch.max(self.highest.epoch()) + EPOCH_MARGIN;
        if !self.report.damage.is_empty() {
            // An outcome may be among what is lost.
            meta.forgotten_through = Serial::first_of(meta.epoch);
        }
        self.keep(Change::Meta(meta))?;
        self.copy.map_or(Ok(()), |mut copy| copy.commit())?;
        Ok(self.report)
    }

    fn mend_messages(&mut self, store: StoreId) -> Result<()> {
        let owners: BTreeSet<_> = self.headers.values().map(|header| header.queue).collect();
        for id in owners {
            if !self.queues.contains_key(&id) {
                let home = self.add_queue(id, &format!("queue.{id}"));
                let problem = format!("its name is lost; a salvage puts its messages in {home}");
                self.note(format!("queue {id}"), problem);
            }
        }
        let (headers, bodies) = (&self.headers, &self.body_sizes);
        let unmatched = (headers.keys().filter(|s| !bodies.contains_key(s)))
            .chain(bodies.keys().filter(|s| !headers.contains_key(s)))
            .chain(self.in_doubt.iter().filter(|s| headers.contains_key(s)))
            .chain(self.flaws.keys());
        for serial in unmatched.copied().collect::<BTreeSet<_>>() {
            let header = self.headers.get(&serial).cloned();
            let mut what = format!("message {}", MessageId::new(store, serial));
            if let Some(queue) = header.as_ref().map(|header| &self.queues[&header.queue]) {
                what += &format!(" in {}/{}", queue.space, queue.name);
            }
            let flaw = self.flaws.remove(&serial);
            let flaw = flaw.as_deref().unwrap_or("it is missing");
            let problem = match (header, self.body_sizes.get(&serial).copied()) {
                (Some(_), None) => format!("its body: {flaw}"),
                (None, Some(size)) => {
                    let problem = format!("its header: {flaw}");
                    self.put_aside(bare_header(serial, size), "no-header", problem)?
                }
                (Some(header), Some(_)) if self.in_doubt.contains(&serial) => {
                    self.put_aside(header, "in-doubt", "a damaged branch held it".to_owned())?
                }
                _ => format!("a row that claims to be its: {flaw}"),
            };
            self.note(what, problem);
        }
        Ok(())
    }

    fn put_aside(&mut self, header: Header, queue: &str, reason: String) -> Result<String> {
        let is_it = |q: &&QueueRecord| q.space.as_str() == SPACE && q.name.as_str() == queue;
        let existing = self.queues.values().find(is_it).map(|queue| queue.id);
        let id = existing.unwrap_or_else(|| self.queues.keys().last().map_or(1, |id| id + 1));
        let home = self.add_queue(id, queue);
        let problem = format!("{reason}; a salvage puts it in {home}");
        let origin = self.queues.get(&header.queue).map(|q| q.name.clone());
        let history = History {
            reason,
            origin,
            ..History::default()
        };
        self.keep(Change::UpdateMessage(Header {
            queue: id,
            expires_at: None,
            history: Some(history),
            ..header
        }))?;
        Ok(problem)
    }

    fn add_queue(&mut self, id: QueueId, queue: &str) -> String {
        let (space, name) = (name(SPACE), name(queue));
        self.queues.insert(id, QueueRecord { id, space, name });
        format!("{SPACE}/{queue}")
    }

    fn mend_topics(&mut self) -> Result<()> {
        for (id, totals) in std::mem::take(&mut self.totals) {
            let Some((head, last_at)) = totals.last else {
                continue;
            };
            let stand_in = format!("salvaged.{id}");
            if !self.topics.contains_key(&id) {
                let problem = format!("its name is lost; a salvage calls it {stand_in}");
                self.note(format!("topic {id}"), problem);
            }
            let topic = self
                .topics
                .entry(id)
                .or_insert_with(|| TopicRecord::empty(id, name(&stand_in), last_at));
            topic.bytes = totals.bytes;
            (topic.head, topic.last_at) = (topic.head.max(head), topic.last_at.max(last_at));
        }
        for topic in std::mem::take(&mut self.topics).into_values() {
            self.highest = self.highest.max(topic.head);
            self.keep(Change::PutState(Arc::new(StateRecord::Topic(topic))))?;
        }
        Ok(())
    }
}

/// No queue has the id 0.
fn bare_header(serial: Serial, size: u32) -> Header {
    Header {
        size,
        ..Header::bare(serial, 0, Durability::Persistent, Timestamp::now())
    }
}
