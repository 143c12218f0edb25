//! Copying one store to another of any kind, and proving that the copy is the same.

use std::sync::Arc;

use atmiq_engine::{Change, PageLimit, PassedOver, Record, RecordVersion, StateRecord, UNIQUE_IDS};
use atmiq_proto::model::{ErrorKind, Serial};

use crate::{
    Result, Store, StoreError,
    rows::{self, Edit, Row, damaged, decode},
};

const END: Serial = Serial(i64::MAX);
const CHANGES_PER_COMMIT: usize = 10_000;
const BYTES_PER_COMMIT: u64 = 16 << 20;

/// How far a pass over a store has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub is_verifying: bool,
    pub messages: u64,
    /// Of topics: their log, and keyed records.
    pub entries: u64,
    pub branches: u64,
    pub bytes: u64,
    /// A sum over every row's checksum.
    digest: u64,
}

impl Progress {
    fn add(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::InsertMessage(..) => self.messages += 1,
            Change::PutBranch(_) => self.branches += 1,
            Change::AppendEntry(_) | Change::InsertRecord(_) => self.entries += 1,
            _ => {}
        }
        self.bytes += size_of_data(change);
        rows::encode(std::slice::from_ref(change), |edit| {
            if let Edit::Put(table, row) = edit {
                let sum = (&*row).number(table.checksum().column)?;
                self.digest = self.digest.wrapping_add(sum);
            }
            Ok(())
        })
    }
}

fn size_of_data(change: &Change) -> u64 {
    match change {
        Change::InsertMessage(header, _) => header.size.into(),
        Change::AppendEntry(entry) | Change::InsertRecord(entry) => entry.size(),
        _ => 0,
    }
}

/// Commits a stream of changes in batches of a bounded size.
pub(crate) struct Batcher<'a> {
    store: &'a mut dyn Store,
    changes: Vec<Change>,
    bytes: u64,
}

impl<'a> Batcher<'a> {
    pub fn new(store: &'a mut dyn Store) -> Self {
        Self {
            store,
            changes: Vec::new(),
            bytes: 0,
        }
    }

    pub fn push(&mut self, change: Change) -> Result<()> {
        self.bytes += size_of_data(&change);
        self.changes.push(change);
        match self.changes.len() >= CHANGES_PER_COMMIT || self.bytes >= BYTES_PER_COMMIT {
            true => self.commit(),
            false => Ok(()),
        }
    }

    pub fn commit(&mut self) -> Result<()> {
        self.bytes = 0;
        self.store.commit(&std::mem::take(&mut self.changes))
    }
}

/// `target` must be new. Nothing else may change either store meanwhile.
pub fn copy(
    source: &mut dyn Store,
    target: &mut dyn Store,
    show: &mut dyn FnMut(&Progress),
) -> Result<Progress> {
    fill(|keep| walk(source, keep), target, show)
}

/// Commits the changes that `source` gives to a new store, and reads them back.
pub(super) fn fill(
    source: impl FnOnce(&mut dyn FnMut(Change) -> Result<()>) -> Result<()>,
    target: &mut dyn Store,
    show: &mut dyn FnMut(&Progress),
) -> Result<Progress> {
    let (mut written, mut batcher) = (Progress::default(), Batcher::new(target));
    source(&mut |change| {
        written.add(&change)?;
        batcher.push(change).map(|()| show(&written))
    })?;
    batcher.commit()?;
    target.forget_cached();

    let mut read = Progress {
        is_verifying: true,
        ..Progress::default()
    };
    walk(target, &mut |change| {
        read.add(&change).map(|()| show(&read))
    })?;
    written.is_verifying = true;
    match read == written {
        true => (target.commit(&[]).and_then(|()| target.close(0))).map(|()| written),
        false => Err(damaged("the copy does not read back as it was written")),
    }
}

/// Gives the changes that would build `store` anew. Any damage is an error.
fn walk(store: &mut dyn Store, visit: &mut dyn FnMut(Change) -> Result<()>) -> Result<()> {
    visit(Change::Meta(store.meta()?))?;
    let (mut records, mut topics) = (Vec::new(), vec![Some(UNIQUE_IDS)]);
    store.load(&mut |record| {
        records.push(record);
        Ok(())
    })?;
    for record in records {
        if let Record::State(StateRecord::Topic(topic)) = &record {
            topics.push(Some(topic.id));
        }
        visit(match decode::to_change(record) {
            Ok(Change::UpdateMessage(header)) => {
                let body = store.body(header.serial).map_err(|e| match e.kind() {
                    ErrorKind::Damaged => damaged(format!("message {}: {e}", header.serial.0)),
                    _ => e.into(),
                })?;
                Change::InsertMessage(header, Arc::new(body))
            }
            change => change.map_err(|row| lost("message", &row))?,
        })?;
    }
    // The log, and then the unique ids and each topic's records.
    for topic in [None].into_iter().chain(topics) {
        let mut after = Serial(0);
        loop {
            let (page, store_again): (_, fn(_) -> _) = match topic {
                None => {
                    let entries = store.entries(None, after, PageLimit::LARGEST)?.into_iter();
                    let whole = entries.map(|record| RecordVersion {
                        record,
                        until: None,
                    });
                    (whole.collect(), Change::AppendEntry)
                }
                Some(id) => (
                    store.records(id, after, END, PageLimit::LARGEST)?,
                    Change::InsertRecord,
                ),
            };
            if let Some(row) = store.take_passed_over().first() {
                return Err(lost("entry", row));
            }
            let Some(last) = page.last() else { break };
            after = last.record.serial;
            for entry in page.into_iter().filter_map(|version| version.as_of(END)) {
                visit(store_again(Arc::new(entry)))?;
            }
        }
    }
    Ok(())
}

fn lost(what: &str, row: &PassedOver) -> StoreError {
    damaged(format!("{what} {}: {}", row.serial.0, row.cause))
}
