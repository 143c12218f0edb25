//! Entries that are in the log, and wait for their transaction's database to commit.
//!
//! They are written with the decision, so they keep the order of commits and cost no sync of
//! their own. Readers of their topics stop before them. A release only deletes the hold's record,
//! with a later commit: after a crash they wait again, and are released again.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{Name, Serial};

use crate::{
    core::{Core, Tick},
    hash::HashMap,
    parts::topics::{interest::Interest, stored::HoldRecord},
    record::{Change, StateRecord},
};

#[derive(Default)]
pub(in super::super) struct Holds {
    by_transaction: BTreeMap<Serial, HoldRecord>,
    /// The position before each hold on a topic.
    by_topic: HashMap<Name, BTreeSet<Serial>>,
    /// The transactions whose entries are yet to be taken out.
    discarded: BTreeSet<Serial>,
    /// Set after a read for that has failed.
    pub(super) retry_at: Option<Tick>,
}

impl Holds {
    /// The position after which nobody may read or trim the topic.
    pub fn position_in(&self, topic: &Name) -> Option<Serial> {
        self.by_topic.get(topic)?.first().copied()
    }

    pub fn position_for(&self, interest: &Interest) -> Option<Serial> {
        match &interest.name {
            Some(name) => self.position_in(name),
            None => {
                let held = self.by_topic.keys().filter(|name| interest.covers(name));
                held.filter_map(|name| self.position_in(name)).min()
            }
        }
    }

    pub fn get(&self, transaction: Serial) -> Option<&HoldRecord> {
        self.by_transaction.get(&transaction)
    }

    pub fn iter(&self) -> impl Iterator<Item = &HoldRecord> {
        self.by_transaction.values()
    }

    pub fn put(&mut self, core: &mut Core, hold: HoldRecord) {
        core.put_state(StateRecord::Hold(hold.clone()));
        self.restore(hold);
    }

    pub fn restore(&mut self, hold: HoldRecord) {
        for topic in &hold.topics {
            (self.by_topic.entry(topic.clone()).or_default()).insert(hold.after);
        }
        (self.discarded).extend(hold.is_discarded.then_some(hold.transaction));
        self.by_transaction.insert(hold.transaction, hold);
    }

    /// Keeps the hold until its entries have been taken out.
    pub fn discard(&mut self, core: &mut Core, transaction: Serial) {
        if let Some(mut hold) = self.by_transaction.remove(&transaction) {
            hold.is_discarded = true;
            self.put(core, hold);
        }
    }

    /// Gives the topics that it held.
    pub fn remove(&mut self, core: &mut Core, transaction: Serial) -> Option<BTreeSet<Name>> {
        let hold = self.by_transaction.remove(&transaction)?;
        self.discarded.remove(&transaction);
        for topic in &hold.topics {
            let positions = self.by_topic.get_mut(topic)?;
            positions.remove(&hold.after);
            if positions.is_empty() {
                self.by_topic.remove(topic);
            }
        }
        core.defer(Change::DeleteState(HoldRecord::key(transaction)));
        Some(hold.topics)
    }

    pub(super) fn first_discarded(&self) -> Option<&HoldRecord> {
        self.get(*self.discarded.first()?)
    }

    pub(super) fn next_discard(&self, now: Tick) -> Option<Tick> {
        self.discarded.first().map(|_| self.retry_at.unwrap_or(now))
    }
}
