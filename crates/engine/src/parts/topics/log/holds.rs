//! Entries that are in the log, and wait for their transaction's database to commit.
//!
//! They are written with the decision, so they keep the order of commits and cost no sync of
//! their own. Readers of their topics stop before them. A release only deletes the hold's record,
//! with a later commit: after a crash they wait again, and are released again.

use std::collections::BTreeMap;

use atmiq_proto::model::{Name, Serial};

use crate::{
    core::{Core, Tick},
    parts::topics::{AT_ONCE, HoldRecord, Interest},
    record::{Change, StateRecord},
};

/// There are about as many as commits under way, so they need no index.
#[derive(Default)]
pub struct Holds {
    /// By the position before each.
    pub(super) all: BTreeMap<Serial, HoldRecord>,
    /// When the entries of one that was discarded are next taken out.
    pub(super) discard_at: Option<Tick>,
}

impl Holds {
    /// The position after which nobody may read or trim the topic.
    pub fn position_in(&self, topic: &Name) -> Option<Serial> {
        let mut all = self.all.values();
        Some(all.find(|hold| hold.topics.contains(topic))?.after)
    }

    pub fn position_for(&self, interest: &Interest) -> Option<Serial> {
        Some(self.all.values().find(|hold| hold.stops(interest))?.after)
    }

    pub fn of(&self, transaction: Serial) -> Option<&HoldRecord> {
        (self.all.values()).find(|hold| hold.transaction == transaction)
    }

    pub fn put(&mut self, core: &mut Core, hold: HoldRecord) {
        core.put_state(StateRecord::Hold(hold.clone()));
        self.restore(hold);
    }

    pub fn restore(&mut self, hold: HoldRecord) {
        if hold.is_discarded {
            self.discard_at = Some(AT_ONCE);
        }
        self.all.insert(hold.after, hold);
    }

    /// Keeps the hold until its entries have been taken out.
    pub fn discard(&mut self, core: &mut Core, transaction: Serial) {
        if let Some(mut hold) = self.of(transaction).cloned() {
            hold.is_discarded = true;
            self.put(core, hold);
        }
    }

    pub fn remove(&mut self, core: &mut Core, transaction: Serial) -> Option<HoldRecord> {
        let after = self.of(transaction)?.after;
        core.defer(Change::DeleteState(HoldRecord::key(transaction)));
        self.all.remove(&after)
    }
}
