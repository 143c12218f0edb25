//! The database commits first: a committed transaction's work waits for its other branches.
//!
//! It is stored with the decision, like a prepared branch's. Letting its messages go changes only
//! what can ride with a later commit: after a crash they wait again, and are let go again.
//! Since clients may have been told of them by then, readers wait for the resolvers' first answers.

use std::{collections::BTreeSet, time::Duration};

use atmiq_proto::{
    model::{Durability, Name, Result, Serial},
    wire::{Reply, Request, Waits},
    xa::Compliance,
};

use super::{
    DecisionRecord, Engine, QueueId, ReplyTo, SessionId, Standing, Timer, WithheldRecord,
    disk::cost_of_publication, lifecycle::State, transaction::Work,
};

/// How long a release waits for a commit to ride with.
const WRITE_WITHIN: Duration = Duration::from_secs(5);

/// The longest that readers wait for the resolvers after a start.
const RECHECK_LASTS: Duration = Duration::from_secs(2);

/// Decisions that a start found, and that may have been carried out before it.
#[derive(Default)]
pub(super) struct Recheck {
    decisions: BTreeSet<Serial>,
    /// Each with its transaction, whose end cuts the wait short.
    waiting: Vec<(ReplyTo, Option<Serial>)>,
    has_timer: bool,
}

impl Recheck {
    pub fn is_underway(&self) -> bool {
        !self.decisions.is_empty()
    }
}

impl Engine {
    /// Secures the disk room for a commit, whose publications wait as text if `will_wait`.
    pub(super) fn secure_commit(&mut self, serial: Serial, will_wait: bool) -> Result<()> {
        self.secure_ending(serial, false)?;
        let publications = &self.transactions[&serial].work.topics.publications;
        let cost: u64 = publications.iter().map(cost_of_publication).sum();
        self.check_disk_room(if will_wait { 4 * cost } else { 0 })
    }

    /// Stores `work`, and gives what the decision must record of it.
    pub(super) fn withhold(
        &mut self,
        work: &mut Work,
        forward_of: Option<QueueId>,
    ) -> Option<WithheldRecord> {
        // A reader's progress shows nobody a message, so it does not wait.
        self.commit_topic_work(work.topics.take_progress());
        self.store_work(work);
        (!work.is_empty()).then(|| WithheldRecord {
            decided: self.new_serial(),
            enqueued: self.persistent_among(&work.enqueued),
            dequeued: self.persistent_among(&work.dequeued),
            topics: work.topics.clone(),
            forward_of,
        })
    }

    /// Lets a decision's work take effect. The caller must delete or rewrite the decision.
    pub(super) fn release_withheld(&mut self, serial: Serial) {
        let Some(mut work) = self.take_withheld(serial) else {
            return;
        };
        for message in std::mem::take(&mut work.dequeued) {
            if self.consume(message) == Durability::Persistent {
                self.delete_later(message);
            }
        }
        self.apply(work);
        self.write_within(WRITE_WITHIN);
    }

    /// The other decisions that withhold a publish to one of the same keys, and whether each was
    /// taken earlier. They follow the database's locks in that order, and may be confirmed in any.
    fn rivals_of(&self, serial: Serial) -> Vec<(Serial, bool)> {
        fn keys(record: &WithheldRecord) -> impl Iterator<Item = (&Name, &String)> {
            let publications = record.topics.publications.iter();
            publications.filter_map(|one| Some((&one.topic, one.key.as_ref()?)))
        }
        let decisions = &self.coordinator.decisions;
        let Some(own) = decisions
            .get(&serial)
            .and_then(|d| d.record.withheld.as_ref())
        else {
            return Vec::new();
        };
        let own_keys: BTreeSet<_> = keys(own).collect();
        let others = decisions.iter().filter(|&(&other, _)| other != serial);
        (others.take_while(|_| !own_keys.is_empty()))
            .filter_map(|(&other, decision)| Some((other, decision.record.withheld.as_ref()?)))
            .filter(|(_, record)| keys(record).any(|key| own_keys.contains(&key)))
            .map(|(other, record)| (other, record.decided < own.decided))
            .collect()
    }

    pub(super) fn waits_for_earlier(&self, serial: Serial) -> bool {
        (self.rivals_of(serial).iter()).any(|&(_, is_earlier)| is_earlier)
    }

    pub(super) fn waiting_behind(&self, serial: Serial) -> Vec<Serial> {
        let rivals = self.rivals_of(serial).into_iter();
        (rivals.filter_map(|(rival, is_earlier)| (!is_earlier).then_some(rival))).collect()
    }

