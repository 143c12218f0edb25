//! One-way calls that wait in memory, which a crash would drop. They never wait for a disk, so the
//! store follows a moment behind: it gets the calls of a line that has stopped, and the length of
//! one that moves, for the next start to report.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use atmiq_proto::model::{Name, Serial};
use serde::{Deserialize, Serialize};

use super::{Services, Timer};
use crate::{StateRecord, core::Core};

const REVIEW_INTERVAL: Duration = Duration::from_millis(50);

/// How many calls of each service are in memory only. It is stored from the first one-way call
/// until a clean stop.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnstoredRecord(BTreeMap<Name, u64>);

impl UnstoredRecord {
    pub const KEY: &str = "unstored calls";
}

#[derive(Default)]
struct Line {
    len: u64,
    /// Those that nobody has tried to store.
    fresh: BTreeSet<Serial>,
    has_stopped: bool,
}

#[derive(Default)]
pub(super) struct Unstored {
    lines: BTreeMap<Name, Line>,
    record: Option<UnstoredRecord>,
    has_timer: bool,
}

impl Unstored {
    pub fn add(&mut self, service: &Name, call: Serial) {
        let line = self.lines.entry(service.clone()).or_default();
        line.len += 1;
        line.fresh.insert(call);
    }

    pub fn remove(&mut self, service: &Name, call: Serial) {
        if let Some(line) = self.lines.get_mut(service) {
            line.len -= 1;
            line.fresh.remove(&call);
            line.has_stopped = false;
        }
    }

    fn lengths(&self) -> BTreeMap<Name, u64> {
        let lines = self.lines.iter();
        (lines.map(|(service, line)| (service.clone(), line.len))).collect()
    }

    fn write(&mut self, core: &mut Core, record: UnstoredRecord) {
        if self.record.as_ref() != Some(&record) {
            self.record = Some(record.clone());
            core.put_state(StateRecord::Unstored(record));
        }
    }

    /// What is left is logged as the engine is dropped.
    pub fn stop(&mut self, core: &mut Core) {
        self.lines.clear();
        if self.record.take().is_some() {
            core.delete_state(UnstoredRecord::KEY.to_owned());
        }
    }
}

impl Services {
    /// A one-way call has come, so from now on a crash must not pass in silence.
    pub(super) fn watch_unstored(&mut self, core: &mut Core) {
        let unstored = &mut self.one_way.unstored;
        if unstored.record.is_none() {
            unstored.write(core, UnstoredRecord::default());
        }
        if !std::mem::replace(&mut unstored.has_timer, true) {
            (self.timers).set(core.now.tick.after(REVIEW_INTERVAL), Timer::Unstored);
        }
    }

    pub(super) fn review_unstored(&mut self, core: &mut Core) {
        let unstored = &mut self.one_way.unstored;
        unstored.lines.retain(|_, line| line.len > 0);
        for line in unstored.lines.values_mut() {
            if std::mem::replace(&mut line.has_stopped, true) {
                self.one_way
                    .to_store
                    .extend(std::mem::take(&mut line.fresh));
            }
        }
        if unstored.record.is_some() {
            unstored.write(core, UnstoredRecord(unstored.lengths()));
        }
        unstored.has_timer = false;
        if !unstored.lines.is_empty() {
            self.watch_unstored(core);
        }
    }

    /// The record has outlived the daemon that wrote it.
    pub fn restore_unstored(&mut self, core: &mut Core, record: UnstoredRecord) {
        tracing::warn!(
            "the daemon did not stop cleanly, so calls that wanted no reply may have been dropped \
             in its last {REVIEW_INTERVAL:?}"
        );
        for (service, &count) in &record.0 {
            self.count_dropped(
                service,
                count,
                "they were waiting when the daemon went down",
            );
        }
        // Any call that was restored before has written a new one.
        if self.one_way.unstored.record.is_none() {
            core.delete_state(UnstoredRecord::KEY.to_owned());
        }
    }
}
