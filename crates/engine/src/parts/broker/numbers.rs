//! Publish numbers, by which a client's repeated events are dropped.

use atmiq_proto::model::{Name, Serial};

use super::{Broker, PreparedNumbers, PublishNumber};
use crate::{core::Core, hash::HashMap, record::StateRecord};

#[derive(Default)]
struct Pending {
    numbers: Vec<PublishNumber>,
    is_stored: bool,
}

#[derive(Default)]
pub(super) struct Numbers {
    /// Each client's highest.
    committed: HashMap<Name, i64>,
    /// By transaction.
    pending: HashMap<Serial, Pending>,
}

impl Numbers {
    pub fn last(&self, client: &Name) -> i64 {
        self.committed.get(client).copied().unwrap_or(0)
    }

    /// The client's highest number in this transaction, and in all other open ones.
    pub fn highest_pending(&self, client: &Name, transaction: Option<Serial>) -> (i64, i64) {
        let highest = |is_own| {
            let chosen =
                (self.pending.iter()).filter(|(t, _)| (Some(**t) == transaction) == is_own);
            let numbers = chosen.flat_map(|(_, pending)| &pending.numbers);
            let own = numbers.filter(|one| one.client == *client);
            own.map(|one| one.number).max().unwrap_or(0)
        };
        (highest(true), highest(false))
    }

    pub fn add(&mut self, core: &mut Core, transaction: Serial, number: PublishNumber) {
        core.transactions.work_mut(transaction).add_item(0, 0);
        let pending = self.pending.entry(transaction).or_default();
        pending.numbers.push(number);
    }

    pub fn merge(&mut self, from: Serial, into: Serial) {
        if let Some(moved) = self.pending.remove(&from) {
            let pending = self.pending.entry(into).or_default();
            pending.numbers.extend(moved.numbers);
        }
    }

    pub fn prepare(&mut self, core: &mut Core, transaction: Serial) {
        if let Some(pending) = self.pending.get_mut(&transaction) {
            pending.is_stored = true;
            core.put_state(StateRecord::PreparedNumbers(PreparedNumbers {
                transaction,
                numbers: pending.numbers.clone(),
            }));
        }
    }

    /// Ends a transaction's share.
    pub fn take(&mut self, core: &mut Core, transaction: Serial) -> Vec<PublishNumber> {
        let Pending { numbers, is_stored } = self.pending.remove(&transaction).unwrap_or_default();
        let record = PreparedNumbers {
            transaction,
            numbers,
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
            self.numbers.add(core, branch, number);
        }
    }
}
