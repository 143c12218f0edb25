//! A transaction's work on topics, from its first publish to its end.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{Publication, Result, Serial};

use super::{
    Topics,
    publish::is_passing,
    stored::{HoldRecord, PreparedRecord, Stamp, TopicWork, cost_of_publication},
};
use crate::{
    core::Core,
    record::{BodySource, StateRecord},
};

#[derive(Default)]
pub(super) struct Pending {
    pub work: TopicWork,
    /// Whether it has a [`PreparedRecord`].
    is_stored: bool,
}

/// Counts a publication against its transaction's limits.
fn charge(core: &mut Core, transaction: Serial, publication: &Publication, extra_cost: u64) {
    let work = core.transactions.work_mut(transaction);
    let cost = cost_of_publication(publication);
    work.add_item(publication.data.len() as u64, cost + extra_cost);
    // A prepared branch keeps it as JSON, which takes up to four characters for a byte.
    work.cost_to_prepare += 4 * cost;
    work.is_bound |= publication.is_delta;
}

impl Topics {
    /// Adds a vetted publication.
    pub(super) fn stage(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        publication: Publication,
        is_event: bool,
        source: Option<&mut dyn BodySource>,
    ) -> Result<()> {
        let cost = self.log.reserve(core, transaction, &publication, source)?;
        charge(core, transaction, &publication, cost);
        let work = &mut self.pending.entry(transaction).or_default().work;
        work.events
            .extend(is_event.then_some(work.publications.len()));
        work.publications.push(publication);
        Ok(())
    }

    pub(super) fn store_work(&mut self, core: &mut Core, transaction: Serial) {
        if let Some(pending) = self.pending.get_mut(&transaction) {
            let work = pending.work.clone();
            core.put_state(StateRecord::TopicWork(PreparedRecord { transaction, work }));
            pending.is_stored = true;
        }
    }

    /// Takes again the bookmarks and keys that a prepared branch held. Format 1 kept its work in
    /// the branch's own record, so that `is_stored` is false.
    pub(crate) fn restore_work(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        work: TopicWork,
        is_stored: bool,
    ) {
        self.bookmarks.lock(transaction, &work.bookmarks);
        self.log.claims.restore(transaction, &work.publications);
        for publication in &work.publications {
            charge(core, transaction, publication, 0);
        }
        (self.pending).insert(transaction, Pending { work, is_stored });
    }

    pub(super) fn merge_work(&mut self, core: &mut Core, from: Serial, into: Serial) {
        if let Some(other) = self.take_work(core, from) {
            self.log.claims.restore(into, &other.publications);
            let work = &mut self.pending.entry(into).or_default().work;
            let first = work.publications.len();
            (work.events).extend(other.events.iter().map(|place| first + place));
            work.publications.extend(other.publications);
        }
    }

    /// Frees what the transaction held.
    pub(super) fn take_work(&mut self, core: &mut Core, transaction: Serial) -> Option<TopicWork> {
        let Pending { work, is_stored } = self.pending.remove(&transaction)?;
        if is_stored {
            core.delete_state(PreparedRecord::key(transaction));
        }
        self.bookmarks.unlock(&work.bookmarks);
        self.log.claims.release(transaction, &work.publications);
        Some(work)
    }

    /// Appends what has just committed. It cannot be refused, so a failure fails the batch.
    pub(super) fn commit_work(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        is_withheld: bool,
        source: &mut dyn BodySource,
    ) {
        let Some(work) = self.take_work(core, transaction) else {
            return;
        };
        // A reader's progress shows nobody a message, so it never waits.
        for record in work.bookmarks {
            self.bookmarks.put(core, record);
        }
        let (after, count) = (self.log.head(), work.publications.len() as u64);
        let held = work.publications.iter().filter(|_| is_withheld);
        let topics: BTreeSet<_> = held.map(|one| one.topic.clone()).collect();
        let mut replaced = BTreeMap::new();
        for (place, publication) in work.publications.into_iter().enumerate() {
            if work.events.binary_search(&place).is_ok() && is_passing(core, &publication) {
                // Somebody may subscribe before it is released.
                let is_needed = is_withheld || self.feeds.count_wanting(&publication) > 0;
                self.append_event(core, publication, is_needed);
                continue;
            }
            match self.log.publish_reserved(core, publication, source) {
                Ok(old) if is_withheld => {
                    replaced.extend(old.map(|old| (self.log.head(), Stamp::from(&*old))))
                }
                Ok(_) => {}
                Err(fault) => _ = core.batch.fault.get_or_insert(fault),
            }
        }
        if !topics.is_empty() {
            let hold = HoldRecord {
                transaction,
                after,
                last: self.log.head(),
                count,
                topics,
                replaced,
                is_discarded: false,
            };
            self.log.holds.put(core, hold);
        }
    }

    /// Lets readers and retention go on past a transaction's entries.
    pub(super) fn end_hold(&mut self, core: &mut Core, transaction: Serial) {
        if let Some(names) = self.log.holds.remove(core, transaction) {
            let topics = &mut self.log.topics;
            for name in &names {
                (topics.ids_of(name)).for_each(|id| topics.trim_soon(id, core.now.tick));
            }
            self.feeds.wake();
            self.streams.wake_waiting();
        }
    }

    pub(super) fn restore_hold(&mut self, core: &mut Core, hold: HoldRecord) {
        if core.transactions.has_work(hold.transaction) {
            core.transactions.work_mut(hold.transaction).add_item(0, 0);
        } else if !hold.is_discarded {
            // Its decision was lost to damage.
            return core.delete_state(HoldRecord::key(hold.transaction));
        }
        self.log.holds.restore(hold);
    }

    /// Does a step of taking a hold's entries out, and ends it after the last.
    pub(super) fn discard_entries(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        if let Some(hold) = self.log.step_discard(core, source) {
            // The records that these queries wait to read were never to be.
            (self.streams).end_subscriptions(core, &mut self.log, |log, open| {
                let is_read = hold.topics.iter().any(|topic| open.interest.covers(topic));
                (is_read && open.awaits_release(log)).then(|| open.unreleased())
            });
            self.end_hold(core, hold.transaction);
        }
    }
}