    /// An operator lets a decision's messages appear, here and on nodes, or else takes them back.
    pub(super) fn force_withheld(&mut self, serial: Serial, commit: bool) {
        let behind = self.waiting_behind(serial);
        match commit {
            true => self.release_withheld(serial),
            false => self.undo_withheld(serial),
        }
        if let Some(decision) = self.coordinator.decisions.get_mut(&serial) {
            decision.record.commit &= commit || !decision.holds_back_nodes();
            decision.record.is_released = true;
            decision.let_nodes_go();
        }
        self.store_decision(serial);
        (std::iter::once(serial).chain(behind)).for_each(|next| self.end_confirmed(next));
        self.wake_resolvers();
    }

    /// Takes a decision's work back, as if it had been rolled back.
    fn undo_withheld(&mut self, serial: Serial) {
        if let Some(work) = self.take_withheld(serial) {
            self.undo(work);
        }
    }

    fn take_withheld(&mut self, serial: Serial) -> Option<Work> {
        let decision = self.coordinator.decisions.get_mut(&serial)?;
        let record = decision.record.withheld.take()?;
        let work = std::mem::take(&mut decision.work);
        if let Some(queue) = record.forward_of {
            self.forwarders.free_worker(queue, serial);
        }
        Some(work)
    }

    /// The store gives decisions after messages, so these are hidden and locked again here.
    pub(super) fn restore_withheld(&mut self, decision: &DecisionRecord) -> Work {
        let mut work = Work::default();
        let Some(record) = &decision.withheld else {
            return work;
        };
        let will_answer = |standing: &Standing| {
            let mut resolvers = self.config.resolvers();
            !standing.answer.is_some_and(Compliance::is_damage)
                && resolvers.any(|(name, _)| *name == standing.participant.resource)
        };
        if decision.participants.iter().all(will_answer) {
            self.recheck.decisions.insert(decision.serial);
        }
        let mut hold = |messages: &[Serial], state| {
            // One may have expired, or be damaged.
            let mut present = messages.to_vec();
            present.retain(|message| self.messages.contains_key(message));
            (present.iter()).for_each(|&message| self.set_state(message, state));
            present
        };
        work.enqueued = hold(&record.enqueued, State::Uncommitted);
        work.dequeued = hold(&record.dequeued, State::Locked);
        work.topics = self.restore_topic_work(decision.serial, record.topics.clone());
        work.is_stored = true;
        work.cost_to_end = work
            .topics
            .publications
            .iter()
            .map(cost_of_publication)
            .sum();
        if let Some(queue) = record.forward_of {
            self.forwarders.occupy_worker(queue, decision.serial);
        }
        work
    }

    /// Says whether `request` must wait for the resolvers' first answers.
    pub(super) fn awaits_recheck(&mut self, to: ReplyTo, request: &Request) -> Result<bool> {
        if !self.recheck.is_underway() {
            return Ok(false);
        }
        let nature = request.nature();
        let transaction = match nature.waits {
            Waits::ForRecovery | Waits::ForMessage => {
                nature.joins.transaction().map(|id| id.serial)
            }
            Waits::Never | Waits::ForJob | Waits::ForEvent => return Ok(false),
        };
        // It is about to be refused.
        if transaction.is_some_and(|serial| !self.transactions.contains_key(&serial)) {
            return Ok(false);
        }
        self.park(to)?;
        self.recheck.waiting.push((to, transaction));
        Ok(true)
    }

    /// Gives a session's calls in one transaction that were waiting, for the caller to answer.
    pub(super) fn leave_recheck(&mut self, session: SessionId, serial: Serial) -> Vec<ReplyTo> {
        let own = (self.recheck.waiting)
            .extract_if(.., |(to, of)| to.session == session && *of == Some(serial));
        (own.map(|(to, _)| to).filter(|to| self.parked.remove(to))).collect()
    }

    /// Not part of the start, whose clock stands still while it reads the store.
    pub(super) fn time_recheck(&mut self) {
        if self.recheck.is_underway() && !std::mem::replace(&mut self.recheck.has_timer, true) {
            (self.timers).insert((self.now.tick.after(RECHECK_LASTS), Timer::Recheck));
        }
    }

    pub(super) fn note_rechecked(&mut self, decision: Serial) {
        if self.recheck.decisions.remove(&decision) && !self.recheck.is_underway() {
            self.end_recheck();
        }
    }

    pub(super) fn end_recheck(&mut self) {
        for (to, _) in std::mem::take(&mut self.recheck).waiting {
            self.answer_parked(Some(to), Reply::Again);
        }
        self.stir_all_forwarders();
    }

    /// All work that has yet to take effect: open, prepared, or waiting for a resource.
    pub(super) fn pending_work(&self) -> impl Iterator<Item = &Work> {
        let open = self.transactions.values().map(|open| &open.work);
        open.chain(self.coordinator.decisions.values().map(|d| &d.work))
    }
}
