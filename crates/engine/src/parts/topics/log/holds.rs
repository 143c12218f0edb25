//! Entries that are in the log, and that readers of their topics must stop before.
//!
//! Some wait for their transaction's database to commit. They are written with the decision, so
//! they keep the order of commits and cost no sync of their own. A release only deletes the hold's
//! record, with a later commit: after a crash they wait again, and are released again.
//!
//! Others are the start of a commit that takes several turns. Its topics have a gate, at which
//! writers wait too.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::{
    model::{Name, Serial},
    wire::Reply,
};

use super::{ORIGIN, PRESENT};
use crate::{
    core::{Core, ReplyTo},
    hash::HashMap,
    parts::topics::{HoldRecord, Interest},
    record::StateRecord,
};

#[derive(Default)]
pub struct Holds {
    /// By the position before each.
    pub(super) all: BTreeMap<Serial, HoldRecord>,
    /// Each transaction, and those positions.
    by_transaction: BTreeSet<(Serial, Serial)>,
    /// Those whose entries are to be taken out.
    pub(super) discarded: BTreeSet<Serial>,
    /// By topic, each position of a hold or a gate, with a count.
    stops: HashMap<Name, BTreeMap<Serial, usize>>,
    /// By topic, a count.
    gates: HashMap<Name, usize>,
    at_gates: BTreeSet<ReplyTo>,
}

impl Holds {
    /// The position after which nobody may read or trim the topic.
    pub fn position_in(&self, topic: &Name) -> Option<Serial> {
        self.stops.get(topic)?.keys().next().copied()
    }

    pub fn position_for(&self, interest: &Interest) -> Option<Serial> {
        let position = |topic: &Name| self.position_in(topic).filter(|_| interest.covers(topic));
        match &interest.name {
            Some(topic) => position(topic),
            None => self.stops.keys().filter_map(position).min(),
        }
    }

    pub fn at(&self, after: Serial) -> &HoldRecord {
        &self.all[&after]
    }

    pub fn of(&self, transaction: Serial) -> impl Iterator<Item = &HoldRecord> {
        let own = (self.by_transaction).range((transaction, ORIGIN)..=(transaction, PRESENT));
        own.map(|(_, after)| &self.all[after])
    }

    pub fn put(&mut self, core: &mut Core, hold: HoldRecord) {
        core.put_state(StateRecord::Hold(hold.clone()));
        self.restore(hold);
    }

    pub fn restore(&mut self, hold: HoldRecord) {
        if self.by_transaction.insert((hold.transaction, hold.after)) {
            self.add_stops(&hold.topics, hold.after);
        }
        self.discarded
            .extend(hold.is_discarded.then_some(hold.after));
        self.all.insert(hold.after, hold);
    }

    /// Keeps the transaction's holds until their entries have been taken out.
    pub fn discard(&mut self, core: &mut Core, transaction: Serial) {
        for mut hold in self.of(transaction).cloned().collect::<Vec<_>>() {
            hold.is_discarded = true;
            self.put(core, hold);
        }
    }

    /// The caller deletes its record.
    pub fn remove(&mut self, after: Serial) -> HoldRecord {
        let hold = self.all.remove(&after).expect("removed once");
        self.by_transaction.remove(&(hold.transaction, after));
        self.discarded.remove(&after);
        self.remove_stops(&hold.topics, after);
        hold
    }

    pub fn is_gated(&self, topic: &Name) -> bool {
        self.gates.contains_key(topic)
    }

    pub fn has_gates(&self) -> bool {
        !self.gates.is_empty()
    }

    /// The call, which is parked, is told to ask again when a gate opens.
    pub fn wait_at_gate(&mut self, to: ReplyTo) {
        self.at_gates.insert(to);
    }

    /// Says that a call waits no longer.
    pub fn leave_gate(&mut self, to: ReplyTo) {
        self.at_gates.remove(&to);
    }

    pub fn close_gate(&mut self, topics: &BTreeSet<Name>, after: Serial) {
        self.add_stops(topics, after);
        for topic in topics {
            *self.gates.entry(topic.clone()).or_default() += 1;
        }
    }

    pub fn open_gate(&mut self, core: &mut Core, topics: &BTreeSet<Name>, after: Serial) {
        self.remove_stops(topics, after);
        for topic in topics {
            if self.gates.get_mut(topic).is_some_and(counts_down_to_none) {
                self.gates.remove(topic);
            }
        }
        for to in std::mem::take(&mut self.at_gates) {
            core.answer_parked(Some(to), Reply::Again);
        }
    }

    fn add_stops(&mut self, topics: &BTreeSet<Name>, after: Serial) {
        for topic in topics {
            let stops = self.stops.entry(topic.clone()).or_default();
            *stops.entry(after).or_default() += 1;
        }
    }

    fn remove_stops(&mut self, topics: &BTreeSet<Name>, after: Serial) {
        for topic in topics {
            let stops = self.stops.get_mut(topic).expect("added before");
            if stops.get_mut(&after).is_some_and(counts_down_to_none) {
                stops.remove(&after);
            }
            if stops.is_empty() {
                self.stops.remove(topic);
            }
        }
    }
}

fn counts_down_to_none(count: &mut usize) -> bool {
    *count -= 1;
    *count == 0
}
