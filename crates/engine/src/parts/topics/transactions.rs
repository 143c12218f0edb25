//! A transaction's work on topics, from its first publish to its end.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{Publication, Serial};

use super::{
    HoldRecord, Stamp, TopicWork, Topics, cost_of_publication, publish::is_passing,
    streams::unreleased,
};
use crate::{
    core::Core,
    record::{BodySource, StateRecord},
};

impl Topics {
    /// Adds a publication that has its claim, and counts it against the transaction's limits.
    pub(super) fn add_work(&mut self, core: &mut Core, serial: Serial, one: (Publication, bool)) {
        let work = core.transactions.work_mut(serial);
        let cost = cost_of_publication(&one.0);
        work.add_item(one.0.data.len() as u64, cost);
        // A prepared branch keeps it as JSON, which takes up to four characters for a byte.
        work.cost_to_prepare += 4 * cost;
        work.is_bound |= one.0.is_delta;
        (self.pending.entry(serial).or_default().publications).push(one);
    }

    pub(super) fn store_work(&mut self, core: &mut Core, transaction: Serial) {
        if let Some(work) = self.pending.get_mut(&transaction) {
            work.is_stored = true;
            core.put_state(StateRecord::TopicWork(transaction, work.clone()));
        }
    }

    /// Takes again the bookmarks and keys that a prepared branch held.
    pub(crate) fn restore_work(&mut self, core: &mut Core, serial: Serial, work: TopicWork) {
        if !core.transactions.has_work(serial) {
            // Its branch was lost to damage.
            return core.delete_state(TopicWork::key(serial));
        }
        for one in work.publications {
            self.log.claims.restore(serial, &one.0);
            self.add_work(core, serial, one);
        }
        let keys = work.bookmarks.iter().map(|record| record.key.clone());
        self.bookmarks.locks.extend(keys.map(|key| (key, serial)));
        let own = self.pending.entry(serial).or_default();
        (own.bookmarks, own.is_stored) = (work.bookmarks, work.is_stored);
    }

    pub(super) fn merge_work(&mut self, core: &mut Core, from: Serial, into: Serial) {
        for one in self.take_work(core, from).publications {
            self.log.claims.restore(into, &one.0);
            self.pending.entry(into).or_default().publications.push(one);
        }
    }

    /// Frees what the transaction held.
    pub(super) fn take_work(&mut self, core: &mut Core, transaction: Serial) -> TopicWork {
        let work = self.pending.remove(&transaction).unwrap_or_default();
        if work.is_stored {
            core.delete_state(TopicWork::key(transaction));
        }
        for record in &work.bookmarks {
            self.bookmarks.locks.remove(&record.key);
        }
        for (publication, _) in &work.publications {
            self.log.claims.release(transaction, publication);
        }
        work
    }

    /// Appends what has just committed. It cannot be refused, so a failure fails the batch.
    pub(super) fn commit_work(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        is_withheld: bool,
        source: &mut dyn BodySource,
    ) {
        let work = self.take_work(core, transaction);
        // A reader's progress shows nobody a message, so it never waits.
        for record in work.bookmarks {
            self.bookmarks.put(core, record);
        }
        let cx = &mut self.log.context(core, source);
        let (after, count) = (cx.log.head(), work.publications.len() as u64);
        let held = work.publications.iter().filter(|_| is_withheld);
        let topics: BTreeSet<_> = held.map(|(one, _)| one.topic.clone()).collect();
        let mut replaced = BTreeMap::new();
        for (publication, is_event) in work.publications {
            if is_event && is_passing(cx.core, &publication) {
                // If it is withheld, somebody may subscribe before it is released.
                self.subscribers.append_event(cx, publication, is_withheld);
                continue;
            }
            match cx.publish_reserved(publication) {
                Ok(old) if is_withheld => {
                    replaced.extend(old.map(|old| (cx.log.head(), Stamp::from(&*old))))
                }
                Ok(_) => {}
                Err(fault) => _ = cx.core.batch.fault.get_or_insert(fault),
            }
        }
        if !topics.is_empty() {
            let hold = HoldRecord {
                transaction,
                after,
                last: cx.log.head(),
                count,
                topics,
                replaced,
                is_discarded: false,
            };
            cx.log.holds.put(cx.core, hold);
        }
    }

    /// Lets readers and retention go on past a transaction's entries.
    pub(super) fn end_hold(&mut self, core: &mut Core, transaction: Serial) {
        if let Some(hold) = self.log.holds.remove(core, transaction) {
            let topics = &mut self.log.topics;
            for name in &hold.topics {
                (topics.ids_of(name)).for_each(|id| topics.trim_soon(id, core.now.tick));
            }
            self.subscribers.feeds.wake();
            self.subscribers.streams.wake_waiting();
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
        if let Some(hold) = self.log.context(core, source).step_discard() {
            // The records that these queries wait to read were never to be.
            (self.subscribers.streams).end_subscriptions(core, &mut self.log, |log, open| {
                let is_read = hold.stops(&open.interest);
                (is_read && open.awaits_release(log)).then(|| unreleased(&open.interest))
            });
            self.end_hold(core, hold.transaction);
        }
    }
}
