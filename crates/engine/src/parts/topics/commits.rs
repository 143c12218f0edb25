//! Putting the work of committed transactions in the log.
//!
//! Most goes in with its commit. What does not fit in that turn is stored with the commit, and
//! follows in later turns, or after a restart. Until then its topics have a gate: nobody reads or
//! writes them, and later commits on them wait their turn. So it still appears at once, and in the
//! order of commits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use atmiq_proto::model::{Name, Serial};

use super::{
    CommitRecord, HoldRecord, Pending, Staged, Stamp, TopicWork, Topics, publish::is_passing,
    streams::unreleased,
};
use crate::{
    core::Core,
    record::{BodySource, Change, StateRecord},
};

#[derive(Default)]
pub(super) struct Commits {
    /// Those of the step at hand.
    new: VecDeque<Commit>,
    /// Those that are stored and have gates, in order.
    backlog: VecDeque<Commit>,
    /// By transaction, what a start has read so far.
    pub restored: BTreeMap<Serial, (BTreeMap<u32, TopicWork>, Option<CommitRecord>)>,
}

impl Commits {
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }
}

struct Commit {
    record: CommitRecord,
    work: Pending,
}

impl Topics {
    /// Notes that a transaction has committed, withheld or not.
    pub(super) fn note_commit(&mut self, core: &mut Core, transaction: Serial) {
        let (Some(mut work), room) = self.take_work(transaction) else {
            return;
        };
        // A reader's progress shows nobody a message, so it never waits.
        for record in std::mem::take(&mut work.bookmarks) {
            self.bookmarks.put(core, record);
        }
        let record = CommitRecord {
            transaction,
            order: Serial::default(),
            after: Serial::default(),
            done: 0,
            room,
        };
        self.commits.new.push_back(Commit { record, work });
    }

    /// Appends what has just committed.
    pub(super) fn begin_commits(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        while let Some(mut commit) = self.commits.new.pop_front() {
            let (transaction, after) = (commit.record.transaction, self.log.head());
            let stored = commit.work.publications.len() - commit.work.unstored;
            if !(commit.work.topics.iter()).any(|topic| self.log.holds.is_gated(topic)) {
                self.append_some(core, source, &mut commit, |core| core.budget.is_overdrawn());
            }
            let Commit { record, work } = &mut commit;
            if work.publications.is_empty() {
                work.delete_parts(core, transaction);
                continue;
            }
            // Those that are in the log already go in no further part.
            record.done = record.done.min(stored as u64);
            (record.order, record.after) = (core.new_serial(), after);
            work.store_rest(core, transaction, 0);
            core.put_state(StateRecord::TopicCommit(record.clone()));
            self.add_to_backlog(core, commit);
        }
    }

    /// Appends more of the oldest commit that did not fit in its turn.
    pub(super) fn continue_commit(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        while let Some(mut commit) = self.commits.backlog.pop_front() {
            core.disk.kept -= commit.record.room;
            self.append_some(core, source, &mut commit, Core::should_yield);
            if !commit.work.publications.is_empty() {
                core.disk.kept += commit.record.room;
                core.put_state(StateRecord::TopicCommit(commit.record.clone()));
                return self.commits.backlog.push_front(commit);
            }
            self.end_commit(core, commit);
            if core.should_yield() {
                return;
            }
        }
    }

    fn add_to_backlog(&mut self, core: &mut Core, commit: Commit) {
        core.disk.kept += commit.record.room;
        core.budget.step(commit.work.topics.len());
        (self.log.holds).close_gate(&commit.work.topics, commit.record.after);
        self.commits.backlog.push_back(commit);
    }

    fn end_commit(&mut self, core: &mut Core, Commit { record, work }: Commit) {
        core.delete_state(CommitRecord::key(record.transaction));
        self.log.holds.open_gate(core, &work.topics, record.after);
        self.let_readers_on(core, &work.topics);
        self.abandon(core, record.transaction, work);
    }

