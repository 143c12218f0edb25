//! Publish numbers, by which a client's repeated events are dropped.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{Name, Result, Serial};

use super::{Broker, PreparedNumbers, PublishNumber};
use crate::{
    core::Core,
    hash::HashMap,
    record::{Change, StateRecord},
};

#[derive(Default)]
struct Pending {
    /// Each client's highest.
    numbers: BTreeMap<Name, i64>,
    is_stored: bool,
}

#[derive(Default)]
pub(super) struct Numbers {
    /// Each client's highest.
    committed: HashMap<Name, i64>,
    /// By transaction.
    pending: HashMap<Serial, Pending>,
    /// The transactions in which each client has one.
    undecided: HashMap<Name, BTreeSet<Serial>>,
}

fn listed(numbers: BTreeMap<Name, i64>) -> Vec<PublishNumber> {
    let record = |(client, number)| PublishNumber { client, number };
    numbers.into_iter().map(record).collect()
}

/// The room for what a transaction stores for a number: at its prepare, and at its commit.
fn cost_of(transaction: Serial, number: &PublishNumber) -> u64 {
    let numbers = vec![number.clone()];
    let prepared = StateRecord::PreparedNumbers(PreparedNumbers {
        transaction,
        numbers,
    });
    let records = [prepared, StateRecord::PublishNumber(number.clone())].into_iter();
    records
        .map(|it| Change::PutState(it.into()).disk_cost())
        .sum()
}

impl Numbers {
    pub fn last(&self, client: &Name) -> i64 {
        self.committed.get(client).copied().unwrap_or(0)
    }

    /// The client's highest number in this transaction, and in all other open ones.
    pub fn highest_pending(&self, client: &Name, transaction: Option<Serial>) -> (i64, i64) {
        let highest = |is_own| {
            let all = self.undecided.get(client).into_iter().flatten();
            let chosen = all.filter(|&&other| (Some(other) == transaction) == is_own);
            chosen
                .map(|it| self.pending[it].numbers[client])
                .max()
                .unwrap_or(0)
        };
        (highest(true), highest(false))
    }

    pub fn add(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        number: PublishNumber,
    ) -> Result<()> {
        let cost = cost_of(transaction, &number);
        core.check_disk_room(cost)?;
        core.transactions.work_mut(transaction).add_item(0, cost);
        self.note(transaction, number);
        Ok(())
    }

    fn note(&mut self, transaction: Serial, PublishNumber { client, number }: PublishNumber) {
        (self.undecided.entry(client.clone()).or_default()).insert(transaction);
        let pending = self.pending.entry(transaction).or_default();
        let highest = pending.numbers.entry(client).or_default();
        *highest = number.max(*highest);
    }

    pub fn merge(&mut self, core: &mut Core, from: Serial, into: Serial) {
        (self.take(core, from).into_iter()).for_each(|number| self.note(into, number));
    }

    pub fn prepare(&mut self, core: &mut Core, transaction: Serial) {
        if let Some(pending) = self.pending.get_mut(&transaction) {
            pending.is_stored = true;
            core.put_state(StateRecord::PreparedNumbers(PreparedNumbers {
                transaction,
                numbers: listed(pending.numbers.clone()),
            }));
        }
    }

    /// Ends a transaction's share.
    pub fn take(&mut self, core: &mut Core, transaction: Serial) -> Vec<PublishNumber> {
        let Pending { numbers, is_stored } = self.pending.remove(&transaction).unwrap_or_default();
        for client in numbers.keys() {
            let others = self
                .undecided
                .get_mut(client)
                .expect("they are noted together");
            if others.remove(&transaction) && others.is_empty() {
                self.undecided.remove(client);
            }
        }
        let record = PreparedNumbers {
            transaction,
            numbers: listed(numbers),
        };
        if is_stored {
            core.delete_state(record.key());
        }
        record.numbers
    }

    pub fn commit(&mut self, core: &mut Core, transaction: Serial, exists: impl Fn(&Name) -> bool) {
        for record in self.take(core, transaction) {
            if exists(&record.client) && record.number > self.last(&record.client) {
                self.committed.insert(record.client.clone(), record.number);
                core.put_state(StateRecord::PublishNumber(record));
            }
        }
    }

    pub fn forget(&mut self, core: &mut Core, client: &Name) {
        if let Some((client, number)) = self.committed.remove_entry(client) {
            core.delete_state(PublishNumber { client, number }.key());
        }
    }
}

impl Broker {
    pub fn restore_number(&mut self, record: PublishNumber) {
        self.numbers.committed.insert(record.client, record.number);
    }

    pub fn restore_prepared(&mut self, core: &mut Core, record: PreparedNumbers) {
        if !core.transactions.has_work(record.transaction) {
            return core.delete_state(record.key());
        }
        self.restore_pending(core, record.transaction, record.numbers);
        let pending = self.numbers.pending.entry(record.transaction);
        pending.or_default().is_stored = true;
    }

    /// Format 1 has them in the branch's own record.
    pub fn restore_pending(
        &mut self,
        core: &mut Core,
        branch: Serial,
        numbers: Vec<PublishNumber>,
    ) {
        for number in numbers {
            let cost = cost_of(branch, &number);
            core.transactions.work_mut(branch).add_item(0, cost);
            self.numbers.note(branch, number);
        }
    }
}
