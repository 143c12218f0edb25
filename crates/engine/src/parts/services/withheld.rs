//! The database commits first: a committed transaction's work waits for its other branches.
//!
//! It is stored with the decision, like a prepared branch's. Letting its messages go changes only
//! what can ride with a later commit: after a crash they wait again, and are let go again.
//! Since clients may have been told of them by then, readers wait for the resolvers' first answers.

use std::{collections::BTreeSet, time::Duration};

use atmiq_proto::{
    model::{Name, Serial},
    xa::Compliance,
};

use crate::{
    core::Core,
    parts::unmoved::Timer,
    record::{DecisionRecord, QueueId, Standing, WithheldRecord},
};

/// The longest that readers wait for the resolvers after a start.
const RECHECK_LASTS: Duration = Duration::from_secs(2);

/// Decisions that a start found, and that may have been carried out before it.
#[derive(Default)]
pub(crate) struct Recheck {
    decisions: BTreeSet<Serial>,

    has_timer: bool,
}

impl Recheck {
    pub fn is_underway(&self) -> bool {
        !self.decisions.is_empty()
    }
}

impl Core {
    pub(crate) fn withheld_record(
        &mut self,
        serial: Serial,
        forward_of: Option<QueueId>,
    ) -> Option<WithheldRecord> {
        let (enqueued, dequeued) = self.withheld_messages(serial);
        (!self.work_mut(serial).is_empty()).then(|| WithheldRecord {
            decided: self.new_serial(),
            enqueued,
            dequeued,
            topics: self.work_mut(serial).topics.clone(),
            forward_of,
        })
    }

    /// Lets a decision's work take effect. The caller must delete or rewrite the decision.
    pub(crate) fn release_decision_work(&mut self, serial: Serial) {
        self.take_withheld(serial);
        self.release_withheld(serial);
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

    pub(crate) fn waits_for_earlier(&self, serial: Serial) -> bool {
        (self.rivals_of(serial).iter()).any(|&(_, is_earlier)| is_earlier)
    }

    pub(crate) fn waiting_behind(&self, serial: Serial) -> Vec<Serial> {
        let rivals = self.rivals_of(serial).into_iter();
        (rivals.filter_map(|(rival, is_earlier)| (!is_earlier).then_some(rival))).collect()
    }

    /// An operator lets a decision's messages appear, here and on nodes, or else takes them back.
    pub(crate) fn force_withheld(&mut self, serial: Serial, commit: bool) {
        let behind = self.waiting_behind(serial);
        match commit {
            true => self.release_withheld(serial),
            false => self.discard_withheld(serial),
        }
        self.take_withheld(serial);
        if let Some(decision) = self.coordinator.decisions.get_mut(&serial) {
            decision.record.commit &= commit || !decision.holds_back_nodes();
            decision.record.is_released = true;
            decision.let_nodes_go();
        }
        self.store_decision(serial);
        (std::iter::once(serial).chain(behind)).for_each(|next| self.end_confirmed(next));
        self.wake_resolvers();
    }

    fn take_withheld(&mut self, serial: Serial) -> Option<()> {
        let decision = self.coordinator.decisions.get_mut(&serial)?;
        let record = decision.record.withheld.take()?;

        if let Some(queue) = record.forward_of {
            self.forwarders.free_worker(queue, serial);
        }
        Some(())
    }

    /// The store gives decisions after messages, so these are hidden and locked again here.
    pub(crate) fn restore_decision_work(&mut self, decision: &DecisionRecord) {
        let Some(record) = &decision.withheld else {
            return;
        };
        let will_answer = |standing: &Standing| {
            let mut resolvers = self.config.resolvers();
            !standing.answer.is_some_and(Compliance::is_damage)
                && resolvers.any(|(name, _)| *name == standing.participant.resource)
        };
        if decision.participants.iter().all(will_answer) {
            self.recheck.decisions.insert(decision.serial);
            self.hold_readers();
        }
        self.restore_withheld(decision.serial, &record.enqueued, &record.dequeued);
        self.restore_topic_work(decision.serial, record.topics.clone());
        if let Some(queue) = record.forward_of {
            self.forwarders.occupy_worker(queue, decision.serial);
        }
    }

    /// Not part of the start, whose clock stands still while it reads the store.
    pub(crate) fn time_recheck(&mut self) {
        if self.recheck.is_underway() && !std::mem::replace(&mut self.recheck.has_timer, true) {
            (self.old_timers).insert((self.now.tick.after(RECHECK_LASTS), Timer::Recheck));
        }
    }

    pub(crate) fn note_rechecked(&mut self, decision: Serial) {
        if self.recheck.decisions.remove(&decision) && !self.recheck.is_underway() {
            self.end_recheck();
        }
    }

    pub(crate) fn end_recheck(&mut self) {
        self.recheck = Recheck::default();
        self.resume_readers();
        self.stir_all_forwarders();
    }
}