    /// Appends one publication, and more until `is_enough`. They cannot be refused, so a failure
    /// fails the batch.
    fn append_some(
        &mut self,
        core: &mut Core,
        source: &mut dyn BodySource,
        Commit { record, work }: &mut Commit,
        is_enough: fn(&Core) -> bool,
    ) {
        let is_withheld = core.transactions.withheld.contains_key(&record.transaction);
        let cx = &mut self.log.context(core, source);
        let (after, cost_before) = (cx.log.head(), cx.core.batch.disk_cost());
        let (mut topics, mut replaced, mut count) = (BTreeSet::new(), BTreeMap::new(), 0);
        while let Some(Staged {
            publication,
            is_event,
        }) = work.take_first(cx.core)
        {
            count += 1;
            cx.core.budget.step(1);
            cx.log.claims.release(record.transaction, &publication);
            topics.extend(is_withheld.then(|| publication.topic.clone()));
            if is_event && is_passing(cx.core, &publication) {
                // If it is withheld, somebody may subscribe before it is released.
                self.subscribers.append_event(cx, publication, is_withheld);
            } else {
                match cx.publish_reserved(publication) {
                    Ok(old) if is_withheld => {
                        replaced.extend(old.map(|old| (cx.log.head(), Stamp::from(&*old))))
                    }
                    Ok(_) => {}
                    Err(fault) => _ = cx.core.batch.fault.get_or_insert(fault),
                }
            }
            if is_enough(cx.core) {
                break;
            }
        }
        record.done += count;
        record.room = (record.room).saturating_sub(cx.core.batch.disk_cost() - cost_before);
        if !topics.is_empty() {
            let hold = HoldRecord {
                transaction: record.transaction,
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

    /// Takes up the stored work, once the whole store has been read.
    pub(super) fn resume_work(&mut self, core: &mut Core) {
        let mut commits = Vec::new();
        for (transaction, (parts, record)) in std::mem::take(&mut self.commits.restored) {
            let room = parts.values().map(|part| part.room).max().unwrap_or(0);
            let mut work = Pending::restore(core, parts);
            let Some(record) = record else {
                self.restore_prepared(core, transaction, work, room);
                continue;
            };
            let done = work.publications.len().min(record.done as usize);
            (0..done).for_each(|_| drop(work.take_first(core)));
            commits.push(Commit { record, work });
        }
        commits.sort_by_key(|commit| commit.record.order);
        for commit in commits {
            for staged in &commit.work.publications {
                (self.log.claims).restore(core, commit.record.transaction, &staged.publication);
            }
            self.add_to_backlog(core, commit);
        }
        self.log.plan_discard();
    }

    /// Lets readers and retention go on past a transaction's entries.
    pub(super) fn release_holds(&mut self, core: &mut Core, transaction: Serial) {
        let holds = self.log.holds.of(transaction).map(|hold| hold.after);
        for after in holds.collect::<Vec<_>>() {
            let hold = self.log.holds.remove(after);
            core.defer(Change::DeleteState(hold.key()));
            self.let_readers_on(core, &hold.topics);
        }
    }

    /// An operator has rolled back a transaction that was withheld.
    pub(super) fn discard_work(&mut self, core: &mut Core, transaction: Serial) {
        let is_its = |commit: &Commit| commit.record.transaction == transaction;
        let Commits { new, backlog, .. } = &mut self.commits;
        if let Some(commit) = new.iter().position(is_its).and_then(|at| new.remove(at)) {
            self.abandon(core, transaction, commit.work);
        } else if let Some(commit) = backlog
            .iter()
            .position(is_its)
            .and_then(|at| backlog.remove(at))
        {
            core.disk.kept -= commit.record.room;
            self.end_commit(core, commit);
        }
        self.log.holds.discard(core, transaction);
        self.log.plan_discard();
    }

    /// Ends the hold whose last entry goes with this batch. Until then the store shows them.
    pub(super) fn end_discard(&mut self, core: &mut Core) {
        let Some(after) = self.log.take_discarded() else {
            return;
        };
        let hold = self.log.holds.at(after).clone();
        // The records that these queries wait to read were never to be.
        (self.subscribers.streams).end_chosen(core, &mut self.log, |log, open| {
            let is_read = hold.stops(&open.interest);
            (is_read && open.awaits_release(log)).then(|| unreleased(&open.interest))
        });
        self.log.holds.remove(after);
        self.let_readers_on(core, &hold.topics);
    }

    pub(super) fn restore_hold(&mut self, core: &mut Core, hold: HoldRecord) {
        if core.transactions.has_work(hold.transaction) {
            core.transactions.work_mut(hold.transaction).add_item(0, 0);
        } else if !hold.is_discarded {
            // Its decision was lost to damage.
            return core.delete_state(hold.key());
        }
        self.log.holds.restore(hold);
    }

    fn let_readers_on(&mut self, core: &Core, topics: &BTreeSet<Name>) {
        for name in topics {
            let ids = self.log.topics.ids_of(name);
            ids.for_each(|id| self.log.topics.trim_soon(id, core.now.tick));
        }
        self.subscribers.feeds.hear_of_release();
        self.subscribers.streams.hear_of_release(core.now.tick);
    }
}
