//! The positions that open queries read as of, and the old versions of records that they keep.
//!
//! A version is kept only while a query of its topic is open that began in its lifetime. So a
//! query keeps at most one of each record, however long it takes.

use std::collections::{BTreeMap, VecDeque};

use atmiq_proto::model::{Result, Serial};

use super::{Context, ORIGIN, PRESENT, Task};
use crate::{
    parts::topics::{AT_ONCE, Entry, READ_RETRY, TopicId},
    record::Change,
};

/// End it with [`Snapshots::close`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Snapshot {
    /// `None` for all.
    topic: Option<TopicId>,
    pub as_of: Serial,
}

#[derive(Default)]
pub struct Snapshots {
    /// Each with a count.
    open: BTreeMap<Snapshot, usize>,
    /// Where the last version that was kept ended.
    last_kept: Serial,
    /// Versions that ended after the first position, and by the second, may no longer be needed.
    unswept: VecDeque<(Serial, Serial)>,
    pub(super) sweep: Task,
}

impl Snapshots {
    /// Keeps the records as they stand at `head`.
    pub fn open(&mut self, topic: Option<TopicId>, head: Serial) -> Snapshot {
        let snapshot = Snapshot { topic, as_of: head };
        *self.open.entry(snapshot).or_default() += 1;
        snapshot
    }

    pub fn close(&mut self, snapshot: Snapshot) {
        let count = self.open.get_mut(&snapshot).expect("closed once");
        *count -= 1;
        if *count > 0 {
            return;
        }
        self.open.remove(&snapshot);
        // The next one needs all that this one did and that ended after it.
        let next = self.first_from(snapshot.topic, snapshot.as_of);
        let through = next.unwrap_or(PRESENT).min(self.last_kept);
        if through > snapshot.as_of {
            self.unswept.push_back((snapshot.as_of, through));
            self.sweep.plan(AT_ONCE);
        }
    }

    /// A restart ends every query.
    pub(super) fn sweep_all(&mut self, head: Serial) {
        self.unswept = [(ORIGIN, head)].into();
        self.sweep.plan(AT_ONCE);
    }

    /// Whether an open query reads the record, if that ends at `until`.
    pub fn need(&self, record: &Entry, until: Serial) -> bool {
        let first = |topic| self.first_from(topic, record.serial);
        let mut readers = [None, Some(record.topic)].into_iter().filter_map(first);
        readers.any(|as_of| as_of < until)
    }

    /// Says whether the record must be kept, and notes it if so.
    pub(super) fn keep(&mut self, record: &Entry, until: Serial) -> bool {
        let is_needed = self.need(record, until);
        if is_needed {
            self.last_kept = until;
        }
        is_needed
    }

    /// Whether a query of the topic is open that began before `position`.
    pub(super) fn has_one_before(&self, topic: TopicId, position: Serial) -> bool {
        let mut firsts = [None, Some(topic)].into_iter();
        firsts.any(|topic| (self.first_from(topic, ORIGIN)).is_some_and(|as_of| as_of < position))
    }

    fn first_from(&self, topic: Option<TopicId>, as_of: Serial) -> Option<Serial> {
        let (first, _) = self.open.range(Snapshot { topic, as_of }..).next()?;
        (first.topic == topic).then_some(first.as_of)
    }
}

impl Context<'_> {
    /// Deletes a page of the versions that were kept for queries that have ended.
    pub fn sweep_versions(&mut self) {
        let now = self.core.now.tick;
        if !self.log.snapshots.sweep.begin(now) {
            return;
        }
        match self.sweep_page() {
            Ok(()) if self.log.snapshots.unswept.is_empty() => {}
            Ok(()) => self.log.snapshots.sweep.plan(now),
            Err(cause) => {
                tracing::error!("cannot delete old versions of records: {cause}");
                self.log.snapshots.sweep.plan(now.after(READ_RETRY));
            }
        }
    }

    fn sweep_page(&mut self) -> Result<()> {
        let Some(&(mut after, through)) = self.log.snapshots.unswept.front() else {
            return Ok(());
        };
        let limit = self.page_limit();
        let page = self.source.ended(after, limit)?;
        if page.is_empty() {
            after = after.max(self.log.durable_head);
            if after < through {
                self.log.snapshots.sweep.await_batch(self.core);
            }
        }
        for version in page {
            after = version.until.unwrap_or(after);
            if after > through {
                break;
            }
            if !self.log.snapshots.need(&version.record, after) {
                let (serial, kept_until) = (version.record.serial, None);
                self.write(Change::EndRecord { serial, kept_until });
            }
        }
        let unswept = &mut self.log.snapshots.unswept;
        unswept.pop_front();
        unswept.extend((after < through).then_some((after, through)));
        Ok(())
    }
}
